"""Rules for padding, pooling and resizing."""

import math
from dataclasses import replace

import numpy as np

from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Bilinear, Binary, Conv, Curve, KnownRange, Pool, Reduce
from kpuc.toolchain.ir.moves import Concat, Gather, Nearest, Pad, Reshape, Slice, nearest_sources, reshape
from kpuc.toolchain.ir.windows import Window
from kpuc.toolchain.lowering.quotes import Quotes
from kpuc.toolchain.rewrites.patterns import is_map, is_planar, is_pointwise, with_weights
from kpuc.toolchain.rewrites.uses import Uses

_MOST_POOLED_CELLS = 8


def fold_pad_into_window(layer: Layer, uses: Uses) -> Layer | None:
    if not isinstance(layer, Conv | Pool) or not isinstance(pad := layer.x, Pad):
        return None
    if any(map(any, pad.pads[:2])):
        return None
    (top, bottom), (left, right) = np.add(layer.window.pads, pad.pads[2:]).tolist()
    window = replace(layer.window, pads=((top, bottom), (left, right)))
    if isinstance(layer, Conv):
        return replace(layer, x=pad.x, window=window) if pad.value == 0 else None
    if layer.kind == "max":
        sees_the_map = window.dilations == (1, 1) and all(
            max(window.pads[a]) < window.size[a] for a in (0, 1)
        )
        return replace(layer, x=pad.x, window=window) if sees_the_map and pad.value <= _least(pad.x) else None
    if pad.value or (layer.kind == "mean" and layer.window.is_padded):
        return None
    channels, weight = layer.shape[1], 1 / math.prod(window.size) if layer.kind == "mean" else 1
    weights = np.full((channels, 1, *window.size), weight, np.float32)
    return Conv(x=pad.x, weights=weights, bias=np.zeros(channels, np.float32), window=window)


def whole_map_pool_to_reduce(layer: Layer, uses: Uses) -> Layer | None:
    if layer.shape[2:] != (1, 1):
        return None
    if isinstance(layer, Reduce) and layer.axes in ((2,), (3,)):
        return replace(layer, axes=(2, 3))
    if not isinstance(layer, Pool) or layer.window.dilations != (1, 1):
        return None
    if all(layer.window.size[a] - layer.window.pads[a][0] >= layer.x.shape[2 + a] for a in (0, 1)):
        return Reduce(x=layer.x, kind=layer.kind, axes=(2, 3))
    return None


def picking_pool_to_slice(layer: Layer, uses: Uses) -> Layer | None:
    """A pool of one cell only strides. Between two transposes, that is how exporters stride over channels."""
    if not isinstance(layer, Pool) or layer.window.size != (1, 1) or layer.window.is_padded:
        return None
    steps = (1, 1, *layer.window.strides)
    return Slice(
        x=layer.x, ranges=tuple(range(0, n, step) for n, step in zip(layer.x.shape, steps, strict=True))
    )


