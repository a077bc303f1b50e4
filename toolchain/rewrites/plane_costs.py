"""About what it costs to carry a tensor's channels as several planes, from its maker to all its readers."""

from dataclasses import dataclass, replace

import numpy as np

from kpuc.toolchain.ir.arrays import Floats
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Binary, Conv, Pool
from kpuc.toolchain.ir.moves import Concat, Gather, Slice
from kpuc.toolchain.lowering.quotes import Quotes
from kpuc.toolchain.pricing.costs import layer_cost
from kpuc.toolchain.rewrites.planes import adds_planes, passes_planes
from kpuc.toolchain.statistics import Statistics
from kpuc.toolchain.target import Target

# A large depthwise kernel takes about this many layers for each of its groups, and for each that it reads.
_LARGE_KERNEL_LAYERS = 12
_LARGE_KERNEL_COPIES = 4
# So do a mean, a gate and a large pool, for each tensor that they read.
_PASSING_LAYERS = 4
# A depthwise layer or a sum adds planes in dense layers of about this many channels.
_BLOCK = 8
_MOST_DEPTH = 64


@dataclass(frozen=True)
class PlaneQuote:
    """Arrays are by channel. Costs are in the unit of `pricing.costs`."""

    each_us: Floats
    """For each further plane."""
    first_us: Floats
    """For having several at all."""
    later_roundings: Floats
    """The noise of the products that would be made from the planes, which falls with the tensor's own."""
    fixed_us: float = 0.0
    layer_us: float = 0.0
    """For each further tensor that holds planes."""
    takes_maximum: bool = False
    shares_zero: bool = False
    """A padded dense layer reads it, so all its channels need one code for zero."""


def least_layer_us(target: Target) -> float:
    return layer_cost(target, (1, 4, 4), 1, 1)


def layers_per_group(layer: Layer) -> int:
    return _LARGE_KERNEL_LAYERS if _is_large(layer) and isinstance(layer, Conv) and layer.groups > 1 else 1


class PlaneCosts:
    def __init__(self, graph: Graph, statistics: Statistics, quotes: Quotes) -> None:
        self._graph, self._statistics, self._quotes = graph, statistics, quotes
        self._layer_us = least_layer_us(quotes.target)
        self._known: dict[Layer, PlaneQuote | None] = {}

    def of(self, tensor: Layer, maker: Layer) -> PlaneQuote | None:
        """None if something that reads it cannot take planes."""
        later, making = self._readers(tensor, _MOST_DEPTH), self._quotes.on_kpu(maker)
        if later is None or making is None:
            return None
        count = tensor.shape[1]
        each_us = making / count if isinstance(maker, Conv) else self._in_blocks(maker, 2)
        return replace(
            later,
            each_us=later.each_us + each_us,
            fixed_us=later.fixed_us + (0.0 if isinstance(maker, Conv) else count * each_us),
            layer_us=later.layer_us + self._layer_us * layers_per_group(maker),
        )

    def _readers(self, x: Layer, depth: int) -> PlaneQuote | None:
        if x not in self._known:
            can = depth and x not in self._graph.outputs
            found = [self._reader(reader, x, depth) for reader in self._graph.readers[x]] if can else [None]
            quotes = [each for each in found if each]
            self._known[x] = _total(quotes) if len(quotes) == len(found) else None
        return self._known[x]

    def _reader(self, reader: Layer, x: Layer, depth: int) -> PlaneQuote | None:
        count, ones = x.shape[1], np.ones(x.shape[1])
        if not adds_planes(reader):
            return self._passing(reader, x, depth) if passes_planes(reader, x) else None
        if (whole_us := self._quotes.on_kpu(reader)) is None:
            return None
        if isinstance(reader, Conv) and reader.groups == 1:
            return PlaneQuote(
                whole_us / count * ones, 0 * ones, 0 * ones, shares_zero=reader.window.is_padded
            )
        one, two = (
            self._in_blocks(reader, len(reader.inputs)),
            self._in_blocks(reader, len(reader.inputs) + 1),
        )
        if isinstance(reader, Conv):
            layer_us = self._layer_us * layers_per_group(reader)
            return PlaneQuote(
                (two - one) * ones, max(one - whole_us / count, 0) * ones, 0 * ones, layer_us, layer_us / 2
            )
        return PlaneQuote(
            (two - one) * ones, 0 * ones, 0 * ones, max(count * one - whole_us, 0), self._layer_us
        )

    def _passing(self, reader: Layer, x: Layer, depth: int) -> PlaneQuote | None:
        if (later := self._readers(reader, depth - 1)) is None:
            return None
        if isinstance(reader, Concat | Gather | Slice):
            own = [
                np.arange(x.shape[1]) if each is x else np.full(each.shape[1], -1) for each in reader.inputs
            ]
            sources = np.concatenate(own)
            if not isinstance(reader, Concat):
                sources = sources[reader.indices if isinstance(reader, Gather) else list(reader.ranges[1])]
            each_us, first_us, roundings = (
                np.bincount(sources + 1, each, x.shape[1] + 1)[1:].astype(float)
                for each in (later.each_us, later.first_us, later.later_roundings)
            )
            return replace(later, each_us=each_us, first_us=first_us, later_roundings=roundings)
        if (whole_us := self._quotes.on_kpu(reader)) is None:
            return None
        ranges = self._statistics[reader]
        rounded = ranges.sensitivity * np.square(ranges.widths / 255) / 12 * isinstance(reader, Binary)
        return replace(
            later,
            each_us=later.each_us + whole_us / x.shape[1],
            later_roundings=later.later_roundings + rounded,
            layer_us=later.layer_us + self._layer_us * _PASSING_LAYERS,
            takes_maximum=later.takes_maximum or (isinstance(reader, Pool) and reader.kind == "max"),
        )

    def _in_blocks(self, layer: Layer, terms: int) -> float:
        """Of one channel that a dense layer makes from its own few terms."""
        _, _, height, width = layer.inputs[0].shape
        reads = _BLOCK * terms * (_LARGE_KERNEL_COPIES if _is_large(layer) else 1)
        kernel = 3 if isinstance(layer, Conv) else 1
        return layer_cost(self._quotes.target, (reads, height, width), _BLOCK, kernel) / _BLOCK


def _is_large(layer: Layer) -> bool:
    return isinstance(layer, Conv) and max(map(layer.window.span, (0, 1))) > 3


def _total(quotes: list[PlaneQuote]) -> PlaneQuote:
    return PlaneQuote(
        np.sum([each.each_us for each in quotes], axis=0),
        np.sum([each.first_us for each in quotes], axis=0),
        np.sum([each.later_roundings for each in quotes], axis=0),
        sum(each.fixed_us for each in quotes),
        sum(each.layer_us for each in quotes),
        any(each.takes_maximum for each in quotes),
        any(each.shares_zero for each in quotes),
    )
