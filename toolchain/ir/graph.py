"""Layers joined into a whole: their order, their text and their float values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from kpuc.toolchain.ir.arrays import Array, shape_text
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Input


@dataclass(frozen=True, eq=False, kw_only=True)
class Graph:
    inputs: tuple[Input, ...]
    outputs: tuple[Layer, ...]
    output_names: tuple[str, ...]

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        """The inputs, then all that the outputs need, each after its operands."""
        return tuple(upstream((*self.inputs, *self.outputs)))

    @cached_property
    def uses(self) -> Counter[Layer]:
        """How often each layer is an operand or an output."""
        return Counter([*self.outputs, *(x for layer in self.layers for x in layer.inputs)])

    @cached_property
    def readers(self) -> dict[Layer, list[Layer]]:
        readers: dict[Layer, list[Layer]] = {layer: [] for layer in self.layers}
        for layer in self.layers:
            for x in dict.fromkeys(layer.inputs):
                readers[x].append(layer)
        return readers

    def feeding(self, kind: type[Layer]) -> set[Layer]:
        """The layers that have one of this kind somewhere after them."""
        return set(upstream(x for layer in self.layers if isinstance(layer, kind) for x in layer.inputs))

    def rebuilt(self, change: Callable[[Layer, Layer], Layer]) -> Self:
        """Replace each layer, in order, by `change(layer, the layer on its new operands)`."""
        new: dict[Layer, Layer] = {x: x for x in self.inputs}
        for layer in self.layers[len(self.inputs) :]:
            new[layer] = change(layer, layer.with_inputs([new[x] for x in layer.inputs]))
        return replace(self, outputs=tuple(new[x] for x in self.outputs))

    def __str__(self) -> str:
        numbers = {layer: f"%{index}" for index, layer in enumerate(self.layers)}
        lines = [
            f"{numbers[layer]}: {shape_text(layer.shape)} = {type(layer).__name__}"
            f"({', '.join(numbers[x] for x in layer.inputs)}) {layer.describe()}".rstrip()
            + (f"  # {', '.join(layer.origin)}" if layer.origin else "")
            for layer in self.layers
        ]
        lines += [f"output {n} = {numbers[x]}" for n, x in zip(self.output_names, self.outputs, strict=True)]
        return "\n".join(lines)


def upstream(roots: Iterable[Layer], known: Container[Layer] = ()) -> Iterator[Layer]:
    """The roots and all that they need, operands first, stopping at `known` layers."""
    seen: set[Layer] = set()
    path: list[Layer] = []
    unvisited = [iter(roots)]
    while unvisited:
        for layer in unvisited[-1]:
            if layer not in seen and layer not in known:
                seen.add(layer)
                path.append(layer)
                unvisited.append(iter(layer.inputs))
                break
        else:
            unvisited.pop()
            if path:
                yield path.pop()


def values(graph: Graph, inputs: Sequence[Array]) -> Iterator[tuple[Layer, Array]]:
    """Every layer's float value, in order. Arrays have a first axis over samples; a constant's has one."""
    live: dict[Layer, Array] = dict(zip(graph.inputs, inputs, strict=True))
    waiting = graph.uses.copy()
    for layer in graph.layers:
        if layer not in live:
            live[layer] = layer.compute(*(live[x] for x in layer.inputs))
        yield layer, live[layer]
        for x in layer.inputs:
            waiting[x] -= 1
            if not waiting[x]:
                del live[x]


def evaluate(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """The outputs, with a first axis over samples like the inputs."""
    wanted = set(graph.outputs)
    results = {layer: value for layer, value in values(graph, inputs) if layer in wanted}
    samples = max(map(len, inputs), default=1)
    return [np.broadcast_to(results[x], (samples, *x.shape)) for x in graph.outputs]
