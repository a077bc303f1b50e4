"""Chooses the order of the steps, to lower the most that is live at once.

Some piece is live across the fullest moment without being used there. Either its later readers can run
before that moment, or its writer after it. Such moves are tried for as long as one helps.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from kpuc.allocator.solver.pieces import Piece
from kpuc.allocator.solver.problem import Problem

Indices = NDArray[np.int64]

# The work is bounded by counts, not by time, so that equal problems get equal plans.
_MOST_TRIALS = 600
_TRIALS_AT_A_PEAK = 48
# Up to this share of a capacity, placement is sure enough to succeed.
_SAFE_SHARE = 0.9


def choose_order(problem: Problem, pieces: Sequence[Piece]) -> list[int]:
    search = _Search(problem, pieces)
    order = np.arange(len(problem.steps))
    best, trials = search.score(order), 0
    while trials < _MOST_TRIALS:
        for candidate in search.moves(order):
            trials += 1
            if (score := search.score(candidate)) < best:
                order, best = candidate, score
                break
        else:
            break
    return [int(step) for step in order]


class _Search:
    def __init__(self, problem: Problem, pieces: Sequence[Piece]) -> None:
        self._problem = problem
        self._pieces = pieces
        self._sizes = np.array([p.span.stop - p.span.start for p in pieces], np.int64)
        self._memories = np.array([problem.tensors[p.span.tensor].memory for p in pieces], np.int64)
        users = [[p.writer, *p.readers] for p in pieces]
        self._users = np.array([step for each in users for step in each], np.int64)
        self._first_users = np.cumsum([0, *map(len, users)])[:-1]
        self._before: list[dict[int, None]] = [{} for _ in problem.steps]
        self._after: list[dict[int, None]] = [{} for _ in problem.steps]
        for piece in pieces:
            for reader in piece.readers:
                self._before[reader][piece.writer] = self._after[piece.writer][reader] = None

    def score(self, order: Indices) -> list[float]:
        """Lower is better: first what overflows, then the unlimited memories, then the others."""
        excess, unlimited, limited = [], [], []
        for memory, live in zip(self._problem.memories, self._live(order), strict=True):
            peak = [float(live.max()), float(np.count_nonzero(live == live.max()))]
            if memory.capacity is None:
                unlimited += peak
            else:
                limited += peak
                excess += peak if peak[0] > _SAFE_SHARE * memory.capacity else [0.0, 0.0]
        return excess + unlimited + limited

    def moves(self, order: Indices) -> Iterator[Indices]:
        for memory, live in enumerate(self._live(order)):
            yield from islice(self._moves_at(order, memory, int(live.argmax())), _TRIALS_AT_A_PEAK)

    def _lifetimes(self, order: Indices) -> tuple[Indices, Indices]:
        times = _times(order)[self._users]
        return times[self._first_users], np.maximum.reduceat(times, self._first_users)

    def _live(self, order: Indices) -> NDArray[np.float64]:
        """How much is live in each memory, at each moment."""
        width = len(order) + 1
        first, last = self._lifetimes(order)
        born, freed = (
            np.bincount(self._memories * width + times, self._sizes, len(self._problem.memories) * width)
            for times in (first, last + 1)
        )
        return np.cumsum((born - freed).reshape(-1, width), axis=1, dtype=np.float64)[:, :-1]

    def _moves_at(self, order: Indices, memory: int, peak: int) -> Iterator[Indices]:
        first, last = self._lifetimes(order)
        times: list[int] = _times(order).tolist()
        across = np.flatnonzero((self._memories == memory) & (first <= peak) & (last >= peak))
        for index in across[np.argsort(-self._sizes[across], kind="stable")][:_TRIALS_AT_A_PEAK]:
            piece = self._pieces[index]
            uses = [times[step] for step in (piece.writer, *piece.readers)]
            earlier = [time for time in uses if time < peak]
            later = [step for step in piece.readers if times[step] > peak]
            if earlier and later:
                for start in dict.fromkeys((max(earlier) + 1, peak)):
                    yield from self._moved(order, times, later, range(start, max(uses) + 1), forward=True)
            if later:
                for stop in dict.fromkeys((min(times[step] for step in later), peak + 1)):
                    yield from self._moved(order, times, [piece.writer], range(uses[0], stop), forward=False)

    def _moved(
        self, order: Indices, times: list[int], steps: list[int], window: range, *, forward: bool
    ) -> Iterator[Indices]:
        """The order with these steps, and all that must go with them, at one end of the window."""
        window = range(max(window.start, self._problem.leading), min(window.stop, len(order) - 1))
        if any(times[step] not in window for step in steps):
            return
        links = self._before if forward else self._after
        moved, waiting = set(steps), list(steps)
        while waiting:
            found = [step for step in links[waiting.pop()] if times[step] in window and step not in moved]
            moved.update(found)
            waiting += found
        if len(moved) < len(window):
            part = order[window.start : window.stop]
            behind = np.full(len(window), forward)
            behind[[times[step] - window.start for step in moved]] = not forward
            yield np.concatenate([order[: window.start], part[~behind], part[behind], order[window.stop :]])


def _times(order: Indices) -> Indices:
    times = np.empty_like(order)
    times[order] = np.arange(len(order))
    return times
