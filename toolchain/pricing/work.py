"""The layers that a step becomes: their estimated time, and their bytes in the file."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import assert_never

from kpuc.emitters.kmodel import v3, v4
from kpuc.emitters.kmodel.kpu import PerTable, table_sizes
from kpuc.emitters.kmodel.sizes import CONCAT_RANGE_BYTES, HEADER_BYTES, kpu_layer_bytes, layer_bytes
from kpuc.toolchain.chip import ceil_div, round_up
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
from kpuc.toolchain.latency import kpu_cycles
from kpuc.toolchain.pricing.charges import (
    Amount,
    cpu_charges,
    download_charge,
    input_charge,
    kpu_charges,
    uploads_by_byte,
)
from kpuc.toolchain.program.cpu_steps import (
    Border,
    Clamp,
    CodedMaxPool,
    Corners,
    Dense,
    FusedClamp,
    L2Normalize,
    Runs,
    Trim,
    clamped_chain,
    fill_length,
    is_alias,
    joins_blocks,
)
from kpuc.toolchain.program.crossings import CodedInput, Dequantize, Download, Lookup, Quantize
from kpuc.toolchain.program.kpu_steps import Geometry, KpuLayer, Upload, View
from kpuc.toolchain.program.sheet_steps import Recast
from kpuc.toolchain.program.steps import ArithmeticStep, MoveStep, as_step, element_bytes
from kpuc.toolchain.target import Target

_TABLE_BYTES = 256
# The CPU layers that shipped vendor files have.
_SHIPPED = frozenset(
    (
        *(v3.GlobalAveragePool2D, v3.QuantizedMaxPool2D, v3.Quantize, v3.Dequantize, v3.Softmax),
        *(v3.ChannelwiseDequantize, v3.FullyConnected, v3.TensorflowFlatten),
        *(v3.KpuAddPadding, v3.KpuRemovePadding, v3.KpuUpload),
        *(v4.Binary, v4.Concat, v4.Conv2D, v4.MatMul, v4.Quantize, v4.Dequantize, v4.Pad, v4.Reduce),
        *(v4.ReduceWindow2D, v4.Transpose, v4.Unary, v4.KpuUpload),
    )
)


@dataclass(frozen=True)
class Work:
    us: float = 0.0
    layers: int = 0
    """At most: neighbouring runs with equal grids share a layer."""
    file_bytes: int = 0
    """At most. Constant operands are steps of their own."""
    pooled_bytes: int = 0
    """How much of that lies in v4's pool of constants."""
    shipped: bool = True
    """Whether shipped vendor files have these kinds of CPU layer."""

    def __add__(self, other: "Work") -> "Work":
        return Work(
            self.us + other.us,
            self.layers + other.layers,
            self.file_bytes + other.file_bytes,
            self.pooled_bytes + other.pooled_bytes,
            self.shipped and other.shipped,
        )


