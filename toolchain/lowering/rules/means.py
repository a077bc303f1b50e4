"""The mean of each whole plane, on tall views."""

from typing import NamedTuple

import numpy as np

from kpuc.toolchain.chip import LINE_BYTES, ceil_div, channels_per_line, round_up
from kpuc.toolchain.ir.arrays import Floats, Ints
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Reduce
from kpuc.toolchain.ir.rectifiers import as_rectifier
from kpuc.toolchain.ir.windows import Window
from kpuc.toolchain.lowering.machinery.builder import Builder, Unavailable
from kpuc.toolchain.lowering.machinery.fusing import with_roundings
from kpuc.toolchain.lowering.machinery.lanes import flat_sum
from kpuc.toolchain.lowering.machinery.linear import scaled
from kpuc.toolchain.lowering.machinery.maps import Map, Plane
from kpuc.toolchain.lowering.machinery.reframing import reframed
from kpuc.toolchain.lowering.machinery.sheets import as_planes, as_sheets, blended, sheet_rows
from kpuc.toolchain.lowering.machinery.views import side_by_side, span_over
from kpuc.toolchain.lowering.rules.pooling import box_filtered
from kpuc.toolchain.program.kpu_steps import KpuCurved

# A kernel reaches one cell further with each layer, so longer sides are better halved first.
MOST_SIDE = 32
_KERNEL_SIDE = 3
# A range reaches a little past the values that a few samples show.
_MEAN_MARGIN = 1.2
_MOST_KERNELS_SIDE = 14
_MOST_SUMMED_SIDE = 14


class MeanNoise(NamedTuple):
    """In roundings."""

    on_map_grids: float = 4.0
    """Of rounding the mean to the codes of the map that it is taken from."""
    on_own_grids: float = 1.0
    of_result: float = 0.0
    """Of ending on the KPU at all. That is more than the CPU's only if nothing else would round the mean."""
    on_tied_grids: float = 1.0
    """A flat sum's are the map's times one factor, which the channel with the fullest mean sets."""

    @property
    def on_line_grids(self) -> float:
        """The grids of one axis's means lie between the map's and the result's."""
        return float((self.on_map_grids * self.on_own_grids) ** 0.5)

    @property
    def matters(self) -> bool:
        """Whether slower ways are worth trying."""
        return self.on_map_grids > 2


def mean_noise(b: Builder, mean: Reduce, x: Map | None) -> MeanNoise:
    if mean.kind != "mean":
        return MeanNoise()
    maps, means = (b.ranges.get(x.tensor) for x in (mean.x, mean))
    if maps is None or means is None or len(maps.widths) != len(means.widths):
        return MeanNoise()
    own, widths = means.rounding_noise(), _grid_widths(x, maps.widths)
    on_map_grids = means.rounding_noise(widths)
    factor = min(float(np.max(np.maximum(-means.low, means.high) / widths)) * _MEAN_MARGIN, 1.0)
    return MeanNoise(on_map_grids, own, 0.0 if means.feeds_conv else own, max(on_map_grids * factor**2, own))


def _grid_widths(x: Map | None, widths: Floats) -> Floats:
    """Under a curve such as hard-swish, the channels of one layer all have the grid of the widest."""
    if x is None or len(x.planes) != len(widths):
        return widths
    widths = widths.copy()
    for tensor in x.tensors:
        maker: Layer = tensor
        while maker.inputs and not isinstance(maker, KpuCurved):
            maker = maker.inputs[0]
        if isinstance(maker, KpuCurved) and not as_rectifier(maker.curve):
            own = [plane.tensor is tensor for plane in x.planes]
            widths[own] = widths[own].max()
    return widths


def whole_means(b: Builder, x: Map, noise: MeanNoise) -> Map:
    """Of a compact map, one axis at a time. Each lies in the middle cell of its plane.

    Layers over sheets keep their operand's grids, on which a mean has few levels. The first axis can bear
    that, since the second averages its errors. For the second an ordinary layer gives each channel a finer
    grid, or else a flat sum or kernels do it all, which takes more time or more of the file.
    """
    lines = line_means(b, x, noise)
    index, length = int(lines.columns.length > 1), max(lines.shape[1:])

    def by_kernels() -> Map:
        means = box_filtered(b, lines, Window(size=lines.shape[1:]), 1 / length)
        return with_roundings(means, noise.of_result + noise.on_own_grids * (length > _KERNEL_SIDE) / 2)

    def on_sheets() -> Map:
        ones = np.ones(len(x.planes), np.float32)
        # The shorter axis went first, so these grids are nearer the map's.
        roundings = (noise.on_line_grids * noise.on_map_grids) ** 0.5 * (1 + _blend_roundings(length) / 2)
        extra = max(roundings - noise.on_own_grids, 0.0) + noise.of_result
        return _means_along(b, scaled(b, lines, ones, 0 * ones), index, extra)

    ways = [by_kernels] * (length <= _MOST_KERNELS_SIDE) + [on_sheets] * (length > _KERNEL_SIDE)
    if _KERNEL_SIDE < length <= _MOST_SUMMED_SIDE and noise.matters:
        tying = noise.on_tied_grids - noise.on_own_grids
        ways.append(lambda: _summed_along(b, lines, index, tying + noise.of_result))
    return b.cheapest_map(*ways)


