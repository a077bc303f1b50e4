"""What a step costs, in microseconds: its estimated time, plus the target's price for its memory."""

from kpuc.toolchain.chip import MapShape
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Constant, Input
from kpuc.toolchain.ir.moves import Reshape
from kpuc.toolchain.pricing.work import Work, kpu_work, step_work
from kpuc.toolchain.program.crossings import Lookup
from kpuc.toolchain.program.kpu_steps import Geometry, KpuLayer, KpuStep
from kpuc.toolchain.program.program import Program
from kpuc.toolchain.program.steps import element_bytes
from kpuc.toolchain.target import Target

# Working memory is reused, so a byte of it matters less than a byte of the file.
_WORKING_MEMORY_SHARE = 0.25


def program_cost(program: Program) -> float:
    return sum(step_cost(step, program.target, coded=step in program.coded) for step in program.layers)


def program_us(program: Program) -> float:
    """The time alone, with no price on memory or noise."""
    return sum(step_work(step, program.target, coded=step in program.coded).us for step in program.layers)


def step_cost(step: Layer, target: Target, *, coded: bool) -> float:
    in_working_memory = not isinstance(step, KpuStep | Input | Constant | Reshape)
    working_bytes = step.size * element_bytes(coded=coded) * in_working_memory
    noise_us = target.us_per_rounding * step.roundings if isinstance(step, KpuLayer | Lookup) else 0.0
    return _cost(step_work(step, target, coded=coded), target, working_bytes) + noise_us


def layer_cost(
    target: Target, in_shape: MapShape, out_channels: int, kernel: int, *, depthwise: bool = False
) -> float:
    """Of a KPU layer that is not yet built."""
    return _cost(kpu_work(Geometry(in_shape, out_channels, kernel, depthwise), target), target)


def copy_cost(target: Target, shape: MapShape) -> float:
    return layer_cost(target, shape, shape[0], 3, depthwise=True)


def _cost(work: Work, target: Target, working_bytes: int = 0) -> float:
    size_bytes = work.file_bytes + _WORKING_MEMORY_SHARE * working_bytes
    return work.us + target.us_per_layer * work.layers + target.us_per_kib * size_bytes / 1024
