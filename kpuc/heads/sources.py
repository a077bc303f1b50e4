"""Where a network ends and its own decoding begins."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kpuc.heads.head import Activation
from kpuc.toolchain.ir.arrays import Array, Floats, Ints, Pair
from kpuc.toolchain.ir.expression import SIGMOID, X
from kpuc.toolchain.ir.graph import Graph, upstream
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import (
    Bilinear,
    ChannelAffine,
    Clipping,
    Conv,
    Curve,
    Input,
    KnownRange,
    Pool,
    Softmax,
)
from kpuc.toolchain.ir.moves import Concat, Move, Reshape, pick
from kpuc.toolchain.ir.rectifiers import as_rectifier
from kpuc.toolchain.ir.windows import Window
from kpuc.toolchain.rewrites.known_ranges import needed_clamp
from kpuc.toolchain.rewrites.patterns import as_affine, is_turned

_PROBES = np.linspace(-8, 8, 9)
ORIGIN = ("head",)


@dataclass(frozen=True, eq=False, kw_only=True)
class Source:
    """One of a network's last maps: `base`, with a scale and an offset for each channel."""

    base: Layer
    scale: Floats
    offset: Floats
    end: Layer
    """The model's layer that holds it, channels first or `turned`."""
    turned: bool = False
    known_range: tuple[float, float] | None = None
    """On which a quantized model keeps it."""

    @classmethod
    def of(cls, x: Layer) -> "Source":
        return cls(base=x, scale=np.ones(x.shape[1]), offset=np.zeros(x.shape[1]), end=x)

    @property
    def channels(self) -> int:
        return self.base.shape[1]

    @property
    def grid(self) -> Pair:
        return self.base.shape[2], self.base.shape[3]


@dataclass(frozen=True, eq=False)
class Mix:
    """Weighted sums of the channels of some maps, which count as joined in this order."""

    sources: tuple[Source, ...]
    matrix: Floats
    bias: Floats

    @classmethod
    def picking(cls, sources: Sequence[Source], channels: Ints) -> "Mix":
        matrix = np.zeros((channels.size, sum(source.channels for source in sources)))
        matrix[np.arange(channels.size), channels.ravel()] = 1
        return cls(tuple(sources), matrix, np.zeros(channels.size))

    @property
    def known_range(self) -> tuple[float, float] | None:
        """Of plain picks."""
        ranges = [source.known_range for source, _ in self._used]
        ends = [end for each in ranges for end in each or ()]
        return (min(ends), max(ends)) if all(ranges) else None

    def scaled(self, scale: Floats, offset: Floats) -> "Mix":
        return Mix(self.sources, self.matrix * scale[:, None], self.bias * scale + offset)

    def layer(self) -> Layer:
        """Folded into the network's last convolution where it can be, so that nothing is rounded twice."""
        matrix = np.hstack([part * source.scale for source, part in self._used])
        bias = self.bias + sum(part @ source.offset for source, part in self._used)
        x, *others = bases = tuple(source.base for source, _ in self._used)
        if not others and np.array_equal(matrix, np.eye(x.shape[1])) and not bias.any():
            return x
        if not others and isinstance(x, Conv) and x.groups == 1:
            weights, bias = np.tensordot(matrix, x.weights, 1), matrix @ x.bias + bias
            return replace(x, weights=weights.astype(np.float32), bias=bias.astype(np.float32), tensor="")
        joined = Concat(parts=bases, axis=1, origin=ORIGIN) if others else x
        if np.array_equal(matrix, matrix == 1) and (matrix.sum(axis=1) == 1).all() and not bias.any():
            return pick(joined, 1, matrix.argmax(axis=1))
        return mixed(joined, matrix, bias)

    @cached_property
    def _used(self) -> list[tuple[Source, Floats]]:
        parts = np.split(self.matrix, np.cumsum([source.channels for source in self.sources])[:-1], axis=1)
        return [(source, part) for source, part in zip(self.sources, parts, strict=True) if part.any()]


def mixed(x: Layer, matrix: Array, bias: Array | float = 0.0) -> Conv:
    """A 1×1 convolution."""
    weights, offsets = matrix[:, :, None, None].astype(np.float32), np.full(len(matrix), bias, np.float32)
    return Conv(x=x, weights=weights, bias=offsets, window=Window(), origin=ORIGIN)


def in_range(x: Layer, low: float, high: float, clips: Clipping = Clipping.ANYTHING) -> KnownRange:
    ends = (np.array([end], np.float32) for end in (low, high))
    return KnownRange(x=x, low=next(ends), high=next(ends), clips=clips, origin=x.origin)


