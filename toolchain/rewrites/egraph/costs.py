"""Rough device time of a layer before it is lowered, on either processor, and of crossing between them."""

import math

from kpuc.toolchain import latency
from kpuc.toolchain.chip import COLUMNS, ROWS, ceil_div
from kpuc.toolchain.ir.arrays import FLOAT_BYTES
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import (
    Bilinear,
    Binary,
    ChannelAffine,
    Constant,
    Conv,
    Curve,
    Input,
    KnownRange,
    MatMul,
    Pool,
    Reduce,
    Softmax,
)
from kpuc.toolchain.ir.moves import Concat, Gather, Move, Pad, Reshape, Slice, Transpose
from kpuc.toolchain.rewrites.patterns import is_map

# The layers that there is a choice about mostly need v4.
_VERSION = 4
# Memory is as scarce as time: 200 KB of weights has to save a millisecond.
_US_PER_WEIGHT_BYTE = 0.005


def upload_us(x: Layer) -> float:
    return latency.QUANTIZE.us(x.size) + latency.BYTE_UPLOAD.us(x.size)


def download_us(x: Layer) -> float:
    return latency.CPU_DOWNLOAD.us(x.size) + latency.dequantize_rate(_VERSION).us(x.size)


def kpu_us(layer: Layer) -> float | None:
    """None if the KPU cannot do it."""
    match layer:
        case Reshape(x=x) if x.shape[-2:] == layer.shape[-2:]:
            return 0
        case Transpose(order=order) if order[-2:] == (len(order) - 2, len(order) - 1):
            return 0
        case _ if not is_map(layer):
            return None
        case Curve() | ChannelAffine():
            # Free after most layers, but a small tensor should not come here for so little.
            return latency.LAYER_OVERHEAD_US[_VERSION]
        case KnownRange() | Slice() | Concat(axis=1) | Gather(axis=1):
            return 0
        case Conv(x=x, window=window):
            passes = ceil_div(window.size[0], 3) * ceil_div(window.size[1], 3)
            weights = layer.weights.size
            one_pass = _layer_us(x, x.shape[1], layer.shape[1], layer.is_depthwise, weights // passes)
            return passes * one_pass + weights * _US_PER_WEIGHT_BYTE
        case Binary(op="add" | "sub") if layer.a.shape == layer.b.shape:
            channels = layer.shape[1]
            return _layer_us(layer, 2 * channels, channels, False, 2 * channels * channels)
        case Pool(x=x) | Reduce(x=x, kind="mean" | "max", axes=(2, 3)):
            return _layer_us(x, x.shape[1], x.shape[1], True, x.shape[1])
    return None


def cpu_us(layer: Layer) -> float:
    match layer:
        case Input() | Constant() | Reshape():
            return 0
        case Concat(axis=axis):
            # Along the outermost axis, the parts are written in place.
            return 0 if math.prod(layer.shape[:axis]) == 1 else latency.COPY.us(layer.size * FLOAT_BYTES)
        case Pad():
            return latency.PAD.us(layer.size)
        case Move():
            return latency.REARRANGE.us(layer.size)
        case Conv():
            weights_us = layer.weights.size * FLOAT_BYTES * _US_PER_WEIGHT_BYTE
            return latency.MULTIPLY_ADD.us(layer.size * layer.weights[0].size) + weights_us
        case MatMul():
            return latency.MULTIPLY_ADD.us(layer.size * layer.a.shape[-1])
        case Binary():
            return (latency.BINARY if layer.a.shape == layer.b.shape else latency.BROADCAST).us(layer.size)
        case ChannelAffine():
            return latency.BROADCAST.us(layer.size)
        case Pool():
            return latency.REDUCE.us(layer.size * math.prod(layer.window.size))
        case Reduce():
            return latency.REDUCE.us(layer.x.size)
        case Softmax(axis=axis) if math.prod(layer.shape[axis + 1 :]) > 1:
            # The runtimes normalise only along the last axis.
            return latency.TRANSCENDENTAL.us(layer.size) + 2 * latency.REARRANGE.us(layer.size)
        case Bilinear():
            return latency.BILINEAR.us(layer.size)
    return latency.TRANSCENDENTAL.us(layer.size)


def _layer_us(x: Layer, in_channels: int, out_channels: int, depthwise: bool, weights: int) -> float:
    in_shape = in_channels, max(x.shape[2], ROWS.least), max(x.shape[3], COLUMNS.least)
    cycles = latency.kpu_cycles(
        in_shape=in_shape, out_channels=out_channels, depthwise=depthwise, weight_bytes=weights
    )
    return latency.kpu_layer_us(cycles, _VERSION)
