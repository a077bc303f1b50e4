"""Does on maps what a model does after it has flattened, transposed and joined them.

Element numbers passed through the moves show where each element comes from. Work that combines only the
channels of one cell, alike at every cell, is then 1×1 convolutions and curves. Constants that differ from
cell to cell are carried along, and added last.
"""

from dataclasses import replace

import numpy as np

from kpuc.toolchain.ir.arrays import Floats, Ints, along
from kpuc.toolchain.ir.expression import Expr, X, clamp
from kpuc.toolchain.ir.graph import Graph, upstream
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import (
    Binary,
    ChannelAffine,
    Constant,
    Conv,
    Curve,
    KnownRange,
    MatMul,
    Reduce,
    Softmax,
)
from kpuc.toolchain.ir.moves import Move, Nearest, Pad, Reshape, Transpose
from kpuc.toolchain.lowering.quotes import Quotes
from kpuc.toolchain.rewrites.cellwise.terms import Terms
from kpuc.toolchain.rewrites.cellwise.traces import (
    Trace,
    Untraceable,
    as_layers,
    by_sides,
    distinct_rows,
    trace_of_map,
)
from kpuc.toolchain.rewrites.formulas import as_line
from kpuc.toolchain.rewrites.patterns import is_planar, is_pointwise

_MOST_TRACED = 1 << 21
_MOST_ALONG_AXIS = 256
# A larger matrix is a layer of the network, and no part of its decoding.
_MOST_WEIGHTS = 1024
_Work = Softmax | Reduce | Binary | Curve | ChannelAffine | KnownRange | Conv | MatMul


def with_work_on_maps(graph: Graph, quotes: Quotes) -> Graph:
    try:
        return _Sinker(graph, quotes).result()
    except Untraceable:
        return graph


