"""Where to cut a model so that some of its layers fall away."""

import shlex
from collections.abc import Collection, Sequence

from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Constant, Conv, Input

# A cut that takes more of the weights takes a part of the network, and not just of its decoding.
_MOST_WEIGHTS_LOST = 0.01


def output_flags(names: Sequence[str]) -> str:
    return " ".join(f"--output {shlex.quote(name)}" for name in names)


def last_layers(graph: Graph) -> set[Layer]:
    """Those after which next to no weights come."""
    weights: dict[Layer, int] = {x: x.weights.size for x in graph.layers if isinstance(x, Conv)}
    most = _MOST_WEIGHTS_LOST * sum(weights.values())
    later: dict[Layer, set[Layer]] = {}
    for layer in reversed(graph.layers):
        readers = graph.readers[layer]
        if all(reader in later for reader in readers):
            found = ({layer} & weights.keys()).union(*(later[reader] for reader in readers))
            if sum(weights[x] for x in found) <= most:
                later[layer] = found
    return set(later)


def cut_before(graph: Graph, unwanted: Collection[Layer]) -> list[str]:
    """All the outputs of the model without these layers, by the model's names. None, if no cut does it."""
    lost = set(unwanted)
    while lost:
        for layer in graph.layers:
            if not lost.isdisjoint(layer.inputs):
                lost.add(layer)
        read = (x for layer in graph.layers if layer in lost for x in layer.inputs)
        ends = [x for x in read if x not in lost and not isinstance(x, Constant)]
        nameless = {x for x in ends if not x.tensor}
        if any(isinstance(x, Input) or (x in nameless and isinstance(x, Conv)) for x in ends):
            return []
        if not nameless:
            kept = [name for name, y in zip(graph.output_names, graph.outputs, strict=True) if y not in lost]
            return list(dict.fromkeys([*kept, *(x.tensor for x in ends)]))
        lost |= nameless
    return []
