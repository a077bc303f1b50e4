"""The inputs of a quantized TFLite file."""

from dataclasses import replace

from kpuc.toolchain.board_inputs import input_layout
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import DEQUANTIZED, Layer
from kpuc.toolchain.ir.layers import Input, KnownRange


def with_real_maps(graph: Graph) -> Graph:
    """A map that the file takes as codes, or quantizes at once, becomes an input of real values.

    The board's codes then have the file's own grid, and no layer is spent on shifting them.
    """
    for x in graph.inputs:
        if ranged := _first_range(graph, x):
            real = replace(x, span=(ranged.low.item(), ranged.high.item()))
            changed = _with_input(graph, x, ranged, real)
            if input_layout(changed, real) != "plain":
                graph = changed
    return graph


def _first_range(graph: Graph, x: Input) -> KnownRange | None:
    """The range through which all of the model reads the input."""
    layer: Layer = x
    for _ in range(1 + x.whole):
        if graph.uses[layer] != 1 or not graph.readers[layer]:
            return None
        (layer,) = graph.readers[layer]
    is_input = not x.whole or layer.tensor == x.name + DEQUANTIZED
    return layer if is_input and isinstance(layer, KnownRange) else None


def _with_input(graph: Graph, old: Input, ranged: KnownRange, new: Input) -> Graph:
    rebuilt = graph.rebuilt(lambda layer, rewired: new if layer is ranged else rewired)
    return replace(rebuilt, inputs=tuple(new if x is old else x for x in graph.inputs))
