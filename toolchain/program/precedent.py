"""The patterns in a program's steps, by which passes are held to those that the target allows."""

from collections.abc import Iterator

from kpuc.toolchain.chip import PoolType, channels_per_line, lines_per_row
from kpuc.toolchain.ir.arrays import Shape
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.patterns import Pattern, is_large_download, is_unusual_download_pool, is_wide_for_sliding
from kpuc.toolchain.program.crossings import Download
from kpuc.toolchain.program.kpu_steps import KpuLayer, Stack, View
from kpuc.toolchain.program.sheet_steps import Recast
from kpuc.toolchain.target import Target


def step_patterns(step: Layer, target: Target) -> Iterator[Pattern]:
    if isinstance(step, KpuLayer):
        if step.pool == PoolType.MEAN_2:
            yield Pattern.MEAN_POOL
        if step.pool in (PoolType.PICK_LEFT_2, PoolType.PICK_RIGHT_2) and step.x.shape[1] % 2:
            yield Pattern.ODD_HEIGHT
        if step.pool == PoolType.MAX_2_STRIDE_1 and is_wide_for_sliding(step.x.shape[2]):
            yield Pattern.WIDE_SLIDING_POOL
        if target.weights_bits == 16:
            yield Pattern.WIDE_WEIGHTS
        yield from _recasting(step.x.shape, step.geometry.in_shape)
    elif isinstance(step, Download) and target.downloads_by_dma:
        yield from [Pattern.POOLED_DOWNLOAD] * is_unusual_download_pool(step.x.pool)
        yield from [Pattern.LARGE_DOWNLOAD] * is_large_download(*step.shape[1:])
    elif isinstance(step, Recast):
        yield from _recasting(step.x.shape, step.shape)
    elif isinstance(step, Stack):
        yield Pattern.SHARED_TENSOR
    elif isinstance(step, View):
        if len(step.parts) > 1:
            yield Pattern.NEIGHBOURS
        for part, block in zip(step.parts, step.blocks, strict=True):
            found = len(block.channels), len(block.rows), step.shape[2]
            kinds = Pattern.CHANNEL_RANGE, Pattern.ROW_RANGE, Pattern.OTHER_WIDTH
            yield from (kind for kind, n, whole in zip(kinds, found, part.shape, strict=True) if n != whole)


def _recasting(written: Shape, read: Shape) -> Iterator[Pattern]:
    (_, height, width), (_, new_height, new_width) = written, read
    if channels_per_line(new_width) != channels_per_line(width):
        yield Pattern.MERGED_VIEW if new_width > width else Pattern.HALF_LINES
    elif lines_per_row(new_width) != lines_per_row(width):
        yield Pattern.FLAT_VIEW
    if new_height * lines_per_row(new_width) != height * lines_per_row(width):
        yield Pattern.TALL_VIEW
