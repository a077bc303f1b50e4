"""Sums, products, maxima and minima of two maps, or of a map and a value for each channel or cell."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from kpuc.toolchain.ir.layers import Binary, Constant
from kpuc.toolchain.lowering.machinery.builder import Builder
from kpuc.toolchain.lowering.machinery.frames import Axis, same_layout
from kpuc.toolchain.lowering.machinery.lanes import (
    Operand,
    arranged_like,
    flat_extreme,
    flat_product,
    flat_sum,
    laid_out,
)
from kpuc.toolchain.lowering.machinery.linear import summed
from kpuc.toolchain.lowering.machinery.maps import Map
from kpuc.toolchain.lowering.machinery.reframing import compact, in_one_frame, joined, reframed
from kpuc.toolchain.lowering.machinery.spreading import spread
from kpuc.toolchain.lowering.machinery.values import Value, map_shape
from kpuc.toolchain.program.crossings import Quantize
from kpuc.toolchain.program.kpu_steps import Upload
from kpuc.toolchain.statistics import proportional_scales

# The widest map of which four channels share a line.
_NARROW = 16
LEAST_GATED_CHANNELS = 8
"""For a constant gate. Fewer are a detector's coordinates, which need more than 8 bits."""
# For a sum whose tensors calibration has not seen.
_USUAL_ROUNDINGS = 0.5


def broadcasts_over_map(layer: Binary) -> bool:
    """Whether one operand is a whole map, and the other one cell of it or one channel."""
    small, large = sorted(layer.inputs, key=lambda x: x.size)
    is_map = large.shape == layer.shape and len(layer.shape) in (3, 4) and layer.shape[0] == 1
    return is_map and (small.shape[2:] == layer.shape[2:] or small.size == small.shape[1])


def has_constant_gate(layer: Binary) -> bool:
    """Whether it multiplies the cells of many channels by the same constants."""
    gate, x = sorted(layer.inputs, key=lambda each: each.size)
    is_gate = isinstance(gate, Constant) and gate.shape == (1, 1, *x.shape[2:]) and len(x.shape) == 4
    return layer.op == "mul" and is_gate and x.shape[0] == 1 and x.shape[1] >= LEAST_GATED_CHANNELS


def binary(b: Builder, layer: Binary, operands: Sequence[Value]) -> Map:
    signs = [1.0, -1.0 if layer.op == "sub" else 1.0]
    # The operand that is hardest to move keeps its order of channels.
    first, second = sorted((0, 1), key=lambda i: (-layer.inputs[i].size, _is_exclusive(operands[i])))
    x, other = operands[first], operands[second]
    if isinstance(other.home, Constant):
        other = Value(other.shape, Quantize(x=other.home, runs=1, origin=b.origin))
    operand: Operand
    if x.shape[2:] == other.shape[2:]:
        shape = x.map.shape if x.map and x.shape == other.shape else map_shape(x.shape)
        other_map = other.as_map(b, shape if x.shape == other.shape else None)
        whole, other_map = in_one_frame(b, [x.as_map(b, shape), other_map])
        other_map = _for_each_channel(other_map, whole)
        operand = partial(arranged_like, b, other_map)
    else:
        whole = compact(b, x.as_map(b))
        # A stride that has to cross main memory is left to a later layer, which may have fewer channels.
        if layer.op == "mul" and any(isinstance(tensor, Upload) for tensor in whole.tensors):
            whole = x.as_map(b)
        cell = _for_each_channel(_in_narrow_frame(b, other.as_map(b)), whole)
        operand, other_map = partial(spread, b, cell, whole, finer=layer.op == "mul"), None
    if layer.op == "mul":
        return flat_product(b, whole, operand)
    if layer.op in ("min", "max"):
        return flat_extreme(b, whole, operand, 1 if layer.op == "max" else -1)
    maps = [whole, other_map or laid_out(b, whole, operand)]
    return added(b, maps, [signs[first], signs[second]], _tying_noise(b, layer))


def added(b: Builder, maps: Sequence[Map], factors: Sequence[float], roundings: float) -> Map:
    """By dense layers, in which each channel keeps a scale of its own, or by a flat one."""
    channels = len(maps[0].planes)
    by_channel = np.tile(np.array(factors, np.float32), (channels, 1))
    return b.cheapest_map(
        lambda: summed(b, joined(b, maps), by_channel, np.zeros(channels, np.float32)),
        lambda: flat_sum(b, in_one_frame(b, maps), factors, roundings),
    )


def _in_narrow_frame(b: Builder, cell: Map) -> Map:
    if same_layout(cell.columns.extent, _NARROW):
        return cell
    column = min(cell.columns.first, _NARROW - 1)
    return reframed(b, cell, cell.rows.filled("junk"), Axis(_NARROW, range(column, column + 1)))


def _is_exclusive(x: Value) -> bool:
    return x.map is not None and x.map.exclusive


def _for_each_channel(x: Map, like: Map) -> Map:
    return x if len(x.planes) == len(like.planes) else x.with_channels([0] * len(like.planes))


def _tying_noise(b: Builder, layer: Binary) -> float:
    """By what calibration measured: the roundings that proportional scales add, being coarser."""
    found = [b.ranges.get(x.tensor) for x in (layer, *layer.inputs)]
    ranges = [each for each in found if each and each.low.shape == layer.shape[1:2]]
    if len(ranges) < len(found):
        return _USUAL_ROUNDINGS
    widths = np.array([each.widths for each in ranges])
    groups, lanes = np.indices(widths.shape).reshape(2, -1)
    sensitivity = np.concatenate([each.sensitivity for each in ranges])
    tied = proportional_scales(widths.ravel(), groups, lanes, sensitivity).reshape(widths.shape)
    return sum(
        each.rounding_noise(own) - each.rounding_noise() for each, own in zip(ranges, tied, strict=True)
    )