class _Sinker:
    def __init__(self, graph: Graph, quotes: Quotes) -> None:
        self._graph, self._quotes, self._terms = graph, quotes, Terms()
        self._new: dict[Layer, Layer] = {}
        self._sunk: dict[Layer, Trace] = {}
        """The layers that exist only as traces, until something else reads them."""
        self._traces: dict[Layer, Trace] = {}
        self._flattened: set[Layer] = set()
        """The moves of maps that are no longer maps."""
        self._moved: set[Layer] = set()
        """All that only moves have made from maps."""

    def result(self) -> Graph:
        for layer in self._graph.layers:
            self._terms.origin = layer.origin or self._terms.origin
            try:
                self._sunk[layer] = self._sink(layer)
            except Untraceable:
                self._new[layer] = layer.with_inputs([self._computed(x) for x in layer.inputs])
                self._note_move(layer)
        if not self._sunk:
            return self._graph
        return replace(self._graph, outputs=tuple(map(self._computed, self._graph.outputs)))

    def _note_move(self, layer: Layer) -> None:
        if _is_enlarged_map(layer):
            return
        if _is_traceable_move(layer) and all(x in self._moved or _is_source(x) for x in layer.inputs):
            self._moved.add(layer)
            if isinstance(layer, Reshape | Transpose) or not self._flattened.isdisjoint(layer.inputs):
                self._flattened.add(layer)

    def _computed(self, layer: Layer) -> Layer:
        if layer not in self._new:
            self._terms.origin = layer.origin or self._terms.origin
            self._new[layer] = as_layers(self._sunk[layer], self._terms, layer.shape)
        return self._new[layer]

    def _trace(self, layer: Layer) -> Trace:
        if layer in self._sunk:
            return self._sunk[layer]
        if layer not in self._traces:
            if layer in self._flattened or (layer in self._moved and not _is_source(layer)):
                assert isinstance(layer, Move)
                first, *others = map(self._trace, layer.inputs)
                self._traces[layer] = first.changed(layer, others)
            elif _is_source(layer):
                self._traces[layer] = trace_of_map(self._new[layer], self._terms)
            else:
                raise Untraceable
        return self._traces[layer]

    def _sink(self, layer: Layer) -> Trace:
        operands = [x for x in layer.inputs if not isinstance(x, Constant)]
        follows_sunk = any(x in self._sunk for x in operands)
        if not operands or max(x.size for x in (layer, *operands)) > _MOST_TRACED or not layer.size:
            raise Untraceable
        if follows_sunk and isinstance(layer, Move) and _is_traceable_move(layer):
            first, *others = map(self._trace, layer.inputs)
            return first.changed(layer, others)
        across_channels = isinstance(layer, Softmax) or (isinstance(layer, Reduce) and layer.axes == (1,))
        starts = across_channels or not self._flattened.isdisjoint(operands)
        # Float on the CPU is more exact, so little work stays there.
        if not isinstance(layer, _Work) or not (follows_sunk or starts):
            raise Untraceable
        if not follows_sunk and self._quotes.on_cpu(layer) < self._quotes.target.us_per_rounding:
            raise Untraceable
        return self._worked(layer, [self._trace(x) for x in operands])

    def _worked(self, layer: _Work, operands: list[Trace]) -> Trace:
        x = operands[0]
        match layer:
            case Curve() if line := as_line(layer.function):
                return self._affine(x, np.float32(line[0]), np.float32(line[1]))
            case Curve():
                return self._curved(x, layer.function)
            case KnownRange() if not x.offsets.any() and layer.low.size == layer.high.size == 1:
                return self._curved(x, clamp(X, layer.low.item(), layer.high.item()))
            case ChannelAffine():
                return self._affine(
                    x, *(along(each, 1, len(layer.shape)) for each in (layer.scale, layer.offset))
                )
            case Binary():
                return self._binary(layer, operands)
            case Conv() if is_pointwise(layer):
                return self._product(x, 1, layer.weights[:, :, 0, 0], layer.bias)
            case MatMul(b=Constant(value=matrix)) if matrix.ndim == 2:
                return self._product(x, -1, matrix.T, np.zeros(matrix.shape[1]))
            case Reduce(kind="sum" | "mean", axes=(axis,)):
                length = layer.x.shape[axis]
                return self._product(
                    x, axis, np.full((1, length), 1 / length if layer.kind == "mean" else 1), np.zeros(1)
                )
            case Reduce(kind="max", axes=(axis,)) | Softmax(axis=axis):
                return self._across(layer, x, axis)
        raise Untraceable

    def _binary(self, layer: Binary, operands: list[Trace]) -> Trace:
        x, *others = (Trace(*(np.broadcast_to(each, layer.shape) for each in trace)) for trace in operands)
        sign = {"add": 1, "sub": -1}.get(layer.op)
        if others and sign and np.array_equal(x.cells, others[0].cells):
            pairs, which = distinct_rows(np.stack([x.terms, others[0].terms], axis=-1), self._terms)
            by_sides(pairs.astype(int), self._terms)
            sums = np.array([self._terms.combined(pair, (1, sign)) for pair in pairs.astype(int).tolist()])
            return Trace(sums[which], x.cells, x.offsets + sign * others[0].offsets)
        match layer:
            case Binary(b=Constant(value=value)) if sign:
                return x._replace(offsets=x.offsets + sign * value)
            case Binary(a=Constant(value=value)) if sign:
                return self._affine(x, np.float32(sign), value)
            case Binary(op="mul", a=Constant(value=value)) | Binary(op="mul", b=Constant(value=value)):
                return self._affine(x, value, np.float32(0))
            case Binary(op="div", b=Constant(value=value)) if value.all():
                return self._affine(x, 1 / value, np.float32(0))
        raise Untraceable

    def _affine(self, x: Trace, scale: Floats | np.float32, offset: Floats | np.float32) -> Trace:
        if not (np.isfinite(scale).all() and np.isfinite(offset).all()):
            raise Untraceable
        rows, which = distinct_rows(np.stack(np.broadcast_arrays(x.terms, scale), axis=-1), self._terms)
        scaled = np.array([self._terms.combined([int(number)], [factor]) for number, factor in rows.tolist()])
        return Trace(scaled[which], x.cells, x.offsets * scale + offset)

    def _curved(self, x: Trace, function: Expr) -> Trace:
        rows, which = distinct_rows(np.stack([x.terms, x.offsets], axis=-1), self._terms)
        numbers = rows[:, 0].astype(int)
        for members in by_sides(numbers, self._terms):
            numbers[members] = self._terms.curved(numbers[members].tolist(), function, rows[members, 1])
        return Trace(numbers[which], x.cells, np.zeros_like(x.offsets))

    def _product(self, x: Trace, axis: int, matrix: Floats, bias: Floats) -> Trace:
        if matrix.size > _MOST_WEIGHTS:
            raise Untraceable
        turned, rows, which = self._rows(x, axis)
        sums = np.array(
            [[self._terms.combined(row, factors) for factors in matrix.tolist()] for row in rows.tolist()]
        )
        return _turned_back(sums[which], turned, turned.offsets @ matrix.T + bias, axis)

    def _across(self, layer: Reduce | Softmax, x: Trace, axis: int) -> Trace:
        """Only where the KPU's layers cost less than the CPU's."""
        turned, rows, which = self._rows(x, axis)
        numbers = np.empty(rows.shape if isinstance(layer, Softmax) else (len(rows), 1), np.int64)
        if x.offsets.any():
            raise Untraceable
        before = set(self._terms.maps)
        for members in by_sides(rows, self._terms):
            own = rows[members]
            numbers[members] = (
                self._terms.softmax(own) if isinstance(layer, Softmax) else self._terms.largest(own)[:, None]
            )
        added = upstream([x for x in self._terms.maps if x not in before], before)
        cost = sum(self._quotes.on_kpu(each) or 0 for each in added) + self._quotes.target.us_per_rounding
        if cost > self._quotes.on_cpu(layer):
            raise Untraceable
        return _turned_back(numbers[which], turned, np.zeros(()), axis)

    def _rows(self, x: Trace, axis: int) -> tuple[Trace, Ints, Ints]:
        if x.terms.shape[axis] > _MOST_ALONG_AXIS:
            raise Untraceable
        turned = x.along(axis)
        rows, which = distinct_rows(turned.terms, self._terms)
        by_sides(rows.astype(int), self._terms)
        return turned, rows.astype(int), which


def _turned_back(terms: Ints, before: Trace, offsets: Floats, axis: int) -> Trace:
    return Trace(
        *(np.moveaxis(x, -1, axis) for x in np.broadcast_arrays(terms, before.cells[..., :1], offsets))
    )


def _is_source(x: Layer) -> bool:
    """A map that is in KPU RAM as it is, and has cells enough to share the work."""
    return is_planar(x) and bool(x.inputs) and min(x.shape[2:]) > 1


def _is_enlarged_map(layer: Layer) -> bool:
    """Depth-to-space passes through six dimensions, but the KPU makes its result as a map."""
    match layer:
        case Reshape(x=Transpose(x=Reshape(x=source))) if is_planar(layer) and is_planar(source):
            factor = layer.shape[2] // source.shape[2]
            return factor > 1 and layer.shape[2:] == (factor * source.shape[2], factor * source.shape[3])
    return False


def _is_traceable_move(layer: Layer) -> bool:
    return isinstance(layer, Move) and not isinstance(layer, Pad | Nearest)
