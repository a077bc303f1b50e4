"""The 22 layer bodies of kmodel v3, in file order.

`source`, `a`, `b` and `out` are byte offsets in working memory, and `kpu_out` is a KPU line.
"""

import math
from enum import IntEnum
from typing import Annotated, ClassVar

from kpuc.emitters.kmodel.fields import F32, I32, U32, Codes, Floats, Table, choice, counted_rows, record
from kpuc.emitters.kmodel.kpu import KpuLayer

MAIN_MEM_OUT = 1


class Act(IntEnum):
    NONE = 0
    RELU = 1
    RELU6 = 2

    @property
    def limits(self) -> tuple[float, float]:
        return ((-math.inf, math.inf), (0.0, math.inf), (0.0, 6.0))[self]


@record
class Body:
    TYPE: ClassVar[int]
    NAME: ClassVar[str]

    flags: U32 = MAIN_MEM_OUT


@record
class Add(Body):
    TYPE, NAME = 1, "ADD"
    a: U32
    b: U32
    out: U32
    count: U32


@record
class QuantizedAdd(Body):
    TYPE, NAME = 2, "QUANTIZED_ADD"
    a: U32
    b: U32
    out: U32
    count: U32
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
class _OneInput(Body):
    source: U32
    out: U32


@record
class GlobalAveragePool2D(_OneInput):
    TYPE, NAME = 5, "GLOBAL_AVERAGE_POOL2D"
    kernel_size: U32
    channels: U32


@record
class _Pool(_OneInput):
    in_w: U32
    in_h: U32
    in_c: U32
    out_w: U32
    out_h: U32
    out_c: U32
    kernel_w: U32
    kernel_h: U32
    stride_w: U32
    stride_h: U32
    pad_w: U32
    pad_h: U32


@record
class QuantizedMaxPool2D(_Pool):
    TYPE, NAME = 8, "QUANTIZED_MAX_POOL2D"


@record
class AveragePool2D(_Pool):
    TYPE, NAME = 9, "AVERAGE_POOL2D"
    act: U32 = 0
    """The runtime ignores it."""


@record
class _Conversion(_OneInput):
    count: U32
    scale: F32
    bias: F32


@record
class Quantize(_Conversion):
    TYPE, NAME = 11, "QUANTIZE"


@record
class Dequantize(_Conversion):
    TYPE, NAME = 12, "DEQUANTIZE"


@record
class Requantize(_OneInput):
    TYPE, NAME = 13, "REQUANTIZE"
    count: U32
    table: Annotated[Codes, Table("u1", lambda _: (256,))]


@record
class L2Normalization(_OneInput):
    TYPE, NAME = 14, "L2_NORMALIZATION"
    channels: U32


@record
class Softmax(_OneInput):
    TYPE, NAME = 15, "SOFTMAX"
    channels: U32


@record
class _Concat(Body):
    out: U32
    parts: Annotated[tuple[tuple[int, int], ...], counted_rows(2, lambda *pair: pair, tuple)]
    """The start and size of each source, in bytes."""


@record
class Concat(_Concat):
    TYPE, NAME = 16, "CONCAT"


@record
class QuantizedConcat(_Concat):
    TYPE, NAME = 17, "QUANTIZED_CONCAT"


@record
class FullyConnected(_OneInput):
    TYPE, NAME = 18, "FULLY_CONNECTED"
    in_channels: U32
    out_channels: U32
    act: Annotated[Act, choice(Act)] = Act.NONE
    weights: Annotated[Floats, Table("<f4", lambda this: (this.out_channels, this.in_channels))]
    bias: Annotated[Floats, Table("<f4", lambda this: (this.out_channels,))]


@record
class TensorflowFlatten(_OneInput):
    TYPE, NAME = 20, "TENSORFLOW_FLATTEN"
    w: U32
    h: U32
    c: U32


@record
class _Resize(_OneInput):
    in_w: U32
    in_h: U32
    c: U32
    out_w: U32
    out_h: U32
    align_corners: U32 = 0
    """The runtime ignores it."""


@record
class ResizeNearest(_Resize):
    TYPE, NAME = 22, "RESIZE_NEAREST_NEIGHBOR"


@record
class QuantizedResizeNearest(_Resize):
    TYPE, NAME = 23, "QUANTIZED_RESIZE_NEAREST_NEIGHBOR"


@record
class ChannelwiseDequantize(_OneInput):
    TYPE, NAME = 24, "CHANNELWISE_DEQUANTIZE"
    channels: U32
    channel_size: U32
    scale_bias: Annotated[Floats, Table("<f4", lambda this: (this.channels, 2))]


@record
class Logistic(_OneInput):
    TYPE, NAME = 25, "LOGISTIC"
    channels: U32


@record
class KpuConv(Body):
    """With MAIN_MEM_OUT in `flags`, the result also arrives at `out`."""

    TYPE, NAME = 10240, "K210_CONV"
    flags: U32 = 0
    out: U32 = 0
    kpu: KpuLayer

    @property
    def downloads(self) -> bool:
        return bool(self.flags & MAIN_MEM_OUT)


@record
class KpuAddPadding(Body):
    TYPE, NAME = 10241, "K210_ADD_PADDING"
    flags: U32 = 0
    source: U32
    kpu_out: U32
    channels: U32


@record
class KpuRemovePadding(_OneInput):
    TYPE, NAME = 10242, "K210_REMOVE_PADDING"
    channels: U32


@record
class KpuUpload(Body):
    TYPE, NAME = 10243, "K210_UPLOAD"
    flags: U32 = 0
    source: U32
    kpu_out: U32
    w: U32
    h: U32
    c: U32


Layer = (
    Add
    | QuantizedAdd
    | GlobalAveragePool2D
    | QuantizedMaxPool2D
    | AveragePool2D
    | Quantize
    | Dequantize
    | Requantize
    | L2Normalization
    | Softmax
    | Concat
    | QuantizedConcat
    | FullyConnected
    | TensorflowFlatten
    | ResizeNearest
    | QuantizedResizeNearest
    | ChannelwiseDequantize
    | Logistic
    | KpuConv
    | KpuAddPadding
    | KpuRemovePadding
    | KpuUpload
)

FirstLayer = KpuConv | FullyConnected
"""The runtime learns the input's place and shape from one of these."""

# These numbers have a name in the SDK, but no body and no code.
UNIMPLEMENTED = {
    3: "GLOBAL_MAX_POOL2D",
    4: "QUANTIZED_GLOBAL_MAX_POOL2D",
    6: "QUANTIZED_GLOBAL_AVERAGE_POOL2D",
    7: "MAX_POOL2D",
    10: "QUANTIZED_AVERAGE_POOL2D",
    19: "QUANTIZED_FULLY_CONNECTED",
    21: "QUANTIZED_TENSORFLOW_FLATTEN",
}
