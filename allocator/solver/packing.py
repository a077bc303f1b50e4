"""Gives addresses to rigid shapes in the plane of time and address, as low as it can.

A few greedy orders come first. While the best is above the lower bound, a seeded hill climb changes it.
"""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import cycle
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]

_FAR = 1 << 60
_FLOOR, _CEILING = np.array([0], np.int64), np.array([_FAR], np.int64)
_BUCKET_STEPS = 64
# The climb may do this much work, or the smaller amount once it is close to the bound. The unit is one
# placement among few neighbours. Counting it, and not time, gives equal problems equal plans.
_EFFORT, _EFFORT_WHEN_CLOSE = 25_000, 3_000
CLOSE_TO_BOUND = 1.02
_TRIALS_PER_SHAPE, _PATIENCE = 25, 50
_COPIES_PER_PLACEMENT, _CONFLICTS_PER_PLACEMENT, _PLACEMENTS_PER_TRIAL = 32, 128, 2


class Box(NamedTuple):
    """Addresses from the base of its shape, and the first and last moment at which they are in use."""

    low: int
    high: int
    first: int
    last: int


Shape = Sequence[Box]
"""Boxes that do not overlap, the lowest starting at 0."""


class _Side(Enum):
    """Where a shape goes: as low as it can, as high as the bound allows, or whichever is nearer its wall."""

    LOW = auto()
    HIGH = auto()
    NEARER = auto()


@dataclass(frozen=True)
class _Packing:
    order: list[int]
    sides: list[_Side]
    bases: Numbers
    score: tuple[int, int]
    """The height, and the sum of what sticks out above the bound."""


def live_bound(shapes: Sequence[Shape]) -> int:
    changes: defaultdict[int, int] = defaultdict(int)
    for shape in shapes:
        for box in shape:
            changes[box.first] += box.high - box.low
            changes[box.last + 1] -= box.high - box.low
    return int(np.cumsum([0, *(changes[time] for time in sorted(changes))]).max())


def pack(shapes: Sequence[Shape], *, climb: bool) -> list[int]:
    """The base of each shape."""
    if not shapes:
        return []
    packer = _Packer(shapes)
    everything = range(len(shapes))
    by_size = sorted(everything, key=lambda index: -packer.heights[index])
    by_time = sorted(everything, key=lambda index: min(box.first for box in shapes[index]))
    greedy = []
    for order, side in ((by_size, _Side.LOW), (by_time, _Side.NEARER), (by_size, _Side.NEARER)):
        greedy.append(packer.place(order, [side] * len(shapes)))
        if greedy[-1].score[0] == packer.bound:
            break
    greedy.sort(key=lambda each: each.score)
    return [int(base) for base in (_climb(packer, greedy) if climb else greedy[0]).bases]


def _climb(packer: "_Packer", greedy: Sequence[_Packing]) -> _Packing:
    """The best start is often a dead end, so a climb that stalls begins again from the next."""
    chance, starts = random.Random(0), cycle(greedy)
    current = best = next(starts)
    stalled = 0
    for _ in range(_TRIALS_PER_SHAPE * len(best.order)):
        effort = _EFFORT if best.score[0] > CLOSE_TO_BOUND * packer.bound else _EFFORT_WHEN_CLOSE
        if best.score[0] == packer.bound or packer.work > effort:
            break
        if stalled > _PATIENCE + len(best.order):
            current, stalled = next(starts), 0
        order, sides = list(current.order), list(current.sides)
        # A shape that sticks out, or one that is a few encounters away from it.
        culprit = int(chance.choice(np.flatnonzero(current.bases + packer.heights > packer.bound)))
        for _ in range(chance.choice((0, 0, 1, 1, 2, 3))):
            culprit = packer.neighbour(culprit, chance)
        here, there = order.index(culprit), order.index(packer.neighbour(culprit, chance))
        if chance.random() < 0.5:
            sides[culprit] = chance.choice((_Side.LOW, _Side.HIGH))
        if chance.random() < 0.75:
            order.insert(there, order.pop(here))
        trial = packer.place(order, sides, current, culprit)
        stalled = 0 if trial.score[1] < current.score[1] else stalled + 1
        if trial.score[1] <= current.score[1] or trial.score < best.score:
            current = trial
            best = min(best, trial, key=lambda each: each.score)
    return best


