"""Lowers a graph layer by layer, each in the cheapest way that the target allows."""

from collections.abc import Sequence
from dataclasses import dataclass

from kpuc.toolchain.chip import KPU_LINES, tensor_lines
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import (
    Constant,
    Input,
)
from kpuc.toolchain.ir.moves import Reshape
from kpuc.toolchain.lowering.choice import Choice
from kpuc.toolchain.lowering.machinery.builder import Builder
from kpuc.toolchain.lowering.machinery.copies import STACKING
from kpuc.toolchain.lowering.machinery.values import Value
from kpuc.toolchain.lowering.opening import input_value, require_takes_inputs
from kpuc.toolchain.lowering.outlook import Outlook
from kpuc.toolchain.lowering.rules.table import is_stripe
from kpuc.toolchain.program.crossings import CodedInput
from kpuc.toolchain.program.program import CpuReason, Program, reasons_by_origin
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
    require_takes_inputs(graph.inputs, target)
    lowering = _Lowering(graph, Builder(target, splitting.piece_lines, statistics), spills=splitting.spills)
    return lowering.program(coded_inputs)


class _Lowering:
    def __init__(self, graph: Graph, b: Builder, *, spills: bool) -> None:
        self.graph, self.b, self.spills = graph, b, spills
        self.outlook = Outlook(graph, b.ranges)
        self.values: dict[Layer, Value] = {}
        self.reasons: dict[Layer, CpuReason] = {}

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
            cpu_reasons=reasons_by_origin(self.graph, self.reasons),
        )

    def _lowered(self, layer: Layer) -> Value:
        if isinstance(layer, Constant):
            return Value(layer.shape, layer, coded=False)
        operands = [self._operand(x, layer) for x in layer.inputs]
        if isinstance(layer, Reshape):
            return operands[0].reshaped(layer.shape)
        value, reason = Choice(self.b, self.outlook, layer, operands).best()
        if reason:
            self.reasons[layer] = reason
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
        wanted = self.outlook.wants_kpu(old)
        return input_value(self.b, x, wanted_in_kpu_ram=wanted, may_be_tall=self._is_cut_in_place(old))

    def _is_cut_in_place(self, x: Input) -> bool:
        """Whether layers can copy stripes out of a map of any height."""
        if not self.b.may(*STACKING) or not all(map(is_stripe, self.graph.readers[x])) or len(x.shape) != 4:
            return False
        return tensor_lines(*x.shape[1:]) <= self.b.piece_lines
