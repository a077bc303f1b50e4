"""The last things that each format needs of a program."""

from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Constant
from kpuc.toolchain.program.cpu_steps import Clamp, FusedClamp, clamped_chain
from kpuc.toolchain.program.program import Inexpressible, Program


def with_fused_clamps(program: Program) -> Program:
    """A v4 node does the clamp that follows it, unless something else reads its result."""

    def fused(old: Layer, step: Layer) -> Layer:
        chain = clamped_chain(old) if isinstance(old, Clamp) else []
        if isinstance(step, Clamp) and chain and all(program.uses[each] == 1 for each in chain):
            return FusedClamp(x=step.x, function=step.function, origin=step.origin, tensor=step.tensor)
        return step

    return program.rebuilt(fused)


def without_constants(program: Program) -> Program:
    """Refuses a v3 program that still has one."""
    for step in program.layers:
        if isinstance(step, Constant):
            raise Inexpressible(step, 3, "it is a constant, and the format has none")
    return program
