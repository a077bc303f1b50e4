"""The true class of each sample: from a labels file, an array, or the class folders."""

import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from kpuc.data.arrays import ARRAY_SUFFIXES, open_arrays
from kpuc.data.class_names import is_label_heading, read_class_names
from kpuc.data.pictures import PICTURE_SUFFIXES
from kpuc.data.tables import Rows, read_lines, readings, whole_number
from kpuc.toolchain.errors import DataError
from kpuc.toolchain.ir.arrays import Array, Ints

Labels = str | os.PathLike[str] | Sequence[int] | Array
UNLABELLED = -1

_REMEDY = "Write one row for each sample: its file name, then its class number, counted from 0."


def true_classes(
    labels: Labels | None, names: Sequence[str], classes: int, warn: Callable[[str], None]
) -> Ints | None:
    """`names` are the samples' paths within their folder. None if nothing gives the classes."""
    folders = _class_folders(names, classes)
    if labels is None:
        return _Numbering("the class folders", classes).numbers(folders) if folders else None
    if not isinstance(labels, str | os.PathLike):
        return _from_array(np.asarray(labels), "the labels", len(names), classes)
    path = Path(labels)
    if path.suffix.lower() in ARRAY_SUFFIXES:
        arrays = open_arrays(path)
        array = arrays.get("labels", next(iter(arrays.values()), ())) if isinstance(arrays, dict) else arrays
        return _from_array(np.asarray(array), str(path), len(names), classes)
    found = _from_table(path, names, classes)
    if (missing := np.flatnonzero(found == UNLABELLED)).size:
        warn(f"{path} has no label for {missing.size} of the samples, such as {names[missing[0]]}.")
    return found


@dataclass(frozen=True)
class _Numbering:
    source: str
    classes: int
    class_names: Sequence[str] = ()

    def numbers(self, cells: Sequence[str]) -> Ints:
        """Names are numbered in sorted order, as torchvision and Keras do. An empty cell has no label."""
        given = sorted({cell for cell in cells if cell})
        number = {cell: n for cell in given if (n := whole_number(cell)) is not None}
        if self.class_names:
            order = {name.casefold(): index for index, name in enumerate(self.class_names)}
            number |= {cell: order[cell.casefold()] for cell in given if cell.casefold() in order}
        elif not number and len(given) == self.classes:
            number = {cell: index for index, cell in enumerate(given)}
        for cell in given:
            if not 0 <= number.get(cell, -1) < self.classes:
                raise DataError(
                    f"'{cell}' in {self.source} is none of the model's classes, 0 to {self.classes - 1}",
                    _REMEDY,
                )
        return np.array([number.get(cell, UNLABELLED) for cell in cells])


def _class_folders(names: Sequence[str], classes: int) -> list[str]:
    """Each sample's outermost or innermost folder, if those can be the classes."""
    for depth in (0, -2):
        folders = [parts[depth] if len(parts := name.split("/")) > 1 else "" for name in names]
        kinds = set(folders) - {""}
        if kinds and all(whole_number(kind) in range(classes) for kind in kinds):
            return folders
        if len(kinds) == classes and all(whole_number(kind) is None for kind in kinds):
            return folders
    return []


def _from_array(array: Array, source: str, count: int, classes: int) -> Ints:
    one_hot = array.shape == (count, classes)
    cells = [str(value) for value in (array.argmax(1) if one_hot else array.ravel())]
    if len(cells) != count:
        raise DataError(f"there are {len(cells)} labels in {source}, for {count} samples", "Give one each.")
    return _Numbering(source, classes).numbers(cells)


