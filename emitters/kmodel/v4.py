"""The 28 node bodies of kmodel v4, in file order."""

from enum import IntEnum
from typing import Annotated, Any, ClassVar

import numpy as np
from construct import Array, Bytes, Float32l, Int32sl

from kpuc.emitters.kmodel.fields import (
    F32,
    I32,
    U8,
    U32,
    Codes,
    FieldError,
    Floats,
    Int32s,
    Row,
    Table,
    as_tuple,
    choice,
    record,
)
from kpuc.emitters.kmodel.kpu import KpuLayer
from kpuc.emitters.kmodel.ranges import NO_RANGE, RANGE, RANGES, DataType, Range

SHAPE = Row(*[Int32sl] * 4)
_PAD = Row(Int32sl, Int32sl)

Place = Annotated[Range, RANGE]
Shape = Annotated[tuple[int, ...], SHAPE]
"""Four sizes, outermost first."""
Padding = Annotated[tuple[int, int], _PAD]
"""Before and after."""
Clamp = Annotated[tuple[float, float], Row(Float32l, Float32l)]

_LARGEST = float(np.finfo(np.float32).max)
NO_CLAMP = (-_LARGEST, _LARGEST)
"""What the vendor writes for no activation. It does clamp infinities; (-inf, inf) does not."""


class BinaryOp(IntEnum):
    ADD = 0
    SUB = 1
    MUL = 2
    DIV = 3
    MIN = 4
    MAX = 5


class ReduceOp(IntEnum):
    MEAN = 0
    MIN = 1
    MAX = 2
    SUM = 3


class UnaryOp(IntEnum):
    ABS = 0
    CEIL = 1
    COS = 2
    EXP = 3
    FLOOR = 4
    LOG = 5
    NEG = 6
    RSQRT = 7
    SIN = 8
    SQUARE = 9


class ResizeMode(IntEnum):
    BILINEAR = 0
    NEAREST = 1


def _grouped_weights(out_channels: int, this: Any) -> tuple[int, ...]:
    if this.groups < 1 or this.in_shape[1] % this.groups or out_channels % this.groups:
        raise FieldError(f"{this.groups} groups do not divide {this.in_shape[1]} and {out_channels} channels")
    return out_channels, this.in_shape[1] // this.groups, this.kh, this.kw


def _conv_weights(this: Any) -> tuple[int, ...]:
    return _grouped_weights(this.out_channels, this)


@record
class Body:
    TYPE: ClassVar[int]
    NAME: ClassVar[str]


@record
class _OneInput(Body):
    source: Place
    out: Place


@record
class _OneMap(_OneInput):
    in_shape: Shape


@record
class _TwoInputs(Body):
    a: Place
    b: Place
    out: Place


@record
class Window:
    pad_h: Padding = (0, 0)
    pad_w: Padding = (0, 0)
    kh: I32
    kw: I32
    stride_h: I32 = 1
    stride_w: I32 = 1
    dilation_h: I32 = 1
    dilation_w: I32 = 1


@record
class _Broadcast(_TwoInputs):
    op: Annotated[BinaryOp, choice(BinaryOp)]
    a_shape: Shape
    b_shape: Shape
    out_shape: Shape


@record
class Binary(_Broadcast):
    TYPE, NAME = 0x00, "binary"
    act: Clamp = NO_CLAMP


@record
class Concat(Body):
    TYPE, NAME = 0x01, "concat"
    out: Place
    inner_size: U32
    """In bytes."""
    outer_size: U32
    sources: Annotated[tuple[Range, ...], RANGES]
    dims: Annotated[tuple[int, ...], as_tuple(Array(lambda this: len(this.sources), Int32sl))]


@record
class _Grouped(_OneMap):
    groups: I32 = 1
    out_channels: I32


# A dataclass takes its fields from the last base first, so the window follows the other base.
@record
class Conv2D(Window, _Grouped):
    TYPE, NAME = 0x02, "conv2d"
    act: Clamp = NO_CLAMP
    weights: Annotated[Floats, Table("<f4", _conv_weights)]
    bias: Annotated[Floats, Table("<f4", lambda this: (this.out_channels,))]


