"""Makes the views' demands on addresses consistent: a tensor has only one neighbour on each side."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from kpuc.toolchain.chip import COLUMNS, KPU_LINES, tensor_lines
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.lowering.machinery.builder import Builder
from kpuc.toolchain.lowering.machinery.copies import plain_copy
from kpuc.toolchain.program.kpu_steps import Block, KpuStep, Stack, View
from kpuc.toolchain.program.program import Program
from kpuc.toolchain.program.sheet_steps import Recast
from kpuc.toolchain.target import Target

# A row of neighbours moves as one, so a long one leaves the allocator no room.
_MOST_CHAIN_LINES = KPU_LINES // 3


def with_consistent_views(program: Program) -> Program:
    """Where two views want different neighbours for a tensor, the later one reads a copy."""
    chains = _Chains()
    copies: dict[tuple[KpuStep, range], KpuStep] = {}
    retried: set[int] = set()

    def place(_: Layer, step: Layer) -> Layer:
        if not isinstance(step, View) or isinstance(step, Stack):
            return step
        while (index := _conflict(step, chains)) is not None:
            if (part := step.parts[index], step.blocks[index].channels) not in copies or index in retried:
                copies[part, step.blocks[index].channels] = _copy(step, index, program.target)
            retried.add(index)
            step = _with_part(step, index, copies[part, step.blocks[index].channels])
        retried.clear()
        chains.link(tuple(map(_written, step.parts)))
        return step

    return program.rebuilt(place)


def _written(part: KpuStep) -> KpuStep:
    return part.x if isinstance(part, Recast) else part


def _conflict(view: View, chains: "_Chains") -> int | None:
    for index, part in enumerate(view.parts[:-1]):
        if tensor_lines(*_written(part).shape) > tensor_lines(*part.shape):
            return index  # Its last sheet ends in junk, where its neighbour would have to be.
    return chains.conflict(tuple(map(_written, view.parts)))


class _Chains:
    def __init__(self) -> None:
        self._next: dict[KpuStep, KpuStep] = {}
        self._previous: dict[KpuStep, KpuStep] = {}

    def conflict(self, parts: tuple[KpuStep, ...]) -> int | None:
        """A part that cannot lie where the row needs it."""
        pairs = list(pairwise(parts))
        if all(self._next.get(first) is second for first, second in pairs):
            return None
        for index, (first, second) in enumerate(pairs):
            if self._next.get(first, second) is not second:
                return index
            if self._previous.get(second, first) is not first:
                return index + 1
        before, after = list(_walk(self._previous, parts[0])), list(_walk(self._next, parts[-1]))
        too_long = sum(tensor_lines(*x.shape) for x in (*before, *parts, *after)) > _MOST_CHAIN_LINES
        if parts[0] in after or (too_long and after):
            return len(parts) - 1
        return 0 if too_long and before else None

    def link(self, parts: tuple[KpuStep, ...]) -> None:
        for first, second in pairwise(parts):
            self._next[first], self._previous[second] = second, first


def _walk(links: dict[KpuStep, KpuStep], start: KpuStep) -> Iterator[KpuStep]:
    while start in links:
        start = links[start]
        yield start


def _copy(view: View, index: int, target: Target) -> KpuStep:
    part, block = view.parts[index], view.blocks[index]
    _, height, width = part.shape
    source = part
    # An upload leaves out the junk columns that a layer needs.
    if len(block.channels) < part.shape[0] or width < COLUMNS.least:
        dims = (len(block.channels), height, max(width, COLUMNS.least))
        source = View(parts=(part,), blocks=(Block(block.channels, range(height)),), dims=dims)
    b = Builder(target, KPU_LINES)
    b.origin = _written(part).origin
    return plain_copy(b, source)


def _with_part(view: View, index: int, copy: KpuStep) -> View:
    parts, blocks = list(view.parts), list(view.blocks)
    parts[index] = copy
    blocks[index] = replace(blocks[index], channels=range(len(blocks[index].channels)))
    return replace(view, parts=tuple(parts), blocks=tuple(blocks))
