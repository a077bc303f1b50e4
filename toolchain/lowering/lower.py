"""Lowers a graph layer by layer, each in the cheapest way that the target allows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from kpuc.toolchain import latency
from kpuc.toolchain.chip import CHANNELS, COLUMNS, KPU_LINES, ROWS, tensor_lines
from kpuc.toolchain.cpu.chunks import in_chunks
from kpuc.toolchain.cpu.l2 import with_l2_layers
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import (
    Bilinear,
    Binary,
    ChannelAffine,
    Constant,
    Conv,
    Curve,
    Input,
    KnownRange,
    MatMul,
    Pool,
    Softmax,
)
from kpuc.toolchain.ir.moves import Move, Reshape
from kpuc.toolchain.lowering.builder import Builder, Unavailable
from kpuc.toolchain.lowering.fallback import cpu_reason, on_cpu
from kpuc.toolchain.lowering.frames import Axis
from kpuc.toolchain.lowering.fusing import can_fuse, labelled
from kpuc.toolchain.lowering.maps import Map, planes_of
from kpuc.toolchain.lowering.phases import with_phases
from kpuc.toolchain.lowering.placement import with_consistent_views, with_input_layer
from kpuc.toolchain.lowering.rules import Way, is_stripe, is_sum, kpu_ways
from kpuc.toolchain.lowering.stripes import in_stripes
from kpuc.toolchain.lowering.values import Value
from kpuc.toolchain.program.crossings import CodedInput
from kpuc.toolchain.program.kpu_steps import Upload
from kpuc.toolchain.program.program import CpuReason, Inexpressible, Program
from kpuc.toolchain.statistics import ChannelRanges, Statistics
from kpuc.toolchain.target import Target

# Channels may share a grid if each spans at least this much of their common range.
_ALIKE_SHARE = 0.7
# In layers. A residual block is shorter, and a skip connection longer.
_LONG_WAIT = 10


@dataclass(frozen=True)
class Splitting:
    """How finely large tensors are cut, in lines of KPU RAM. Finer cuts fit more models, and are slower."""

    piece_lines: int
    """By channels."""
    stripe_lines: int
    """By rows."""
    spills: bool = False
    """Whether large maps wait in main memory for a reader that comes much later."""


SPLITTINGS = (
    Splitting(KPU_LINES // 2, 8 * KPU_LINES),
    Splitting(KPU_LINES // 4, 8 * KPU_LINES),
    Splitting(KPU_LINES // 16, 8 * KPU_LINES),
    Splitting(KPU_LINES // 8, KPU_LINES // 2),
    Splitting(KPU_LINES // 8, KPU_LINES // 2, spills=True),
    Splitting(KPU_LINES // 16, KPU_LINES // 4, spills=True),
    Splitting(KPU_LINES // 32, KPU_LINES // 10, spills=True),
)


def lower(
    graph: Graph,
    statistics: Statistics,
    target: Target,
    *,
    coded_inputs: Sequence[bool],
    splitting: Splitting = SPLITTINGS[0],
) -> Program:
    """Raises Inexpressible if the target's format cannot run the graph."""
    if target.quantized:
        graph = in_stripes(with_phases(graph), splitting.stripe_lines)
    if target.version == 3 and len(graph.inputs) != 1:
        raise Inexpressible(_named(graph.inputs[-1]), 3, "it takes only one input")
    if target.version == 3:
        graph = with_l2_layers(graph)
    lowering = _Lowering(graph, statistics, Builder(target, splitting.piece_lines), spills=splitting.spills)
    return in_chunks(with_consistent_views(with_input_layer(lowering.program(coded_inputs))))


