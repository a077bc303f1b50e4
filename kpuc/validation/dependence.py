"""Which elements of a layer's result depend on the marked elements of its inputs.

It is exact for the KPU and for layers that move, pool or map data. For sums of products on the CPU it
counts zero weights too, as unwritten floats may be NaN.
"""

import math
from collections.abc import Sequence
from typing import assert_never

import numpy as np

from kpuc.emitters.kmodel import v3, v4
from kpuc.emitters.kmodel.kpu import KpuLayer
from kpuc.emitters.kmodel.model import KpuConv, Layer
from kpuc.emitters.kmodel.shapes import slice_indices
from kpuc.simulator.kernels.reference_kpu import PICKED_COLUMN
from kpuc.toolchain.chip import PoolType
from kpuc.toolchain.ir.arrays import Array, Shape
from kpuc.validation.descriptors import weight_zero

COPIES_BYTES = v3.Concat | v3.QuantizedConcat | v4.Concat | v4.MemoryCopy
"""For these layers the last axis counts bytes, whatever the type."""


def spread(layer: Layer, marks: Sequence[Array], shape: Shape) -> Array:
    """`marks` are boolean, in the shapes of the layer's reads. The result broadcasts to `shape`."""
    if isinstance(layer, KpuConv):
        maps = marks[0].reshape(-1, *marks[0].shape[-3:])
        return np.stack([_through_kpu(layer.kpu, each) for each in maps]).reshape(shape)
    if isinstance(layer, COPIES_BYTES):
        return np.concatenate(marks, axis=-1)
    return _v3(layer, marks, shape) if isinstance(layer, v3.Body) else _v4(layer, marks, shape)


def _through_kpu(kpu: KpuLayer, marks: Array) -> Array:
    descriptor, kernel = kpu.descriptor, kpu.descriptor.kernel
    _, height, width = marks.shape
    matters = (kpu.weights != weight_zero(descriptor)) & (kpu.batch_norm.mul != 0)[:, None, None, None]
    if descriptor.depthwise:
        result = np.zeros_like(marks)
        for tap, moved in zip(matters.reshape(len(marks), -1).T, _taps(marks, kernel), strict=True):
            result[tap] |= moved[tap]
        return _kpu_pool(result, descriptor.pool)
    # Channels mostly share a few patterns, such as a stray last row: follow each pattern once.
    sharing: dict[bytes, list[int]] = {}
    for channel in np.flatnonzero(marks.any(axis=(1, 2))).tolist():
        sharing.setdefault(marks[channel].tobytes(), []).append(channel)
    result = np.zeros((len(matters), height, width), bool)
    for channels in sharing.values():
        taps = matters[:, channels].any(axis=1).reshape(len(matters), -1).T
        for tap, moved in zip(taps, _taps(marks[channels[0]], kernel), strict=True):
            result[tap] |= moved
    return _kpu_pool(result, descriptor.pool)


