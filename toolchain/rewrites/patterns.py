"""Ways to recognise and build layers that several rules share."""

from dataclasses import dataclass, replace

import numpy as np

from kpuc.toolchain.ir.arrays import Array, Floats, Ints, Shape, along
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Binary, ChannelAffine, Constant, Conv, Curve, MatMul, Softmax
from kpuc.toolchain.ir.moves import Gather, Reshape, Slice, Transpose
from kpuc.toolchain.rewrites.axes import TO_CHANNELS_LAST
from kpuc.toolchain.rewrites.formulas import as_line


def is_map(x: Layer) -> bool:
    return len(x.shape) == 4 and x.shape[0] == 1


def is_planar(x: Layer) -> bool:
    """Whether this is a map whose axis 1 holds channels, as far as its own kind tells."""
    return is_map(x) and not isinstance(x, Reshape | Transpose | Softmax | MatMul | Constant)


def is_turned(x: Layer) -> bool:
    """Whether this only puts a map's channels last."""
    return isinstance(x, Transpose) and x.order == TO_CHANNELS_LAST


def is_pointwise(conv: Conv) -> bool:
    window = conv.window
    return conv.groups == 1 and window.size == window.strides == (1, 1) and not window.is_padded


def with_weights(conv: Conv, x: Layer, weights: Array, bias: Array) -> Conv:
    """Like `conv`, and in its precision."""
    dtype = conv.weights.dtype
    return replace(conv, x=x, weights=weights.astype(dtype, copy=False), bias=bias.astype(dtype, copy=False))


def for_each_weight(vector: Array, conv: Conv) -> Array:
    """Spreads a value for each input channel over the weights that read that channel."""
    by_group = vector.reshape(conv.groups, -1, 1, 1)
    return by_group if conv.groups == 1 else by_group.repeat(conv.shape[1] // conv.groups, axis=0)


def compact(array: Array) -> Array:
    """The smallest array that broadcasts to this one."""
    for axis in range(array.ndim):
        first = array[(*(slice(None),) * axis, slice(1))]
        if array.strides[axis] == 0 or (array == first).all():
            array = first
    return array


def per_channel(array: Array, shape: Shape) -> Floats | None:
    """One value for each channel of `shape`, if the array, of the same rank, varies along no other axis."""
    array = compact(array)
    if len(shape) < 2 or array.size != array.shape[1]:
        return None
    return np.broadcast_to(array.ravel(), shape[1]).astype(np.float32)


def along_channels(vector: Array, shape: Shape) -> Array:
    """A value for all channels or for each, with the rank of `shape`."""
    return along(vector, 1, len(shape))


@dataclass(frozen=True)
class Affine:
    """x * scale + offset. The arrays are finite, have the rank of `x` and broadcast to it."""

    x: Layer
    scale: Array
    offset: Array

    def per_channel(self) -> tuple[Floats, Floats] | None:
        scale, offset = per_channel(self.scale, self.x.shape), per_channel(self.offset, self.x.shape)
        return None if scale is None or offset is None else (scale, offset)


def as_affine(layer: Layer) -> Affine | None:
    """Sees a ChannelAffine, a linear Curve and arithmetic with a constant as one thing."""
    one = np.ones((1,) * len(layer.shape), np.float32)
    match layer:
        case ChannelAffine(x=x):
            found = Affine(x, along_channels(layer.scale, x.shape), along_channels(layer.offset, x.shape))
        case Curve(x=x) if line := as_line(layer.function):
            found = Affine(x, one * line[0], one * line[1])
        case Binary(a=x, b=Constant(value=value)) if layer.op in ("add", "sub", "mul"):
            offset = -value if layer.op == "sub" else value
            found = Affine(x, value, 0 * one) if layer.op == "mul" else Affine(x, one, offset)
        case Binary(op="div", a=x, b=Constant(value=value)) if value.all():
            found = Affine(x, 1 / value, 0 * one)
        case Binary(a=Constant(value=value), b=x) if layer.op in ("add", "sub", "mul"):
            sign = -one if layer.op == "sub" else one
            found = Affine(x, value, 0 * one) if layer.op == "mul" else Affine(x, sign, value)
        case _:
            return None
    finite = np.isfinite(found.scale).all() and np.isfinite(found.offset).all()
    return found if finite and x.shape == layer.shape else None


@dataclass(frozen=True)
class Pick:
    """A Gather, or a Slice along one axis."""

    x: Layer
    axis: int
    indices: Ints


def as_pick(layer: Layer | None) -> Pick | None:
    if isinstance(layer, Gather):
        return Pick(layer.x, layer.axis, layer.indices)
    if isinstance(layer, Slice) and len(axes := layer.cut_axes) == 1:
        return Pick(layer.x, axes[0], np.array(layer.ranges[axes[0]]))
    return None
