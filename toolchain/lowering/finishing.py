"""The last things that each format needs of a program."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from kpuc.toolchain.ir.arrays import Ints
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Constant
from kpuc.toolchain.ir.moves import Concat
from kpuc.toolchain.patterns import MOST_DMA_DOWNLOADS, MOST_KPU_LAYERS, Pattern
from kpuc.toolchain.program.cpu_steps import Clamp, FusedClamp, Runs, clamped_chain, joins_blocks
from kpuc.toolchain.program.crossings import Download
from kpuc.toolchain.program.kpu_steps import KpuLayer
from kpuc.toolchain.program.program import Inexpressible, Program

_ALIGNMENT = 8


def with_fused_clamps(program: Program) -> Program:
    """A v4 node does the clamp that follows it, unless something else reads its result."""

    def fused(old: Layer, step: Layer) -> Layer:
        chain = clamped_chain(old) if isinstance(old, Clamp) else []
        if isinstance(step, Clamp) and chain and all(program.uses[each] == 1 for each in chain):
            return FusedClamp(x=step.x, function=step.function, origin=step.origin, tensor=step.tensor)
        return step

    return program.rebuilt(fused)


def with_direct_runs(program: Program) -> Program:
    """Parts that are out of alignment cannot be written into their concat, so its runs read them instead."""

    def direct(old: Layer, step: Layer) -> Layer:
        match step:
            case Runs(parts=(Concat() as joined,)) if (
                joins_blocks(joined) and program.uses[old.inputs[0]] == 1
            ):
                starts = np.cumsum([0, *(x.size for x in joined.parts)])
                if old in program.coded and (starts[:-1] % _ALIGNMENT).any():
                    return replace(step, parts=joined.parts, runs=_cut_at(starts, step.runs))
        return step

    return program.rebuilt(direct)


def _cut_at(starts: Ints, runs: Ints) -> Ints:
    return np.array(
        [
            (part, low - start, high - low)
            for _, first, count in runs.tolist()
            for part, (start, stop) in enumerate(pairwise(starts.tolist()))
            if (low := max(first, start)) < (high := min(first + count, stop))
        ]
    )


def within_counts(program: Program) -> Program:
    """Refuses a program with more DMA downloads or KPU layers than public files, if its target does."""
    target = program.target
    limits = (
        (Pattern.MANY_DOWNLOADS, Download, MOST_DMA_DOWNLOADS if target.downloads_by_dma else None),
        (Pattern.MANY_LAYERS, KpuLayer, MOST_KPU_LAYERS),
    )
    for pattern, kind, most in limits:
        steps = [step for step in program.layers if isinstance(step, kind)]
        if most is not None and len(steps) > most and pattern not in target.patterns:
            reason = f"this build avoids a file that {pattern.value}"
            raise Inexpressible(steps[most], target.version, reason, pattern)
    return program


def without_constants(program: Program) -> Program:
    """Refuses a v3 program that still has one."""
    for step in program.layers:
        if isinstance(step, Constant):
            raise Inexpressible(step, 3, "it is a constant, and the format has none")
    return program
