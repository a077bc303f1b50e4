"""Finds outputs that depend on bytes that nothing wrote, by following such bytes through the file.

Reading them is no fault in itself: zero weights, pooling and crops drop them, and sound files rely on that.
The addresses and descriptors must have passed their own checks.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from enum import IntFlag

import numpy as np

from kpuc.emitters.kmodel import v3
from kpuc.emitters.kmodel.model import Kmodel, KpuConv, layer_label
from kpuc.emitters.kmodel.ranges import Memory
from kpuc.emitters.kmodel.regions import Region, input_regions, output_regions
from kpuc.toolchain.chip import KPU_RAM_BYTES, LINE_BYTES, MAIN_RAM_BYTES, channels_per_line, slot_bytes
from kpuc.toolchain.ir.arrays import Array
from kpuc.validation.dependence import COPIES_BYTES, spread
from kpuc.validation.problems import Problem
from kpuc.validation.steps import Step

_MOST_FOLLOWED_BYTES = 4 * MAIN_RAM_BYTES


class _Junk(IntFlag):
    """Why a byte's value is undefined."""

    COMPUTED = 1
    """From other junk."""
    NEVER_WRITTEN = 2
    SLACK = 4
    OVERRUN = 8
    LEFT_OUT = 16
    """By MaixPy's download."""


_CAUSES = {
    _Junk.NEVER_WRITTEN: ("unwritten", "bytes that nothing wrote"),
    _Junk.SLACK: ("unwritten", "the slack of a KPU layer's output, which nothing wrote"),
    _Junk.OVERRUN: ("overrun", "bytes that an 8-byte overrun destroyed"),
}
_EVERY_FIRMWARE = _Junk.NEVER_WRITTEN | _Junk.SLACK | _Junk.OVERRUN


class JunkFlow:
    def __init__(self, model: Kmodel, steps: Sequence[Step]) -> None:
        self._steps = steps
        self._inputs, self._outputs = input_regions(model), output_regions(model)
        regions = [*self._inputs, *self._outputs, *(r for step in steps for r in step.reads + step.writes)]
        main = (r.touched_stop for r in regions if r.memory == Memory.MAIN and r.size_bytes)
        self._main_bytes = max(main, default=0)

    def problems(self) -> Iterator[Problem]:
        if self._main_bytes > _MOST_FOLLOWED_BYTES:
            message = "The working memory is far larger than the chip's, so its bytes were not followed."
            yield Problem("warning", "unwritten", message, "Use a smaller model or input for a board.")
        elif self._spoilt_output(_EVERY_FIRMWARE) is not None:
            for cause in _CAUSES:
                if (output := self._spoilt_output(cause)) is not None:
                    yield self._blame(cause, output)

    def short_download_matters(self) -> bool:
        """Whether an output depends on the last byte of a download that MaixPy leaves out."""
        return self._main_bytes > _MOST_FOLLOWED_BYTES or self._spoilt_output(_Junk.LEFT_OUT) is not None

    def _blame(self, cause: _Junk, output: int) -> Problem:
        check, junk = _CAUSES[cause]
        first = bisect_left(
            range(len(self._steps)), True, key=lambda last: self._spoilt_output(cause, last) is not None
        )
        reader = self._steps[first] if first < len(self._steps) else None
        if reader:
            output = self._spoilt_output(cause, first) or 0
        if cause == _Junk.OVERRUN:
            victims = reader.reads if reader else self._outputs[output : output + 1]
            culprit = next(step for step in reversed(self._steps[:first]) if _overruns(step, victims))
            victim = layer_label(first, reader.layer) if reader else f"output {output}"
            return culprit.error(check, f"the 8-byte overrun destroys bytes that {victim} needs")
        if reader:
            return reader.error(check, f"the result depends on {junk}, and reaches output {output}")
        return Problem("error", check, f"Output {output} holds {junk}.")

    def _spoilt_output(self, causes: _Junk, last_reader: int | None = None) -> int | None:
        """The first output that such junk reaches, counting only what layers up to `last_reader` pick up."""
        memories = _Memories(self._main_bytes)
        for region in self._inputs:
            memories.write(region, None)
        counted = int(causes | _Junk.COMPUTED)
        for step in self._steps:
            _follow(step, memories, counted)
            if step.index == last_reader:
                counted = int(_Junk.COMPUTED)
        spoilt = (memories.read(region, counted) is not None for region in self._outputs)
        return next((index for index, found in enumerate(spoilt) if found), None)


