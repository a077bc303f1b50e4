"""Which of the model's nodes and tensors each layer stands for, as layers replace one another."""

from collections.abc import Sequence
from dataclasses import replace

from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer, merged_origins
from kpuc.toolchain.ir.layers import Constant
from kpuc.toolchain.ir.moves import Move, Reshape


def labelled(layer: Layer, origin: tuple[str, ...], tensor: str) -> Layer:
    if (layer.origin, layer.tensor) == (origin, tensor):
        return layer
    return replace(layer, origin=origin, tensor=tensor)


class Labels:
    """Kept beside the layers, because a rule's `replace` copies a name to a layer with another value."""

    def __init__(self, graph: Graph) -> None:
        self._origins = {layer: layer.origin for layer in graph.layers}
        self._tensors = {layer: layer.tensor for layer in graph.layers}
        for layer in reversed(graph.layers):
            self._share_name(layer)

    def hand_over(self, old: Layer, new: Layer, added: Sequence[Layer], removed: Sequence[Layer]) -> None:
        self._origins.update({layer: layer.origin for layer in added})
        self._tensors.update(dict.fromkeys(added, ""))
        self._tensors[new] = self._tensors[new] or self._tensors[old]
        self._share_name(new)
        workers = [layer for layer in added if not isinstance(layer, Move | Constant)] or added
        kinds: dict[type[Layer], list[Layer]] = {}
        for layer in added:
            kinds.setdefault(type(layer), []).append(layer)
        for gone in removed:
            heirs = kinds.get(type(gone), workers)
            if not isinstance(gone, Constant) and (gone is old or len(heirs) == 1):
                for heir in heirs:
                    self._origins[heir] = merged_origins(self._origins[heir], self._origins[gone])
        for layer in added:
            self._origins[layer] = self._origins[layer] or self._origins[old]

    def _share_name(self, layer: Layer) -> None:
        """Dense and 1-D layers run as maps between reshapes, which later cancel and would lose the name."""
        if isinstance(layer, Reshape) and layer.x.shape[:2] == layer.shape[:2]:
            self._tensors[layer.x] = self._tensors[layer.x] or self._tensors[layer]

    def attached(self, graph: Graph) -> Graph:
        return graph.rebuilt(lambda old, new: labelled(new, self._origins[old], self._tensors[old]))