def step_work(layer: Layer, target: Target, *, coded: bool) -> Work:
    """Assumes that the parts of a concat can be placed, and that a clamp is its operand's only reader."""
    step, is_v3 = as_step(layer), target.version == 3
    match step:
        case Input() | Reshape() | View() | Recast() | FusedClamp():
            return Work()
        case Constant():
            return _pooled(FLOAT_BYTES * step.size)
        case KpuLayer():
            return kpu_work(step.geometry, target)
        case Download():
            return Work(download_charge(step.size, target).us)
        case Upload():
            return _upload_work(step, target)
        case Dequantize() if is_v3 and step.runs > 1:
            amount = Amount(step.size, pieces=step.runs)
            return _layers(v3.ChannelwiseDequantize, amount, target, tables=2 * FLOAT_BYTES * step.runs)
        case Dequantize(has_short_runs=True):
            scaling = _layers(v4.Conv2D, Amount(step.size), target, tables=2 * FLOAT_BYTES * step.runs)
            return _layers(v4.Dequantize, Amount(step.size), target) + scaling
        case Quantize() | Dequantize():
            kinds = (
                (v3.Quantize, v4.Quantize) if isinstance(step, Quantize) else (v3.Dequantize, v4.Dequantize)
            )
            return _layers(kinds[not is_v3], Amount(step.size // step.runs), target, count=step.runs)
        case Lookup():
            return _lookup_work(step.size, target)
        case _ if isinstance(step, MoveStep):
            return _move_work(step, target, element_bytes(coded=coded))
        case _:
            return _arithmetic_work(step, target)


@lru_cache(maxsize=4096)
def kpu_work(geometry: Geometry, target: Target) -> Work:
    sizes = kpu_table_sizes(geometry, target)
    cycles = kpu_cycles(
        in_shape=geometry.in_shape,
        out_channels=geometry.out_channels,
        depthwise=geometry.depthwise,
        weight_bytes=sizes.weights,
    )
    computing, starting = kpu_charges(cycles, target)
    return Work(computing.us + starting.us, 1, kpu_layer_bytes(sizes, target.version))


def kpu_table_sizes(geometry: Geometry, target: Target) -> PerTable:
    return table_sizes(geometry.weights_shape, target.weight_bytes)


def copy_work(size_bytes: int, target: Target, *, ranges: int, repeats: int = 1) -> Work:
    """A concat of `ranges` sources, which v4 can go through `repeats` times."""
    kind = v3.Concat if target.version == 3 else v4.Concat
    amount = Amount(size_bytes, pieces=ranges * repeats)
    return _layers(kind, amount, target, tables=CONCAT_RANGE_BYTES[target.version] * ranges)


def clamp_work(step: Clamp, target: Target) -> Work:
    """Where no node before it does it."""
    return _layers(v4.Binary, Amount(step.size), target)


def _layers(kind: type, each: Amount, target: Target, *, count: int = 1, tables: int = 0) -> Work:
    us = sum(charge.us for charge in cpu_charges(kind, each, target.rates))
    return Work(count * us, count, count * layer_bytes(kind, tables), shipped=kind in _SHIPPED)


def _pooled(size_bytes: int) -> Work:
    padded = round_up(size_bytes, HEADER_BYTES)
    return Work(file_bytes=padded, pooled_bytes=padded)


def _upload_work(step: Upload, target: Target) -> Work:
    channels, _, width = step.shape
    if step.corner:
        return _layers(v3.KpuAddPadding, Amount(channels), target)
    if isinstance(step.x, CodedInput) and target.version == 3:
        return Work(input_charge(step.size, width, target).us)
    kind = v3.KpuUpload if target.version == 3 else v4.KpuUpload
    return _layers(kind, Amount(step.size, slow=uploads_by_byte(width)), target)


def _lookup_work(count: int, target: Target) -> Work:
    if target.version == 3:
        return _layers(v3.Requantize, Amount(count), target, tables=_TABLE_BYTES)
    return _layers(v4.TableLookup1D, Amount(count), target) + _pooled(_TABLE_BYTES)


def _move_work(step: MoveStep, target: Target, unit: int) -> Work:
    is_v3, size = target.version == 3, step.size
    match step:
        case Concat() if joins_blocks(step):
            placed = {x for x in step.parts if not isinstance(x, Constant | Input | Slice)}
            ranges, count = len(step.parts) - len(placed), size - sum(x.size for x in placed)
            return copy_work(unit * count, target, ranges=ranges) if ranges else Work()
        case Concat():
            repeats = math.prod(step.shape[: step.axis])
            return copy_work(unit * size, target, ranges=len(step.parts), repeats=repeats)
        case Runs():
            return copy_work(unit * size, target, ranges=len(step.runs))
        case Border() if is_v3:
            (blocks, length, inner), count = step.shape, fill_length(step)
            pieces = ceil_div((length - step.x.shape[1]) * inner, count)
            fill = _lookup_work(count, target) if unit == 1 else _layers(v3.Dequantize, Amount(count), target)
            return fill + copy_work(unit * size, target, ranges=blocks + (blocks + 1) * pieces)
        case Border():
            copy = copy_work(unit * size, target, ranges=3, repeats=step.shape[0])
            return copy + _pooled(unit * (size - step.x.size) + HEADER_BYTES)
        case Slice() if is_alias(step):
            return Work()
        case Corners():
            return _layers(v3.KpuRemovePadding, Amount(size), target)
        case Pad() | Trim():
            return _layers(v4.Pad, Amount(size), target)
        case Slice():
            return _layers(v3.QuantizedMaxPool2D if is_v3 else v4.StridedSlice, Amount(size), target)
        case CodedMaxPool():
            return _layers(v3.QuantizedMaxPool2D, Amount(size, math.prod(step.window.size)), target)
        case Transpose() if is_v3:
            return _layers(v3.TensorflowFlatten, Amount(size // step.shape[0]), target, count=step.shape[0])
        case Transpose():
            return _layers(v4.Transpose, Amount(size), target)
        case Nearest():
            return _layers(v3.ResizeNearest if is_v3 else v4.ResizeImage, Amount(size), target)
        case _:
            assert_never(step)


def _arithmetic_work(step: ArithmeticStep, target: Target) -> Work:
    is_v3, size = target.version == 3, step.size
    match step:
        case Pool():
            kind = v3.AveragePool2D if is_v3 else v4.ReduceWindow2D
            return _layers(kind, Amount(size, math.prod(step.window.size)), target)
        case Bilinear():
            return _layers(v4.ResizeImage, Amount(size, slow=True), target)
        case Reduce():
            return _layers(v3.GlobalAveragePool2D if is_v3 else v4.Reduce, Amount(step.x.size), target)
        case Conv():
            tables = FLOAT_BYTES * (step.weights.size + step.bias.size)
            return _layers(v4.Conv2D, Amount(size, step.weights[0].size), target, tables=tables)
        case Dense():
            return _dense_work(step, target)
        case MatMul():
            count, rows, columns = step.shape
            each = Amount(rows * columns, step.a.shape[2], slow=columns == 1)
            return _layers(v4.MatMul, each, target, count=count, tables=FLOAT_BYTES * columns)
        case Clamp():
            return Work() if clamped_chain(step) else clamp_work(step, target)
        case Binary():
            amount = Amount(size, slow=step.a.shape != step.b.shape and not is_v3)
            return _layers(v3.Add if is_v3 else v4.Binary, amount, target)
        case Curve() if is_v3 or step.function.size == 2:
            return _layers(v3.Logistic if is_v3 else v4.Unary, Amount(size), target)
        case Curve():
            # At most half of a formula is constants, of eight bytes each with their alignment.
            return _layers(v4.NnilUnaryMethod, Amount(size), target, tables=8 + 5 * step.function.size)
        case Softmax() if is_v3:
            return _layers(v3.Softmax, Amount(step.shape[1]), target, count=step.shape[0])
        case Softmax():
            return _layers(v4.Softmax, Amount(size), target)
        case L2Normalize():
            return _layers(v3.L2Normalization, Amount(size), target)
        case _:
            assert_never(step)


def _dense_work(step: Dense, target: Target) -> Work:
    (rows, columns), depth = step.shape, step.x.shape[1]
    weights, bias = FLOAT_BYTES * step.weights.size, FLOAT_BYTES * step.bias.size
    if target.version == 3:
        return _layers(v3.FullyConnected, Amount(columns, depth), target, count=rows, tables=weights + bias)
    return _layers(v4.MatMul, Amount(step.size, depth, slow=columns == 1), target, tables=bias) + _pooled(
        weights
    )
