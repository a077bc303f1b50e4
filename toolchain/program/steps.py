"""Every kind of step that a Program may hold. Code that handles them all ends with `assert_never`."""

from kpuc.toolchain.ir.arrays import FLOAT_BYTES
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import (
    Bilinear,
    Binary,
    Constant,
    Conv,
    Curve,
    Input,
    MatMul,
    Pool,
    Reduce,
    Softmax,
)
from kpuc.toolchain.ir.moves import Concat, Nearest, Pad, Reshape, Slice, Transpose
from kpuc.toolchain.program.cpu_steps import Border, CodedMaxPool, Dense, L2Normalize, Runs
from kpuc.toolchain.program.crossings import Dequantize, Download, Lookup, Quantize
from kpuc.toolchain.program.kpu_steps import KpuLayer, Upload, View
from kpuc.toolchain.program.sheet_steps import Recast

NamingStep = Input | Constant | Reshape | View | Recast | Download
"""These are no layer of the file."""
MoveStep = Concat | Runs | Pad | Slice | Transpose | Nearest | CodedMaxPool
ArithmeticStep = Dense | Conv | MatMul | Pool | Reduce | Softmax | Bilinear | Binary | Curve | L2Normalize
Step = NamingStep | KpuLayer | Upload | Quantize | Dequantize | Lookup | MoveStep | ArithmeticStep

_Crossing = KpuLayer | Upload | Quantize | Dequantize
_Arithmetic = Lookup | Dense | Pool | Reduce | Softmax | Binary | Curve
V3Step = _Crossing | _Arithmetic | L2Normalize | Runs | Border | Slice | Transpose | Nearest | CodedMaxPool
V4Move = Reshape | Concat | Runs | Pad | Slice | Transpose | Nearest
V4Arithmetic = _Arithmetic | Conv | Bilinear
V4Step = _Crossing | V4Move | V4Arithmetic | MatMul


def as_step(layer: Layer) -> Step:
    if not isinstance(layer, Step):
        raise TypeError(f"{layer!r} is no step of a program")
    return layer


def element_bytes(*, coded: bool) -> int:
    return 1 if coded else FLOAT_BYTES
