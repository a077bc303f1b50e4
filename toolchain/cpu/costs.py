"""What a step in main memory costs: device time, and bytes of the file."""

import math
from dataclasses import dataclass

from kpuc.toolchain import latency
from kpuc.toolchain.cpu.steps import (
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
from kpuc.toolchain.ir.moves import Concat, Nearest, Pad, Slice, Transpose
from kpuc.toolchain.program.crossings import Dequantize, Download, Lookup, Quantize
from kpuc.toolchain.target import Target

FLOAT_BYTES = 4
_TABLE_BYTES = 256
# By format: a typical layer with its header, and one more source range of a concat.
LAYER_BYTES = {3: 40, 4: 88}
RANGE_BYTES = {3: 8, 4: 20}
_CONVERSION_BYTES = {3: 32, 4: 48}


@dataclass(frozen=True)
class Work:
    us: float = 0.0
    layers: int = 1
    """At most: neighbouring runs with equal grids share a layer."""
    file_bytes: int = 0
    """Without constant operands, which are steps of their own."""
    loops: int = 0
    """How often an inner loop starts. The rates leave this out, but it counts when choosing a form."""
    shipped: bool = True
    """Whether shipped vendor files have this kind of layer."""


def cpu_step_us(step: Layer, target: Target, *, coded: bool) -> float:
    return step_work(step, target, coded=coded).us


def cpu_step_bytes(step: Layer, target: Target, *, coded: bool) -> int:
    return step_work(step, target, coded=coded).file_bytes


def element_bytes(*, coded: bool) -> int:
    return 1 if coded else FLOAT_BYTES


def step_work(step: Layer, target: Target, *, coded: bool) -> Work:
    """Assumes that the parts of a concat can be placed, and that a clamp is its operand's only reader."""
    version, size = target.version, step.size
    v3 = version == 3

    def work(us: float, *, layers: int = 1, data: int = 0, loops: int = 0, shipped: bool = True) -> Work:
        return Work(us, layers, layers * LAYER_BYTES[version] + data, loops + layers, shipped)

    def copies(count: int, *, ranges: int, loops: int) -> Work:
        us = latency.COPY.us(count * element_bytes(coded=coded))
        return work(us, data=ranges * RANGE_BYTES[version], loops=loops, shipped=not v3)

    if isinstance(step, Input) or is_alias(step):
        return Work(layers=0)
    match step:
        case Constant():
            return Work(layers=0, file_bytes=FLOAT_BYTES * size)
        case Download():
            rate = latency.download_rate(version, firmware_uses_dma=target.firmware.downloads_by_dma)
            return Work(rate.us(size), layers=0)
        case Dequantize() if v3:
            return work(latency.DEQUANTIZE_V3.us(size), data=2 * FLOAT_BYTES * (step.runs - 1))
        case Quantize() | Dequantize():
            rate = latency.QUANTIZE if isinstance(step, Quantize) else latency.dequantize_rate(version)
            return Work(rate.us(size), step.runs, step.runs * _CONVERSION_BYTES[version])
        case Lookup():
            return work(latency.QUANTIZE.us(size), data=_TABLE_BYTES, shipped=False)
        case Concat() if joins_blocks(step):
            placed = {x for x in step.parts if not isinstance(x, Constant | Input | Slice)}
            copied = len(step.parts) - len(placed)
            count = size - sum(x.size for x in placed)
            return copies(count, ranges=copied, loops=copied) if copied else Work(layers=0)
        case Concat():
            parts = len(step.parts)
            return copies(size, ranges=parts, loops=parts * math.prod(step.shape[: step.axis]))
        case Runs():
            return copies(size, ranges=len(step.runs), loops=len(step.runs))
        case Border():
            us, loops = latency.COPY.us(size * element_bytes(coded=coded)), 2 * step.shape[0]
            if not v3:
                return work(us, data=(size - step.x.size) * element_bytes(coded=coded), loops=loops)
            us += (latency.QUANTIZE if coded else latency.DEQUANTIZE_V3).us(fill_length(step))
            data = loops * RANGE_BYTES[3] + coded * _TABLE_BYTES
            return work(us, layers=2, data=data, loops=loops, shipped=False)
        case Corners():
            return work(latency.CORNER_COPY.us(size))
        case Pad() | Trim():
            return work(latency.PAD.us(size))
        case Slice():
            return work(latency.REARRANGE.us(size), shipped=v3)
        case Transpose():
            return work(latency.REARRANGE.us(size), layers=step.shape[0] if v3 else 1)
        case Nearest():
            return work(latency.REARRANGE.us(size), shipped=False)
        case Bilinear():
            return work(latency.BILINEAR.us(size), shipped=False)
        case Pool() | CodedMaxPool():
            return work(latency.REDUCE.us(size * math.prod(step.window.size)), shipped=coded or not v3)
        case Reduce():
            return work((latency.MULTIPLY_ADD if v3 else latency.REDUCE).us(step.x.size))
        case Conv():
            us = latency.MULTIPLY_ADD.us(size * step.weights[0].size)
            data = FLOAT_BYTES * (step.weights.size + step.bias.size)
            return work(us, data=data, loops=math.prod(step.shape[:2]))
        case Dense():
            layers = step.shape[0] if v3 else 1
            data = layers * FLOAT_BYTES * (step.weights.size + step.bias.size)
            return work(latency.MULTIPLY_ADD.us(size * step.x.shape[1]), layers=layers, data=data)
        case MatMul():
            layers, _, columns = step.shape
            us = latency.MULTIPLY_ADD.us(size * step.a.shape[2])
            return work(us, layers=layers, data=layers * FLOAT_BYTES * columns)
        case Binary():
            rate = latency.BINARY if step.a.shape == step.b.shape else latency.BROADCAST
            return work(rate.us(size), shipped=not v3)
        case Clamp():
            return Work(layers=0) if clamped_chain(step) else work(latency.BINARY.us(size))
        case Curve():
            unary = step.function.size == 2
            data = 0 if v3 or unary else 4 * step.function.size
            return work(latency.TRANSCENDENTAL.us(size), data=data, shipped=unary)
        case Softmax():
            return work(latency.TRANSCENDENTAL.us(size), layers=step.shape[0] if v3 else 1, shipped=v3)
        case L2Normalize():
            return work(latency.L2_NORMALIZE.us(size), shipped=False)
    raise TypeError(f"{step!r} is no step of the CPU")
