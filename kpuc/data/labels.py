"""The true class of each sample: from a labels file, an array, or the class folders."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np

from kpuc.data import tables
from kpuc.data.arrays import ARRAY_SUFFIXES, open_arrays
from kpuc.data.class_names import read_class_names
from kpuc.data.pictures import PICTURE_SUFFIXES
from kpuc.data.tables import Column, is_heading, whole_number
from kpuc.data.text import Warn
from kpuc.toolchain.errors import DataError
from kpuc.toolchain.ir.arrays import Array, Ints

Labels = str | os.PathLike[str] | Sequence[int] | Array
UNLABELLED = -1
_REMEDY = "Write one row for each sample: its file name, then its class number, counted from 0."


def true_classes(labels: Labels | None, names: Sequence[str], classes: int, warn: Warn) -> Ints | None:
    """`names` are the samples' paths within their folder. None if nothing gives the classes."""
    if labels is None:
        depths = ([name.split("/")[depth] if "/" in name else "" for name in names] for depth in (0, -2))
        folders = next((each for each in depths if _are_classes(each, classes)), None)
        return _numbers(folders, classes, "the class folders") if folders else None
    path = Path(labels) if isinstance(labels, str | os.PathLike) else None
    if path and path.suffix.lower() not in ARRAY_SUFFIXES:
        return _from_table(path, names, classes, warn)
    held, source = open_arrays(path) if path else labels, path or "the labels"
    array = np.asarray(held.get("labels", next(iter(held.values()), ())) if isinstance(held, dict) else held)
    cells = list(map(str, array.argmax(1) if array.shape == (len(names), classes) else array.ravel()))
    if len(cells) != len(names):
        raise DataError(f"{len(cells)} labels are in {source}, for {len(names)} samples", "Give one each.")
    _check_order(names, warn)
    return _numbers(cells, classes, source)


def _numbers(cells: Sequence[str], classes: int, source: object, order: Sequence[str] = ()) -> Ints:
    """Names count in `order`, or else sorted, as in torchvision and Keras. An empty cell has no label."""
    given = sorted(set(cells) - {""})
    number = {cell: n for cell in given if (n := whole_number(cell)) is not None}
    places = {name.casefold(): index for index, name in enumerate(order)}
    number |= {cell: places[cell.casefold()] for cell in given if cell.casefold() in places}
    if not order and not number and len(given) == classes and not re.search(r"\d,? +\d", given[0]):
        number = {cell: index for index, cell in enumerate(given)}
    if wrong := [cell for cell in given if not 0 <= number.get(cell, -1) < classes]:
        cause = f"'{wrong[0]}', one of {len(given)} labels in {source}, is none of the {classes} classes"
        raise DataError(cause, _REMEDY)
    return np.array([number.get(cell, UNLABELLED) for cell in cells])


def _are_classes(cells: Sequence[str], classes: int) -> bool:
    with suppress(DataError):
        return bool(_numbers(cells, classes, "").max() != UNLABELLED)
    return False


def _check_order(names: Sequence[str], warn: Warn) -> None:
    padded = [re.sub(r"\d+", lambda digits: digits[0].zfill(20), name) for name in names]
    if list(names) == sorted(names) and padded != sorted(padded):
        warn(f"The labels were paired with the files in name order, where 10 comes before 2. {_REMEDY}")


def _from_table(path: Path, names: Sequence[str], classes: int, warn: Warn) -> Ints:
    lines = tables.without_filler(tables.read_lines(path, warn))
    samples, columns = _by_file(lines, names, classes)
    if not samples:
        if any(suffix in lines[-1].lower() for suffix in PICTURE_SUFFIXES | ARRAY_SUFFIXES):
            raise DataError(f"no row of {path} gives a class for a sample, such as {names[0]}", _REMEDY)
        samples, columns = list(range(len(names))), _in_order(lines, len(names))
        folders = [name.split("/")[0] if "/" in name else "" for name in names]
        if any(folders) and (not columns or (len(names) == classes and not columns[-1].is_numbers)):
            return _numbers(folders, classes, "the class folders", read_class_names(path, classes, warn))
        if not columns:
            raise DataError(f"{path} names no files, in {len(lines)} rows for {len(names)} samples", _REMEDY)
        if twice := [column.title for column in columns if column.title and column.title in column.cells]:
            warn(f"The first '{twice[0]}' in {path} was taken for a heading, though it is a class too.")
        _check_order(names, warn)
    found = np.full(len(names), UNLABELLED)
    found[samples] = labels = _from_columns(columns, classes, path, warn)
    if (clashes := np.flatnonzero(found[samples] != labels)).size:
        raise DataError(f"{path} gives {names[samples[clashes[0]]]} two different labels", "Remove one row.")
    if (missing := np.flatnonzero(found == UNLABELLED)).size:
        warn(f"{path} has no label for {missing.size} of the samples, such as {names[missing[0]]}.")
    return found


