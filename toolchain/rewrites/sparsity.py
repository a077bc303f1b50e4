"""Drops the channels that are constant or that no weight reads, with the work that feeds only them."""

from dataclasses import replace

import numpy as np

from kpuc.toolchain.ir.arrays import Array, Floats, Ints
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Bilinear, Binary, ChannelAffine, Conv, Curve, KnownRange, Pool, Reduce
from kpuc.toolchain.ir.moves import Concat, Nearest, pick
from kpuc.toolchain.rewrites.channels import with_channels
from kpuc.toolchain.rewrites.labels import labelled
from kpuc.toolchain.rewrites.patterns import as_pick, for_each_weight, is_map, with_weights
from kpuc.toolchain.rewrites.uses import Uses

# Weight decay leaves a dead channel's weights near 1e-30, not at zero. Live ones differ by far less.
_NEGLIGIBLE = 1e-12


def zero_negligible_weights(layer: Layer, uses: Uses) -> Layer | None:
    """Whole filters, and all of a channel's weights, that are negligible beside the layer's largest."""
    if not isinstance(layer, Conv):
        return None
    sizes = np.abs(layer.weights).max((2, 3))
    matters = sizes >= _NEGLIGIBLE * sizes.max()
    kept = np.outer(matters.any(1), matters.any(0))
    if not np.isfinite(sizes).all() or not sizes[~kept].any():
        return None
    return with_weights(layer, layer.x, layer.weights * kept[:, :, None, None], layer.bias)


def drop_idle_channels(graph: Graph) -> Graph:
    """Returns the same graph if it has none."""
    folded = _fold_constant_channels(graph)
    needed = _needed_channels(folded)
    if all(mask.all() for layer, mask in needed.items() if _is_dense(layer)):
        return graph
    return _Narrower(folded, needed).run()


def _is_dense(layer: Layer) -> bool:
    return isinstance(layer, Conv) and is_map(layer) and layer.groups == 1


def _follows_channels(layer: Layer) -> bool:
    """Whether each channel of a map comes from the same channel of the only operand."""
    match layer:
        case Conv():
            return is_map(layer) and layer.is_depthwise and layer.shape[1] == layer.x.shape[1]
        case Reduce():
            return is_map(layer) and 1 not in layer.axes
    return is_map(layer) and isinstance(layer, Curve | ChannelAffine | KnownRange | Pool | Nearest | Bilinear)


def _pairs_channels(layer: Layer) -> bool:
    return isinstance(layer, Binary) and layer.a.shape[:2] == layer.b.shape[:2] and is_map(layer)


def _joins_channels(layer: Layer) -> bool:
    return isinstance(layer, Concat) and layer.axis == 1 and is_map(layer)


def _picked_channels(layer: Layer) -> Ints | None:
    picked = as_pick(layer)
    return picked.indices if picked and picked.axis == 1 and is_map(layer) else None


def _fold_constant_channels(graph: Graph) -> Graph:
    """Moves each constant channel into the bias of the convolutions that read it, where that is exact."""
    # Each channel's value, or NaN where it varies. Maps in which all vary are left out.
    known: dict[Layer, Floats] = {}

    def fold(_: Layer, layer: Layer) -> Layer:
        if isinstance(layer, Conv) and is_map(layer):
            layer = _with_constants_in_bias(layer, known[layer.x]) if layer.x in known else layer
            values = np.where(layer.weights.any((1, 2, 3)), np.nan, layer.bias)
        elif any(x in known for x in layer.inputs):
            values = _constants_after(layer, known)
        else:
            return layer
        if np.isfinite(values).any():
            known[layer] = values
        return layer

    return graph.rebuilt(fold)


def _with_constants_in_bias(conv: Conv, values: Floats) -> Conv:
    # Next to the padding, a constant other than zero adds less than it does elsewhere.
    foldable = values == 0 if conv.window.is_padded else np.isfinite(values)
    added = conv.weights * for_each_weight(np.where(foldable, values, 0), conv)
    weights = conv.weights * for_each_weight(~foldable, conv)
    return with_weights(conv, conv.x, weights, conv.bias + added.sum((1, 2, 3), dtype=np.float64))


def _constants_after(layer: Layer, known: dict[Layer, Floats]) -> Floats:
    operands = [known.get(x, np.full(x.shape[1:2], np.nan)) for x in layer.inputs]
    if (channels := _picked_channels(layer)) is not None:
        return operands[0][channels]
    if (
        _joins_channels(layer)
        or _pairs_channels(layer)
        or isinstance(layer, Curve | ChannelAffine | KnownRange)
    ):
        values = layer.compute(*(x.reshape(1, 1, -1, 1, 1) for x in operands)).ravel()
        return values if isinstance(layer, Concat) else np.where(np.isnan(sum(operands)), np.nan, values)
    if _follows_channels(layer) and not (isinstance(layer, Pool | Reduce) and layer.kind == "sum"):
        return operands[0]
    return np.array([np.nan])


