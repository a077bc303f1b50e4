"""A program in the allocator's terms: which steps need memory of their own, and which only name some."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby
from typing import NamedTuple

from kpuc.allocator.solver.problem import Span, Step, Tensor, Tie
from kpuc.toolchain.chip import ceil_div, channels_per_line, lines_per_row, round_up, tensor_lines
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Binary, Constant, Curve, Input
from kpuc.toolchain.ir.moves import Concat, Reshape, Slice
from kpuc.toolchain.program.cpu_steps import (
    Border,
    FusedClamp,
    fill_length,
    first_element,
    is_alias,
    joins_blocks,
)
from kpuc.toolchain.program.crossings import CodedInput, Dequantize, Download, Lookup
from kpuc.toolchain.program.kpu_steps import KpuLayer, KpuStep, Upload, View
from kpuc.toolchain.program.program import Program
from kpuc.toolchain.program.sheet_steps import Recast
from kpuc.toolchain.program.steps import element_bytes

MAIN, KPU = 0, 1
WORD_BYTES = 8
# A concat made of more tensors than this is copied into the next, which keeps nested ones linear.
_MOST_NESTED = 256


class Held(NamedTuple):
    """A span of a tensor, and how far into a step's result it lies."""

    offset: int
    span: Span


@dataclass(frozen=True)
class Place:
    """Where a step's result lies: `size` bytes or lines, from `offset` after the start of `anchor`."""

    anchor: int
    offset: int
    size: int
    contents: Sequence[Held]
    """In ascending order."""

    def part(self, start: int, stop: int) -> "Place":
        contents = []
        first = max(bisect_right(self.contents, start, key=lambda held: held.offset) - 1, 0)
        for index in range(first, bisect_right(self.contents, stop, key=lambda held: held.offset)):
            offset, (tensor, low, high) = self.contents[index]
            begin, end = max(offset, start), min(offset + high - low, stop)
            if begin < end:
                contents.append(Held(begin - start, Span(tensor, low + begin - offset, low + end - offset)))
        match contents:
            case [Held(0, Span(tensor, low, high))] if high - low == stop - start:
                # It lies in one tensor, which its reader therefore does not tie to the others.
                return Place(tensor, low, stop - start, contents)
        return Place(self.anchor, self.offset + start, stop - start, contents)

    def contents_at(self, offset: int) -> Iterator[Held]:
        return (Held(held.offset + offset, held.span) for held in self.contents)

    @property
    def spans(self) -> tuple[Span, ...]:
        return tuple(held.span for held in self.contents)


@dataclass(frozen=True, eq=False, kw_only=True)
class Job:
    """Something that the runtime does. It becomes one layer of the kmodel, or a few in a row."""

    step: Layer
    out: int
    """The tensor that it writes."""
    needs: Step
    copied: tuple[Layer, ...] = ()
    """If any, the job is only to copy these, one after another, on behalf of `step`."""
    extra: int | None = None
    """A second tensor: a KPU layer's download, or what the first of two CPU layers writes."""


