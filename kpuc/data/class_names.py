"""The names of a model's classes."""

import warnings
from pathlib import Path

from kpuc.data import tables
from kpuc.data.text import Warn
from kpuc.toolchain.errors import DataError


def read_class_names(path: Path, classes: int, warn: Warn = warnings.warn) -> list[str]:
    """One name on each line, with or without its number; all of them on one line; or a column of a table."""
    lines = tables.read_lines(path, warn)
    # "#" and "," are names, unless there are enough without them.
    for kept in (tables.without_filler(lines), lines):
        if len(names := _names(kept, classes, warn)) == classes:
            return names
    cause = f"{path} has {len(names)} names, but the model has {classes} classes"
    raise DataError(cause, "Give one name on each line, in the order of the model's scores.")


def _names(lines: list[str], classes: int, warn: Warn) -> list[str]:
    header, *body = rows = tables.separated(lines)
    is_table = len(header) == max(map(len, rows)) and sum(cell[:1].isalpha() for cell in header) > 1
    columns = list(tables.columns([header], body)) if is_table else []
    if len(named := [each.cells for each in columns if each.is_class and not each.is_numbers]) == 1:
        numbered = zip(*[each.cells for each in columns if each.is_numbers][:1], *named, strict=True)
        return _numbered(list(map(list, numbered)), classes) or list(*named)
    if names := _numbered(rows, classes):
        return names
    for words in reversed([*tables.spaced(lines)]):
        # Without their numbers, "stage 1" and "stage 2" would be one name. ImageNet does repeat a few.
        if len(set(names := _numbered(words, classes))) > classes * 3 / 4:
            if not any("0" in row for row in words):
                warn(f"The class '{lines[-1]}' was read without its number. Quote names to keep them whole.")
            return names
    if len(lines) == 1 < classes:
        return [cell for cell in header if cell] if len(header) > 1 else lines[0].split()
    names = [tables.unquoted(line.strip(",;\t") or line) for line in lines]
    return names[1:] if len(names) > classes and tables.is_heading(names[0]) else names


def _numbered(rows: tables.Rows, classes: int) -> list[str]:
    """The numbers stand first or last, and count from 0 or 1. Rows without one are headings."""
    filled = [cells for row in rows if len(cells := [cell for cell in row if cell]) > 1]
    for place, rest in ((0, slice(1, None)), (-1, slice(-1))):
        pairs = sorted((n, row[rest]) for row in filled if (n := tables.whole_number(row[place])) is not None)
        if [number for number, _ in pairs] in (list(range(classes)), list(range(1, classes + 1))):
            return [", ".join(cells) for _, cells in pairs]
    return []