def short_reduce_to_pool(layer: Layer, uses: Uses) -> Layer | None:
    """Text recognisers end with the mean of a few rows."""
    if not isinstance(layer, Reduce) or layer.axes not in ((2,), (3,)) or not is_map(layer.x):
        return None
    rows, columns = (old // new for old, new in zip(layer.x.shape[2:], layer.shape[2:], strict=True))
    maker = layer.x.x if isinstance(layer.x, Curve) else layer.x
    if layer.kind == "min" or rows * columns > _MOST_POOLED_CELLS or not isinstance(maker, Conv):
        return None
    return Pool(x=layer.x, kind=layer.kind, window=Window(size=(rows, columns)))


def merge_reduces(layer: Layer, uses: Uses) -> Layer | None:
    match layer:
        case Reduce(x=Reduce() as inner) if inner.kind == layer.kind and uses[inner] == 1:
            return replace(inner, axes=tuple(sorted({*inner.axes, *layer.axes})))
    return None


def chain_max_pools(layer: Layer, uses: Uses) -> Layer | None:
    """The pools of a pyramid (5, 9, 13) then share their steps."""
    if not isinstance(layer, Pool) or layer.kind != "max":
        return None
    radius = layer.window.size[0] // 2
    if radius < 2 or layer.window != _same_padded(radius):
        return None
    result = layer.x
    for _ in range(radius):
        result = Pool(x=result, kind="max", window=_same_padded(1))
    return result


def repeat_to_gather(layer: Layer, uses: Uses) -> Layer | None:
    """Keras upsamples by tiling a map along a fifth axis, which it then merges with the one before."""
    if not isinstance(layer, Concat | Gather) or len(layer.shape) != 5 or len(set(layer.inputs)) > 1:
        return None
    x, axis = layer.inputs[0], layer.axis
    if not isinstance(x, Reshape) or axis < 2 or x.shape[axis] != 1:
        return None
    if not all(isinstance(reader, Reshape) for reader in uses.readers(layer)):
        return None
    maps = reshape(x, x.shape[:axis] + x.shape[axis + 1 :])
    indices = np.arange(x.shape[axis - 1]).repeat(layer.shape[axis])
    return reshape(Gather(x=maps, axis=axis - 1, indices=indices), layer.shape)


def gathers_to_nearest(layer: Layer, uses: Uses) -> Layer | None:
    """An upsample that was written channels-last arrives as one Gather of rows and one of columns."""
    match layer:
        case Gather(axis=2 | 3, x=Gather(axis=2 | 3, x=x) as first) if first.axis != layer.axis:
            pairs = [(x.shape[each.axis], each.indices) for each in (first, layer)]
            on_grid = all(np.array_equal(nearest_sources(length, len(at)), at) for length, at in pairs)
            if on_grid and is_planar(x) and uses[first] == 1 and layer.size > x.size:
                return Nearest(x=x, dims=(layer.shape[2], layer.shape[3]))
    return None


def narrow_before_upsampling(layer: Layer, uses: Uses) -> Layer | None:
    """A 1×1 Conv that adds no channels goes first, so that less is resized."""
    if not isinstance(layer, Conv) or not is_pointwise(layer) or not _is_own_upsampling(layer.x, uses):
        return None
    if layer.shape[1] > layer.x.shape[1]:
        return None
    return layer.x.with_inputs([layer.with_inputs(layer.x.inputs)])


def split_conv_over_upsampling(layer: Layer, uses: Uses, quotes: Quotes) -> Layer | None:
    """A 1×1 Conv over an upsampled map and a skip becomes the sum of two, one of them before the resize."""
    if not isinstance(layer, Conv) or not is_pointwise(layer) or not isinstance(joined := layer.x, Concat):
        return None
    if joined.axis != 1 or uses[joined] > 1:
        return None
    stop = 0
    for index, part in enumerate(joined.parts):
        start, stop = stop, stop + part.shape[1]
        if not _is_own_upsampling(part, uses) or part.size < 2 * layer.size:
            continue
        whole = quotes.on_kpu(part) or quotes.on_cpu(part) + quotes.upload(part)
        # The partial sum passes through 8 bits.
        if whole * (1 - layer.size / part.size) >= quotes.target.us_per_rounding:
            others = replace(joined, parts=joined.parts[:index] + joined.parts[index + 1 :])
            upsampled = with_weights(layer, part, layer.weights[:, start:stop], np.zeros_like(layer.bias))
            rest = with_weights(layer, others, np.delete(layer.weights, slice(start, stop), 1), layer.bias)
            return Binary(op="add", a=upsampled, b=rest)
    return None


def _is_own_upsampling(x: Layer, uses: Uses) -> bool:
    return isinstance(x, Nearest | Bilinear) and x.size > x.x.size and uses[x] == 1


def _same_padded(radius: int) -> Window:
    return Window(size=(2 * radius + 1, 2 * radius + 1), pads=((radius, radius), (radius, radius)))


def _least(x: Layer) -> float:
    """A bound that no element is below."""
    if isinstance(x, Curve) and (bounds := x.function.clamp_bounds()):
        return bounds[0]
    return float(x.low.min()) if isinstance(x, KnownRange) else -math.inf
