"""Rules for scaling and shifting by constants, which mostly ends up in a Conv's weights."""

from dataclasses import replace

import numpy as np

from kpuc.toolchain.chip import CHANNELS, COLUMNS, ROWS
from kpuc.toolchain.ir.arrays import Floats
from kpuc.toolchain.ir.expression import RELU
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Binary, ChannelAffine, Constant, Conv, Curve, Input, Pool, Reduce
from kpuc.toolchain.ir.moves import Concat, Reshape, reshape
from kpuc.toolchain.rewrites.driver import REACH
from kpuc.toolchain.rewrites.patterns import (
    Affine,
    along_channels,
    as_affine,
    compact,
    for_each_weight,
    is_map,
    is_planar,
    with_weights,
)
from kpuc.toolchain.rewrites.uses import Uses


def channel_arithmetic_to_affine(layer: Layer, uses: Uses) -> Layer | None:
    return _as_channel_affine(layer) if isinstance(layer, Binary) and is_map(layer) else None


def line_to_affine(layer: Layer, uses: Uses) -> Layer | None:
    """For the last pass: until then a linear Curve may still join another."""
    return _as_channel_affine(layer) if isinstance(layer, Curve) and is_planar(layer.x) else None


def merge_affines(layer: Layer, uses: Uses) -> Layer | None:
    """A run of them becomes at most a product and then a sum, so that the product can go on upwards."""
    outer = as_affine(layer)
    if outer is None or uses[outer.x] > 1 or (inner := as_affine(outer.x)) is None:
        return None
    with np.errstate(all="ignore"):
        merged = Affine(inner.x, inner.scale * outer.scale, inner.offset * outer.scale + outer.offset)
    if not (np.isfinite(merged.scale).all() and np.isfinite(merged.offset).all()):
        return None
    if is_map(layer) and (vectors := merged.per_channel()):
        return ChannelAffine(x=inner.x, scale=vectors[0], offset=vectors[1])
    if (outer.scale == 1).all() and not inner.offset.any():
        return None
    result = inner.x
    if (merged.scale != 1).any():
        result = Binary(op="mul", a=result, b=Constant(value=merged.scale))
    return Binary(op="add", a=result, b=Constant(value=merged.offset)) if merged.offset.any() else result


def normalise_in_floats(layer: Layer, uses: Uses) -> Layer | None:
    """For the last pass. A ChannelAffine may be lowered to the KPU, after the rounding; a product is not."""
    if not isinstance(layer, ChannelAffine) or not layer.scale.all():
        return None
    if not _evens_out(layer.scale, layer.offset) or not _arrives_as_floats(layer.x):
        return None
    scale, shift = (along_channels(v, layer.shape) for v in (layer.scale, layer.offset / layer.scale))
    centred = Binary(op="add", a=layer.x, b=Constant(value=shift)) if shift.any() else layer.x
    return Binary(op="mul", a=centred, b=Constant(value=scale))


def fold_affine_into_conv(layer: Layer, uses: Uses) -> Layer | None:
    affine = as_affine(layer)
    if affine is None or uses[affine.x] > 1 or (vectors := affine.per_channel()) is None:
        return None
    scale, offset = vectors
    match affine.x:
        case Conv() as conv:
            weights = conv.weights * scale[:, None, None, None]
            return with_weights(conv, conv.x, weights, conv.bias * scale + offset)
        case Curve(x=Conv() as conv) as curve if curve.function == RELU and uses[conv] == 1:
            if (scale > 0).all() and not offset.any():
                return replace(curve, x=ChannelAffine(x=conv, scale=scale, offset=offset))
    return None


def fold_affine_into_next_conv(layer: Layer, uses: Uses) -> Layer | None:
    """Also across a Reshape or a pool. Padding is not shifted, so it blocks an offset."""
    if not isinstance(layer, Conv) or uses[layer.x] > 1 or (affine := _affine_under(layer.x, uses)) is None:
        return None
    if (vectors := affine.per_channel()) is None or (layer.window.is_padded and vectors[1].any()):
        return None
    # Readings in unlike units must be normalised before they are rounded to one 8-bit grid.
    if _evens_out(*vectors) and _arrives_as_floats(affine.x):
        return None
    scale, offset = (for_each_weight(vector, layer) for vector in vectors)
    bias = layer.bias + (layer.weights * offset).sum((1, 2, 3), dtype=np.float64)
    return with_weights(layer, affine.x, layer.weights * scale, bias)


def fold_halves_into_conv(layer: Layer, uses: Uses) -> Layer | None:
    """A PRelu is a weighted sum of two curves of one tensor, and a dense Conv can do that sum."""
    match layer:
        case Conv(x=Binary(op="add" | "sub") as total, groups=1) if uses[total] == 1:
            a, b = (x.x if isinstance(x, ChannelAffine) else x for x in total.inputs)
            if not (isinstance(a, Curve) and isinstance(b, Curve) and a.x is b.x):
                return None
            halves = []
            for x, sign in zip(total.inputs, (1, 1 if total.op == "add" else -1), strict=True):
                if isinstance(x, ChannelAffine) and x.offset.any():
                    return None
                scale = x.scale[:, None, None] if isinstance(x, ChannelAffine) else 1
                halves.append(layer.weights * (sign * scale))
            if CHANNELS.allows(2 * a.shape[1]):
                joined = Concat(parts=(a, b), axis=1)
                return with_weights(layer, joined, np.concatenate(halves, axis=1), layer.bias)
    return None


def _evens_out(scale: Floats, offset: Floats) -> bool:
    """Whether, for results of about unit size, the channels would lose two bits on a shared grid."""
    return bool(abs(scale).max() > 4 * abs(scale).min() or np.ptp(offset) > 8)


def _arrives_as_floats(x: Layer) -> bool:
    for _ in range(REACH):
        if isinstance(x, Input):
            return not is_map(x) or x.shape[2] < ROWS.least or x.shape[3] < COLUMNS.least
        if isinstance(x, Conv) or not x.inputs:
            break
        x = x.inputs[0]
    return False


def _as_channel_affine(layer: Layer) -> Layer | None:
    if (affine := as_affine(layer)) and (vectors := affine.per_channel()):
        return ChannelAffine(x=affine.x, scale=vectors[0], offset=vectors[1])
    return None


def _affine_under(x: Layer, uses: Uses) -> Affine | None:
    """`x` as an affine function of a tensor of its own shape."""
    if not isinstance(x, Reshape | Pool | Reduce):
        return as_affine(x)
    if uses[x.x] > 1 or (inner := as_affine(x.x)) is None:
        return None
    if isinstance(x, Reshape):
        scale, offset = (np.broadcast_to(a, x.x.shape).reshape(x.shape) for a in (inner.scale, inner.offset))
        return Affine(reshape(inner.x, x.shape), scale, offset)
    commutes = x.kind == "mean" or (x.kind == "max" and (inner.scale > 0).all())
    if commutes and inner.per_channel() and not (isinstance(x, Reduce) and 1 in x.axes):
        return Affine(replace(x, x=inner.x), compact(inner.scale), compact(inner.offset))
    return None
