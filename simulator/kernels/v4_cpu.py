"""What v4's CPU nodes compute. Arrays have a first axis over samples, then their region's shape."""

import math
from collections.abc import Sequence
from typing import assert_never

import numpy as np

from kpuc.emitters.kmodel import v4
from kpuc.emitters.kmodel.nnil import Control, disassemble
from kpuc.emitters.kmodel.shapes import slice_indices
from kpuc.simulator.backend import Array
from kpuc.simulator.kernels import windows
from kpuc.simulator.kernels.arithmetic import (
    BINARY,
    UNARY,
    Arithmetic,
    clamp,
    minimum,
    rescale,
    round_away,
    saturate,
    shares,
    sum_in_order,
)

_QuantizedConv = v4.QuantizedConv2D | v4.CpuQuantizedConv2D | v4.CpuQuantizedDepthwiseConv2D


def compute(layer: v4.Layer, inputs: Sequence[Array], shape: tuple[int, ...], how: Arithmetic) -> Array:
    """`shape` is one sample's result."""
    x = inputs[0]
    if isinstance(layer, v4.ChannelsLast):
        return np.moveaxis(_channels_last(layer, np.moveaxis(x, -1, -3), shape[1:3], how), -3, -1)
    match layer:
        case v4.Binary():
            return clamp(BINARY[layer.op](*(_broadcast(operand, shape) for operand in inputs)), layer.act)
        case v4.QuantizedBinary():
            return _quantized_binary(layer, *(_broadcast(operand, shape) for operand in inputs))
        case v4.Unary():
            return UNARY[layer.op](x)
        case v4.NnilUnaryMethod():
            return _nnil(layer.code, x)
        case v4.TableLookup1D():
            return np.take_along_axis(inputs[1], x, axis=1)
        case v4.Quantize():
            return _quantize(layer, x, how)
        case v4.Dequantize():
            return _dequantized_codes(layer, how).take(x)
        case v4.Conv2D():
            return clamp(windows.convolve(x, layer.weights, layer.bias, layer, shape[2:], how), layer.act)
        case v4.QuantizedConv2D():
            return _quantized_conv(layer, x, layer.weights, shape[2:], offset_sign=1)
        case v4.Conv2DTranspose():
            return clamp(windows.convolve_transposed(x, layer.weights, layer, shape[2:], how), layer.act)
        case v4.MatMul():
            return clamp(how.matmul(x, inputs[1], layer.bias), layer.act)
        case v4.QuantizedMatMul():
            total = (x + np.float64(layer.a_offset)) @ (inputs[1] + np.float64(layer.b_offset))
            return _requantize(layer, total.astype(np.int64) + layer.bias)
        case v4.Reduce():
            return _reduce(layer, x)
        case v4.ReduceWindow2D():
            return clamp(windows.pool(x, layer, shape[2:], layer.op, layer.init), layer.act)
        case v4.Softmax():
            largest = np.fmax.reduce(x, -1, keepdims=True, initial=-np.inf)
            return shares(np.exp((x - largest) * np.float32(layer.beta)))
        case v4.Concat():
            return np.concatenate(inputs, axis=-1)
        case v4.Pad():
            return _pad(layer, x, shape)
        case v4.Transpose():
            return x.transpose(0, *(axis + 1 for axis in layer.perm))
        case v4.StridedSlice():
            return x[
                :, *(slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in slice_indices(layer))
            ]
        case v4.ResizeImage():
            if layer.mode == v4.ResizeMode.NEAREST:
                return windows.resize_nearest(x, shape[2:])
            return windows.resize_bilinear(x, shape[2:], bool(layer.align_corners), how)
        case v4.MemoryCopy() | v4.KpuUpload():
            return x
        case v4.KpuConv2D():
            raise ValueError("a KPU layer has kernels of its own")
        case _:
            assert_never(layer)


def _channels_last(layer: v4.ChannelsLast, x: Array, counts: tuple[int, ...], how: Arithmetic) -> Array:
    if isinstance(layer, v4.CpuReduceWindow2D):
        return clamp(windows.pool(x, layer, counts, layer.op, layer.init), layer.act)
    weights = layer.weights[:, None] if layer.weights.ndim == 3 else np.moveaxis(layer.weights, -1, 1)
    if isinstance(layer, v4.CpuConv2D | v4.CpuDepthwiseConv2D):
        return clamp(
            windows.convolve(x, weights.astype(np.float32), layer.bias, layer, counts, how), layer.act
        )
    return _quantized_conv(layer, x, weights, counts, offset_sign=-1)


def _broadcast(x: Array, shape: tuple[int, ...]) -> Array:
    """The runtime reads index 0 wherever an index is past the operand's end."""
    for axis, (have, want) in enumerate(zip(x.shape[1:], shape, strict=True), start=1):
        if have not in (1, want):
            indices = np.arange(want)
            x = x.take(np.where(indices < have, indices, 0), axis)
    return np.broadcast_to(x, (len(x), *shape))