class _Packer:
    def __init__(self, shapes: Sequence[Shape]) -> None:
        self.bound = live_bound(shapes)
        self.heights = np.array([max(box.high for box in shape) for shape in shapes], np.int64)
        self.work = 0
        self._conflicts = _conflicts(shapes)
        self._known: dict[tuple[int, _Side, bytes], int] = {}

    def neighbour(self, shape: int, chance: random.Random) -> int:
        others = self._conflicts[shape][0]
        return int(chance.choice(others)) if len(others) else shape

    def place(
        self, order: list[int], sides: list[_Side], like: _Packing | None = None, changed: int = 0
    ) -> _Packing:
        """Where it differs from `like` in one shape only, the others are placed anew as that reaches them."""
        bases = np.full(len(order), -_FAR)
        before = [-_FAR] * len(order) if like is None else like.bases.tolist()
        stale = {changed, *self._neighbours(changed)}
        for shape in order:
            if like is not None and shape not in stale:
                bases[shape] = before[shape]
                continue
            self.work += 1 + self._conflicts[shape].shape[1] // _CONFLICTS_PER_PLACEMENT
            bases[shape] = base = self._base(shape, sides[shape], bases)
            if like is not None and base != before[shape]:
                stale.update(self._neighbours(shape))
        self.work += _PLACEMENTS_PER_TRIAL + len(order) // _COPIES_PER_PLACEMENT
        tops = bases + self.heights
        return _Packing(order, sides, bases, (int(tops.max()), int(np.maximum(tops - self.bound, 0).sum())))

    def _neighbours(self, shape: int) -> list[int]:
        others: list[int] = self._conflicts[shape][0].tolist()
        return others

    def _base(self, shape: int, side: _Side, bases: Numbers) -> int:
        """A climb meets the same neighbours in the same places again and again."""
        at = bases[self._conflicts[shape][0]]
        if (key := (shape, side, at.tobytes())) not in self._known:
            self._known[key] = self._free_base(shape, side, at)
        return self._known[key]

    def _free_base(self, shape: int, side: _Side, at: Numbers) -> int:
        """`at` has the other shape's base for each conflict."""
        _, starts, stops = self._conflicts[shape]
        starts = at + starts
        ascending = starts.argsort()
        # Each gap runs from the highest stop so far to the next start.
        ends = np.concatenate([starts[ascending], _CEILING])
        free = np.maximum.accumulate(np.concatenate([_FLOOR, (at + stops)[ascending]]))
        gaps = (ends > free).nonzero()[0]
        low, highest = int(free[gaps[0]]), self.bound - int(self.heights[shape])
        if side is _Side.LOW or low > highest:
            return low
        high = min(int(ends[gaps[free[gaps].searchsorted(highest, "right") - 1]]) - 1, highest)
        return high if side is _Side.HIGH or highest - high < low else low


def _conflicts(shapes: Sequence[Shape]) -> list[Numbers]:
    """For each shape, rows of: another shape, and the start and stop of the bases that it rules out.

    Those count from the other's base. The work is in proportion to the pairs that are live together.
    """
    rows = sorted(
        (box.first, box.last, box.low, box.high, i) for i, shape in enumerate(shapes) for box in shape
    )
    first, last, low, high, owner = np.array(rows, np.int64).T
    alive: defaultdict[int, list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        for bucket in range(row[0] // _BUCKET_STEPS, row[1] // _BUCKET_STEPS + 1):
            alive[bucket].append(index)
    buckets = {bucket: np.array(indices) for bucket, indices in alive.items()}

    def meeting(box: Box, shape: int) -> Numbers:
        near = buckets[box.first // _BUCKET_STEPS]
        older = near[(first[near] < box.first) & (last[near] >= box.first)]
        met = np.concatenate([older, np.arange(*first.searchsorted([box.first, box.last + 1]))])
        met = met[owner[met] != shape]
        return np.array([owner[met], low[met] - box.high + 1, high[met] - box.low])

    return [_merged([meeting(box, index) for box in shape]) for index, shape in enumerate(shapes)]


def _merged(by_box: list[Numbers]) -> Numbers:
    """Two shapes of many boxes meet many times, but mostly rule out the same bases."""
    conflicts = np.hstack(by_box)
    if conflicts.shape[1] < _CONFLICTS_PER_PLACEMENT:
        return conflicts
    others, starts, stops = conflicts[:, np.lexsort((conflicts[1], conflicts[0]))]
    apart = others * (stops.max() - starts.min() + 1)
    reached = np.maximum.accumulate(stops + apart)
    firsts = np.flatnonzero(np.concatenate([[True], (starts + apart)[1:] > reached[:-1]]))
    return np.array([others[firsts], starts[firsts], np.maximum.reduceat(stops, firsts)])
