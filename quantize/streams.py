"""Running a program step by step on many samples, within a memory budget."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from threadpoolctl import threadpool_limits

from kpuc.toolchain.ir.arrays import FLOAT_BYTES, Array
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.program.program import Program

_BUFFER_ELEMENTS = 1024


@contextmanager
def steady_arithmetic() -> Iterator[None]:
    """BLAS adds in an order that depends on its thread count. Junk cells may hold any number."""
    with threadpool_limits(1), np.errstate(all="ignore"):
        # numpy copies a broadcast operand whose rows are shorter than its buffer. `errstate` restores it.
        np.setbufsize(_BUFFER_ELEMENTS)
        yield


def run_steps(
    program: Program, inputs: Sequence[Array], compute: Callable[[Layer, Sequence[Array]], Array]
) -> None:
    """Give `compute` each step with its operands' results. An input's one operand is what feeds it."""
    fed: dict[Layer, Array] = dict(zip(program.inputs, inputs, strict=True))
    live: dict[Layer, Array] = {}
    waiting = program.uses.copy()
    for step in program.layers:
        live[step] = compute(step, [fed.pop(step)] if step in fed else [live[x] for x in step.inputs])
        for x in step.inputs:
            waiting[x] -= 1
            if not waiting[x]:
                del live[x]


def peak_bytes(program: Program, *, code_bytes: int) -> int:
    """The most that `run_steps` holds for one sample, if each code takes this many bytes."""
    sizes = {x: x.size * (code_bytes if x in program.coded else FLOAT_BYTES) for x in program.layers}
    waiting = program.uses.copy()
    live, peak = 0, 1
    for step in program.layers:
        live += sizes[step]
        peak = max(peak, live)
        for x in step.inputs:
            waiting[x] -= 1
            live -= 0 if waiting[x] else sizes[x]
    return peak
