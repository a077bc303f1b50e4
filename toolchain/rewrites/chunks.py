"""Averages maps a few channels at a time, so that they never lie in memory as floats all at once."""

import math
from dataclasses import replace

from kpuc.toolchain.chip import V3_CPU_RUN
from kpuc.toolchain.cpu.forms import viewed
from kpuc.toolchain.ir.arrays import FLOAT_BYTES
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Reduce
from kpuc.toolchain.ir.moves import Concat, slice_axis
from kpuc.toolchain.pricing.work import step_work
from kpuc.toolchain.program.cpu_steps import Dense, behind_reshapes
from kpuc.toolchain.program.crossings import Dequantize
from kpuc.toolchain.program.kpu_steps import KpuStep, Upload
from kpuc.toolchain.program.program import Program

_MOST_CHUNKS = 8
# A smaller chunk saves little more than its two layers add to the file.
_LEAST_CHUNK_BYTES = 2048


def in_chunks(program: Program) -> Program:
    spare_layers = _spare_layers(program)

    def chunked(old: Layer, step: Layer) -> Layer:
        nonlocal spare_layers
        if not _shrinks_rows(step, program) or not _reads_own_floats(old, program):
            return step
        floats = behind_reshapes(step)[-1]
        assert isinstance(floats, Dequantize)
        rows = step.shape[0]
        divisible = rows if floats.runs == 1 else math.gcd(rows, floats.runs)
        most = min(_MOST_CHUNKS, FLOAT_BYTES * floats.size // _LEAST_CHUNK_BYTES, 1 + spare_layers // 2)
        count = max((n for n in range(1, most + 1) if divisible % n == 0), default=1)
        if count == 1:
            return step
        spare_layers -= 2 * (count - 1)
        codes, length = viewed(floats.x, step.inputs[0].shape), rows // count
        parts = []
        for start in range(0, rows, length):
            chunk = slice_axis(codes, 0, range(start, start + length))
            converted = Dequantize(x=chunk, runs=max(floats.runs // count, 1), origin=floats.origin)
            parts.append(replace(step.with_inputs([converted]), tensor=""))
        return Concat(parts=tuple(parts), axis=0, origin=step.origin, tensor=step.tensor)

    return program.rebuilt(chunked)


def _spare_layers(program: Program) -> int:
    """How many CPU layers can be added with no risk of too long a run, wherever they go."""
    if program.target.version == 4:
        return 2 * _MOST_CHUNKS * len(program.layers)
    # An upload is a layer too, and a concat may have to copy its parts.
    used = 0
    for step in program.layers:
        if isinstance(step, KpuStep):
            used += isinstance(step, Upload)
        else:
            work = step_work(step, program.target, coded=step in program.coded)
            used += len(step.parts) if isinstance(step, Concat) else work.layers
    return max(V3_CPU_RUN.most - used, 0)


def _shrinks_rows(step: Layer, program: Program) -> bool:
    if program.target.version == 3:
        return isinstance(step, Reduce)
    return isinstance(step, Dense) and step.shape[1] == 1 < step.x.shape[1]


def _reads_own_floats(step: Layer, program: Program) -> bool:
    """Logits stay whole, since all of them must get the same shift."""
    chain = behind_reshapes(step)
    return type(chain[-1]) is Dequantize and all(program.uses[each] == 1 for each in chain)
