"""A decoder as the rows that programs on the board read: one for each anchor of each grid."""

from collections.abc import Iterator
from typing import NamedTuple

from kpuc.heads.decoder import Decoder, Level, Role

MOST_CANDIDATES = 200
"""A board keeps so many of the best for suppression."""


class Field(NamedTuple):
    output: int
    start: int
    planes: int
    scale: float
    zero: float


class AnchorRow(NamedTuple):
    cells: int
    columns: int
    searched: Field | None
    objectness: Field | None
    classes: Field | None
    digits: Field | None
    box: tuple[Field, ...]
    numbers: tuple[float, ...]
    """The steps from cell to cell, and then the Prior."""


def anchor_rows(decoder: Decoder) -> Iterator[AnchorRow]:
    for level in decoder.levels:
        for anchor, prior in enumerate(level.priors):
            roles: tuple[Role, ...] = (level.searched, "objectness", "classes", "digits")
            searched, objectness, classes, digits = (_field(level, role, anchor) for role in roles)
            box = tuple(filter(None, (_field(level, "box", anchor, plane) for plane in range(4))))
            numbers = (*level.step, *prior)
            yield AnchorRow(level.cells, level.columns, searched, objectness, classes, digits, box, numbers)


def _field(level: Level, role: Role, anchor: int, plane: int | None = None) -> Field | None:
    if (planes := level.planes.get(role)) is None:
        return None
    start = planes.start + anchor * planes.pitch + (plane or 0) * level.cells
    own = (anchor * planes.count + (plane or 0)) % len(planes.scale)
    return Field(
        planes.output, start, planes.count if plane is None else 1, planes.scale[own], planes.zero[own]
    )