def line_means(b: Builder, x: Map, noise: MeanNoise) -> Map:
    """Along the shorter axis of a compact map, which leaves one row or one column."""
    if max(x.shape[1:]) > MOST_SIDE:
        raise Unavailable("its planes are too large to sum in place")
    index = int(x.columns.length < x.rows.length)
    length, lines = x.shape[1 + index], x.shape[2 - index]
    ways = [lambda: _means_along(b, x, index, noise.on_map_grids * _blend_roundings(length) / lines)]
    if 1 < length <= _MOST_SUMMED_SIDE and noise.matters:
        roundings = (noise.on_map_grids * noise.on_tied_grids) ** 0.5 / lines
        ways.append(lambda: _summed_along(b, x, index, roundings))
    return b.cheapest_map(*ways)


def _summed_along(b: Builder, x: Map, index: int, roundings: float) -> Map:
    """One flat sum of the map's slides, so that the means are rounded once, on grids of their own."""
    length = x.shape[1 + index]
    cells = [(slice(None), slice(at, at + 1))[:: 2 * index - 1] for at in range(length)]
    middle = x.picked(*cells[length // 2])
    frame = middle.rows.filled("junk"), middle.columns.filled("junk")
    slides = [reframed(b, x.picked(*each), *frame) for each in cells]
    return flat_sum(b, slides, [1 / length] * length, roundings)


def _blend_roundings(length: int) -> float:
    """The mean of each run is rounded, and counts in the result by its share of the cells."""
    run = _side_run(length)
    return 1 + 2 * (run / length) ** 2 * _blend_roundings(run) if length > 1 else 0.0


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
        count, ties_up = sheets.shape[0], True
        for number, weights in enumerate(_along_one_axis(length)):
            sheet, out, channel, offset = np.argwhere(np.broadcast_to(weights, (count, *weights.shape))).T
            moves = [(offset - 1) * (axis == index) for axis in (0, 1)]
            numbers = sheet * weights.shape[0] + out, sheet * weights.shape[1] + channel
            taps = np.column_stack([*numbers, *moves, weights[out, channel, offset]])
            divisors, share = np.tile(weights.sum(axis=(1, 2)), count), (number == 0) / len(x.tensors)
            ties_up ^= divisors.max() % 2 == 0
            sheets = blended(b, sheets, taps, divisors, ties_up=ties_up, roundings=roundings * share)
        places = [source.position(Plane(tensor, channel)) for channel in channels]
        result = as_planes(b, sheets, places, *axes)
        new |= {
            Plane(tensor, channel): Plane(result, at) for channel, at in zip(channels, places, strict=True)
        }
    return x.moved(new, *axes)


def _side_run(length: int) -> int:
    """A run is two of this length, with one to three cells between. An odd one has no ties to round."""
    return (length - 1) // 2 - (length % 4 == 1 and length > 1) if length > _KERNEL_SIDE else 0


def _along_one_axis(length: int) -> list[Ints]:
    """Weights of Co×Ci×3. The channels are the cell, and the means of a run before it and of one after it.

    Each layer moves the runs a cell outwards, and a few join them. A run that took in one cell at a time
    would stick: no cell is far enough from the mean of many to change its code.
    """
    joins, run = {}, length
    while run > 1:
        joins[run // 2], run = run, _side_run(run)
    layers: list[Ints] = []
    for reach in range(1, length // 2 + 1):
        before, after = (1, 2) if layers else (0, 0)
        weights = np.zeros((3, after + 1, 3), np.int64)
        weights[0, 0, 1] = 1
        if run := joins.get(reach, 0):
            side = _side_run(run)
            for out, first, last in ((1, 0, 1 + run % 2), (2, 1 - run % 2, 2)):
                weights[out, before, first] = weights[out, after, last] = side
                cells = run - 2 * side
                weights[out, 0, first + (cells == 1) : first + (cells == 1) + cells] += 1
        else:
            weights[1, before, 0] = weights[2, after, 2] = 1
        layers.append(weights)
    return [*layers[:-1], layers[-1][2:]]
