"""Splits a layer whose channels must share one table, and so one scale, into groups of like range."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from kpuc.toolchain.chip import CHANNELS, channels_per_line
from kpuc.toolchain.ir.arrays import Floats, Ints
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Binary, Conv, Curve, KnownRange, Pool, Reduce
from kpuc.toolchain.ir.moves import Concat, Gather, Nearest
from kpuc.toolchain.ir.rectifiers import as_rectifier
from kpuc.toolchain.statistics import Statistics

_MOST_GROUPS = 4
_GROUP_MULTIPLE = channels_per_line(1)
# A group must remove this much squared error from the next layer's sums, as a share of their squared range.
_LEAST_GAIN = 4e-6
# ...and this share of what the groups before it left.
_LEAST_SHARE = 0.15
# A large depthwise kernel takes a dozen layers for each of its groups, and for each that it reads.
_LEAST_COSTLY_GAIN = 1e-4


def split_by_range(graph: Graph, statistics: Statistics) -> Graph:
    """The same function. Each group is a Conv and a Curve; a Concat and a Gather restore the order."""
    importance = _importance(graph, statistics)
    groups: dict[Layer, Ints] = {}
    orders: dict[Layer, Ints] = {}
    for layer in graph.layers:
        if not isinstance(layer, Curve) or as_rectifier(layer.function) or layer not in statistics:
            continue
        conv = _own_conv(graph, layer)
        if conv is None or any(isinstance(reader, KnownRange) for reader in graph.readers[layer]):
            continue
        if graph.readers[layer] and all(isinstance(reader, Reduce) for reader in graph.readers[layer]):
            continue  # Rounding errors cancel in a mean.
        # A depthwise group must read neighbouring channels, so it has to decide their order.
        if conv.groups > 1 and not (_is_plain_depthwise(conv) and _can_reorder(graph, conv.x, orders)):
            continue
        costly = any(map(_is_large_depthwise, (conv, *graph.readers[layer])))
        labels = _group_labels(_widths(statistics, layer), importance[layer], costly=costly)
        if labels.any():
            groups[layer] = labels
            if conv.groups > 1:
                orders[conv.x] = labels

    def change(old: Layer, new: Layer) -> Layer:
        if old not in groups and old not in orders:
            return new
        same = np.zeros(old.shape[1], np.int64)
        return _split(new, groups.get(old, same), orders.get(old, same))

    return graph.rebuilt(change) if groups else graph


def _own_conv(graph: Graph, layer: Layer) -> Conv | None:
    if isinstance(layer, Curve) and isinstance(layer.x, Conv) and graph.uses[layer.x] == 1:
        return layer.x
    return None


def _is_plain_depthwise(conv: Conv) -> bool:
    return conv.is_depthwise and conv.groups == conv.shape[1]


def _is_large_depthwise(layer: Layer) -> bool:
    return isinstance(layer, Conv) and layer.groups > 1 and max(map(layer.window.span, (0, 1))) > 3


def _can_reorder(graph: Graph, layer: Layer, orders: dict[Layer, Ints]) -> bool:
    conv = layer if isinstance(layer, Conv) else _own_conv(graph, layer)
    return conv is not None and conv.groups == 1 and layer not in orders


def _split(layer: Layer, labels: Ints, order_within: Ints) -> Layer:
    conv = layer.x if isinstance(layer, Curve) else layer
    assert isinstance(conv, Conv)
    order = np.lexsort((order_within, labels))
    parts: list[Layer] = []
    for channels in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        x = conv.x if conv.groups == 1 else Gather(x=conv.x, axis=1, indices=channels, origin=conv.origin)
        part = replace(conv, x=x, weights=conv.weights[channels], bias=conv.bias[channels], tensor="")
        parts.append(replace(layer, x=part, tensor="") if isinstance(layer, Curve) else part)
    joined = parts[0] if len(parts) == 1 else Concat(parts=tuple(parts), axis=1, origin=layer.origin)
    return Gather(x=joined, axis=1, indices=np.argsort(order), origin=layer.origin, tensor=layer.tensor)


def _group_labels(widths: Floats, importance: Floats, *, costly: bool) -> Ints:
    """Cuts the channels, sorted by range, where the rounding error left is least."""
    order = np.argsort(-widths, kind="stable")
    cuts = np.append(
        np.arange(0, len(widths), _GROUP_MULTIPLE * (1 + len(widths) // CHANNELS.most)), len(widths)
    )
    weight = np.append(0, importance[order].cumsum())[cuts]
    noise = np.append(widths[order][cuts[:-1]] / 255, 0) ** 2 / 12
    costs = np.where(cuts[:, None] < cuts, noise[:, None] * (weight - weight[:, None]), np.inf)
    best, starts = costs[0], []
    most_groups, least_gain = (_MOST_GROUPS, _LEAST_COSTLY_GAIN) if costly else (_MOST_GROUPS, _LEAST_GAIN)
    for _ in range(most_groups - 1):
        options = best[:, None] + costs
        if not best[-1] - options[:, -1].min() > max(least_gain, _LEAST_SHARE * best[-1]):
            break
        best = options.min(axis=0)
        starts.append(options.argmin(axis=0))
    labels, end = np.zeros(len(widths), np.int64), -1
    for start in reversed(starts):
        end = int(start[end])
        labels[order[cuts[end] :]] += 1
    return labels


def _importance(graph: Graph, statistics: Statistics) -> dict[Layer, Floats]:
    """What a unit of squared error in each channel does to the sums of the next convolutions."""
    shares: dict[Layer, list[Floats]] = defaultdict(list)
    importance: dict[Layer, Floats] = {}
    for layer in reversed(graph.layers):
        if layer not in statistics or len(layer.shape) != 4:
            continue
        widths = _widths(statistics, layer)
        own = np.full(len(widths), 1 / (len(widths) * widths.max() ** 2))
        importance[layer] = found = np.sum(shares.pop(layer, [own]), axis=0)
        match layer:
            case Conv():
                rows = 1 / (len(widths) * np.maximum(widths, 0.05 * np.median(widths)) ** 2)
                squares = np.square(layer.weights, dtype=float).sum(axis=(2, 3)) * rows[:, None]
                shares[layer.x].append(
                    squares.reshape(layer.groups, -1, squares.shape[1]).sum(axis=1).ravel()
                )
            case Concat(axis=1):
                ends = np.cumsum([part.shape[1] for part in layer.parts])
                for part, share in zip(layer.parts, np.split(found, ends[:-1]), strict=True):
                    shares[part].append(share)
            case Gather(axis=1):
                shares[layer.x].append(np.bincount(layer.indices, found, layer.x.shape[1]).astype(float))
            case Binary() | Pool() | Nearest() | Reduce():
                for x in layer.inputs:
                    if x.shape[1] == len(found):
                        shares[x].append(found)
    return importance


def _widths(statistics: Statistics, layer: Layer) -> Floats:
    ranges = statistics[layer]
    widths = np.nan_to_num(np.maximum(ranges.high, 0) - np.minimum(ranges.low, 0))
    return np.asarray(np.clip(widths, 1e-12, 1e12), float)
