"""Cuts a layer down to some of its channels."""

from dataclasses import replace

from kpuc.toolchain.ir.arrays import Array, Ints
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import ChannelAffine, Conv, KnownRange


def with_channels(layer: Layer, x: Layer, channels: Ints) -> Layer:
    """These channels of a layer with one operand, from an `x` that holds just what they read."""

    def cut(array: Array) -> Array:
        return array if array.size == 1 else array.ravel()[channels]

    match layer:
        case Conv():
            return replace(layer, x=x, weights=layer.weights[channels], bias=layer.bias[channels])
        case ChannelAffine():
            return replace(layer, x=x, scale=layer.scale[channels], offset=layer.offset[channels])
        case KnownRange():
            return replace(layer, x=x, low=cut(layer.low), high=cut(layer.high))
    return layer.with_inputs([x])
