"""Rules that turn products with a constant matrix into 1×1 convolutions."""

import math

import numpy as np

from kpuc.toolchain.ir.arrays import Array, Pair
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Constant, Conv, MatMul
from kpuc.toolchain.ir.moves import Gather, Reshape, Slice, Transpose, reshape
from kpuc.toolchain.ir.windows import Window
from kpuc.toolchain.lowering.quotes import Quotes
from kpuc.toolchain.rewrites.driver import REACH
from kpuc.toolchain.rewrites.patterns import as_pick, is_map, is_planar, is_pointwise, with_weights
from kpuc.toolchain.rewrites.uses import Uses

_BYTE_COPIES_PER_FLOAT = 4
_MOST_COPIED_BYTES = 256 << 10


def vector_product_to_conv(layer: Layer, uses: Uses) -> Layer | None:
    match layer:
        case MatMul() if _is_much_reused(layer, uses):
            return None
        case MatMul(a=x, b=Constant(value=value)) if x.size == x.shape[-1]:
            matrix = value.reshape(x.size, -1).T
        case MatMul(a=Constant(value=value), b=x) if x.size == x.shape[-2]:
            matrix = value.reshape(-1, x.size)
        case _:
            return None
    return reshape(_conv(reshape(x, (1, x.size, 1, 1)), matrix), layer.shape)


def matrix_product_to_conv(layer: Layer, uses: Uses, quotes: Quotes) -> Layer | None:
    """Each row becomes a pixel. A small matrix stays on the CPU, unless the rows come from a map."""
    match layer:
        case MatMul() if _is_much_reused(layer, uses):
            return None
        case MatMul(a=x, b=Constant(value=value)) if value.size == math.prod(value.shape[-2:]):
            depth, width = value.shape[-2:]
            if (sides := _sides(layer, x, depth, quotes)) is not None:
                planes = Transpose(x=reshape(x, (1, *sides, depth)), order=(0, 3, 1, 2))
                conv = _conv(planes, value.reshape(depth, width).T)
                return reshape(Transpose(x=conv, order=(0, 2, 3, 1)), layer.shape)
        case MatMul(a=Constant(value=value), b=x) if x.size == math.prod(x.shape[-2:]):
            matrix = value.reshape(-1, depth := x.shape[-2])
            if (sides := _sides(layer, x, depth, quotes)) is not None:
                return reshape(_conv(reshape(x, (1, depth, *sides)), matrix), layer.shape)
    return None


def permute_weights(layer: Layer, uses: Uses) -> Layer | None:
    """A dense Conv reads its channels, or a flattened tensor's elements, in any order."""
    if not isinstance(layer, Conv) or layer.groups > 1:
        return None
    x = layer.x
    if (picked := as_pick(x)) and picked.axis == 1 and picked.x.shape == x.shape:
        source, order = picked.x, picked.indices
    elif is_pointwise(layer) and x.size == x.shape[1] and isinstance(x, Reshape):
        if not isinstance(move := x.x, Transpose | Gather | Slice) or move.size != move.x.size:
            return None
        source = reshape(move.x, x.shape)
        order = move.compute(np.arange(move.size).reshape(1, *move.x.shape)).ravel()
    else:
        return None
    if len(np.unique(order)) < len(order):
        return None
    return with_weights(layer, source, layer.weights[:, np.argsort(order)], layer.bias)


def _is_much_reused(product: MatMul, uses: Uses) -> bool:
    """Each Conv has its own copy of the weights, where the steps of a recurrent layer could share one."""
    copies = ((uses[x], x.size) for x in product.inputs if isinstance(x, Constant))
    return any(count > _BYTE_COPIES_PER_FLOAT and count * size > _MOST_COPIED_BYTES for count, size in copies)


def _conv(x: Layer, matrix: Array) -> Conv:
    weights = np.ascontiguousarray(matrix)[:, :, None, None]
    return Conv(x=x, weights=weights, bias=np.zeros(len(matrix), matrix.dtype), window=Window())


def _sides(product: MatMul, x: Layer, depth: int, quotes: Quotes) -> Pair | None:
    """The map to lay the vectors of `x` out on: the one they came from, or else the squarest."""
    pixels = x.size // depth
    for _ in range(REACH):
        if is_planar(x) and x.shape[1] == depth:
            return x.shape[2], x.shape[3]
        if not isinstance(x, Reshape | Transpose):
            break
        x = x.x
    if quotes.on_cpu(product) <= quotes.upload(x) + quotes.download(product):
        return None
    if is_map(x) and x.shape[3] == depth:
        return x.shape[1], x.shape[2]
    height = max(side for side in range(1, math.isqrt(pixels) + 1) if pixels % side == 0)
    return height, pixels // height
