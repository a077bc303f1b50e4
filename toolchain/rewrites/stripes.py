"""Runs the part of a graph whose maps are too large for the KPU on overlapping stripes of them.

Each stripe goes through the same layers with the same padding. What the padding spoils at a cut lies in the
overlap, and is dropped when the stripes are joined.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from kpuc.toolchain.chip import COLUMNS, KPU_LINES, ROWS, ceil_div, round_up, tensor_lines
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer, ShapeError
from kpuc.toolchain.ir.layers import Conv, Pool
from kpuc.toolchain.ir.moves import Concat, Slice, slice_axis
from kpuc.toolchain.lowering.rules.convolutions import MOST_COPY_LINES, lines_read_at_once
from kpuc.toolchain.lowering.rules.table import kpu_rule

_ROWS_AXIS, _COLUMNS_AXIS = 2, 3


class _Reach(NamedTuple):
    """In cells of the maps where striping starts."""

    stride: int
    halo: int


def in_stripes(graph: Graph, most_lines: int) -> Graph:
    graph = _Striper(graph, _COLUMNS_AXIS, COLUMNS.most, math.inf).striped()
    if any(
        lines_read_at_once(layer) > MOST_COPY_LINES for layer in graph.layers
    ):  # No cut by channels helps.
        most_lines = min(most_lines, KPU_LINES // 2)
    return _Striper(graph, _ROWS_AXIS, ROWS.most, most_lines).striped()


@dataclass
class _Striper:
    graph: Graph
    axis: int
    most_length: int
    most_lines: float

    def striped(self) -> Graph:
        regions = {layer: region for region in self._regions() for layer in region}
        if not regions:
            return self.graph
        new: dict[Layer, Layer] = {}
        copies: dict[tuple[Layer, range], Layer] = {}
        for layer in self.graph.layers:
            new[layer] = layer.with_inputs([new[x] for x in layer.inputs])
            if layer not in regions:
                continue
            region = regions[layer]
            for _, taken in region.stripes:
                operands = [
                    copies[x, taken] if x in region else self._cut(new[x], taken, copies)
                    for x in layer.inputs
                ]
                copies[layer, taken] = replace(self._fitted(layer, operands), tensor="")
            new[layer] = self._joined(layer, region, copies)
        return replace(self.graph, outputs=tuple(new[x] for x in self.graph.outputs))

    def _cut(self, x: Layer, taken: range, copies: dict[tuple[Layer, range], Layer]) -> Layer:
        return copies.setdefault((x, taken), slice_axis(x, self.axis, taken))

    def _fitted(self, layer: Layer, operands: list[Layer]) -> Layer:
        if not isinstance(layer, Slice):
            return layer.with_inputs(operands)
        ranges, kept = list(layer.ranges), layer.ranges[self.axis]
        ranges[self.axis] = range(kept.start, operands[0].shape[self.axis], kept.step)
        return replace(layer, x=operands[0], ranges=tuple(ranges))

    def _joined(self, layer: Layer, region: "_Region", copies: dict[tuple[Layer, range], Layer]) -> Layer:
        stride, parts = region[layer].stride, []
        for kept, taken in region.stripes:
            stripe = copies[layer, taken]
            stop = (
                stripe.shape[self.axis] if kept.stop == region.length else (kept.stop - taken.start) // stride
            )
            parts.append(slice_axis(stripe, self.axis, range((kept.start - taken.start) // stride, stop)))
        joined = Concat(parts=tuple(parts), axis=self.axis, origin=layer.origin, tensor=layer.tensor)
        if joined.shape != layer.shape:
            raise ShapeError(f"the stripes of {layer!r} join to {joined.shape}")
        return joined

    def _regions(self) -> list["_Region"]:
        """The local layers that touch an oversized map, by the length of the maps that they start from."""
        by_length: dict[int, _Region] = {}
        home: dict[Layer, _Region] = {}
        for layer in self.graph.layers:
            step = self._step(layer)
            if step is None or self._layer_excess(layer) <= 1:
                continue
            starts = {
                (home[x].length, home[x][x].stride) if x in home else (x.shape[self.axis], 1)
                for x in layer.inputs
            }
            # Operands that no one cut suits are joined first, and striping starts again from there.
            if len(starts) > 1:
                continue
            length, stride = starts.pop()
            region = by_length.setdefault(length, _Region(length))
            halo = max(region[x].halo if x in region else 0 for x in layer.inputs)
            region[layer] = _Reach(stride * step.stride, halo + stride * step.halo)
            home[layer] = region
        return [region for region in by_length.values() if self._plan(region)]

    def _plan(self, region: "_Region") -> bool:
        """Cut into the fewest stripes that fit, if the map is long enough and any layer needs the KPU."""
        if not any(kpu_rule(layer).pull == "draws" for layer in region):
            return False
        unit = math.lcm(*(reach.stride for reach in region.values()))
        halo = round_up(max(reach.halo for reach in region.values()), unit)
        excess = max(map(self._layer_excess, region))
        # Thinner stripes than this would be mostly overlap, so they may have to exceed the limit.
        height = max(int(region.length / excess - 2 * halo) // unit * unit, 2 * halo, ROWS.least * unit)
        if height >= region.length:
            return False
        height = round_up(ceil_div(region.length, ceil_div(region.length, height)), unit)
        starts = list(range(0, region.length, height))
        if len(starts) > 1 and region.length - starts[-1] <= halo + unit:
            starts[-1] -= round_up(height // 2, unit)
        for start, stop in zip(starts, [*starts[1:], region.length], strict=True):
            region.stripes.append(
                (range(start, stop), range(max(start - halo, 0), min(stop + halo, region.length)))
            )
        return True

    def _layer_excess(self, layer: Layer) -> float:
        """How many times too large the layer's maps are."""
        maps = [x.shape[1:] for x in (layer, *layer.inputs)]
        excess = max(
            max(m[self.axis - 1] / self.most_length, tensor_lines(*m) / self.most_lines) for m in maps
        )
        return max(excess, lines_read_at_once(layer) / self.most_lines)

    def _step(self, layer: Layer) -> _Reach | None:
        """For a layer whose cells depend only on nearby ones."""
        if len(layer.shape) != 4 or layer.shape[0] != 1:
            return None
        match layer:
            case Conv() | Pool():
                index = self.axis - _ROWS_AXIS
                before, stride = layer.window.pads[index][0], layer.window.strides[index]
                return _Reach(stride, max(before, layer.window.span(index) - before - 1))
            case Slice():
                kept, length = layer.ranges[self.axis], layer.x.shape[self.axis]
                is_regular = 0 <= kept.start < kept.step and kept == range(kept.start, length, kept.step)
                return _Reach(kept.step, 0) if is_regular else None
        return _Reach(1, 0) if kpu_rule(layer).by_cell else None


class _Region(dict[Layer, _Reach]):
    def __init__(self, length: int) -> None:
        super().__init__()
        self.length = length
        self.stripes: list[tuple[range, range]] = []
        """The cells that each stripe answers for, and those that it takes in."""
