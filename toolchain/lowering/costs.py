"""What a step costs: its estimated time, plus a price on the memory that it takes."""

from kpuc.toolchain import latency
from kpuc.toolchain.chip import round_up
from kpuc.toolchain.cpu.costs import element_bytes, step_work
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Constant, Input
from kpuc.toolchain.ir.moves import Reshape
from kpuc.toolchain.program.crossings import CodedInput, Download
from kpuc.toolchain.program.kpu_steps import Halves, KpuLayer, Upload, View
from kpuc.toolchain.program.program import Program
from kpuc.toolchain.target import Target

# A layer's header, descriptor and activation table, with the padding that aligns them.
_LAYER_BYTES = 384
_NORM_BYTES = 8
# Working memory is reused, so a byte of it matters less than a byte of the file.
_WORKING_MEMORY_SHARE = 0.25


def program_cost(program: Program) -> float:
    return sum(step_cost(step, program.target, coded=step in program.coded) for step in program.layers)


def step_cost(step: Layer, target: Target, *, coded: bool) -> float:
    match step:
        case View() | Halves() | Input() | Reshape():
            return 0.0
        case Constant():
            return _price(element_bytes(coded=False) * step.size, target)
        case KpuLayer():
            channels, height, width = step.x.shape
            return layer_cost(
                target, (channels, height, width), step.shape[0], step.kernel, depthwise=step.depthwise
            )
        case Upload(corner=True):
            return latency.CORNER_COPY.us(step.shape[0])
        case Upload():
            rate = latency.input_rate if isinstance(step.x, CodedInput) else latency.upload_rate
            return rate(target.version, step.shape[2]).us(step.size)
        case Download():
            by_dma = target.firmware.downloads_by_dma
            time_us = latency.download_rate(target.version, firmware_uses_dma=by_dma).us(step.size)
            return time_us + _price(_WORKING_MEMORY_SHARE * step.size, target)
    working_bytes = _WORKING_MEMORY_SHARE * step.size * element_bytes(coded=coded)
    work = step_work(step, target, coded=coded)
    return work.us + _price(work.file_bytes + working_bytes, target)


def layer_cost(
    target: Target, in_shape: tuple[int, int, int], out_channels: int, kernel: int, *, depthwise: bool = False
) -> float:
    weight_bytes = out_channels * (1 if depthwise else in_shape[0]) * kernel**2 * target.weight_bytes
    cycles = latency.kpu_cycles(
        in_shape=in_shape, out_channels=out_channels, depthwise=depthwise, weight_bytes=weight_bytes
    )
    file_bytes = _LAYER_BYTES + round_up(weight_bytes, 128) + round_up(_NORM_BYTES * out_channels, 128)
    return latency.kpu_layer_us(cycles, target.version) + _price(file_bytes, target)


def copy_cost(target: Target, shape: tuple[int, int, int]) -> float:
    return layer_cost(target, shape, shape[0], 3, depthwise=True)


def _price(size_bytes: float, target: Target) -> float:
    return target.us_per_kib * size_bytes / 1024
