"""The shapes and types that each v4 CPU node takes its ranges to hold. The file stores few of them."""

import math
from typing import assert_never

from kpuc.emitters.kmodel import v4
from kpuc.emitters.kmodel.fields import FieldError
from kpuc.emitters.kmodel.ranges import DataType, Range

_FLOAT, _CODE = DataType.FLOAT32, DataType.UINT8

Operand = tuple[Range, tuple[int, ...], DataType]


def window_counts(window: v4.Window, height: int, width: int) -> tuple[int, int]:
    """How many windows fit down and across a map."""
    _check_window(window)
    rows = (height + sum(window.pad_h) - (window.kh - 1) * window.dilation_h - 1) // window.stride_h + 1
    columns = (width + sum(window.pad_w) - (window.kw - 1) * window.dilation_w - 1) // window.stride_w + 1
    return rows, columns


def slice_indices(layer: v4.StridedSlice) -> list[range]:
    """The indices that are taken along each axis."""
    if 0 in layer.strides:
        raise FieldError("one of its strides is 0")
    indices = list(map(range, layer.begin, layer.end, layer.strides))
    for taken, size in zip(indices, layer.in_shape, strict=True):
        if taken and not (0 <= taken[0] < size and 0 <= taken[-1] < size):
            raise FieldError(f"it takes indices {taken[0]} to {taken[-1]} of an axis of size {size}")
    return indices


def v4_shapes(layer: v4.Layer) -> list[Operand]:
    """The node's inputs, and last its output."""
    match layer:
        case v4.Binary() | v4.QuantizedBinary():
            kind = _FLOAT if isinstance(layer, v4.Binary) else _CODE
            shape = layer.a_shape if layer.a_shape == layer.b_shape else layer.out_shape
            if math.prod(shape) and 0 in (*layer.a_shape, *layer.b_shape):
                raise FieldError("it broadcasts an empty operand")
            return [(layer.a, layer.a_shape, kind), (layer.b, layer.b_shape, kind), (layer.out, shape, kind)]
        case v4.MatMul() | v4.QuantizedMatMul():
            kind = _FLOAT if isinstance(layer, v4.MatMul) else _CODE
            return [
                (layer.a, (layer.a_rows, layer.a_cols), kind),
                (layer.b, (layer.a_cols, layer.b_cols), kind),
                (layer.out, (layer.a_rows, layer.b_cols), kind),
            ]
        case v4.Concat():
            kind = _CODE if layer.inner_size % 4 else layer.out.datatype
            inner = layer.inner_size // kind.numpy.itemsize
            places = zip((*layer.sources, layer.out), (*layer.dims, sum(layer.dims)), strict=True)
            return [(place, (layer.outer_size, size * inner), kind) for place, size in places]
        case v4.TableLookup1D():
            flat = (layer.source.size,)
            return [(layer.source, flat, _CODE), (layer.table, (256,), _CODE), (layer.out, flat, _CODE)]
        case v4.KpuConv2D():
            raise ValueError("a KPU node names its tensors in its descriptor")
        case _:
            in_shape, in_kind, out_shape, out_kind = _one_input(layer)
            return [(layer.source, in_shape, in_kind), (layer.out, out_shape, out_kind)]


_OneInput = (
    v4.Conv2D
    | v4.QuantizedConv2D
    | v4.Conv2DTranspose
    | v4.ReduceWindow2D
    | v4.CpuConv2D
    | v4.CpuQuantizedConv2D
    | v4.CpuDepthwiseConv2D
    | v4.CpuQuantizedDepthwiseConv2D
    | v4.CpuReduceWindow2D
    | v4.Quantize
    | v4.Dequantize
    | v4.Unary
    | v4.NnilUnaryMethod
    | v4.MemoryCopy
    | v4.Softmax
    | v4.Reduce
    | v4.Pad
    | v4.ResizeImage
    | v4.Transpose
    | v4.StridedSlice
    | v4.KpuUpload
)


def _one_input(layer: _OneInput) -> tuple[tuple[int, ...], DataType, tuple[int, ...], DataType]:
    coded = v4.QuantizedConv2D | v4.CpuQuantizedConv2D | v4.CpuQuantizedDepthwiseConv2D | v4.KpuUpload
    kind = _CODE if isinstance(layer, coded) else _FLOAT
    size = layer.source.size
    shape: tuple[int, ...]
    match layer:
        case v4.Quantize():
            return (size // 4,), _FLOAT, (size // 4,), _CODE
        case v4.Dequantize():
            return (size,), _CODE, (size,), _FLOAT
        case v4.Unary() | v4.NnilUnaryMethod():
            return (size // 4,), _FLOAT, (size // 4,), _FLOAT
        case v4.MemoryCopy():
            # The runtime copies whole words only.
            kind = layer.source.datatype
            shape = (size // 4 * 4 // kind.numpy.itemsize,)
            return shape, kind, shape, kind
        case v4.Softmax():
            shape = layer.outer_size, layer.inner_size
            return shape, kind, shape, kind
        case v4.Conv2D() | v4.QuantizedConv2D():
            shape = (layer.in_shape[0], layer.out_channels, *window_counts(layer, *layer.in_shape[2:]))
        case v4.ReduceWindow2D():
            shape = (*layer.in_shape[:2], *window_counts(layer, *layer.in_shape[2:]))
        case v4.CpuConv2D() | v4.CpuQuantizedConv2D():
            shape = (layer.in_shape[0], *window_counts(layer, *layer.in_shape[1:3]), layer.out_channels)
        case v4.CpuDepthwiseConv2D() | v4.CpuQuantizedDepthwiseConv2D() | v4.CpuReduceWindow2D():
            shape = (layer.in_shape[0], *window_counts(layer, *layer.in_shape[1:3]), layer.in_shape[3])
        case v4.Conv2DTranspose():
            _check_window(layer)
            shape = (layer.in_shape[0], *layer.out_shape[1:])
        case v4.Reduce():
            shape = layer.out_shape
            if any(after not in (1, before) for before, after in zip(layer.in_shape, shape, strict=True)):
                raise FieldError(f"it reduces {layer.in_shape} to {shape}")
        case v4.Pad():
            kind = layer.source.datatype
            shape = tuple(size + sum(pad) for size, pad in zip(layer.in_shape, layer.pads, strict=True))
        case v4.ResizeImage():
            kind, shape = layer.source.datatype, (*layer.in_shape[:2], layer.out_h, layer.out_w)
            if math.prod(shape) and not math.prod(layer.in_shape):
                raise FieldError("it resizes an empty map")
        case v4.Transpose():
            if sorted(layer.perm) != [0, 1, 2, 3]:
                raise FieldError(f"{layer.perm} is not an order of four axes")
            kind, shape = layer.source.datatype, tuple(layer.in_shape[axis] for axis in layer.perm)
        case v4.StridedSlice():
            kind, shape = layer.source.datatype, tuple(map(len, slice_indices(layer)))
        case v4.KpuUpload():
            shape = layer.in_shape
        case _:
            assert_never(layer)
    return layer.in_shape, kind, shape, kind


def _check_window(window: v4.Window) -> None:
    if min(window.kh, window.kw, window.stride_h, window.stride_w, window.dilation_h, window.dilation_w) < 1:
        raise FieldError("its window has a size, stride or dilation below 1")