def _needed_channels(graph: Graph) -> dict[Layer, Array]:
    """For each map that some output depends on, which of its channels."""
    narrowable = _narrowable(graph)
    needed: dict[Layer, Array] = {}

    def need(x: Layer, channels: Array | slice = slice(None)) -> None:
        mask = needed.get(x, np.zeros(x.shape[1] if is_map(x) else 1, bool))
        mask[channels if x in narrowable else slice(None)] = True
        if mask.any():
            needed[x] = mask

    for output in graph.outputs:
        need(output)
    for layer in reversed(graph.layers):
        if (mask := needed.get(layer)) is None:
            continue
        if isinstance(layer, Conv) and _is_dense(layer):
            read = np.asarray(layer.weights[mask].any((0, 2, 3)))
            need(layer.x, read if read.any() else slice(1))
        elif layer not in narrowable:
            for x in layer.inputs:
                need(x)
        elif _joins_channels(layer):
            for x, its_mask in zip(layer.inputs, np.split(mask, _borders(layer)[1:]), strict=True):
                need(x, its_mask)
        elif (channels := _picked_channels(layer)) is not None:
            need(layer.inputs[0], channels[mask])
        else:
            for x in layer.inputs:
                need(x, mask)
    return needed


def _narrowable(graph: Graph) -> set[Layer]:
    """The maps that can do without a channel at no cost, because a dense Conv need not compute it."""
    found: set[Layer] = set()
    for layer in graph.layers:
        sources = [x in found for x in layer.inputs]
        passes = _follows_channels(layer) or _pairs_channels(layer) or _picked_channels(layer) is not None
        if _is_dense(layer) or (passes and all(sources)) or (_joins_channels(layer) and any(sources)):
            found.add(layer)
    return found


def _borders(joined: Layer) -> Ints:
    """Each part's first channel."""
    return np.cumsum([0, *(x.shape[1] for x in joined.inputs[:-1])])


class _Narrower:
    def __init__(self, graph: Graph, needed: dict[Layer, Array]) -> None:
        self._graph = graph
        self._needed = needed
        self._new: dict[Layer, Layer] = {x: x for x in graph.inputs}
        # The original channels that each new map holds: those needed, and any that come along.
        self._held: dict[Layer, Ints] = {x: np.arange(x.shape[1]) for x in graph.layers if is_map(x)}

    def run(self) -> Graph:
        for layer in self._graph.layers:
            if layer in self._needed and layer not in self._new:
                new = self._narrowed(layer)
                is_own = all(new is not self._new.get(x) for x in layer.inputs)
                tensor = layer.tensor if new.shape == layer.shape else ""
                self._new[layer] = labelled(new, layer.origin, tensor) if is_own else new
        return replace(self._graph, outputs=tuple(self._new[x] for x in self._graph.outputs))

    def _narrowed(self, layer: Layer) -> Layer:
        new, held = self._new, self._held
        wanted = np.flatnonzero(self._needed[layer])
        is_intact = all(x in new and new[x].shape == x.shape for x in layer.inputs)
        if is_intact and (not _is_dense(layer) or len(wanted) == layer.shape[1]):
            return layer.with_inputs([new[x] for x in layer.inputs])
        x = layer.inputs[0]
        if isinstance(layer, Conv) and _is_dense(layer):
            held[layer] = wanted
            return with_weights(layer, new[x], layer.weights[wanted][:, held[x]], layer.bias[wanted])
        if isinstance(layer, Concat):
            parts = [(x, start) for x, start in zip(layer.parts, _borders(layer), strict=True) if x in new]
            held[layer] = np.concatenate([held[x] + start for x, start in parts])
            return replace(layer, parts=tuple(new[x] for x, _ in parts))
        if isinstance(layer, Binary):
            held[layer] = np.intersect1d(held[layer.a], held[layer.b])
            return layer.with_inputs([self._only(x, held[layer]) for x in layer.inputs])
        if (channels := _picked_channels(layer)) is not None:
            held[layer] = np.flatnonzero(np.isin(channels, held[x]))
            return self._only(x, channels[held[layer]])
        held[layer] = held[x]
        return with_channels(layer, new[x], held[x])

    def _only(self, x: Layer, channels: Ints) -> Layer:
        return pick(self._new[x], 1, np.searchsorted(self._held[x], channels))