class Tail:
    """All that a model does after its last maps."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        network = {layer for layer in graph.layers if _is_network(layer)}
        read = (x for layer in upstream(graph.outputs, network) for x in layer.inputs)
        last = network.intersection([*read, *graph.outputs])
        self.sources = [_followed(x, graph) for x in _in_order(graph.outputs, last) if _is_map(x)]
        """In the order in which they reach the outputs."""
        self.layers = list(upstream(graph.outputs, last | {source.end for source in self.sources}))
        self.is_of_maps = bool(last) and all(map(_is_map, last))

    @cached_property
    def levels(self) -> list[list[Source]]:
        """The sources by grid, finest first."""
        grids = sorted(dict.fromkeys(source.grid for source in self.sources), key=lambda g: -g[0] * g[1])
        return [[source for source in self.sources if source.grid == grid] for grid in grids]

    @property
    def activation(self) -> Activation | None:
        return activation_of(self.layers)

    def is_activated(self, source: Source) -> bool:
        reached = {source.end}
        for layer in self.layers:
            if not reached.isdisjoint(layer.inputs):
                reached.add(layer)
        return activation_of(list(reached)) is not None

    def row_length(self, source: Source) -> int | None:
        """Into rows of how many values the model first flattens it, as SSDs do."""
        layer = source.end
        while len(readers := self.graph.readers[layer]) == 1 and isinstance(readers[0], Move | KnownRange):
            if isinstance(layer := readers[0], Reshape) and layer.shape[-1] <= source.channels:
                return layer.shape[-1]
        return None

    def outputs_for(self, maps: Sequence[Floats]) -> Floats:
        """All outputs in one row, from each source as C×H×W. It skips clamps, which hide the formulas."""
        values: dict[Layer, Array] = {
            source.end: (np.moveaxis(x, 0, -1) if source.turned else x)[None, None]
            for source, x in zip(self.sources, maps, strict=True)
        }
        for layer in self.layers:
            operands = [values[x] for x in layer.inputs]
            values[layer] = operands[0] if _only_clamps(layer) else layer.compute(*operands)
        return np.concatenate([values[x].ravel() for x in self.graph.outputs])

    def __str__(self) -> str:
        texts = (
            f"{'+'.join(str(source.channels) for source in level)} channels on {grid_text(level[0].grid)}"
            for level in self.levels
        )
        return ", ".join(texts)


def grid_text(grid: Pair) -> str:
    return f"{grid[0]}x{grid[1]}"


def is_sigmoid(layer: Layer) -> bool:
    return isinstance(layer, Curve) and np.allclose(layer.function(_PROBES), SIGMOID(_PROBES), atol=1e-4)


def activation_of(layers: Sequence[Layer]) -> Activation | None:
    if any(isinstance(layer, Softmax) for layer in layers):
        return "softmax"
    return "sigmoid" if any(map(is_sigmoid, layers)) else None


def _only_clamps(layer: Layer) -> bool:
    return isinstance(layer, KnownRange) or (isinstance(layer, Curve) and bool(layer.function.clamp_bounds()))


def _is_map(x: Layer) -> bool:
    return len(x.shape) == 4 and x.shape[0] == 1


def _is_network(layer: Layer) -> bool:
    """A convolution straight after a softmax takes the expected value of bins, which is decoding."""
    if not isinstance(layer, Conv):
        return isinstance(layer, Pool | Bilinear | Input)
    x = layer.x
    while isinstance(x, Move | KnownRange):
        x = x.inputs[0]
    return not isinstance(x, Softmax) or layer.shape[1] > 4


def _in_order(outputs: Sequence[Layer], last: set[Layer]) -> list[Layer]:
    order, seen, stack = [], set[Layer](), list(reversed(outputs))
    while stack:
        if (layer := stack.pop()) not in seen:
            seen.add(layer)
            if layer in last:
                order.append(layer)
            else:
                stack += reversed(layer.inputs)
    return order


def _followed(x: Layer, graph: Graph) -> Source:
    """With the batch norm, rectifier and range that follow a last convolution, and belong to it."""
    source = Source.of(x)
    while graph.uses[source.end] == 1 and graph.readers[source.end]:
        (reader,) = graph.readers[source.end]
        if (taken := _with_reader(source, reader)) is None:
            break
        source = replace(taken, end=reader)
    return source


def _with_reader(source: Source, reader: Layer) -> Source | None:
    if is_turned(reader) and not source.turned:
        return replace(source, turned=True)
    if isinstance(reader, KnownRange):
        function = needed_clamp(reader)
        clamped = source if function == X else _curved(source, Curve(x=source.end, function=function))
        return replace(clamped, known_range=(float(reader.low.min()), float(reader.high.max())))
    if affine := as_affine(reader):
        axis = 3 if source.turned else 1
        if any(each.size != each.shape[axis] for each in (affine.scale, affine.offset)):
            return None
        scale, offset = affine.scale.ravel(), affine.offset.ravel()
        return replace(
            source, scale=source.scale * scale, offset=source.offset * scale + offset, known_range=None
        )
    if isinstance(reader, Curve) and as_rectifier(reader.function):
        return _curved(source, reader)
    return None


def _curved(source: Source, curve: Curve) -> Source:
    x = source.base
    if (source.scale != 1).any() or source.offset.any():
        scale, offset = (each.astype(np.float32) for each in (source.scale, source.offset))
        x = ChannelAffine(x=x, scale=scale, offset=offset, origin=x.origin)
    return replace(Source.of(replace(curve, x=x, tensor="")), turned=source.turned)
