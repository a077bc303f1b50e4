"""A tensor whose every element is a term at some cell of a map, plus a constant."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kpuc.toolchain.ir.arrays import Array, Floats, Ints, Shape
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Binary, Constant
from kpuc.toolchain.ir.moves import Concat, Move, Transpose, pick, reshape
from kpuc.toolchain.rewrites.cellwise.terms import Terms

# The CPU puts the elements in order by copying runs of them, each of which takes 8 bytes of the file.
_MOST_RUNS = 8192


class Untraceable(Exception):
    """The work mixes cells, or differs from cell to cell."""


class Trace(NamedTuple):
    """Each array has the tensor's shape."""

    terms: Array
    cells: Array
    offsets: Array

    def changed(self, change: Move, others: Sequence["Trace"] = ()) -> "Trace":
        return Trace(
            *(change.compute(*(x[None] for x in arrays))[0] for arrays in zip(self, *others, strict=True))
        )

    def along(self, axis: int) -> "Trace":
        """With the axis last. All of its elements must be at one cell."""
        turned = Trace(*(np.moveaxis(x, axis, -1) for x in self))
        if (turned.cells != turned.cells[..., :1]).any():
            raise Untraceable
        return turned


def trace_of_map(x: Layer, terms: Terms) -> Trace:
    cells = np.arange(x.shape[2] * x.shape[3]).reshape(x.shape[2:])
    return Trace(*np.broadcast_arrays(terms.of(x)[None, :, None, None], cells, np.zeros((), np.float32)))


def distinct_rows(keys: Array, terms: Terms) -> tuple[Array, Ints]:
    """The rows of keys, each starting with a term, that differ; and which of them each one is.

    Each becomes a whole plane, so they must not be many more than the planes that the keys fill.
    """
    # Sorting one number for each row is many times as fast as sorting the rows.
    mixing = np.random.default_rng(0).uniform(1, 2, keys.shape[-1])
    flat = keys.reshape(-1, keys.shape[-1]).astype(float)
    _, firsts, which = np.unique((flat * mixing).sum(axis=1), return_index=True, return_inverse=True)
    cells = sum(np.prod(terms.all[int(number)].sides) for number in flat[firsts[: len(flat) // 2 + 1], 0])
    if cells > 2 * len(flat) or not np.array_equal(flat[firsts][which], flat):
        raise Untraceable
    order = np.argsort(firsts)
    return flat[firsts[order]], np.argsort(order)[which].reshape(keys.shape[:-1])


def by_sides(numbers: Ints, terms: Terms) -> list[Ints]:
    """The places of the terms, or of the rows of them, in sets that have equal sides."""
    rows = numbers.reshape(len(numbers), -1).tolist()
    sides = [{terms.all[number].sides for number in row} for row in rows]
    if max(map(len, sides)) > 1:
        raise Untraceable
    kinds = [each.pop() for each in sides]
    return [np.flatnonzero([kind == wanted for kind in kinds]) for wanted in dict.fromkeys(kinds)]


def as_layers(trace: Trace, terms: Terms, shape: Shape) -> Layer:
    """A constant that a term has at every cell is its bias. Others are added to the stretch that has any."""
    numbers, cells, offsets = (x.ravel() for x in trace)
    biases = np.zeros(len(terms.all), np.float32)
    biases[numbers] = offsets
    biases[numbers[biases[numbers] != offsets.astype(np.float32)]] = 0
    offsets = offsets.astype(np.float32) - biases[numbers]
    ends = [0, len(numbers)]
    if len(moved := np.flatnonzero(offsets)):
        first, stop = (int(moved[0]), int(moved[-1]) + 1) if np.ptp(moved) < len(numbers) // 2 else ends
        ends = sorted({*ends, first, stop})
    parts = []
    for kept in map(slice, ends, ends[1:]):
        part = _in_order(numbers[kept], cells[kept], terms, biases)
        if offsets[kept].any():
            part = Binary(
                op="add",
                a=part,
                b=Constant(value=offsets[None, kept]),
                origin=terms.origin,
            )
        parts.append(part)
    return reshape(
        parts[0] if len(parts) == 1 else Concat(parts=tuple(parts), axis=1, origin=terms.origin), shape
    )


def _in_order(numbers: Ints, cells: Ints, terms: Terms, biases: Floats) -> Layer:
    """As a row. Each map is flattened in whichever order of its axes leaves the fewest runs."""
    _, firsts = np.unique(numbers, return_index=True)
    used = numbers[np.sort(firsts)]
    parts, places, start = [], np.empty(len(numbers), np.int64), 0
    for members in by_sides(used, terms):
        maps = terms.computed(used[members].tolist(), biases[used[members]])
        channels = np.full(len(terms.all), -1)
        channels[used[members]] = np.arange(len(members))
        own = channels[numbers] >= 0
        elements = channels[numbers[own]] * maps.shape[2] * maps.shape[3] + cells[own]
        options = []
        for order in ((0, 1, 2, 3), (0, 2, 3, 1), (0, 3, 2, 1)):
            at = np.argsort(np.arange(maps.size).reshape(maps.shape).transpose(order), axis=None)[elements]
            options.append((_runs(at), order, at))
        _, order, places[own] = min(options, key=lambda option: option[0])
        places[own] += start
        turned = maps if order == (0, 1, 2, 3) else Transpose(x=maps, order=order, origin=terms.origin)
        parts.append(reshape(turned, (1, maps.size)))
        start += maps.size
    if _runs(places) > _MOST_RUNS:
        raise Untraceable
    return pick(
        parts[0] if len(parts) == 1 else Concat(parts=tuple(parts), axis=1, origin=terms.origin), 1, places
    )


def _runs(places: Ints) -> int:
    return 1 + int(np.count_nonzero(np.diff(places) != 1))
