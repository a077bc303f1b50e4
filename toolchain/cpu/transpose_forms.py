"""The forms of a transpose."""

import math

import numpy as np

from kpuc.toolchain.cpu.forms import V4_RANK, Cpu, merged, rank_4, viewed
from kpuc.toolchain.cpu.move_forms import by_runs
from kpuc.toolchain.ir.arrays import Shape
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.moves import Transpose

_MOST_V3_LAYERS = 4


def transpose_in_one(layer: Transpose, cpu: Cpu) -> Layer | None:
    lengths, order = _merged_transpose(layer)
    if len(order) <= 1:
        return layer.x
    if not cpu.v3:
        extra = V4_RANK - len(order)
        order = (*range(extra), *(axis + extra for axis in order))
        return Transpose(x=viewed(layer.x, rank_4(lengths)), order=order) if extra >= 0 else None
    if order == (1, 0):
        lengths, order = (1, *lengths), (0, 2, 1)
    fits = not cpu.coded and order == (0, 2, 1) and lengths[0] <= _MOST_V3_LAYERS
    return Transpose(x=viewed(layer.x, lengths), order=order) if fits else None


def transpose_by_axis(layer: Transpose, cpu: Cpu) -> Layer | None:
    """Past rank 4: brings one axis at a time to its place."""
    lengths, order = _merged_transpose(layer)
    if cpu.v3 or len(order) <= V4_RANK:
        return None
    y, now = layer.x, list(range(len(order)))
    for place, axis in enumerate(order):
        found = now.index(axis)
        groups = now[:place], now[place:found], [axis], now[found + 1 :]
        blocks = viewed(y, [math.prod(lengths[each] for each in group) for group in groups])
        y = cpu.lower(Transpose(x=blocks, order=(0, 2, 1, 3)))
        now.insert(place, now.pop(found))
    return y


def transpose_by_rotation(layer: Transpose, cpu: Cpu) -> Layer | None:
    """v3 transposes only matrices. That can bring the right axis last, and the rest is then runs."""
    lengths, order = _merged_transpose(layer)
    rank = len(order)
    if not cpu.v3 or rank < 3 or order[-1] == rank - 1:
        return None
    cut = order[-1] + 1
    matrix = viewed(layer.x, (math.prod(lengths[:cut]), math.prod(lengths[cut:])))
    rotated = viewed(cpu.lower(Transpose(x=matrix, order=(1, 0))), lengths[cut:] + lengths[:cut])
    return by_runs(Transpose(x=rotated, order=tuple((axis - cut) % rank for axis in order)), cpu)


def _merged_transpose(layer: Transpose) -> tuple[Shape, tuple[int, ...]]:
    """The same move on as few axes as possible."""
    long_axes = [axis for axis, length in enumerate(layer.x.shape) if length != 1]
    order = [long_axes.index(axis) for axis in layer.order if axis in long_axes]
    # Axes that stay neighbours move by the same number of places.
    moves = [order.index(axis) - axis for axis in range(len(order))]
    groups = merged(tuple(layer.x.shape[axis] for axis in long_axes), moves)
    places = [axis + move for axis, move in enumerate(moves) if axis == 0 or move != moves[axis - 1]]
    return tuple(length for length, _ in groups), tuple(np.argsort(places).tolist())
