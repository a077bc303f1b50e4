"""A stride of two along one axis alone, within KPU RAM.

A pool that picks halves both. But keeping both phases of the other axis only rotates the bits of its cells'
numbers, and further picks take them the rest of the way round.
"""

from collections.abc import Callable

import numpy as np

from kpuc.toolchain.chip import LINE_BYTES, PoolType, ceil_div, channels_per_line, lines_per_row, tensor_lines
from kpuc.toolchain.lowering.machinery.builder import Builder, Unavailable
from kpuc.toolchain.lowering.machinery.frames import Axis
from kpuc.toolchain.lowering.machinery.maps import Map, Plane
from kpuc.toolchain.lowering.machinery.sheets import as_planes, as_sheets, picked, rotated
from kpuc.toolchain.lowering.machinery.views import side_by_side, span_over
from kpuc.toolchain.program.kpu_steps import KpuStep

_COLUMN_BITS = 6
_PICK = PoolType.PICK_LEFT_2


def with_halved_rows(b: Builder, x: Map) -> Map:
    """Of a map of even height."""
    row_lines = lines_per_row(x.columns.extent)
    if row_lines.bit_count() > 1:
        raise Unavailable("the KPU cannot stride over the rows alone of a map of this width")
    line_bits, tile = row_lines.bit_length() - 1, 1 << _COLUMN_BITS

    def thinned(source: KpuStep) -> KpuStep:
        tiles = ceil_div(tensor_lines(*source.shape), tile)
        sheets = as_sheets(b, rotated(b, source, tiles, tile, line_bits), tile, LINE_BYTES, tiles)
        channels, across = np.indices((tiles, 2))
        sheets = picked(b, sheets, channels, x.rows.first % 2, across, _PICK)
        return rotated(b, sheets, tiles, tile // 2, _COLUMN_BITS - 1 - line_bits)

    return _tensor_by_tensor(b, x, x.rows.halved(), x.columns.filled("junk"), thinned)


def with_halved_columns(b: Builder, x: Map) -> Map:
    """Of a map of even width. Where a line then has room for more channels, the new slots stay empty."""
    height, width = x.extents
    if lines_per_row(width // 2) > 1:
        raise Unavailable("the KPU cannot stride over the columns alone of so wide a map")
    group, tile = channels_per_line(width), 2 << _COLUMN_BITS

    def thinned(source: KpuStep) -> KpuStep:
        tiles = ceil_div(ceil_div(source.shape[0], group) * height, tile)
        number, down, slot = np.indices((tiles, 2, channels_per_line(width // 2)))
        channels = np.where(slot < group, number * group + slot, -1)
        sheets = picked(
            b, as_sheets(b, source, tile, width, tiles), channels, down, x.columns.first % 2, _PICK
        )
        return rotated(b, sheets, tiles, tile, _COLUMN_BITS)

    return _tensor_by_tensor(b, x, x.rows.filled("junk"), x.columns.halved(), thinned)


def _tensor_by_tensor(
    b: Builder, x: Map, rows: Axis, columns: Axis, work: Callable[[KpuStep], KpuStep]
) -> Map:
    group, new_group = channels_per_line(x.columns.extent), channels_per_line(columns.extent)
    new: dict[Plane, Plane] = {}
    for tensor, channels in x.tensors.items():
        source = side_by_side(b, [span_over(b, tensor, channels)], x.extents)
        positions = (divmod(source.position(Plane(tensor, channel)), group) for channel in channels)
        places = [line * new_group + slot for line, slot in positions]
        result = as_planes(b, work(source.step), places, rows, columns)
        new |= {Plane(tensor, c): Plane(result, at) for c, at in zip(channels, places, strict=True)}
    return x.moved(new, rows, columns)
