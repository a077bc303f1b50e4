"""Which bytes hold what, and from when to when, worked out from the layers' addresses alone."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from kpuc.emitters.kmodel.ranges import Memory
from kpuc.emitters.kmodel.regions import Region
from kpuc.toolchain.chip import LINE_BYTES, ROWS
from kpuc.validation.steps import Step

INPUT = -1
"""In place of a layer's index: the firmware, before the first layer."""

Role = Literal["input", "output", "kpu", "transfer", "cpu"]


@dataclass(frozen=True, kw_only=True)
class Block:
    """Bytes that are in use from layer `first` to layer `last`, both included."""

    start: int
    stop: int
    first: int
    last: int
    writer: int
    readers: tuple[int, ...] = ()
    role: Role


@dataclass(frozen=True)
class MemoryMap:
    memory: Memory
    start: int
    stop: int
    blocks: tuple[Block, ...]

    @property
    def title(self) -> str:
        return "KPU RAM" if self.memory == Memory.KPU else "Working memory"

    @property
    def unit(self) -> str:
        """What the file's addresses count in this memory."""
        return "line" if self.memory == Memory.KPU else "byte"

    def address_text(self, byte: int) -> str:
        return f"{byte // LINE_BYTES if self.memory == Memory.KPU else byte:,}"

    @property
    def size_bytes(self) -> int:
        return self.stop - self.start


def memory_blocks(
    memory: Memory, steps: Sequence[Step], inputs: Sequence[Region], outputs: Sequence[Region]
) -> tuple[Block, ...]:
    def here(regions: Sequence[Region]) -> list[Region]:
        return [region for region in regions if region.memory == memory and region.size_bytes > 0]

    holders = _Holders()
    for region in here(inputs):
        holders.write(region, INPUT, "input")
    for step in steps:
        for region in here(step.touched_reads):
            for piece in holders.read(region):
                piece.readers[step.index] = None
        for region in here(step.writes):
            holders.write(region, step.index, _role(step, region))
    for region in here(outputs):
        for piece in holders.read(region):
            piece.block = replace(piece.block, role="output", last=len(steps) - 1)
    blocks = (piece.finished() for piece in holders.pieces)
    return tuple(block for block in blocks if block.last >= block.first)


def _role(step: Step, region: Region) -> Role:
    if any(source.in_lines != region.in_lines for source in step.reads):
        return "transfer"
    return "kpu" if region.in_lines else "cpu"


@dataclass
class _Piece:
    block: Block
    readers: dict[int, None] = field(default_factory=dict)

    def finished(self) -> Block:
        return replace(self.block, readers=tuple(self.readers), last=max([self.block.last, *self.readers]))


class _Holders:
    """The pieces that hold each address now, in the order of their addresses."""

    def __init__(self) -> None:
        self.pieces: list[_Piece] = []
        self._held: list[_Piece] = []

    def read(self, region: Region) -> list[_Piece]:
        # A KPU layer may stray into a neighbour by a row, to no effect. No tensor is that short.
        least = ROWS.least * LINE_BYTES if region.in_lines else 1
        return [
            piece
            for piece in self._held[self._overlapping(region)]
            if min(piece.block.stop, region.stop) - max(piece.block.start, region.start)
            >= min(least, piece.block.stop - piece.block.start)
        ]

    def write(self, region: Region, index: int, role: Role) -> None:
        block = Block(start=region.start, stop=region.stop, first=index, last=index, writer=index, role=role)
        hit = self._overlapping(region)
        new = [_Piece(block)]
        if old := self._held[hit]:
            new = [*_rest(old[0], stop=region.start), *new, *_rest(old[-1], start=region.stop)]
        self._held[hit] = new
        self.pieces += new

    def _overlapping(self, region: Region) -> slice:
        return slice(
            bisect_right(self._held, region.start, key=lambda piece: piece.block.stop),
            bisect_left(self._held, region.stop, key=lambda piece: piece.block.start),
        )


def _rest(piece: _Piece, **border: int) -> list[_Piece]:
    """What a write leaves of a piece. It carries on from the piece's end, and counts only if it is read."""
    old = piece.finished()
    start, stop = border.get("start", old.start), border.get("stop", old.stop)
    rest = replace(old, start=start, stop=stop, first=old.last + 1, readers=())
    return [_Piece(rest)] if start < stop else []
