"""Finds where a layer reads KPU RAM otherwise than as one whole tensor, by who last wrote each line."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kpuc.emitters.kmodel.ranges import Memory
from kpuc.emitters.kmodel.regions import Region
from kpuc.toolchain.chip import KPU_LINES, LINE_BYTES, channels_per_line, lines_per_row, tensor_lines
from kpuc.toolchain.patterns import Pattern
from kpuc.validation.steps import Step

_NOBODY = -1


class _Tensor(NamedTuple):
    line: int
    channels: int
    rows: int
    columns: int

    @property
    def lines(self) -> slice:
        return slice(self.line, self.line + tensor_lines(self.channels, self.rows, self.columns))

    @property
    def group(self) -> int:
        return channels_per_line(self.columns)

    @property
    def group_lines(self) -> int:
        return tensor_lines(1, self.rows, self.columns)


def view_patterns(inputs: Sequence[Region], steps: Sequence[Step]) -> Iterator[tuple[Pattern, int]]:
    """Each with the index of the layer that reads."""
    written: list[_Tensor] = []
    writers = np.full(KPU_LINES, _NOBODY)

    def write(regions: Sequence[Region]) -> None:
        for tensor in _tensors(regions):
            writers[tensor.lines] = len(written)
            written.append(tensor)

    write(inputs)
    for step in steps:
        for read in _tensors(step.reads):
            numbers = [number for number in np.unique(writers[read.lines]) if number != _NOBODY]
            # What is left of a tensor that has been overwritten is junk.
            whole = [number for number in numbers if (writers[written[number].lines] == number).all()]
            parts = [written[number] for number in whole or numbers]
            if len(parts) > 1:
                is_stacked = any(part.lines.stop - part.line < read.group_lines for part in parts)
                yield Pattern.SHARED_TENSOR if is_stacked else Pattern.NEIGHBOURS, step.index
            for part in parts:
                yield from ((pattern, step.index) for pattern in _differences(part, read, len(parts) == 1))
        write(step.writes)


def _tensors(regions: Sequence[Region]) -> Iterator[_Tensor]:
    for region in regions:
        if region.memory == Memory.KPU and region.in_lines:
            channels, rows, columns = region.shape[-3:]
            lines = tensor_lines(channels, rows, columns)
            for line in range(region.start // LINE_BYTES, region.stop // LINE_BYTES, lines):
                yield _Tensor(line, channels, rows, columns)


def _differences(written: _Tensor, read: _Tensor, is_alone: bool) -> Iterator[Pattern]:
    """A part that a view only runs into, and does not begin or hold, is junk to it and says nothing."""
    starts_inside, ends_inside = written.line >= read.line, written.lines.stop <= read.lines.stop
    if not is_alone and starts_inside and not ends_inside and written.group_lines != read.group_lines:
        return
    if written.group != read.group:
        yield Pattern.MERGED_VIEW if read.group < written.group else Pattern.HALF_LINES
    elif lines_per_row(written.columns) != lines_per_row(read.columns):
        yield Pattern.FLAT_VIEW
    elif written.columns != read.columns:
        yield Pattern.OTHER_WIDTH
    offset = (read.line - written.line) % written.group_lines
    if written.group_lines == read.group_lines:
        if offset:
            yield Pattern.ROW_RANGE
        elif written.group == read.group and (
            written.channels != read.channels if is_alone else not (starts_inside and ends_inside)
        ):
            yield Pattern.CHANNEL_RANGE
    elif read.channels <= read.group and offset + read.group_lines <= written.group_lines:
        yield Pattern.ROW_RANGE
    elif (is_alone or written.channels > written.group) and lines_per_row(written.columns) == lines_per_row(
        read.columns
    ):
        yield Pattern.TALL_VIEW
