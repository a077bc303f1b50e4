"""Makes the views' demands on addresses consistent: a tensor has only one neighbour on each side."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from kpuc.toolchain.chip import KPU_LINES, tensor_lines
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.lowering.machinery.copies import plain_copy
from kpuc.toolchain.program.kpu_steps import Block, KpuStep, Stack, View
from kpuc.toolchain.program.program import Program

# A row of neighbours moves as one, so a long one leaves the allocator no room.
_MOST_CHAIN_LINES = KPU_LINES // 3


def with_consistent_views(program: Program) -> Program:
    """Where two views want different neighbours for a tensor, the later one reads a copy."""
    chains = _Chains()

    def place(_: Layer, step: Layer) -> Layer:
        if not isinstance(step, View) or isinstance(step, Stack):
            return step
        while (index := chains.conflict(step.parts)) is not None:
            step = _with_copy(step, index)
        chains.link(step.parts)
        return step

    return program.rebuilt(place)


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


def _with_copy(view: View, index: int) -> View:
    part, block = view.parts[index], view.blocks[index]
    _, height, width = part.shape
    source = part
    if len(block.channels) < part.shape[0]:
        dims = (len(block.channels), height, width)
        source = View(parts=(part,), blocks=(Block(block.channels, range(height)),), dims=dims)
    parts, blocks = list(view.parts), list(view.blocks)
    parts[index] = plain_copy(source, part.origin)
    blocks[index] = replace(block, channels=range(len(block.channels)))
    return replace(view, parts=tuple(parts), blocks=tuple(blocks))
