"""A graph of steps for one target."""

import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from kpuc.toolchain.errors import ModelError
from kpuc.toolchain.ir.cuts import cut_before, last_layers, output_flags
from kpuc.toolchain.ir.graph import Graph, upstream
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.moves import Move
from kpuc.toolchain.patterns import Pattern
from kpuc.toolchain.program.cpu_steps import FusedClamp, clamped_chain
from kpuc.toolchain.program.crossings import CodedInput, Download, Lookup, Quantize
from kpuc.toolchain.program.kpu_steps import KpuStep
from kpuc.toolchain.target import Target


@dataclass(frozen=True)
class CpuReason:
    """Why a part of the model runs on the CPU, and what change to the model would avoid it."""

    why: str
    advice: str = ""

    def with_cut(self, outputs: Sequence[str]) -> "CpuReason":
        """Advice that speaks of --output gets these flags. With none, it loses that clause."""
        if outputs:
            return replace(
                self, advice=f"{self.advice.replace(' with --output', '')} Add: {output_flags(outputs)}"
            )
        return replace(self, advice=re.sub(r", or [^.]*--output[^.]*|[^.]*--output[^.]*\.", "", self.advice))


def reasons_by_origin(graph: Graph, reasons: Mapping[Layer, CpuReason]) -> dict[str, CpuReason]:
    """One cut serves all the layers that have one reason, if they are among the model's last."""
    alike: dict[CpuReason, list[Layer]] = {}
    for layer, reason in reasons.items():
        if "--output" in reason.advice:
            alike.setdefault(reason, []).append(layer)
    last, advised = last_layers(graph) if alike else set(), dict(reasons)
    for reason, layers in alike.items():
        cut = reason.with_cut(cut_before(graph, last.intersection(layers)))
        advised |= {layer: cut if layer in last else reason.with_cut(()) for layer in layers}
    return {name: reason for layer, reason in advised.items() for name in layer.origin}


@dataclass(frozen=True, eq=False, kw_only=True)
class Program(Graph):
    """KPU steps, crossings, and CPU steps that the target's runtime has. The outputs are floats."""

    target: Target
    cpu_reasons: Mapping[str, CpuReason] = field(default_factory=dict)
    """By the names that steps have in their `origin`."""
    opening: Layer | None = None
    """The step that must run first, whether or not anything reads it (v3)."""

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        return tuple(upstream((*self.inputs, *filter(None, [self.opening]), *self.outputs)))

    @cached_property
    def clamps(self) -> dict[Layer, FusedClamp]:
        """By the step that does each as its activation."""
        return {clamped_chain(step)[-1]: step for step in self.layers if isinstance(step, FusedClamp)}

    @cached_property
    def coded(self) -> frozenset[Layer]:
        """The steps that hold 8-bit codes. The others hold floats."""
        coded: set[Layer] = set()
        for step in self.layers:
            if holds_codes(step, coded):
                coded.add(step)
        return frozenset(coded)


def holds_codes(step: Layer, coded: Container[Layer]) -> bool:
    """`coded` must already hold those of the step's operands that do."""
    if isinstance(step, Move):
        return step.inputs[0] in coded
    return isinstance(step, KpuStep | CodedInput | Download | Quantize | Lookup)


class Inexpressible(ModelError):
    """This format has no way to do what a layer needs. The other may."""

    def __init__(self, layer: Layer, version: int, reason: str, needs: Pattern | None = None) -> None:
        name = f"layer '{layer.origin[0]}'" if layer.origin else f"a {type(layer).__name__} layer"
        super().__init__(f"kmodel v{version} cannot express {name}: {reason}", "Change that layer.")
        self.layer = layer
        self.version = version
        self.needs = needs
        self.reason = reason