def _taps(maps: Array, kernel: int) -> list[Array]:
    height, width = maps.shape[-2:]
    padded = np.zeros((*maps.shape[:-2], height + kernel - 1, width + kernel - 1), bool)
    padded[..., kernel // 2 :, kernel // 2 :][..., :height, :width] = maps
    return [padded[..., y : y + height, x : x + width] for y in range(kernel) for x in range(kernel)]


def _kpu_pool(marks: Array, pool: PoolType) -> Array:
    if pool == PoolType.NONE:
        return marks
    size = 1 if pool in PICKED_COLUMN else max(pool.stride, 2)
    for axis, before in ((-2, 0), (-1, -PICKED_COLUMN.get(pool, 0))):
        marks = _windows(marks, axis, marks.shape[axis] // pool.stride, size, pool.stride, before)
    return marks


def _windows(
    marks: Array, axis: int, count: int, size: int, stride: int, before: int, dilation: int = 1
) -> Array:
    """For each of `count` windows along an axis, whether it covers a mark."""
    marks = np.moveaxis(marks, axis, -1)
    length = marks.shape[-1]
    starts = np.arange(count) * stride - before
    first_inside = np.maximum(-(starts // dilation), 0)
    result = np.zeros((*marks.shape[:-1], count), bool)
    for step in range(min(size, length)):
        taps = first_inside + step
        at = starts + taps * dilation
        result |= marks[..., at.clip(0, length - 1)] & (taps < size) & (at < length)
    return np.moveaxis(result, -1, axis)


def _v4_windows(marks: Array, window: v4.Window, axis: int, shape: Shape) -> Array:
    """`axis` is that of the rows."""
    marks = _windows(marks, axis, shape[axis], window.kh, window.stride_h, window.pad_h[0], window.dilation_h)
    axis += 1
    return _windows(marks, axis, shape[axis], window.kw, window.stride_w, window.pad_w[0], window.dilation_w)


def _resized(marks: Array, shape: Shape, *, bilinear: bool = False, corners: bool = False) -> Array:
    for axis in (-2, -1):
        length, count = marks.shape[axis], shape[axis]
        ends = int(bilinear and corners and count > 1)
        step = np.float32(length - ends) / np.float32(count - ends)
        at = (np.arange(count, dtype=np.float32) * step).astype(int)
        marks = marks.take(at, axis, mode="clip") | marks.take(at + bilinear, axis, mode="clip")
    return marks


def _v3(layer: v3.Layer, marks: Sequence[Array], shape: Shape) -> Array:
    x = marks[0]
    match layer:
        case v3.Add() | v3.QuantizedAdd():
            return np.asarray(x | marks[1])
        case v3.Quantize() | v3.Dequantize() | v3.Requantize() | v3.ChannelwiseDequantize():
            return x
        case v3.Logistic() | v3.KpuUpload() | v3.KpuAddPadding():
            return x
        case v3.GlobalAveragePool2D():
            return np.asarray(x.any(axis=1))
        case v3.QuantizedMaxPool2D() | v3.AveragePool2D():
            x = _windows(x, 1, layer.out_h, layer.kernel_h, layer.stride_h, layer.pad_h)
            return _windows(x, 2, layer.out_w, layer.kernel_w, layer.stride_w, layer.pad_w)
        case v3.L2Normalization() | v3.Softmax() | v3.FullyConnected():
            return np.asarray(x.any())
        case v3.TensorflowFlatten():
            return x.transpose(1, 2, 0)
        case v3.ResizeNearest() | v3.QuantizedResizeNearest():
            return _resized(x, shape)
        case v3.KpuRemovePadding():
            return x[:, 0, 0]
        case v3.KpuConv() | v3.Concat() | v3.QuantizedConcat():
            raise ValueError("both formats share this layer's rule")
        case _:
            assert_never(layer)


def _v4(layer: v4.Layer, marks: Sequence[Array], shape: Shape) -> Array:
    x = marks[0]
    match layer:
        case v4.Binary() | v4.QuantizedBinary():
            return np.asarray(_broadcast(x, shape) | _broadcast(marks[1], shape))
        case v4.Quantize() | v4.Dequantize() | v4.Unary() | v4.NnilUnaryMethod() | v4.KpuUpload():
            return x
        case v4.TableLookup1D():
            return np.asarray(x | marks[1].any())
        case v4.MatMul() | v4.QuantizedMatMul():
            return np.asarray(x.any(axis=1, keepdims=True) | marks[1].any(axis=0, keepdims=True))
        case v4.Softmax():
            return np.asarray(x.any(axis=1, keepdims=True))
        case v4.Reduce():
            return np.asarray(x.any(axis=tuple(a for a in range(4) if shape[a] == 1), keepdims=True))
        case v4.Conv2D() | v4.QuantizedConv2D():
            groups = np.asarray(x.reshape(len(x), layer.groups, -1, *x.shape[2:]).any(axis=2))
            return _v4_windows(groups, layer, 2, shape).repeat(shape[1] // layer.groups, axis=1)
        case v4.Conv2DTranspose():
            return np.asarray(x.any(axis=(1, 2, 3), keepdims=True))
        case v4.ReduceWindow2D():
            return _v4_windows(x, layer, 2, shape)
        case v4.CpuConv2D() | v4.CpuQuantizedConv2D():
            return _v4_windows(np.asarray(x.any(axis=3, keepdims=True)), layer, 1, shape)
        case v4.CpuDepthwiseConv2D() | v4.CpuQuantizedDepthwiseConv2D() | v4.CpuReduceWindow2D():
            return _v4_windows(x, layer, 1, shape)
        case v4.Pad():
            for axis in _shrinking_first(x.shape, shape):
                x = _windows(x, axis, shape[axis], 1, 1, layer.pads[axis][0])
            return x
        case v4.ResizeImage():
            bilinear = layer.mode == v4.ResizeMode.BILINEAR
            return _resized(x, shape, bilinear=bilinear, corners=bool(layer.align_corners))
        case v4.Transpose():
            return x.transpose(layer.perm)
        case v4.StridedSlice():
            return x[np.ix_(*slice_indices(layer))]
        case v4.KpuConv2D() | v4.Concat() | v4.MemoryCopy():
            raise ValueError("both formats share this layer's rule")
        case _:
            assert_never(layer)


def _shrinking_first(before: Shape, after: Shape) -> list[int]:
    """An order of axes in which no step's result is larger than both ends."""
    return sorted(range(len(after)), key=lambda axis: after[axis] > before[axis])


def _broadcast(marks: Array, shape: Shape) -> Array:
    """As the runtime does it: an index beyond an operand's extent reads index 0."""
    if not math.prod(marks.shape):
        return np.ones((), bool)
    indices = (np.arange(count) for count in shape)
    return marks[np.ix_(*(at * (at < length) for at, length in zip(indices, marks.shape, strict=True)))]
