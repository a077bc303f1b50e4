"""Bilinear upsampling as a nearest one and a blur, which the KPU can do.

The blur must repeat the map's edge, where the KPU can only pad with zeros. But written as the map plus a
filter of its differences, it needs just that: beyond a repeated edge every difference is zero.
"""

from dataclasses import replace

import numpy as np

from kpuc.toolchain.ir.arrays import Floats, Pair
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Bilinear, Binary, Constant, Conv
from kpuc.toolchain.ir.moves import Gather, Nearest
from kpuc.toolchain.ir.windows import Window
from kpuc.toolchain.lowering.quotes import Quotes
from kpuc.toolchain.lowering.rules.arithmetic import LEAST_GATED_CHANNELS


def with_blurred_upsampling(graph: Graph, quotes: Quotes) -> Graph:
    def changed(_: Layer, layer: Layer) -> Layer:
        if _doubles_between_corners(layer):
            return _between_corners(layer, quotes)
        if (found := _as_blur(layer)) is None or quotes.on_kpu(found[0]) is None:
            return layer
        y, filters = found
        for axis, (weights, before) in enumerate(filters):
            y = _blurred(y, axis, weights, before, layer.origin)
        return replace(y, tensor=layer.tensor)

    applies = any(_as_blur(layer) or _doubles_between_corners(layer) for layer in graph.layers)
    return graph.rebuilt(changed) if applies else graph


def _doubles_between_corners(layer: Layer) -> bool:
    if not isinstance(layer, Bilinear) or not layer.align_corners or layer.shape[0] != 1:
        return False
    _, channels, height, width = layer.x.shape
    return (
        layer.dims == (2 * height, 2 * width) and min(height, width) > 1 and channels >= LEAST_GATED_CHANNELS
    )


def _between_corners(layer: Layer, quotes: Quotes) -> Layer:
    """With align_corners, the neighbour's share differs from cell to cell, so it is a constant gate.

    In a doubled map, a cell's second difference is that from its one unlike neighbour. At the edges,
    where the padding spoils it, the share is zero.
    """
    origin = layer.origin
    y: Layer = Nearest(x=layer.inputs[0], dims=(layer.shape[2], layer.shape[3]), origin=origin)
    if quotes.on_kpu(y) is None:
        return layer
    for axis, cells in enumerate(np.indices(layer.shape[2:])):
        last = layer.shape[2 + axis] - 1
        shares = np.abs(cells * (last // 2) / last - cells // 2)
        gate = Constant(value=shares[None, None].astype(np.float32))
        steps = _filtered(y, axis, np.array([1.0, -2.0, 1.0]), (1, 1), origin)
        y = Binary(op="add", a=y, b=Binary(op="mul", a=steps, b=gate, origin=origin), origin=origin)
    return replace(y, tensor=layer.tensor)


def _as_blur(layer: Layer) -> tuple[Layer, list[tuple[Floats, int]]] | None:
    """The nearest upsampling, and for each axis the filter with how many of its taps come before the cell."""
    match layer:
        case Bilinear(align_corners=False, shape=(1, _, _, _)):
            factors, rests = np.divmod(layer.dims, layer.x.shape[2:])
            if not rests.any() and factors.min() > 1:
                nearest = Nearest(x=layer.x, dims=layer.dims, origin=layer.origin)
                return nearest, [(np.full(factor, 1 / factor), 0) for factor in factors]
        case Conv(x=Gather(axis=3, x=Gather(axis=2, x=Nearest() as nearest) as rows) as columns):
            kernel, (height, width) = layer.weights[0, 0], layer.window.size
            down, across = kernel.sum(axis=1), kernel.sum(axis=0)
            is_blur = (
                layer.window == Window(size=(height, width))
                and min(height, width) > 1
                and not layer.bias.any()
            )
            if (
                is_blur
                and layer.shape == nearest.shape
                and layer.weights.shape[1] == 1
                and np.allclose(layer.weights, np.outer(down, across))
                and np.isclose(down.sum(), 1)
                and all(_repeats_edges(each, size // 2) for each, size in ((rows, height), (columns, width)))
            ):
                return nearest, [(down, height // 2), (across, width // 2)]
    return None


def _repeats_edges(gather: Gather, reach: int) -> bool:
    return np.array_equal(gather.indices, np.pad(np.arange(gather.x.shape[gather.axis]), reach, "edge"))


def _filtered(x: Layer, axis: int, taps: Floats, pads: Pair, origin: tuple[str, ...]) -> Conv:
    size, padding = ((len(taps), 1), (pads, (0, 0))) if axis == 0 else ((1, len(taps)), ((0, 0), pads))
    kernels = np.tile(taps.reshape(size).astype(np.float32), (x.shape[1], 1, 1, 1))
    bias = np.zeros(x.shape[1], np.float32)
    return Conv(x=x, weights=kernels, bias=bias, window=Window(size=size, pads=padding), origin=origin)


def _blurred(x: Layer, axis: int, weights: Floats, before: int, origin: tuple[str, ...]) -> Layer:
    # A difference counts for every tap that lies beyond it, seen from the cell.
    shares = (np.arange(len(weights) - 1) >= before) - weights.cumsum()[:-1]
    differences = _filtered(x, axis, np.array([-1.0, 1.0]), (0, 0), origin)
    correction = _filtered(differences, axis, shares, (before, len(shares) - before), origin)
    return Binary(op="add", a=x, b=correction, origin=origin)
