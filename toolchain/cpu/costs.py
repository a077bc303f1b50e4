"""What a step in main memory costs: device time, and bytes of the file."""

import math
from dataclasses import dataclass, replace

from kpuc.toolchain import latency
from kpuc.toolchain.chip import ceil_div, round_up
from kpuc.toolchain.firmwares import Version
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
from kpuc.toolchain.ir.moves import Concat, Move, Nearest, Pad, Slice, Transpose
from kpuc.toolchain.program.cpu_steps import (
    Border,
    Clamp,
    CodedMaxPool,
    Corners,
    Dense,
    L2Normalize,
    Runs,
    Trim,
    clamped_chain,
    fill_length,
    is_alias,
    joins_blocks,
)
from kpuc.toolchain.program.crossings import Dequantize, Download, Lookup, Quantize
from kpuc.toolchain.target import Target

_TABLE_BYTES = 256
BINARY_BODY_BYTES = 112
HEADER_BYTES = 8
"""Of each layer. Bodies are padded to a multiple of it too."""


@dataclass(frozen=True)
class Work:
    us: float = 0.0
    layers: int = 1
    """At most: neighbouring runs with equal grids share a layer."""
    file_bytes: int = 0
    """At most. Constant operands are steps of their own."""
    pooled_bytes: int = 0
    """How much of that lies in v4's pool of constants."""
    loops: int = 0
    """How often an inner loop starts. The rates leave this out, but it counts when choosing a form."""
    shipped: bool = True
    """Whether shipped vendor files have this kind of layer."""


def element_bytes(*, coded: bool) -> int:
    return 1 if coded else FLOAT_BYTES


def copy_work(size_bytes: int, version: Version, *, ranges: int, loops: int, pooled: int = 0) -> Work:
    body = 12 + 8 * ranges if version == 3 else 28 + 20 * ranges
    return _work(latency.COPY.us(size_bytes), body, pooled=pooled, loops=loops, shipped=version == 4)


def _work(
    us: float, body: int, *, layers: int = 1, pooled: int = 0, loops: int = 0, shipped: bool = True
) -> Work:
    """`body` is the bytes of each layer, as emitters/kmodel/v3.py and v4.py lay them out."""
    pooled = round_up(pooled, HEADER_BYTES)
    file_bytes = layers * (HEADER_BYTES + round_up(body, HEADER_BYTES)) + pooled
    return Work(us, layers, file_bytes, pooled, loops + layers, shipped)


def step_work(step: Layer, target: Target, *, coded: bool) -> Work:
    """Assumes that the parts of a concat can be placed, and that a clamp is its operand's only reader."""
    v3, size = target.version == 3, step.size
    if isinstance(step, Input) or is_alias(step):
        return Work(layers=0)
    match step:
        case Constant():
            return _work(0, 0, layers=0, pooled=FLOAT_BYTES * size)
        case Download():
            rate = latency.download_rate(target.version, firmware_uses_dma=target.firmware.downloads_by_dma)
            return Work(rate.us(size), layers=0)
        case Dequantize() if v3:
            return _work(latency.DEQUANTIZE_V3.us(size), 24 if step.runs == 1 else 20 + 8 * step.runs)
        case Quantize() | Dequantize():
            rate = latency.QUANTIZE if isinstance(step, Quantize) else latency.DEQUANTIZE_V4
            return _work(rate.us(size), 24 if v3 else 40, layers=step.runs)
        case Lookup():
            body, pooled = (16 + _TABLE_BYTES, 0) if v3 else (48, _TABLE_BYTES)
            return _work(latency.QUANTIZE.us(size), body, pooled=pooled, shipped=False)
        case Pool() | CodedMaxPool():
            us = latency.REDUCE.us(size * math.prod(step.window.size))
            return _work(us, 64 if v3 else 104, shipped=coded or not v3)
        case Move():
            return _move_work(step, target.version, element_bytes(coded=coded))
    return _float_work(step, v3=v3)


