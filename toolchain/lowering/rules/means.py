"""The mean of each whole plane, on tall views."""

import numpy as np

from kpuc.toolchain.chip import LINE_BYTES, ceil_div, channels_per_line, round_up
from kpuc.toolchain.ir.arrays import Ints
from kpuc.toolchain.ir.windows import Window
from kpuc.toolchain.lowering.machinery.builder import Builder, Unavailable
from kpuc.toolchain.lowering.machinery.linear import scaled
from kpuc.toolchain.lowering.machinery.maps import Map, Plane
from kpuc.toolchain.lowering.machinery.sheets import as_planes, as_sheets, blended, sheet_rows
from kpuc.toolchain.lowering.machinery.views import side_by_side, span_over
from kpuc.toolchain.lowering.rules.pooling import box_filtered

# A kernel reaches one cell further with each layer, so longer sides are better halved first.
MOST_SIDE = 32
_KERNEL_SIDE = 3


def whole_means(b: Builder, x: Map, coarseness: float) -> Map:
    """Of a compact map, one axis at a time. Each lies in the middle cell of its plane.

    Layers over sheets keep their operand's grids, on which a mean has few levels. So between the axes an
    ordinary layer gives each channel a finer one.
    `coarseness` is the noise of one rounding on the map's grids.
    """
    if max(x.shape[1:]) > MOST_SIDE:
        raise Unavailable("its planes are too large to sum in place")
    shorter = int(x.columns.length <= x.rows.length)
    length = x.shape[2 - shorter]
    x = _means_along(b, x, shorter, coarseness / length)
    if length <= _KERNEL_SIDE:
        return box_filtered(b, x, Window(size=x.shape[1:]), 1 / length)
    ones = np.ones(len(x.planes), np.float32)
    return _means_along(b, scaled(b, x, ones, 0 * ones), 1 - shorter, 0.0)


def _means_along(b: Builder, x: Map, index: int, roundings: float) -> Map:
    axes = [x.rows.filled("junk"), x.columns.filled("junk")]
    if (length := axes[index].length) == 1:
        return x
    axes[index] = axes[index].picked(slice((length - 1) // 2, (length + 1) // 2))
    height, width = x.extents
    new: dict[Plane, Plane] = {}
    for tensor, channels in x.tensors.items():
        source = side_by_side(b, [span_over(b, tensor, channels)], x.extents)
        groups = ceil_div(source.channels, channels_per_line(width))
        sheets = as_sheets(b, source.step, sheet_rows(groups, height), round_up(width, LINE_BYTES))
        count = sheets.shape[0]
        for number, weights in enumerate(_along_one_axis(length)):
            sheet, out, channel, offset = np.argwhere(np.broadcast_to(weights, (count, *weights.shape))).T
            moves = [(offset - 1) * (axis == index) for axis in (0, 1)]
            numbers = sheet * weights.shape[0] + out, sheet * weights.shape[1] + channel
            taps = np.column_stack([*numbers, *moves, weights[out, channel, offset]])
            divisors, share = np.tile(weights.sum(axis=(1, 2)), count), (number == 0) / len(x.tensors)
            sheets = blended(b, sheets, taps, divisors, ties_up=number % 2 == 1, roundings=roundings * share)
        places = [source.position(Plane(tensor, channel)) for channel in channels]
        result = as_planes(b, sheets, places, *axes)
        new |= {
            Plane(tensor, channel): Plane(result, at) for channel, at in zip(channels, places, strict=True)
        }
    return x.moved(new, *axes)


def _along_one_axis(length: int) -> list[Ints]:
    """Weights of Co×Ci×3. The channels are the cell, and the means of runs that end and start there."""
    before, after = (length - 1) // 2, length // 2
    layers, inputs = [], (0, 0, 0)
    for run in range(1, after):
        weights = np.zeros((3, max(inputs) + 1, 3), np.int64)
        weights[:, 0, 1] = 1
        weights[2, inputs[2], 2] = run
        if run < before:
            weights[1, inputs[1], 0] = run
        else:
            weights[1] = 0
            weights[1, inputs[1], 1] = 1
        layers.append(weights)
        inputs = (0, 1, 2)
    last = np.zeros((1, max(inputs) + 1, 3), np.int64)
    last[0, inputs[1], 0], last[0, 0, 1], last[0, inputs[2], 2] = before, 1, after
    return [*layers, last]