def _in_order(lines: list[str], count: int) -> list[Column]:
    """The columns, if there is one row for each sample."""
    # Blanks separate under "fold" and its like, or beside a number unless a name such as "stage 1" repeats.
    is_even = len({len(line.split()) for line in lines}) == 1 and not re.search(r"[,;|\t]", lines[0])
    is_table = is_even and any(is_heading(word, tables.BOOKKEEPING) for word in lines[0].split())
    is_name = len(set(lines)) < len(lines) and lines[-1][0].isalpha() and not re.search(r"\d +\d", lines[-1])
    is_spaced = not is_name and re.fullmatch(r"[\d.e+]+:? [^,;|\t]+|[^,;|\t]+ [\d.e+]+", lines[-1])
    rows = next(tables.spaced(lines)) if is_spaced or is_table else tables.separated(lines)
    if len(rows) == 1 < count:
        rows = [[cell] for cell in (rows[0] if len(rows[0]) > 1 else lines[0].split()) if cell]
    columns = list(tables.columns(rows[:-count], rows[-count:]))
    surplus = [c.title for c in columns if whole_number(c.title) is not None or c.title in c.cells]
    return columns if len(rows) == count or (len(rows) > count and all(map(is_heading, surplus))) else []


def _from_columns(columns: list[Column], classes: int, path: Path, warn: Warn) -> Ints:
    columns = [c for c in columns if c.title != "index" or len(set(c.cells)) < len(c.cells)] or columns
    hot = [c for c in columns if c.title != "label" and all(whole_number(x) in (0, 1) for x in c.cells)]
    ones = np.array([list(map(whole_number, column.cells)) for column in hot])
    if len(hot) == classes and (ones.sum(0) == 1).all():
        if (titles := [column.title for column in hot]) != sorted(titles):
            warn(f"The one-hot columns of {path} are not sorted, and were taken to be in the model's order.")
        return np.asarray(ones.argmax(0))
    choices = [column for column in columns if column.is_class] or columns
    kept = [column for column in choices if _are_classes(column.cells, classes)] or choices
    if all(column.is_class or not column.title for column in kept):
        kept = [column for column in kept if column.is_numbers] or kept
        kept = [column for column in kept if column.title.lower() == "label"] or kept
    if len(kept) != 1:
        remedy = "Head that column 'label'. One-hot rows need a single 1, and 0 for every other class."
        raise DataError(f"cannot tell which column of {path} holds the class", remedy)
    if len(choices) > 1:
        warn(f"The column of {path} with '{kept[0].title or kept[0].cells[0]}' was taken to hold the class.")
    return _numbers(kept[0].cells, classes, path)


def _by_file(lines: list[str], names: Sequence[str], classes: int) -> tuple[list[int], list[Column]]:
    """The samples in whichever of the first columns names most of them, and the other columns."""
    best, samples, columns = (0, True), list[int](), list[Column]()
    for reading in (tables.separated(lines), *tables.spaced(lines)):
        rows = [row for row in reading if len(row) - row.count("") > 1]
        for place, cells in enumerate(islice(zip_longest(*rows, fillvalue=""), 8)):
            found = _named_samples(cells, names)
            # Beside 1.png, a "1" is a class if it repeats, or if it may number the name of a class folder.
            is_class = len(set(cells)) < len(cells) or ("/" in names[0] and len(found) <= classes)
            is_digits = all(cells[row].isdigit() for row in found)
            if (score := (len(found), not is_digits)) > best and not (is_digits and is_class):
                best, samples, rest = score, [*found.values()], [r[:place] + r[place + 1 :] for r in rows]
                columns = list(tables.columns(rest[: min(found)], [rest[row] for row in found]))
    return samples, columns


def _named_samples(cells: Sequence[str], names: Sequence[str]) -> dict[int, int]:
    """By row. A cell holds a sample's whole path, or an ending that is its alone."""
    whole = {_endings(name)[0]: sample for sample, name in enumerate(names)}
    spellings = [{*_endings(name), *_endings(re.sub(r"\.[^./]*$", "", name))} for name in names]
    owners = Counter(spelling for each in spellings for spelling in each)
    alone = {s: sample for sample, each in enumerate(spellings) for s in each if owners[s] == 1}
    found = (next((whole[e] for e in end if e in whole), alone.get(end[0])) for end in map(_endings, cells))
    return {row: sample for row, sample in enumerate(found) if sample is not None}


def _endings(name: str) -> list[str]:
    parts = unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
