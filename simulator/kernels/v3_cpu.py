"""What v3's CPU layers compute. Arrays have a first axis over samples, then their region's shape."""

from collections.abc import Sequence
from typing import assert_never

import numpy as np

from kpuc.emitters.kmodel import v3
from kpuc.emitters.kmodel.v4 import ReduceOp, Window
from kpuc.simulator.backend import Array
from kpuc.simulator.kernels.arithmetic import (
    Arithmetic,
    carry_shift,
    round_away,
    saturate,
    shares,
    sum_in_order,
)
from kpuc.simulator.kernels.windows import pool, resize_nearest
from kpuc.toolchain.chip import L2_FLOOR


def compute(layer: v3.Layer, inputs: Sequence[Array], how: Arithmetic) -> Array:
    x = inputs[0]
    match layer:
        case v3.Add():
            return x + inputs[1]
        case v3.QuantizedAdd():
            return _quantized_add(layer, x, inputs[1])
        case v3.GlobalAveragePool2D():
            return sum_in_order(x) / np.float32(layer.kernel_size)
        case v3.QuantizedMaxPool2D() | v3.AveragePool2D():
            op = ReduceOp.MEAN if isinstance(layer, v3.AveragePool2D) else ReduceOp.MAX
            return pool(x, pool_window(layer), (layer.out_h, layer.out_w), op, 0)
        case v3.Quantize():
            return saturate(round_away((x - np.float32(layer.bias)) * (1 / np.float32(layer.scale))))
        case v3.Dequantize():
            return how.multiply_add(np.arange(256), np.float32(layer.scale), np.float32(layer.bias)).take(x)
        case v3.ChannelwiseDequantize():
            return how.multiply_add(x, layer.scale_bias[:, :1], layer.scale_bias[:, 1:])
        case v3.Requantize():
            return layer.table.take(x)
        case v3.L2Normalization():
            return x * (1 / np.sqrt(np.maximum(sum_in_order(x * x), np.float32(L2_FLOOR))))[:, None]
        case v3.Softmax():
            # The runtime starts its maximum from the smallest positive float.
            return shares(np.exp(x - np.fmax.reduce(x, 1, keepdims=True, initial=np.finfo(np.float32).tiny)))
        case v3.Logistic():
            logistic: Array = 1 / (1 + np.exp(-x))
            return logistic
        case v3.Concat() | v3.QuantizedConcat():
            return np.concatenate(inputs, axis=1)
        case v3.FullyConnected():
            total = how.matmul(x, layer.weights.T, np.zeros((), np.float32)) + layer.bias
            return total.clip(*layer.act.limits)
        case v3.TensorflowFlatten():
            return x.transpose(0, 2, 3, 1)
        case v3.ResizeNearest() | v3.QuantizedResizeNearest():
            return resize_nearest(x, (layer.out_h, layer.out_w))
        case v3.KpuRemovePadding():
            return x[:, :, 0, 0]
        case v3.KpuUpload() | v3.KpuAddPadding():
            return x
        case v3.KpuConv():
            raise ValueError("a KPU layer has kernels of its own")
        case _:
            assert_never(layer)


def pool_window(layer: v3.QuantizedMaxPool2D | v3.AveragePool2D) -> Window:
    return Window(
        pad_h=(layer.pad_h, 0),
        pad_w=(layer.pad_w, 0),
        kh=layer.kernel_h,
        kw=layer.kernel_w,
        stride_h=layer.stride_h,
        stride_w=layer.stride_w,
    )


def _quantized_add(layer: v3.QuantizedAdd, a: Array, b: Array) -> Array:
    a = (a.astype(np.int64) + layer.a_offset) * layer.a_mul
    b = (b.astype(np.int64) + layer.b_offset) * layer.b_mul
    if layer.a_shift == layer.b_shift:
        total = (a + b) >> layer.a_shift
    else:
        total = (a >> layer.a_shift) + (b >> layer.b_shift)
    return saturate(carry_shift(total * layer.out_mul, layer.out_shift) + layer.out_offset)
