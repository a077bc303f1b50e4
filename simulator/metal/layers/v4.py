"""The dispatches of each v4 node that the CPU runs."""

import math
from collections.abc import Sequence
from typing import assert_never

import numpy as np

from kpuc.emitters.kmodel import v4
from kpuc.emitters.kmodel.shapes import slice_indices
from kpuc.simulator.metal.layers import folds, kpu, moves, pointwise, products
from kpuc.simulator.metal.plan import GpuWork, Tensor


def record_v4(
    plan: GpuWork, layer: v4.Layer, reads: Sequence[Tensor], out: Tensor, arithmetic: products.Arithmetic
) -> None:
    if isinstance(layer, v4.KpuConv2D | v4.ChannelsLast):
        raise ValueError(f"{layer.NAME} is not recorded here")
    source = reads[0]
    match layer:
        case v4.Binary():
            pointwise.binary(plan, source, reads[1], out, layer.op, layer.act)
        case v4.QuantizedBinary():
            pointwise.quantized_binary(plan, source, reads[1], out, layer)
        case v4.Unary():
            pointwise.unary(plan, source, out, layer.op)
        case v4.NnilUnaryMethod():
            pointwise.run_nnil(plan, source, out, layer.code)
        case v4.TableLookup1D():
            pointwise.look_up(plan, source, reads[1].place, out)
        case v4.Quantize():
            pointwise.quantize(plan, source, out, layer)
        case v4.Dequantize():
            pointwise.dequantize_v4(plan, source, out, layer)
        case v4.Conv2D() | v4.Conv2DTranspose() | v4.QuantizedConv2D():
            products.convolve(plan, source, out, layer, arithmetic)
        case v4.MatMul() | v4.QuantizedMatMul():
            products.matmul(plan, source, reads[1], out, layer, arithmetic)
        case v4.Reduce():
            share = float(np.float32(layer.out.count) / np.float32(max(layer.source.count, 1)))
            folds.reduce(plan, source, out, layer.op, layer.init, mean_factor=share)
        case v4.ReduceWindow2D():
            folds.pool(plan, source, out, layer.op, layer, layer.init, layer.act)
        case v4.Softmax():
            folds.softmax(plan, source, out, beta=layer.beta, least_maximum=-math.inf)
        case v4.Concat():
            moves.concat(plan, reads, out)
        case v4.Pad():
            moves.pad(plan, source, out, [before for before, _ in layer.pads], layer.value)
        case v4.MemoryCopy():
            moves.copy(plan, source, out)
        case v4.Transpose():
            moves.transpose(plan, source, out, layer.perm)
        case v4.StridedSlice():
            moves.take(plan, source, out, slice_indices(layer))
        case v4.ResizeImage():
            bilinear = layer.mode == v4.ResizeMode.BILINEAR
            moves.resize(plan, source, out, bilinear=bilinear, align_corners=bool(layer.align_corners))
        case v4.KpuUpload():
            kpu.upload(plan, source, out)
        case _:
            assert_never(layer)