def _quantized_binary(layer: v4.QuantizedBinary, a: Array, b: Array) -> Array:
    every_code = np.arange(256)
    a = rescale(every_code + layer.a_offset, layer.a_mul, layer.a_shift).take(a)
    b = rescale(every_code + layer.b_offset, layer.b_mul, layer.b_shift).take(b)
    if layer.op == v4.BinaryOp.DIV:
        # C's division truncates, and RISC-V's gives -1 for a zero divisor. float64 is exact on 32 bits.
        total = np.where(b == 0, -1, np.trunc((a + np.trunc(b / 2)) / b)).astype(np.int64)
    else:
        total = BINARY[layer.op](a, b)
    return _requantize(layer, total)


def _requantize(layer: _QuantizedConv | v4.QuantizedMatMul | v4.QuantizedBinary, total: Array) -> Array:
    return saturate(rescale(total, layer.out_mul, layer.out_shift) + layer.out_offset)


def _quantized_conv(
    layer: _QuantizedConv, x: Array, weights: Array, counts: tuple[int, ...], offset_sign: int
) -> Array:
    # Sums of products of codes stay far below 2^53, so float64 is exact.
    x = x + np.float64(offset_sign * layer.in_offset)
    total = windows.convolve_unfolded(x, weights + np.float64(offset_sign * layer.w_offset), layer, counts)
    return _requantize(layer, total.astype(np.int64) + layer.bias[:, None, None])


def _quantize(layer: v4.Quantize, x: Array, how: Arithmetic) -> Array:
    scaled = how.multiply_add(x, np.float32(layer.scale), np.float32(layer.zero_point))
    if not how.on_device:
        return saturate(round_away(scaled))
    # The device converts pairs with ties to even, and calls roundf for an odd last element.
    paired = x.shape[1] // 2 * 2
    return saturate(np.concatenate([np.rint(scaled[:, :paired]), round_away(scaled[:, paired:])], axis=1))


def _dequantized_codes(layer: v4.Dequantize, how: Arithmetic) -> Array:
    step, every_code = 1 / np.float32(layer.scale), np.arange(256)
    if how.on_device:
        return how.multiply_add(every_code, step, np.float32(-layer.zero_point) * step)
    return np.multiply(every_code - layer.zero_point, step, dtype=np.float32)


def _reduce(layer: v4.Reduce, x: Array) -> Array:
    reduced = [axis + 1 for axis in range(4) if layer.out_shape[axis] != layer.in_shape[axis]]
    rows = np.moveaxis(x, reduced, range(5 - len(reduced), 5))
    rows = rows.reshape(len(x), math.prod(layer.out_shape), math.prod(x.shape[axis] for axis in reduced))
    if layer.op in (v4.ReduceOp.MIN, v4.ReduceOp.MAX):
        extreme: Array = windows.FOLDS[layer.op].reduce(rows, -1, initial=layer.init)
        return extreme
    total = sum_in_order(rows, layer.init)
    if layer.op == v4.ReduceOp.MEAN:
        return total * (np.float32(layer.out.count) / np.float32(layer.source.count))
    return total


def _pad(layer: v4.Pad, x: Array, shape: tuple[int, ...]) -> Array:
    out = np.full((len(x), *shape), np.frombuffer(layer.value, x.dtype)[0])
    kept, placed = [], []
    for (before, _), old, new in zip(layer.pads, layer.in_shape, shape, strict=True):
        first = max(0, -before)
        count = max(0, min(old, new - before) - first)
        kept.append(slice(first, first + count))
        placed.append(slice(first + before, first + before + count))
    out[:, *placed] = x[:, *kept]
    return out


def _nnil(code: bytes, x: Array) -> Array:
    stack: list[Array] = []
    for instruction in disassemble(code):
        if isinstance(instruction, v4.UnaryOp):
            stack.append(UNARY[instruction](stack.pop()))
        elif isinstance(instruction, v4.BinaryOp):
            stack[-2:] = [BINARY[instruction](*stack[-2:])]
        elif not isinstance(instruction, Control):
            stack.append(np.full(1, instruction, np.float32))
        elif instruction in (Control.ZERO, Control.ONE):
            stack.append(np.full(1, instruction is Control.ONE, np.float32))
        elif instruction is Control.INPUT:
            stack.append(x)
        elif instruction is Control.DUP:
            stack.append(stack[-1])
        elif instruction is Control.POP:
            stack.pop()
        elif instruction is Control.CLAMP:
            value, low, high = stack[-3:]
            stack[-3:] = [np.where(value < low, low, minimum(value, high))]
    return np.broadcast_to(stack[-1], x.shape)
