"""Tensors gathered into a model with named inputs and outputs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from kpuc.dsl.tensor import ShapeError, Tensor
from kpuc.toolchain.errors import ModelError
from kpuc.toolchain.ir.arrays import Array, shape_text
from kpuc.toolchain.ir.graph import Graph, evaluate, upstream
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Input

Outputs = Tensor | Sequence[Tensor] | Mapping[str, Tensor]


class Program:
    """Without `inputs`, they are those that the outputs need, in the order of their names."""

    def __init__(self, outputs: Outputs, *, inputs: Sequence[Tensor] | None = None) -> None:
        named = _by_name(outputs)
        results = tuple(x.layer for x in named.values())
        needed = [layer for layer in upstream(results) if isinstance(layer, Input)]
        ordered = sorted(needed, key=lambda x: x.name) if inputs is None else _declared(inputs, needed)
        if not ordered:
            raise ModelError("the program has no input", "Make one with dsl.input(name, shape).")
        name, count = Counter(x.name for x in ordered).most_common(1)[0]
        if count > 1:
            raise ModelError(f"{count} inputs are named '{name}'", "Give each input a name of its own.")
        self.graph = _with_names(Graph(inputs=tuple(ordered), outputs=results, output_names=tuple(named)))

    def evaluate(self, *inputs: ArrayLike) -> list[Array]:
        """The outputs in float, for one sample, without building."""
        arrays = [np.asarray(x, np.float32) for x in inputs]
        if [x.shape for x in arrays] != [x.shape for x in self.graph.inputs]:
            wanted = ", ".join(f"{x.name} {shape_text(x.shape)}" for x in self.graph.inputs)
            raise ShapeError("the arrays do not fit the inputs", f"Give {wanted}.")
        return [output[0] for output in evaluate(self.graph, [x[None] for x in arrays])]

    def __str__(self) -> str:
        return str(self.graph)


def _by_name(outputs: Outputs) -> Mapping[str, Tensor]:
    if isinstance(outputs, Mapping):
        named = outputs
    else:
        listed = outputs if isinstance(outputs, Sequence) else [outputs]
        named = {f"output_{index}": x for index, x in enumerate(listed)}
    if not named or not all(isinstance(x, Tensor) for x in named.values()):
        raise ModelError(
            f"a {type(outputs).__name__} is not a model that kpuc takes",
            "Give the path of an ONNX file, an onnx.ModelProto, or tensors made with kpuc.dsl.",
        )
    return named


def _declared(inputs: Sequence[Tensor], needed: list[Input]) -> list[Input]:
    declared = [x.layer for x in inputs if isinstance(x.layer, Input)]
    if len(declared) != len(inputs) or any(x not in declared for x in needed):
        names = ", ".join(x.name for x in needed)
        raise ModelError("`inputs` does not list the program's inputs", f"List these, in any order: {names}.")
    return declared


def _with_names(graph: Graph) -> Graph:
    """Reports and traces know layers by name."""
    counts: Counter[str] = Counter()

    def named(_: Layer, layer: Layer) -> Layer:
        kind = getattr(layer, "op", type(layer).__name__.lower())
        counts[kind] += 1
        name = f"{kind}_{counts[kind]}"
        return replace(layer, origin=(name,), tensor=name)

    return graph.rebuilt(named)