class _Lowering:
    def __init__(self, graph: Graph, statistics: Statistics, b: Builder, *, spills: bool) -> None:
        self.graph, self.b, self.spills = graph, b, spills
        self.positions = {layer: position for position, layer in enumerate(graph.layers)}
        self.values: dict[Layer, Value] = {}
        self.reasons: dict[str, CpuReason] = {}
        self.alike = {layer.tensor for layer, ranges in statistics.items() if _are_alike(ranges)} - {""}
        self.kpu_bound = _kpu_bound(graph) if b.target.quantized else set()

    def program(self, coded_inputs: Sequence[bool]) -> Program:
        inputs = tuple(
            CodedInput(name=x.name, dims=x.dims, tensor=x.tensor) if coded else x
            for x, coded in zip(self.graph.inputs, coded_inputs, strict=True)
        )
        for old, new in zip(self.graph.inputs, inputs, strict=True):
            self._keep(old, self._input(old, new))
        for layer in self.graph.layers[len(inputs) :]:
            self.b.origin = layer.origin or self.b.origin
            self._keep(layer, self._lowered(layer, [self._operand(x, layer) for x in layer.inputs]))
        return Program(
            inputs=inputs,
            outputs=tuple(self.values[x].as_floats(self.b, is_output=True) for x in self.graph.outputs),
            output_names=self.graph.output_names,
            target=self.b.target,
            cpu_reasons=self.reasons,
        )

    def _operand(self, x: Layer, reader: Layer) -> Value:
        value = self.values[x]
        waits = self.spills and self.positions[reader] - self.positions[x] > _LONG_WAIT
        if (
            not waits
            or value.map is None
            or tensor_lines(len(value.map.planes), *value.map.extents) < self.b.piece_lines
        ):
            return value
        codes = value.as_codes(self.b)
        self.b.keep([codes])
        return Value(value.shape, codes)

    def _keep(self, layer: Layer, value: Value) -> None:
        self.b.keep(value.roots)
        if self.graph.uses[layer] > 1:
            value = value.shared()
            if value.coded and any(map(_needs_floats, self.graph.readers[layer])):
                # One reader will have it cross anyway, so the others should know that it is free.
                self.b.keep([value.as_floats(self.b)])
        self.values[layer] = value

    def _input(self, old: Input, x: Input) -> Value:
        self.b.origin = (x.name,)
        if not isinstance(x, CodedInput):
            return Value(x.shape, x, coded=False)
        _, channels, height, width = x.shape
        problem = CHANNELS.violation(channels) or COLUMNS.violation(width)
        if self.b.target.version == 3:
            if problem := problem or ROWS.violation(height):
                raise Inexpressible(_named(x), 3, f"the input goes straight to the KPU, and has {problem}")
        elif problem or old not in self.kpu_bound or not (ROWS.allows(height) or self._is_cut_in_place(old)):
            return Value(x.shape, x)
        placed = self.b.shared(Upload(x=x, dims=x.shape[1:], origin=self.b.origin))
        return Value(x.shape, Map(planes_of(placed), Axis.holding(height), Axis.holding(width)))

    def _is_cut_in_place(self, x: Input) -> bool:
        """v4 uploads a map of any height, and layers can copy stripes out of it."""
        is_small = tensor_lines(*x.shape[1:]) <= self.b.piece_lines
        return self.b.may_view and is_small and all(map(is_stripe, self.graph.readers[x]))

    def _lowered(self, layer: Layer, operands: list[Value]) -> Value:
        if isinstance(layer, Constant):
            return Value(layer.shape, layer, coded=False)
        if isinstance(layer, Reshape):
            return operands[0].reshaped(layer.shape)
        by_cpu = partial(on_cpu, self.b, layer, operands, prefer_codes=self._prefers_codes(layer, operands))
        if not self.b.target.quantized:
            return by_cpu()
        options, obstacle = self._kpu_options(layer, operands)
        if options and self._is_plainly_best(layer, operands, options[0][1]):
            return options[0][1]
        try:
            value = by_cpu()
            cost = self._cost(layer, value)
        except Inexpressible:
            if not options:
                raise
            return options[0][1]
        if options and options[0][0] <= cost:
            return options[0][1]
        reason = cpu_reason(layer, None if options else obstacle)
        self.reasons |= dict.fromkeys(layer.origin, reason)
        return value

    def _kpu_options(self, layer: Layer, operands: list[Value]) -> tuple[list[tuple[float, Value]], str]:
        """The ways that apply, cheapest first, and why another did not."""
        if not (isinstance(layer, Conv | Pool) or layer in self.kpu_bound or all(x.map for x in operands)):
            return [], ""
        ways = kpu_ways(self.b, layer, operands)
        options, obstacle = [], ""
        for way in ways:
            try:
                value = self._value(layer, way)
                options.append((self._cost(layer, value), value))
            except (Unavailable, Inexpressible) as error:
                obstacle = obstacle or (error.reason if isinstance(error, Inexpressible) else str(error))
        return sorted(options, key=lambda option: option[0]), obstacle

    def _value(self, layer: Layer, way: Way) -> Value:
        result = way()
        if isinstance(result, Value):
            return result
        return Value(layer.shape, result if isinstance(layer, Move) else labelled(result, layer))

    def _cost(self, layer: Layer, value: Value) -> float:
        """With the crossing that the layer's readers will need."""
        if self.graph.uses[layer] > 1:
            value = value.shared()
        value = Value(value.shape, value.home, value.coded)  # Only to price the forms, not to keep them.
        try:
            if layer not in self.kpu_bound:
                return self.b.cost([value.as_floats(self.b)])
            # Small dense layers often follow one another on the CPU, with no upload between.
            if value.map is None and not (isinstance(layer, Conv) and layer.size == len(layer.bias)):
                return self.b.cost(value.as_map(self.b).tensors)
        except (Unavailable, Inexpressible):
            pass  # The reader may find another way.
        return self.b.cost(value.roots)

    def _is_plainly_best(self, layer: Layer, operands: list[Value], value: Value) -> bool:
        match layer:
            case Conv():
                least_cpu_us = latency.MULTIPLY_ADD.us(layer.size * layer.weights[0].size)
                return self._cost(layer, value) <= least_cpu_us
            case Curve():
                return operands[0].map is not None and can_fuse(operands[0].map, layer.function)
            case KnownRange():
                return operands[0].map is not None
        return isinstance(layer, Move) and self.b.cost(value.roots) == 0

    def _prefers_codes(self, layer: Layer, operands: list[Value]) -> bool:
        """Codes are a quarter of the size, but whatever a move mixes must then share a grid."""
        if layer in self.kpu_bound:
            return not isinstance(layer, Curve) or operands[0].coded
        if len(operands) > 1 or not operands[0].coded:
            return False
        source = layer.inputs[0]
        while isinstance(source, Reshape):
            source = source.x
        return source.tensor in self.alike or (isinstance(layer, Move) and operands[0].map is None)


def _kpu_bound(graph: Graph) -> set[Layer]:
    """The layers whose values go on to a convolution or a pool, with nothing between that needs the CPU."""
    bound: set[Layer] = set()
    for layer in reversed(graph.layers):
        passes_on = isinstance(layer, Move | Curve | ChannelAffine | KnownRange) or is_sum(layer)
        if (isinstance(layer, Conv | Pool) and layer.shape[0] == 1) or (passes_on and layer in bound):
            bound.update(layer.inputs)
    return bound


def _needs_floats(layer: Layer) -> bool:
    return isinstance(layer, Binary | MatMul | Softmax | Bilinear) and not is_sum(layer)


def _are_alike(ranges: ChannelRanges) -> bool:
    return bool((ranges.high - ranges.low).min() >= _ALIKE_SHARE * (ranges.high.max() - ranges.low.min()))


def _named(x: Input) -> Input:
    return replace(x, origin=(x.name,))