class Storage:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.tensors: list[Tensor] = []
        self.ties: list[Tie] = []
        self.jobs: list[Job] = []
        self.places: dict[Layer, Place] = {}
        """For every step but the constants. A coded input that the runtime uploads has its upload's."""
        self._v3 = program.target.version == 3
        self._spilling: set[int] = set()
        self._pinned: set[int] = set()
        for step in program.layers:
            if step not in self.places and not isinstance(step, Constant):
                self.places[step] = (
                    self._in_kpu_ram(step) if isinstance(step, KpuStep) else self._in_main(step)
                )
        self.outputs = [self._output(x) for x in program.outputs]

    def size_bytes(self, step: Layer) -> int:
        return step.size * element_bytes(coded=step in self.program.coded)

    def _new(self, memory: int, size: int, alignment: int = 1) -> Place:
        self.tensors.append(Tensor(memory, size, alignment))
        tensor = len(self.tensors) - 1
        return Place(tensor, 0, size, [Held(0, Span(tensor, 0, size))])

    def _new_for(self, step: Layer, size: int) -> Place:
        return self._new(MAIN, size, element_bytes(coded=step in self.program.coded))

    def _add_job(
        self, step: Layer, out: Place, *, copied: Sequence[Layer] = (), extra: int | None = None
    ) -> None:
        sources = [self.places[x] for x in copied or step.inputs if not isinstance(x, Constant)]
        needs = Step(
            name=repr(step.origin[0]) if step.origin else type(step).__name__,
            writes=(out.anchor,) if extra is None else (out.anchor, extra),
            reads=tuple(span for source in sources for span in source.spans),
            touches=() if copied else self._touches(step),
            spills=(self._spill(extra),) if extra is not None and extra in self._spilling else (),
            in_place=self._v3 and not copied and isinstance(step, Binary | Curve | Lookup),
        )
        self.jobs.append(Job(step=step, out=out.anchor, needs=needs, copied=tuple(copied), extra=extra))

    def _touches(self, step: Layer) -> tuple[Span, ...]:
        if isinstance(step, KpuLayer):
            skipped = 0
        elif self._v3 and isinstance(step, Slice):
            # The layer is given its first element's address, with the whole operand's shape.
            skipped = first_element(step)
        else:
            return ()
        source = self.places[step.x]
        return (Span(source.anchor, source.offset + skipped, source.offset + skipped + source.size),)

    def _spill(self, tensor: int) -> Span:
        size = self.tensors[tensor].size
        return Span(tensor, size, round_up(size, WORD_BYTES))

    def _in_kpu_ram(self, step: KpuStep) -> Place:
        if isinstance(step, View):
            return self._view(step)
        if isinstance(step, Recast):
            whole, lines = self.places[step.x], tensor_lines(*step.shape)
            return replace(whole.part(step.first, min(step.first + lines, whole.size)), size=lines)
        out = self._new(KPU, tensor_lines(*step.shape))
        downloads = [reader for reader in self.program.readers[step] if isinstance(reader, Download)]
        if not downloads:
            self._add_job(step, out)
            return out
        copy = self._new(MAIN, step.size, WORD_BYTES if self._v3 else 1)
        if self._v3 and step.size % WORD_BYTES:
            self._spilling.add(copy.anchor)
        self.places |= dict.fromkeys(downloads, copy)
        self._add_job(step, out, extra=copy.anchor)
        return out

    def _view(self, view: View) -> Place:
        _, height, width = view.shape
        group, row_lines = channels_per_line(width), lines_per_row(width)
        anchor = self._new(KPU, 0).anchor
        contents: list[Held] = []
        for part, block in zip(view.parts, view.blocks, strict=True):
            part_rows = part.shape[1]
            start = (block.channels.start // group * part_rows + block.rows.start) * row_lines
            lines = ((ceil_div(len(block.channels), group) - 1) * part_rows + len(block.rows)) * row_lines
            offset = (block.to_channel // group * height + block.to_row) * row_lines
            source = self.places[part].part(start, start + lines)
            self.ties.append(Tie(source.anchor, anchor, offset - source.offset))
            contents += source.contents_at(offset)
        return Place(anchor, 0, tensor_lines(*view.shape), sorted(contents))

    def _in_main(self, step: Layer) -> Place:
        if isinstance(step, Input):
            return self._input(step)
        if isinstance(step, Reshape | Slice) and is_alias(step) and not isinstance(step.x, Constant):
            skipped = first_element(step) if isinstance(step, Slice) else 0
            start = skipped * element_bytes(coded=step in self.program.coded)
            return self.places[step.x].part(start, start + self.size_bytes(step))
        if isinstance(step, Concat) and joins_blocks(step):
            return self._concat(step)
        if isinstance(step, FusedClamp):
            return self.places[step.x]
        out, extra = self._new_for(step, self.size_bytes(step)), None
        if self._v3 and isinstance(step, Border):
            extra = self._new_for(step, fill_length(step) * self.size_bytes(step) // step.size).anchor
        if not self._v3 and isinstance(step, Dequantize) and step.has_short_runs:
            extra = self._new_for(step, self.size_bytes(step)).anchor
        if self._v3 and isinstance(step, Slice):
            # Beside its operand in a concat, it would lie in what it touches.
            self._pinned.add(out.anchor)
        self._add_job(step, out, extra=extra)
        return out

    def _input(self, step: Input) -> Place:
        match self.program.readers[step]:
            case [Upload() as upload] if isinstance(step, CodedInput) and (
                self._v3 or upload.shape == step.shape[1:]
            ):
                self.places[upload] = self._new(KPU, tensor_lines(*upload.shape))
                return self.places[upload]
        place = self._new(MAIN, self.size_bytes(step), WORD_BYTES)
        self._pinned.add(place.anchor)
        return place

    def _concat(self, step: Concat) -> Place:
        """Parts are written in place where they can be. The others are copied."""
        offsets = [0, *accumulate(map(self.size_bytes, step.parts))]
        anchor, size = self._new(MAIN, 0).anchor, offsets.pop()
        parts = [
            (x, offset, self._claim(x, offset, size)) for x, offset in zip(step.parts, offsets, strict=True)
        ]
        placed: list[tuple[Place, int]] = []
        for claimed, run in groupby(parts, key=lambda part: part[2]):
            sources, starts, _ = zip(*run, strict=True)
            if claimed:
                placed += [(self.places[x], start) for x, start in zip(sources, starts, strict=True)]
            else:
                placed.append((self._new_for(step, sum(map(self.size_bytes, sources))), starts[0]))
                self._pinned.add(placed[-1][0].anchor)
                self._add_job(step, placed[-1][0], copied=sources)
        self.ties += [Tie(place.anchor, anchor, offset) for place, offset in placed]
        alignment = max(self.tensors[place.anchor].alignment for place, _ in placed)
        self.tensors[anchor] = Tensor(MAIN, size, alignment)
        if placed[-1][0].anchor in self._spilling:
            self._spilling.add(anchor)
        return Place(
            anchor, 0, size, [held for place, offset in placed for held in place.contents_at(offset)]
        )

    def _claim(self, part: Layer, offset: int, total: int) -> bool:
        """Whether a part can lie at this offset of a concat. It can then lie in no other."""
        if isinstance(part, Constant):
            return False
        place = self.places[part]
        whole = self.tensors[place.anchor]
        if (
            place.anchor in self._pinned
            or place.size != whole.size
            or offset % whole.alignment
            or (place.anchor in self._spilling and offset + place.size < total)
            or len(place.contents) > _MOST_NESTED
        ):
            return False
        self._pinned.add(place.anchor)
        return True

    def _output(self, step: Layer) -> Place:
        """An output lies in working memory, and a file has a layer even where the model has none."""
        if not isinstance(step, Constant) and (self.jobs or self._v3):
            return self.places[step]
        out = self._new_for(step, self.size_bytes(step))
        self._add_job(step, out, copied=[step])
        return out
