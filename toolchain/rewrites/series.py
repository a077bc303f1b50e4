"""Two convolutions with nothing between them as one, which spares the rounding of the first one's result."""

import math
from dataclasses import replace

import numpy as np

from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer, merged_origins
from kpuc.toolchain.ir.layers import Conv
from kpuc.toolchain.ir.moves import Concat
from kpuc.toolchain.lowering.quotes import Quotes
from kpuc.toolchain.rewrites.patterns import is_pointwise, with_weights
from kpuc.toolchain.statistics import ChannelRanges, Statistics

MOST_GROWTH = 9
"""A merged layer with more than this many times the weights of its parts is not worth computing."""
# The merged layer has more weights to round, which brings back some of the noise.
_NOISE_SPARED = 0.7


def in_series(first: Conv, second: Conv) -> Conv | None:
    """None unless one of them is 1×1, and the second's padding meets no bias."""
    kernel = max(math.prod(conv.window.size) for conv in (first, second))
    if second.shape[1] * first.x.shape[1] * kernel > MOST_GROWTH * (first.weights.size + second.weights.size):
        return None
    if is_pointwise(second):
        matrix = second.weights[:, :, 0, 0]
        # Each group's filters reach only that group's inputs.
        by_group = matrix.reshape(len(matrix), first.groups, -1).transpose(1, 0, 2)
        filters = first.weights.reshape(first.groups, by_group.shape[2], -1)
        weights = (by_group @ filters).transpose(1, 0, 2).reshape(len(matrix), -1, *first.window.size)
        merged = with_weights(first, first.x, weights, matrix @ first.bias + second.bias)
    elif is_pointwise(first) and not (second.window.is_padded and first.bias.any()):
        kernels = second.weights.reshape(second.groups, -1, *second.weights.shape[1:])
        rows = first.weights.reshape(second.groups, kernels.shape[2], -1)
        weights = np.einsum("gomyx,gmi->goiyx", kernels, rows, optimize=True)
        bias = np.einsum("gomyx,gm->go", kernels, first.bias.reshape(second.groups, -1)).ravel() + second.bias
        merged = with_weights(second, first.x, weights.reshape(len(bias), -1, *second.window.size), bias)
    else:
        return None
    return replace(merged, origin=merged_origins(first.origin, second.origin))


def merged_by_noise(graph: Graph, statistics: Statistics, quotes: Quotes) -> tuple[Graph, Statistics]:
    """Merges where the rounding costs more than the time does. Also gives the result's statistics."""
    kept: dict[Layer, ChannelRanges] = {x: statistics[x] for x in graph.inputs}
    merged: set[Layer] = set()

    def change(old: Layer, new: Layer) -> Layer:
        if isinstance(new, Conv) and isinstance(new.x, Conv) and graph.uses[old.inputs[0]] == 1:
            worth = _NOISE_SPARED * quotes.target.us_per_rounding * kept[new.x].rounding_noise()
            if new.x not in merged and (found := _worthwhile(new.x, new, worth, quotes)):
                new = replace(found, tensor=old.tensor)
                merged.add(new)
        kept[new] = statistics[old]
        return new

    result = graph.rebuilt(change)
    return (result, kept) if merged else (graph, statistics)


def _worthwhile(first: Conv, second: Conv, worth_us: float, quotes: Quotes) -> Conv | None:
    before, added = [first, second], []
    if is_pointwise(first) and second.window.is_padded and first.bias.any():
        # The bias must stop at the map's edge, as it does if it is the weight of a channel of ones.
        x = first.x
        ones = with_weights(first, x, np.zeros((1, x.shape[1], 1, 1)), np.ones(1))
        added.append(ones := replace(ones, tensor=""))
        weights = np.concatenate([first.weights, first.bias[:, None, None, None]], axis=1)
        first = with_weights(
            first, Concat(parts=(x, ones), axis=1, origin=first.origin), weights, 0 * first.bias
        )
    if (found := in_series(first, second)) is None:
        return None
    old_us, new_us = (sum(quotes.on_kpu(x) or math.inf for x in each) for each in (before, [*added, found]))
    return found if new_us < old_us + worth_us < math.inf else None
