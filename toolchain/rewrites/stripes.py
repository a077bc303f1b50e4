"""Runs the part of a graph whose maps are too large for the KPU on overlapping stripes of them.

Each stripe goes through the same layers with the same padding. What the padding spoils at a cut lies in the
overlap, and is dropped when the stripes are joined.
"""

import math
from dataclasses import replace

import numpy as np

from kpuc.toolchain.chip import COLUMNS, KPU_LINES, ROWS, ceil_div, round_up
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer, ShapeError
from kpuc.toolchain.ir.layers import Binary, BinaryOp, ChannelAffine, Conv, Pool, Reduce
from kpuc.toolchain.ir.moves import Concat, Nearest, Slice, pick, reshape, slice_axis
from kpuc.toolchain.lowering.rules.convolutions import MOST_COPY_LINES, lines_read_at_once
from kpuc.toolchain.rewrites.regions import (
    COLUMNS_AXIS,
    ROWS_AXIS,
    Limits,
    Region,
    find_regions,
    on_stripe,
    operands_of,
)

# The widest map in a shipped file.
_FOLDED_WIDTH = 320
_MOST_REPEATED_ROWS = 8
_JOINS: dict[str, BinaryOp] = {"mean": "add", "sum": "add", "min": "min", "max": "max"}


def in_stripes(graph: Graph, most_lines: int) -> Graph:
    graph = _striped(graph, Limits(COLUMNS_AXIS, COLUMNS.most, math.inf))
    if any(
        lines_read_at_once(layer) > MOST_COPY_LINES for layer in graph.layers
    ):  # No cut by channels helps.
        most_lines = min(most_lines, KPU_LINES // 2)
    return _striped(graph, Limits(ROWS_AXIS, ROWS.most, most_lines))


def _striped(graph: Graph, limits: Limits) -> Graph:
    cutters: dict[Layer, _Stripes | _Folded] = {}
    for region in find_regions(graph, limits):
        cutters |= dict.fromkeys(region.reaches, _Folded.of(region) or _Stripes(region))
    if not cutters:
        return graph
    new: dict[Layer, Layer] = {}
    for layer in graph.layers:
        if layer in cutters:
            new[layer] = cutters[layer].add(layer, new)
        elif isinstance(layer, Reduce) and isinstance(stripes := cutters.get(layer.x), _Stripes):
            new[layer] = stripes.reduced(layer) or layer.with_inputs([new[layer.x]])
        else:
            new[layer] = layer.with_inputs([new[x] for x in layer.inputs])
    return replace(graph, outputs=tuple(new[x] for x in graph.outputs))


class _Stripes:
    """A copy of each layer for each stripe."""

    def __init__(self, region: Region) -> None:
        self._region, self._axis = region, region.axis
        self._copies: dict[Layer, list[Layer]] = {}

    def add(self, layer: Layer, new: dict[Layer, Layer]) -> Layer:
        """Returns the stripes joined, for readers outside the region."""
        stride = self._region.input_strides[layer]
        for x in operands_of(layer):
            if x not in self._copies:
                ends = (
                    (int(taken.start / stride), math.ceil(taken.stop / stride))
                    for _, taken in self._region.stripes
                )
                length = x.shape[self._axis]
                self._copies[x] = [slice_axis(new[x], self._axis, range(a, min(b, length))) for a, b in ends]
        operands = zip(*(self._copies[x] for x in operands_of(layer)), strict=True)
        self._copies[layer] = [on_stripe(layer, each, self._axis) for each in operands]
        joined = Concat(parts=self._kept(layer), axis=self._axis, origin=layer.origin, tensor=layer.tensor)
        if joined.shape != layer.shape:
            raise ShapeError(f"the stripes of {layer!r} join to {joined.shape}")
        return joined

    def reduced(self, layer: Reduce) -> Layer | None:
        """A pool over whole planes needs only each stripe's result, so the stripes are never joined."""
        if layer.axes != (ROWS_AXIS, COLUMNS_AXIS):
            return None
        total: Layer | None = None
        for stripe in self._kept(layer.x):
            part: Layer = replace(layer, x=stripe, tensor="")
            if layer.kind == "mean":
                share = np.full(layer.size, stripe.size / layer.x.size, np.float32)
                part = ChannelAffine(x=part, scale=share, offset=0 * share, origin=layer.origin)
            total = (
                part if total is None else Binary(op=_JOINS[layer.kind], a=total, b=part, origin=layer.origin)
            )
        return total and replace(total, tensor=layer.tensor)

    def _kept(self, layer: Layer) -> tuple[Layer, ...]:
        stride, parts = self._region.reaches[layer].stride, []
        for (kept, taken), stripe in zip(self._region.stripes, self._copies[layer], strict=True):
            is_last = kept.stop == self._region.length
            stop = stripe.shape[self._axis] if is_last else (kept.stop - taken.start) // stride
            parts.append(slice_axis(stripe, self._axis, range((kept.start - taken.start) // stride, stop)))
        return tuple(parts)


class _Folded:
    """The stripes of a signal as the rows of one map, which then needs each layer only once.

    A pool strides over both axes alike, so each row stands as often as the region's strides will thin it.
    """

    def __init__(self, region: Region, starts: list[int], width: int, repeats: int) -> None:
        self._region, self._starts, self._width, self._repeats = region, np.array(starts), width, repeats
        self._maps: dict[Layer, Layer] = {}

    @staticmethod
    def of(region: Region) -> "_Folded | None":
        unit, halo, length = region.unit, region.halo, region.length
        for layer, reach in region.reaches.items():
            if any(x.shape[ROWS_AXIS] != 1 for x in (layer, *layer.inputs)) or len(layer.shape) != 4:
                return None
            if isinstance(layer, Conv | Pool):
                if any(layer.window.pads[0]):
                    return None
            elif reach.stride != region.input_strides[layer] or isinstance(layer, Slice | Nearest):
                return None
            if region.input_strides[layer] != 1 and any(x not in region.reaches for x in layer.inputs):
                return None
        # The first row starts with the signal and the last ends with it, so their padding is right.
        width = _FOLDED_WIDTH - (_FOLDED_WIDTH - length) % unit
        step = (width - 2 * halo - unit) // unit * unit
        if step < width // 2:
            return None
        count = ceil_div(length - width, step) + 1
        starts = [
            min(n * round_up(ceil_div(length - width, count - 1), unit), length - width) for n in range(count)
        ]
        repeats = unit if unit <= _MOST_REPEATED_ROWS and unit.bit_count() == 1 else 1
        return _Folded(region, starts, width, repeats) if count * repeats <= ROWS.most else None

    def add(self, layer: Layer, new: dict[Layer, Layer]) -> Layer:
        for x in layer.inputs:
            if x not in self._maps:
                cells = self._starts.repeat(self._repeats)[:, None] + np.arange(self._width)
                self._maps[x] = reshape(
                    pick(new[x], COLUMNS_AXIS, cells.ravel()), (*x.shape[:2], *cells.shape)
                )
        folded = replace(layer.with_inputs([self._maps[x] for x in layer.inputs]), tensor="")
        if isinstance(folded, Conv | Pool):
            across = folded.window.strides[1]
            folded = replace(
                folded, window=replace(folded.window, strides=(across if self._repeats > 1 else 1, across))
            )
        self._maps[layer] = folded
        _, channels, rows, width = folded.shape
        stride = int(self._region.reaches[layer].stride)
        starts, cells = self._starts // stride, np.arange(layer.shape[COLUMNS_AXIS])
        row = np.maximum(np.searchsorted(starts + self._region.halo // stride, cells, side="right") - 1, 0)
        places = row * (rows // len(starts)) * width + cells - starts[row]
        unfolded = pick(reshape(folded, (1, channels, 1, rows * width)), COLUMNS_AXIS, places)
        return replace(unfolded, origin=layer.origin, tensor=layer.tensor)