def _move_work(step: Move, version: Version, unit: int) -> Work:
    v3, size = version == 3, step.size
    match step:
        case Concat() if joins_blocks(step):
            placed = {x for x in step.parts if not isinstance(x, Constant | Input | Slice)}
            ranges, count = len(step.parts) - len(placed), size - sum(x.size for x in placed)
            return copy_work(unit * count, version, ranges=ranges, loops=ranges) if ranges else Work(layers=0)
        case Concat():
            loops = len(step.parts) * math.prod(step.shape[: step.axis])
            return copy_work(unit * size, version, ranges=len(step.parts), loops=loops)
        case Runs():
            return copy_work(unit * size, version, ranges=len(step.runs), loops=len(step.runs))
        case Border() if v3:
            blocks, length, inner = step.shape
            pieces = ceil_div((length - step.x.shape[1]) * inner, fill_length(step))
            ranges = blocks + (blocks + 1) * pieces
            copy = copy_work(unit * size, version, ranges=ranges, loops=ranges)
            rate, body = (latency.QUANTIZE, 16 + _TABLE_BYTES) if unit == 1 else (latency.DEQUANTIZE_V3, 24)
            fill = _work(rate.us(fill_length(step)), body)
            return replace(copy, us=copy.us + fill.us, layers=2, file_bytes=copy.file_bytes + fill.file_bytes)
        case Border():
            pooled = unit * (size - step.x.size) + HEADER_BYTES
            return copy_work(unit * size, version, ranges=3, loops=2 * step.shape[0], pooled=pooled)
        case Corners():
            return _work(latency.CORNER_COPY.us(size), 16)
        case Pad() | Trim():
            return _work(latency.PAD.us(size), 88)
        case Slice():
            return _work(latency.REARRANGE.us(size), 60 if v3 else 116, shipped=v3)
        case Transpose():
            return _work(latency.REARRANGE.us(size), 24 if v3 else 64, layers=step.shape[0] if v3 else 1)
        case Nearest():
            return _work(latency.REARRANGE.us(size), 36 if v3 else 64, shipped=False)
    raise TypeError(f"{step!r} is no step of the CPU")


def _float_work(step: Layer, *, v3: bool) -> Work:
    size = step.size
    match step:
        case Bilinear():
            return _work(latency.BILINEAR.us(size), 64, shipped=False)
        case Reduce():
            return _work((latency.MULTIPLY_ADD if v3 else latency.REDUCE).us(step.x.size), 20 if v3 else 72)
        case Conv():
            us = latency.MULTIPLY_ADD.us(size * step.weights[0].size)
            body = 104 + FLOAT_BYTES * (step.weights.size + step.bias.size)
            return _work(us, body, loops=math.prod(step.shape[:2]))
        case Dense():
            us = latency.MULTIPLY_ADD.us(size * step.x.shape[1])
            weights, bias = FLOAT_BYTES * step.weights.size, FLOAT_BYTES * step.bias.size
            return (
                _work(us, 24 + weights + bias, layers=step.shape[0])
                if v3
                else _work(us, 68 + bias, pooled=weights)
            )
        case MatMul():
            layers, _, columns = step.shape
            return _work(
                latency.MULTIPLY_ADD.us(size * step.a.shape[2]), 68 + FLOAT_BYTES * columns, layers=layers
            )
        case Clamp() if clamped_chain(step):
            return Work(layers=0)
        case Binary() | Clamp():
            rate = latency.BINARY if len({x.shape for x in step.inputs}) == 1 else latency.BROADCAST
            return _work(rate.us(size), 20 if v3 else BINARY_BODY_BYTES, shipped=not v3)
        case Curve():
            unary = step.function.size == 2
            # At most half of a formula is constants, of eight bytes each with their alignment.
            body = 16 if v3 else 36 if unary else 40 + 5 * step.function.size
            return _work(latency.TRANSCENDENTAL.us(size), body, shipped=unary)
        case Softmax():
            us = latency.TRANSCENDENTAL.us(size)
            return _work(us, 16, layers=step.shape[0]) if v3 else _work(us, 44, shipped=False)
        case L2Normalize():
            return _work(latency.L2_NORMALIZE.us(size), 16, shipped=False)
    raise TypeError(f"{step!r} is no step of the CPU")
