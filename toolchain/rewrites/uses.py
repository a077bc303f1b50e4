"""Who reads each layer, kept current while a graph is rewritten."""

from collections import Counter

from kpuc.toolchain.ir.graph import Graph, upstream
from kpuc.toolchain.ir.layer import Layer


class Uses:
    """`uses[layer]` is how often it is an operand or an output."""

    def __init__(self, graph: Graph) -> None:
        # None stands for the world outside, which reads the outputs.
        self._readers: dict[Layer, Counter[Layer | None]] = {}
        self._successors: dict[Layer, Layer] = {}
        self._inputs = frozenset(graph.inputs)
        for layer in graph.layers:
            self._add(layer)
        for output in graph.outputs:
            self._readers[output][None] += 1

    def __getitem__(self, layer: Layer) -> int:
        readers = self._readers[layer]
        # Every reader counts at least once, and no rule tells three from more.
        return readers.total() if len(readers) < 3 else len(readers)

    def __contains__(self, layer: object) -> bool:
        return layer in self._readers

    def readers(self, layer: Layer) -> list[Layer | None]:
        """None marks an output. A reader may not be rewritten yet, so trust its kind, not its operands."""
        return list(self._readers[layer])

    def current(self, layer: Layer) -> Layer:
        """The layer that now stands for this one."""
        path = []
        while layer in self._successors:
            path.append(layer)
            layer = self._successors[layer]
        self._successors.update(dict.fromkeys(path, layer))
        return layer

    def replace(self, old: Layer, new: Layer) -> tuple[list[Layer], list[Layer]]:
        """Hand the readers of `old` to `new`. Returns the layers added and those removed, operands first."""
        added = list(upstream([new], self._readers))
        for layer in added:
            self._add(layer)
        self._readers[new].update(self._readers[old])
        removed = [old]
        for layer in removed:
            del self._readers[layer]
            for x in dict.fromkeys(map(self.current, layer.inputs)):
                del self._readers[x][layer]
                if not self._readers[x] and x not in self._inputs:
                    removed.append(x)
        self._successors[old] = new
        return added, removed[::-1]

    def _add(self, layer: Layer) -> None:
        self._readers[layer] = Counter()
        for x in layer.inputs:
            self._readers[x][layer] += 1
