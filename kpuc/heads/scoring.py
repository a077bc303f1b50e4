"""How good boxes are: against labels, as COCO measures it, and against the float model's."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from kpuc.heads.decoding import Detections, areas, intersections, overlaps
from kpuc.toolchain.ir.arrays import Array, Floats, Ints

SAME_BOX_IOU = 0.5
_RECALLS = np.linspace(0, 1, 101)
_MOST_OF_A_CLASS = 100


class Truth(NamedTuple):
    corners: Floats
    classes: Ints
    is_crowd: Array
    """It takes any number of boxes that lie within it, and they count neither way."""
    is_difficult: Array
    """It takes one, which counts neither way."""


class AveragePrecision:
    """mAP at an overlap of 0.5, over the classes that the labels have."""

    def __init__(self) -> None:
        self._hits: dict[int, list[tuple[float, bool]]] = defaultdict(list)
        self._objects = Counter[int]()

    def add(self, found: Detections, truth: Truth) -> None:
        """One picture."""
        ignored = truth.is_crowd | truth.is_difficult
        self._objects.update(truth.classes[~ignored].tolist())
        within = (
            intersections(found.corners, truth.corners) / np.maximum(areas(found.corners), 1e-12)[:, None]
        )
        shared = np.where(truth.is_crowd, within, overlaps(found.corners, truth.corners))
        free, seen = np.ones(len(ignored), bool), Counter[int]()
        for row, score, kind in zip(shared, found.scores.tolist(), found.classes.tolist(), strict=True):
            seen[kind] += 1
            if seen[kind] > _MOST_OF_A_CLASS:
                continue
            fits = free & (truth.classes == kind) & (row >= SAME_BOX_IOU)
            is_hit = bool((fits & ~ignored).any())
            if fits.any():
                best = np.where(fits & (ignored != is_hit), row, -1).argmax()
                free[best] = truth.is_crowd[best]
            if is_hit or not fits.any():
                self._hits[kind].append((score, is_hit))

    @property
    def mean(self) -> float | None:
        return float(np.mean([*map(self._of_class, self._objects)])) if self._objects else None

    def _of_class(self, kind: int) -> float:
        hits = np.cumsum([is_hit for _, is_hit in sorted(self._hits[kind], key=lambda each: -each[0])])
        precision = np.append(hits / np.arange(1, len(hits) + 1), 0)
        best_after = np.maximum.accumulate(precision[::-1])[::-1]
        return float(best_after[np.searchsorted(hits / self._objects[kind], _RECALLS)].mean())


def matched_count(found: Detections, expected: Detections) -> int:
    """How many of the expected boxes have one of their own among those found, of the same class."""
    shared = overlaps(expected.corners, found.corners) * (expected.classes[:, None] == found.classes)
    count = 0
    for row in shared:
        if row.max(initial=0) >= SAME_BOX_IOU:
            shared[:, row.argmax()] = 0
            count += 1
    return count


class MaskOverlap:
    """Intersection over union for each class, over all cells so far, and then their mean."""

    def __init__(self, classes: int) -> None:
        self._shared, self._both = np.zeros((2, classes), np.int64)

    def add(self, found: Ints, expected: Ints) -> None:
        classes = len(self._shared)
        self._shared += np.bincount(found[found == expected], minlength=classes)
        self._both += np.bincount(np.append(found, expected), minlength=classes)

    @property
    def mean(self) -> float:
        seen = self._both > 0
        return float(np.mean(self._shared[seen] / (self._both - self._shared)[seen]))
