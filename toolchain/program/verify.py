"""Checks a Program against the chip's limits and its own rules. A fault here is a bug in a pass."""

from collections.abc import Iterator

from kpuc.toolchain.chip import (
    CHANNELS,
    COLUMNS,
    ROWS,
    WEIGHT_LOADS,
    ceil_div,
    channels_per_line,
    channels_per_load,
    slot_bytes,
)
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Constant
from kpuc.toolchain.ir.moves import Concat, Move
from kpuc.toolchain.program.cpu_steps import joins_blocks
from kpuc.toolchain.program.crossings import Dequantize, Download, Lookup
from kpuc.toolchain.program.kpu_steps import KpuConv, KpuLayer, KpuStep, Upload, View
from kpuc.toolchain.program.precedent import step_patterns
from kpuc.toolchain.program.program import Program
from kpuc.toolchain.program.steps import NamingStep, V3Step, V4Step


def program_faults(program: Program) -> Iterator[str]:
    for step in program.layers:
        for fault in _step_faults(step, program):
            yield f"{step!r} {fault}"
    for name, output in zip(program.output_names, program.outputs, strict=True):
        if output in program.coded:
            yield f"output '{name}' is not in floats"


def _step_faults(step: Layer, program: Program) -> Iterator[str]:
    target = program.target
    is_placed = isinstance(step, Concat) and joins_blocks(step)
    if not is_placed and not isinstance(step, NamingStep | (V3Step if target.version == 3 else V4Step)):
        yield f"is no step of kmodel v{target.version}"
    yield from _operand_faults(step, program)
    if isinstance(step, KpuLayer):
        yield from _layer_faults(step, target.weight_bytes)
    if isinstance(step, View):
        yield from _view_faults(step)
    for pattern in step_patterns(step, target):
        if pattern not in target.patterns:
            yield f"{pattern.value}, which the target does not allow"


def _operand_faults(step: Layer, program: Program) -> Iterator[str]:
    reads_lines = isinstance(step, KpuStep | Download) and not isinstance(step, Upload)
    reads_codes = isinstance(step, KpuStep | Download | Dequantize | Lookup)
    reads_codes |= isinstance(step, Move) and step in program.coded
    for x in step.inputs:
        if isinstance(x, KpuStep) != reads_lines:
            yield f"reads {x!r} in the wrong memory"
        elif (x in program.coded) != reads_codes and not (isinstance(x, Constant) and not x.size):
            yield f"needs {'codes' if reads_codes else 'floats'}, and reads {x!r}"


def _layer_faults(step: KpuLayer, weight_bytes: int) -> Iterator[str]:
    (channels, height, width), out_channels, kernel, depthwise = step.geometry
    per_load = channels_per_load(in_channels=channels, kernel=kernel, weight_bytes=weight_bytes)
    measures = (
        *((CHANNELS, count) for count in (channels, out_channels)),
        *((ROWS, rows) for rows in (height, height // step.pool.stride)),
        *((COLUMNS, columns) for columns in (width, width // step.pool.stride)),
        (WEIGHT_LOADS, 1 if depthwise else ceil_div(out_channels, max(per_load, 1))),
    )
    yield from (f"has {fault}" for limit, found in measures if (fault := limit.violation(found)))
    if depthwise and step.pool:
        yield "pools in a depthwise layer"
    if depthwise and (channels == 1 or channels % channels_per_line(width)):
        yield "is depthwise, without whole groups of several channels"
    if depthwise and out_channels != channels:
        yield "changes the number of channels in a depthwise layer"
    if isinstance(step, KpuConv) and step.weights.shape != step.geometry.weights_shape:
        yield "has weights that do not fit its input"


def _view_faults(view: View) -> Iterator[str]:
    _, height, width = view.shape
    group = channels_per_line(width)
    for part, block in zip(view.parts, view.blocks, strict=True):
        if slot_bytes(part.shape[2]) != slot_bytes(width):
            yield f"has another line layout than {part!r}"
        if block.channels.start % group or block.to_channel % group:
            yield "cuts through a group of channels"
        if len(block.channels) > group and part.shape[1] != height:
            yield f"takes several groups from {part!r}, which has another height"
