"""The dispatches of each v3 layer that the CPU runs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import assert_never

import numpy as np

from kpuc.emitters.kmodel import v3, v4
from kpuc.simulator.kernels.v3_cpu import pool_window
from kpuc.simulator.metal.layers import folds, kpu, moves, pointwise, products
from kpuc.simulator.metal.plan import GpuWork, Tensor

# The runtime starts SOFTMAX's maximum from the least positive float.
_LEAST_MAXIMUM = float(np.finfo(np.float32).smallest_normal)


def record_v3(
    plan: GpuWork, layer: v3.Layer, reads: Sequence[Tensor], out: Tensor, arithmetic: products.Arithmetic
) -> None:
    source = reads[0]
    match layer:
        case v3.Add():
            pointwise.binary(plan, source, reads[1], out, v4.BinaryOp.ADD)
        case v3.QuantizedAdd():
            pointwise.quantized_add(plan, source, reads[1], out, layer)
        case v3.GlobalAveragePool2D():
            folds.reduce(plan, source, _shaped(out, layer.channels, 1), v4.ReduceOp.MEAN)
        case v3.QuantizedMaxPool2D():
            folds.pool(plan, source, out, v4.ReduceOp.MAX, pool_window(layer))
        case v3.AveragePool2D():
            folds.pool(plan, source, out, v4.ReduceOp.MEAN, pool_window(layer))
        case v3.Quantize():
            pointwise.quantize(plan, source, out, layer)
        case v3.Dequantize():
            pointwise.dequantize(plan, source, out, (layer.scale, layer.bias))
        case v3.ChannelwiseDequantize():
            pointwise.dequantize(plan, source, out, layer.scale_bias)
        case v3.Requantize():
            pointwise.look_up(plan, source, plan.constant(layer.table.tobytes()), out)
        case v3.L2Normalization():
            folds.normalize(plan, source, out)
        case v3.Softmax():
            folds.softmax(plan, source, out, beta=1.0, least_maximum=_LEAST_MAXIMUM)
        case v3.Logistic():
            pointwise.logistic(plan, source, out)
        case v3.Concat() | v3.QuantizedConcat():
            moves.concat(plan, reads, out)
        case v3.FullyConnected():
            products.connect(plan, source, out, layer, arithmetic)
        case v3.TensorflowFlatten():
            moves.transpose(plan, source, out, (0, 2, 3, 1))
        case v3.ResizeNearest() | v3.QuantizedResizeNearest():
            moves.resize(plan, source, out, bilinear=False, align_corners=False)
        case v3.KpuAddPadding():
            kpu.upload(plan, _shaped(source, layer.channels, 1, 1), out)
        case v3.KpuRemovePadding():
            moves.take(plan, source, out, (range(1), range(layer.channels), range(1), range(1)))
        case v3.KpuUpload():
            kpu.upload(plan, source, out)
        case v3.KpuConv():
            raise ValueError("the KPU runs this layer")
        case _:
            assert_never(layer)


def _shaped(tensor: Tensor, *shape: int) -> Tensor:
    return Tensor(tensor.place, replace(tensor.region, shape=shape))
