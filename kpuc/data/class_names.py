"""The names of a classifier's classes."""

from pathlib import Path

from kpuc.data.tables import Rows, read_lines, readings, whole_number
from kpuc.toolchain.errors import DataError

LABEL_HEADINGS = frozenset(
    {"label", "labels", "class", "classes", "category", "target", "y", "name", "names", "classname"}
    | {"classid", "classindex", "labelid", "labelindex", "labelname", "truth", "groundtruth"}
)


def is_label_heading(cell: str) -> bool:
    return "".join(filter(str.isalpha, cell.casefold())) in LABEL_HEADINGS


def read_class_names(path: Path, classes: int) -> list[str]:
    """One name on each line, with or without its number, or all of them on one line."""
    lines = read_lines(path)
    for rows in readings(lines):
        if names := _numbered(rows, classes):
            return names
        cells = [cell for cell in rows[0] if cell]
        if len(rows) == 1 and len(cells) == classes:
            return cells
    names = [line.strip(",;\t").strip().strip('"') for line in lines]
    if len(names) == classes + 1 and is_label_heading(names[0]):
        return names[1:]
    if len(names) != classes:
        raise DataError(
            f"{path} has {len(names)} names, but the model has {classes} classes",
            "Give one name on each line, in the order of the model's scores.",
        )
    return names


def _numbered(rows: Rows, classes: int) -> list[str]:
    """Rows without a number are headings."""
    filled = [cells for row in rows if len(cells := [cell for cell in row if cell]) > 1]
    for number_at in (0, -1):
        names = {
            number: ", ".join(row[1:] if number_at == 0 else row[:-1])
            for row in filled
            if (number := whole_number(row[number_at])) is not None
        }
        if sorted(names) in (list(range(classes)), list(range(1, classes + 1))):
            return [names[number] for number in sorted(names)]
    return []