@record
class _Conversion(_OneInput):
    zero_point: I32
    scale: F32
    """Codes per unit: the reciprocal of ONNX's scale."""


@record
class Dequantize(_Conversion):
    TYPE, NAME = 0x03, "dequantize"


@record
class _Product(_TwoInputs):
    a_rows: I32
    a_cols: I32
    b_cols: I32


@record
class MatMul(_Product):
    TYPE, NAME = 0x04, "matmul"
    act: Clamp = NO_CLAMP
    bias: Annotated[Floats, Table("<f4", lambda this: (this.b_cols,))]


@record
class Pad(_OneMap):
    TYPE, NAME = 0x05, "pad"
    pads: Annotated[tuple[tuple[int, int], ...], as_tuple(_PAD[4])]
    value_type: U32 = DataType.FLOAT32
    """The runtime ignores it."""
    value: Annotated[bytes, Bytes(4)] = bytes(4)
    """A float, or one code and three unread bytes."""


@record
class Quantize(_Conversion):
    TYPE, NAME = 0x06, "quantize"


@record
class _Reduction(_OneInput):
    op: Annotated[ReduceOp, choice(ReduceOp)]
    in_shape: Shape


@record
class Reduce(_Reduction):
    TYPE, NAME = 0x07, "reduce"
    out_shape: Shape
    init: F32


@record
class _ReduceWindow(Window, _Reduction):
    init: F32
    act: Clamp = NO_CLAMP


@record
class ReduceWindow2D(_ReduceWindow):
    TYPE, NAME = 0x08, "reduce_window2d"


@record
class MemoryCopy(_OneInput):
    TYPE, NAME = 0x09, "memory_copy"


@record
class ResizeImage(_OneMap):
    TYPE, NAME = 0x0A, "resize_image"
    out_h: I32
    out_w: I32
    mode: Annotated[ResizeMode, choice(ResizeMode)]
    align_corners: U8 = 0
    unused: Annotated[bytes, Bytes(3)] = bytes(3)


@record
class Softmax(_OneInput):
    TYPE, NAME = 0x0B, "softmax"
    inner_size: I32
    outer_size: I32
    beta: F32 = 1.0


@record
class Transpose(_OneMap):
    TYPE, NAME = 0x0C, "transpose"
    perm: Shape


@record
class StridedSlice(_OneMap):
    TYPE, NAME = 0x0D, "strided_slice"
    begin: Shape
    end: Shape
    strides: Shape
    masks: Annotated[tuple[int, ...], as_tuple(Int32sl[5])] = (0,) * 5
    """The runtime ignores them."""


@record
class Unary(_OneInput):
    TYPE, NAME = 0x0E, "unary"
    op: Annotated[UnaryOp, choice(UnaryOp)]


@record
class _Requantized:
    in_offset: I32
    w_offset: I32
    out_mul: I32
    out_shift: I32
    out_offset: I32


@record
class QuantizedConv2D(_Requantized, Window, _Grouped):
    TYPE, NAME = 0x0F, "quantized_conv2d"
    bias: Annotated[Int32s, Table("<i4", lambda this: (this.out_channels,))]
    weights: Annotated[Codes, Table("u1", _conv_weights)]


@record
class QuantizedMatMul(_Product):
    TYPE, NAME = 0x10, "quantized_matmul"
    a_offset: I32
    b_offset: I32
    out_mul: I32
    out_shift: I32
    out_offset: I32
    bias: Annotated[Int32s, Table("<i4", lambda this: (this.b_cols,))]


@record
class QuantizedBinary(_Broadcast):
    TYPE, NAME = 0x11, "quantized_binary"
    a_offset: I32
    a_mul: I32
    a_shift: I32
    b_offset: I32
    b_mul: I32
    b_shift: I32
    out_offset: I32
    out_mul: I32
    out_shift: I32


@record
class TableLookup1D(Body):
    TYPE, NAME = 0x12, "table_lookup1d"
    source: Place
    table: Place
    out: Place


