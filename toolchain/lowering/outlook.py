"""What lies ahead of each layer, which a choice made layer by layer has to know."""

from collections.abc import Mapping, Sequence

from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Curve, Reduce
from kpuc.toolchain.ir.moves import Move, Reshape
from kpuc.toolchain.lowering.machinery.values import Value
from kpuc.toolchain.lowering.rules.table import kpu_rule
from kpuc.toolchain.statistics import ROUNDINGS_IN_ALL, ChannelRanges

# Channels may share a grid if each spans at least this much of their common range.
_ALIKE_SHARE = 0.7
# In layers. A residual block is shorter, and a skip connection longer.
_LONG_WAIT = 10
# Most squares fall on the first few codes, so a small variance is lost, and a norm then divides by it.
_SUMMED_SQUARE_ROUNDINGS = ROUNDINGS_IN_ALL / 2


class Outlook:
    def __init__(self, graph: Graph, ranges: Mapping[str, ChannelRanges]) -> None:
        self._graph = graph
        self._positions = {layer: position for position, layer in enumerate(graph.layers)}
        self._alike = {name for name, each in ranges.items() if _are_alike(each)}
        self._kpu_bound: set[Layer] = set()
        for layer in reversed(graph.layers):
            pull = kpu_rule(layer).pull
            if pull == "draws" or (pull == "passes" and self.wants_kpu(layer)):
                self._kpu_bound.update(layer.inputs)

    def is_shared(self, layer: Layer) -> bool:
        return self._graph.uses[layer] > 1

    def wants_kpu(self, layer: Layer) -> bool:
        """Whether its value goes on to a convolution or a pool, with nothing between that needs the CPU."""
        return layer in self._kpu_bound

    def wants_floats(self, layer: Layer) -> bool:
        """Whether one of its readers can run only on the CPU, in floats."""
        readers = self._graph.readers[layer]
        return any(kpu_rule(reader).ways is None and not isinstance(reader, Move) for reader in readers)

    def roundings_in_codes(self, layer: Layer) -> float:
        """The noise that it adds in 8 bits, beyond that of any other tensor."""
        if not (isinstance(layer, Curve) and layer.function.op == "square"):
            return 0.0
        is_summed = any(
            isinstance(x, Reduce) and x.kind in ("sum", "mean") for x in self._graph.readers[layer]
        )
        return _SUMMED_SQUARE_ROUNDINGS if is_summed else 0.0

    def waits_long(self, x: Layer, reader: Layer) -> bool:
        return self._positions[reader] - self._positions[x] > _LONG_WAIT

    def prefers_codes(self, layer: Layer, operands: Sequence[Value]) -> bool:
        """On the CPU. Codes are a quarter of the size, but whatever a move mixes must then share a grid."""
        if self.wants_kpu(layer):
            return not isinstance(layer, Curve) or operands[0].coded
        if len(operands) > 1 or not operands[0].coded:
            return False
        source = layer.inputs[0]
        while isinstance(source, Reshape):
            source = source.x
        return source.tensor in self._alike or (isinstance(layer, Move) and operands[0].map is None)


def _are_alike(ranges: ChannelRanges) -> bool:
    spans = ranges.high - ranges.low
    return spans.size > 0 and bool(spans.min() >= _ALIKE_SHARE * (ranges.high.max() - ranges.low.min()))