def has_short_download(step: Step) -> bool:
    """MaixPy's v3 download takes one byte too few from a map whose width is a multiple of 64."""
    downloads = isinstance(step.layer, v3.KpuConv) and step.layer.downloads
    return downloads and step.writes[0].shape[-1] % LINE_BYTES == 0


def _overruns(step: Step, victims: Sequence[Region]) -> bool:
    return any(
        out.memory == victim.memory and max(out.stop, victim.start) < min(out.touched_stop, victim.stop)
        for out in step.writes
        for victim in victims
    )


class _Memories:
    """One _Junk value for each byte, or 0. Marks are boolean arrays, or None where there are none."""

    def __init__(self, main_bytes: int) -> None:
        sizes = {Memory.MAIN: main_bytes, Memory.KPU: KPU_RAM_BYTES}
        self._bytes = {name: np.full(size, _Junk.NEVER_WRITTEN, np.uint8) for name, size in sizes.items()}

    def fill(self, memory: Memory, start: int, stop: int, junk: _Junk) -> None:
        self._bytes[memory][start:stop] = junk

    def read(self, region: Region, counted: int, *, by_byte: bool = False) -> Array | None:
        if region.memory == Memory.CONSTANTS or not region.size_bytes:
            return None
        if region.in_lines:
            cells = self._slots(region)
            found = cells.reshape(len(cells), -1, *region.shape[-2:])[:, : region.shape[-3]] & counted
        else:
            found = self._bytes[region.memory][region.start : region.stop] & counted
        if not found.any():
            return None
        if by_byte:
            return found.astype(bool).reshape(*region.shape[:-1], -1)
        return found.view(f"u{region.dtype.itemsize}").astype(bool).reshape(region.shape)

    def write(self, region: Region, marks: Array | None, *, corner: bool = False) -> None:
        """Leaves the slack alone. With `corner`, only cell (0, 0) of each channel is written."""
        if not region.size_bytes:
            return
        if not region.in_lines:
            target = self._bytes[region.memory][region.start : region.stop]
            if marks is None:
                target[:] = 0
            else:
                target.reshape(marks.size, -1)[:] = marks.reshape(-1, 1)
            return
        slots = self._slots(region)[..., :1, :1] if corner else self._slots(region)
        batch, _, group, height, width = slots.shape
        for slot in range(group):
            channels = len(range(slot, region.shape[-3], group))
            part = 0 if marks is None else marks.reshape(batch, -1, height, width)[:, slot::group]
            slots[:, :channels, slot] = part

    def _slots(self, region: Region) -> Array:
        """A view with the axes image, group, channel within the group, row and column."""
        height, width = region.shape[-2:]
        group = channels_per_line(width)
        lines = self._bytes[Memory.KPU][region.start : region.stop]
        images = region.count // (region.shape[-3] * height * width)
        return lines.reshape(images, -1, height, group, slot_bytes(width)).swapaxes(2, 3)[..., :width]


def _follow(step: Step, memories: _Memories, counted: int) -> None:
    marks = _result_marks(step, memories, counted)
    out = step.writes[0]
    if isinstance(step.layer, KpuConv):
        # Nobody knows whether the KPU spares the rest of the lines that it writes.
        memories.fill(out.memory, out.start, out.stop, _Junk.SLACK)
    for region in step.writes:
        memories.write(region, marks, corner=isinstance(step.layer, v3.KpuAddPadding))
        if region.overrun_bytes:
            memories.fill(region.memory, region.stop, region.touched_stop, _Junk.OVERRUN)
    if counted & _Junk.LEFT_OUT and has_short_download(step):
        memories.fill(Memory.MAIN, step.writes[1].stop - 1, step.writes[1].stop, _Junk.LEFT_OUT)


def _result_marks(step: Step, memories: _Memories, counted: int) -> Array | None:
    by_byte = isinstance(step.layer, COPIES_BYTES)
    found = [memories.read(region, counted, by_byte=by_byte) for region in step.reads]
    if not step.writes[0].size_bytes or all(marks is None for marks in found):
        return None

    def shape(region: Region) -> tuple[int, ...]:
        return (*region.shape[:-1], region.shape[-1] * (region.dtype.itemsize if by_byte else 1))

    inputs = [np.zeros(shape(r), bool) if m is None else m for r, m in zip(step.reads, found, strict=True)]
    out_shape = shape(step.reads[0] if isinstance(step.layer, v3.KpuAddPadding) else step.writes[0])
    return np.broadcast_to(spread(step.layer, inputs, out_shape), out_shape)