def _from_table(path: Path, names: Sequence[str], classes: int) -> Ints:
    lines = read_lines(path)
    finder = _SampleFinder(names)
    numbering = _Numbering(str(path), classes)
    choices = (
        (sum(len(row) > 1 and finder.find(row, column) is not None for row in rows), rows, column)
        for rows in readings(lines)
        for column in range(min(8, max(map(len, rows))))
    )
    matches, rows, column = max(choices, key=lambda choice: choice[0])
    if matches:
        return numbering.numbers(_by_file(path, rows, column, finder))
    if any(suffix in lines[-1].lower() for suffix in PICTURE_SUFFIXES | ARRAY_SUFFIXES):
        raise DataError(f"no row of {path} gives a class for a sample, such as {names[0]}", _REMEDY)
    cells = _in_order(lines, len(names))
    folders = [name.split("/")[0] if "/" in name else "" for name in names]
    # As many words as classes are the classes' names, in the model's order.
    if any(folders) and (not cells or (len(cells) == classes and whole_number(cells[0]) is None)):
        return _Numbering("the class folders", classes, read_class_names(path, classes)).numbers(folders)
    if not cells:
        raise DataError(f"{path} names no files, and has {len(lines)} rows for {len(names)} samples", _REMEDY)
    return numbering.numbers(cells)


def _in_order(lines: list[str], count: int) -> list[str]:
    """The last cell of each row, or the cells of the only row."""
    rows = [[cell for cell in row if cell] for row in next(readings(lines))]
    cells = [row[-1] for row in rows if row] if len(lines) > 1 else lines[0].replace(",", " ").split()
    numbered = [index for index, cell in enumerate(cells) if whole_number(cell) is not None]
    cells = cells[numbered[0] :] if numbered else cells[is_label_heading(cells[0]) :]
    return cells if len(cells) == count else []


def _by_file(path: Path, rows: Rows, file_column: int, finder: "_SampleFinder") -> list[str]:
    samples = [finder.find(row, file_column) for row in rows]
    first = next(index for index, sample in enumerate(samples) if sample is not None)
    known = [(sample, row) for sample, row in zip(samples, rows, strict=True) if sample is not None]
    column = _label_column(path, rows[:first], [row for _, row in known], file_column)
    cells = [""] * len(finder.names)
    for sample, row in known:
        cell = row[column] if column < len(row) else ""
        if cells[sample] not in ("", cell):
            raise DataError(f"{path} gives {finder.names[sample]} two different labels", "Remove one row.")
        cells[sample] = cell
    return cells


def _label_column(path: Path, headings: Rows, rows: Rows, file_column: int) -> int:
    def cells(column: int) -> list[str]:
        return [row[column] for row in rows if column < len(row) and row[column]]

    columns = [column for column in range(max(map(len, rows))) if column != file_column and cells(column)]
    headed = [c for c in columns if any(c < len(row) and is_label_heading(row[c]) for row in headings)]
    numeric = [c for c in headed or columns if all(whole_number(cell) is not None for cell in cells(c))]
    choices = numeric or headed or columns
    if len(choices) != 1:
        raise DataError(f"cannot tell which column of {path} holds the class", "Head that column 'label'.")
    return choices[0]


class _SampleFinder:
    """Knows a sample by any ending of its path that is its alone, with or without the suffix."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        spellings = [{*_endings(name), *_endings(str(PurePosixPath(name).with_suffix("")))} for name in names]
        owners = Counter(spelling for each in spellings for spelling in each)
        self._index = {s: index for index, each in enumerate(spellings) for s in each if owners[s] == 1}
        self._whole = {next(_endings(name)) for name in names}

    def find(self, row: Sequence[str], column: int) -> int | None:
        if column >= len(row):
            return None
        # A longer path may lead to the dataset's folder, but must then hold all of the sample's own.
        cell, *shorter = _endings(row[column])
        spellings = [cell, *(ending for ending in shorter if ending in self._whole)]
        return next((self._index[spelling] for spelling in spellings if spelling in self._index), None)


def _endings(name: str) -> Iterator[str]:
    parts = unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split("/")
    return ("/".join(parts[start:]) for start in range(len(parts)))