@record
class _Transposed(_OneMap):
    out_shape: Shape
    groups: I32 = 1


@record
class Conv2DTranspose(Window, _Transposed):
    TYPE, NAME = 0x13, "conv2d_transpose"
    act: Clamp = NO_CLAMP
    weights: Annotated[Floats, Table("<f4", lambda this: _grouped_weights(this.out_shape[1], this))]
    bias: Annotated[Floats, Table("<f4", lambda this: (this.out_shape[1],))]
    """The runtime never adds it."""


@record
class NnilUnaryMethod(_OneInput):
    TYPE, NAME = 0x14, "nnil_unary_method"
    code: bytes
    """The rest of the body, so once read it includes the padding. `nnil.py` decodes it."""


@record
class _DenseLast(_OneMap):
    out_channels: I32


def _dense_last(this: Any) -> tuple[int, ...]:
    return this.out_channels, this.kh, this.kw, this.in_shape[3]


def _depthwise_last(this: Any) -> tuple[int, ...]:
    return this.in_shape[3], this.kh, this.kw


@record
class CpuConv2D(Window, _DenseLast):
    """This and the next four take N×H×W×C data. No K210 compiler writes them."""

    TYPE, NAME = 0x1001, "cpu_conv2d"
    act: Clamp = NO_CLAMP
    weights: Annotated[Floats, Table("<f4", _dense_last)]
    bias: Annotated[Floats, Table("<f4", lambda this: (this.out_channels,))]


@record
class CpuDepthwiseConv2D(Window, _OneMap):
    TYPE, NAME = 0x1002, "cpu_depthwise_conv2d"
    act: Clamp = NO_CLAMP
    weights: Annotated[Floats, Table("<f4", _depthwise_last)]
    bias: Annotated[Floats, Table("<f4", lambda this: (this.in_shape[3],))]


@record
class CpuReduceWindow2D(_ReduceWindow):
    TYPE, NAME = 0x1003, "cpu_reduce_window2d"


@record
class CpuQuantizedConv2D(_Requantized, Window, _DenseLast):
    TYPE, NAME = 0x1004, "cpu_quantized_conv2d"
    weights: Annotated[Codes, Table("u1", _dense_last)]
    bias: Annotated[Int32s, Table("<i4", lambda this: (this.out_channels,))]


@record
class CpuQuantizedDepthwiseConv2D(_Requantized, Window, _OneMap):
    TYPE, NAME = 0x1005, "cpu_quantized_depthwise_conv2d"
    weights: Annotated[Codes, Table("u1", _depthwise_last)]
    bias: Annotated[Int32s, Table("<i4", lambda this: (this.in_shape[3],))]


@record
class KpuUpload(_OneMap):
    TYPE, NAME = 0x2001, "kpu_upload"


@record
class KpuConv2D(Body):
    TYPE, NAME = 0x2002, "kpu_conv2d"
    main_out: Place = NO_RANGE
    batches: I32 = 1
    reserved: I32 = 0
    kpu: KpuLayer
    """The file keeps padding lengths in the descriptor's three table addresses. Here they are 0."""

    @property
    def downloads(self) -> bool:
        return self.main_out.size != 0


Layer = (
    Binary
    | Concat
    | Conv2D
    | Dequantize
    | MatMul
    | Pad
    | Quantize
    | Reduce
    | ReduceWindow2D
    | MemoryCopy
    | ResizeImage
    | Softmax
    | Transpose
    | StridedSlice
    | Unary
    | QuantizedConv2D
    | QuantizedMatMul
    | QuantizedBinary
    | TableLookup1D
    | Conv2DTranspose
    | NnilUnaryMethod
    | CpuConv2D
    | CpuDepthwiseConv2D
    | CpuReduceWindow2D
    | CpuQuantizedConv2D
    | CpuQuantizedDepthwiseConv2D
    | KpuUpload
    | KpuConv2D
)

ChannelsLast = (
    CpuConv2D | CpuDepthwiseConv2D | CpuReduceWindow2D | CpuQuantizedConv2D | CpuQuantizedDepthwiseConv2D
)
