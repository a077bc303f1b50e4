"""A head fitted to one file: where each field lies, and every number of its formulas.

The decoders in numpy, C and MicroPython all read this, and nothing else.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from kpuc.heads.head import Centre, Size

Task = Literal["classes", "mask", "boxes"]
Role = Literal["best", "objectness", "classes", "digits", "box"]
"""`best` is the largest of `classes`, for a script to search. Where the model itself picks the class,
`classes` has that one's score alone, and `digits` its number, lowest digit first."""
Scores = Literal["sigmoid", "softmax", "softmax with background", "linear"]
"""The background has no channel: its logit is 0, and the others are relative to it."""

DIGIT_BASE = 4
PACKED_WEIGHTS = (65536, 256, 1)
"""A float holds three codes exactly."""
MOST_YOLOV2_CANDIDATES = 1500
"""The firmwares' decoders sort them on a stack of 32 KiB."""
MAIXPY_YOLOV2_ANCHORS = 5
"""MaixPy counts the classes as if there were so many, however many it is told of."""


class Prior(NamedTuple):
    """One anchor of the first cell, in the input's pixels. Its centre is x + reach_x * centre(t)."""

    x: float
    y: float
    reach_x: float
    reach_y: float
    width: float
    height: float


@dataclass(frozen=True, kw_only=True)
class Planes:
    """`count` planes in a row for each anchor. A stored value means (value - zero) * scale."""

    output: int
    count: int
    start: int = 0
    pitch: int
    """From one anchor's first plane to the next's, in values."""
    scale: tuple[float, ...] = (1.0,)
    zero: tuple[float, ...] = (0.0,)
    """One of each for all; a box may have one for each plane of each anchor."""


@dataclass(frozen=True, kw_only=True)
class Level:
    rows: int
    columns: int
    step: tuple[float, float]
    """From cell to cell, across and down, in the input's pixels."""
    priors: tuple[Prior, ...]
    planes: Mapping[Role, Planes]
    """Without a box, every t is 0."""

    @property
    def cells(self) -> int:
        return self.rows * self.columns

    @property
    def searched(self) -> Role:
        """The fewest planes of which one must be high wherever a score is."""
        return next(role for role in ("best", "objectness", "classes") if role in self.planes)

    def values(self, role: Role) -> int:
        return len(self.priors) * self.planes[role].count * self.cells


@dataclass(frozen=True, kw_only=True)
class Decoder:
    kind: str
    task: Task
    input_size: tuple[int, int]
    """Width and height."""
    levels: tuple[Level, ...]
    classes: int
    """A detector's do not count its background, and a mask's do."""
    scores: Scores
    powers: tuple[float, float] = (1.0, 1.0)
    centre: Centre | Literal["sides"] = "linear"
    size: Size = "exp"
    size_gains: tuple[float, float] = (1.0, 1.0)
    merges: bool = False
    """Boxes of one class that touch become one, and none is suppressed."""
    threshold: float
    iou: float
    packed: int = 0
    """If not 0, output 0 is this many floats, and code i is digit i // packed of float i % packed."""

    @property
    def candidates(self) -> int:
        return sum(len(level.priors) * level.cells for level in self.levels)

    @property
    def has_yolov2_formulas(self) -> bool:
        """Those of the firmwares' own decoders."""
        level = self.levels[0]
        even = np.divide(self.input_size, (level.columns, level.rows))
        return (
            (self.kind, self.centre, self.size, len(self.levels)) == ("yolov2", "sigmoid", "exp", 1)
            and (self.scores == "softmax" or "classes" not in level.planes)
            and "objectness" in level.planes
            and np.allclose([*self.size_gains, *self.powers], 1, atol=0.01)
            and np.allclose([level.step, *(prior[2:4] for prior in level.priors)], even, rtol=0.01)
            and np.allclose([prior[:2] for prior in level.priors], 0, atol=0.5)
        )

    @property
    def anchors_in_cells(self) -> tuple[float, ...]:
        (level,) = self.levels
        return tuple(np.divide([prior[4:] for prior in level.priors], level.step).ravel().tolist())

    def to_json(self) -> dict[str, Any]:
        """For reports. The sidecar has the whole."""
        grids = [[level.rows, level.columns] for level in self.levels]
        limits = {"threshold": self.threshold, "iou": self.iou}
        return {"kind": self.kind, "task": self.task, "classes": self.classes, "grids": grids, **limits}

    def with_planes(self, change: Callable[[Level, Planes], Planes]) -> Self:
        levels = (
            replace(level, planes={role: change(level, planes) for role, planes in level.planes.items()})
            for level in self.levels
        )
        return replace(self, levels=tuple(levels))

    def with_limits(self, threshold: float | None, iou: float | None) -> Self:
        return replace(
            self,
            threshold=self.threshold if threshold is None else threshold,
            iou=self.iou if iou is None else iou,
        )
