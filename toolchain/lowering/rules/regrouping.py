"""Moves that choose whole channels or regular grids of cells, which moves no data, or interleave planes.

Running a move on element indices shows whether it is one, however the exporter spelt it: Concat, Split,
a channel shuffle in five dimensions, a strided Slice, space-to-depth and back, or a nearest upsampling.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from kpuc.toolchain.ir.arrays import Ints, Pair
from kpuc.toolchain.ir.moves import Move
from kpuc.toolchain.lowering.machinery.builder import Builder, Unavailable
from kpuc.toolchain.lowering.machinery.interleaving import interleaved
from kpuc.toolchain.lowering.machinery.maps import Map
from kpuc.toolchain.lowering.machinery.reframing import compact, in_best_frame, joined

# Each different first cell costs layers to bring into the common frame.
_MOST_PHASES = 16
_FACTORS = (2, 4, 8, 16)


def regrouped(b: Builder, move: Move, maps: Sequence[Map]) -> Map:
    sizes = {x.shape[1:] for x in maps}
    if len(sizes) == 1:
        size = sizes.pop()
        starts = np.cumsum([0, *(x.size for x in move.inputs)])
        numbered = [
            np.arange(start, start + x.size).reshape(1, *x.shape)
            for start, x in zip(starts, move.inputs, strict=False)
        ]
        cells = move.compute(*numbered)
        for plane in dict.fromkeys((size, (1, 1, *move.shape)[-2:])):
            if cells.size % (plane[0] * plane[1]) == 0:
                grids = cells.reshape(-1, *plane)
                if (steps := _steps(grids, size)) is not None:
                    return _picked(b, maps, grids, size, steps)
        if (phases := _as_phases(cells.reshape(1, 1, *move.shape), size)) is not None:
            return in_best_frame(b, compact(b, joined(b, maps)), partial(_from_phases, b, phases=phases))
    raise Unavailable("it moves cells within a map")


def _as_phases(cells: Ints, size: Pair) -> Ints | None:
    """If the result's planes are larger, the operands' plane at each of their phases: f×f×C."""
    height, width = size
    for shape in (cells.shape[-2:], (math.prod(cells.shape[-4:-2]), math.prod(cells.shape[-2:]))):
        factor = shape[0] // height
        if factor in _FACTORS and shape == (factor * height, factor * width):
            planes = cells.reshape(-1, height, factor, width, factor).transpose(2, 4, 0, 1, 3)
            numbers = planes[..., 0, 0] // (height * width)
            if np.array_equal(
                planes, numbers[..., None, None] * height * width + np.arange(height * width).reshape(size)
            ):
                return np.asarray(numbers)
    return None


def _from_phases(b: Builder, x: Map, phases: Ints) -> Map:
    """A larger factor takes several doublings, of which the last gives the lowest bit of each number."""
    if len(phases) == 1:
        return x.with_channels(phases[0, 0].tolist())
    known: dict[bytes, Map] = {}
    quarters = [phases[down::2, across::2] for down in (0, 1) for across in (0, 1)]
    for quarter in quarters:
        if quarter.tobytes() not in known:
            known[quarter.tobytes()] = _from_phases(b, x, quarter)
    return interleaved(b, [known[quarter.tobytes()] for quarter in quarters])


def _steps(grids: Ints, size: Pair) -> Pair | None:
    """The row and column steps, if every grid is regular and lies within one channel."""
    (_, rows, columns), (height, width) = grids.shape, size
    firsts = grids[:, :1, :1]
    row_step = int(grids[0, 1, 0] - grids[0, 0, 0]) // width if rows > 1 else 1
    column_step = int(grids[0, 0, 1] - grids[0, 0, 0]) if columns > 1 else 1
    pattern = np.arange(rows)[:, None] * row_step * width + np.arange(columns) * column_step
    phases = np.unique(firsts % (height * width))
    fits = (
        min(row_step, column_step) > 0
        and len(phases) <= _MOST_PHASES
        and phases.max() // width + (rows - 1) * row_step < height
        and (phases % width).max() + (columns - 1) * column_step < width
        and np.array_equal(grids, firsts + pattern)
    )
    return (row_step, column_step) if fits else None


def _picked(b: Builder, maps: Sequence[Map], grids: Ints, size: Pair, steps: Pair) -> Map:
    owners = [(index, channel) for index, x in enumerate(maps) for channel in range(len(x.planes))]
    members: dict[tuple[int, int], list[tuple[int, int]]] = {}
    for place, first in enumerate(grids[:, 0, 0].tolist()):
        plane, phase = divmod(first, size[0] * size[1])
        operand, channel = owners[plane]
        members.setdefault((operand, phase), []).append((place, channel))
    parts = []
    for (operand, phase), pairs in members.items():
        cuts = (
            slice(first, first + (count - 1) * step + 1, step)
            for first, count, step in zip(divmod(phase, size[1]), grids.shape[1:], steps, strict=True)
        )
        parts.append(maps[operand].with_channels(channel for _, channel in pairs).picked(*cuts))
    places = [place for pairs in members.values() for place, _ in pairs]
    return joined(b, parts).with_channels(np.argsort(places))
