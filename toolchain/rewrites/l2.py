"""Finds vectors that are divided by their length. v3 has a layer for that, but none for its parts."""

import numpy as np

from kpuc.toolchain.ir.expression import BINARY, X, apply
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Binary, Curve, Reduce
from kpuc.toolchain.program.cpu_steps import L2Normalize

# Exporters differ in how they guard against a length of zero, which is far below an 8-bit step.
_SUMS_OF_SQUARES = np.logspace(-4, 12, 33)


def with_l2_layers(graph: Graph) -> Graph:
    return graph.rebuilt(lambda _, layer: _as_l2(layer) or layer)


def _as_l2(layer: Layer) -> Layer | None:
    if not isinstance(layer, Binary):
        return None
    x, factor = layer.inputs[::-1] if layer.op == "mul" and layer.a.size == 1 else layer.inputs
    match factor:
        case Curve(x=Reduce(kind="sum", size=1, x=Curve() as squares) as total) if squares.x is x:
            scales = BINARY[layer.op](np.ones(1), factor.function(_SUMS_OF_SQUARES))
            if (
                layer.op in ("mul", "div")
                and squares.function == apply("square", X)
                and np.allclose(scales * np.sqrt(_SUMS_OF_SQUARES), 1, rtol=1e-5, atol=0)
            ):
                origin = (*squares.origin, *total.origin, *factor.origin, *layer.origin)
                return L2Normalize(x=x, origin=tuple(dict.fromkeys(origin)), tensor=layer.tensor)
    return None
