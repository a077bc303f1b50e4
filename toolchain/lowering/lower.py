"""Lowers a graph layer by layer, each in the cheapest way that the target allows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kpuc.toolchain.chip import CHANNELS, COLUMNS, KPU_LINES, ROWS, tensor_lines
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import (
    Constant,
    Input,
)
from kpuc.toolchain.ir.moves import Reshape
from kpuc.toolchain.lowering.choice import Choice
from kpuc.toolchain.lowering.machinery.builder import Builder
from kpuc.toolchain.lowering.machinery.frames import Axis
from kpuc.toolchain.lowering.machinery.maps import Map, planes_of
from kpuc.toolchain.lowering.machinery.values import Value
from kpuc.toolchain.lowering.outlook import Outlook
from kpuc.toolchain.lowering.rules.table import is_stripe
from kpuc.toolchain.program.crossings import CodedInput
from kpuc.toolchain.program.kpu_steps import Upload
from kpuc.toolchain.program.program import CpuReason, Inexpressible, Program
from kpuc.toolchain.rewrites.chunks import in_chunks
from kpuc.toolchain.rewrites.l2 import with_l2_layers
from kpuc.toolchain.rewrites.neighbours import with_consistent_views, with_input_layer
from kpuc.toolchain.rewrites.phases import with_phases
from kpuc.toolchain.rewrites.stripes import in_stripes
from kpuc.toolchain.statistics import Statistics
from kpuc.toolchain.target import Target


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
    if target.version == 3:
        if len(graph.inputs) > 1:
            raise Inexpressible(_named(graph.inputs[1]), 3, "it takes only one input")
        graph = with_l2_layers(graph)
    lowering = _Lowering(graph, statistics, Builder(target, splitting.piece_lines), spills=splitting.spills)
    return in_chunks(with_consistent_views(with_input_layer(lowering.program(coded_inputs))))


class _Lowering:
    def __init__(self, graph: Graph, statistics: Statistics, b: Builder, *, spills: bool) -> None:
        self.graph, self.b, self.spills = graph, b, spills
        self.outlook = Outlook(graph, statistics)
        self.values: dict[Layer, Value] = {}
        self.reasons: dict[str, CpuReason] = {}

    def program(self, coded_inputs: Sequence[bool]) -> Program:
        inputs = tuple(
            CodedInput(name=x.name, dims=x.dims, tensor=x.tensor) if coded else x
            for x, coded in zip(self.graph.inputs, coded_inputs, strict=True)
        )
        for old, new in zip(self.graph.inputs, inputs, strict=True):
            self._keep(old, self._input(old, new))
        for layer in self.graph.layers[len(inputs) :]:
            self.b.origin = layer.origin or self.b.origin
            self._keep(layer, self._lowered(layer))
        return Program(
            inputs=inputs,
            outputs=tuple(self.values[x].as_floats(self.b, is_output=True) for x in self.graph.outputs),
            output_names=self.graph.output_names,
            target=self.b.target,
            cpu_reasons=self.reasons,
        )

    def _lowered(self, layer: Layer) -> Value:
        if isinstance(layer, Constant):
            return Value(layer.shape, layer, coded=False)
        operands = [self._operand(x, layer) for x in layer.inputs]
        if isinstance(layer, Reshape):
            return operands[0].reshaped(layer.shape)
        value, reason = Choice(self.b, self.outlook, layer, operands).best()
        if reason:
            self.reasons |= dict.fromkeys(layer.origin, reason)
        return value

    def _operand(self, x: Layer, reader: Layer) -> Value:
        value = self.values[x]
        waits = self.spills and self.outlook.waits_long(x, reader)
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
        if self.outlook.is_shared(layer):
            value = value.shared()
            if value.coded and self.outlook.wants_floats(layer):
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
        elif (
            problem
            or not self.outlook.wants_kpu(old)
            or not (ROWS.allows(height) or self._is_cut_in_place(old))
        ):
            return Value(x.shape, x)
        placed = self.b.shared(Upload(x=x, dims=x.shape[1:], origin=self.b.origin))
        return Value(x.shape, Map(planes_of(placed), Axis.holding(height), Axis.holding(width)))

    def _is_cut_in_place(self, x: Input) -> bool:
        """v4 uploads a map of any height, and layers can copy stripes out of it."""
        is_small = tensor_lines(*x.shape[1:]) <= self.b.piece_lines
        return self.b.may_view and is_small and all(map(is_stripe, self.graph.readers[x]))


def _named(x: Input) -> Input:
    return replace(x, origin=(x.name,))
