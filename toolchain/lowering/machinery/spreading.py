"""A map of one cell, such as a gate, spread over the whole planes of another.

A pool that picks every other cell takes the lowest bit off each column's number, and two such results side by
side in a line put a new bit on top. So a column's number is a shift register, and so is a row's.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kpuc.toolchain.chip import LINE_BYTES, ROWS, PoolType, ceil_div, channels_per_line, lines_per_row
from kpuc.toolchain.ir.arrays import Ints
from kpuc.toolchain.lowering.machinery.builder import Builder
from kpuc.toolchain.lowering.machinery.lanes import Chunk, arranged
from kpuc.toolchain.lowering.machinery.linear import scaled
from kpuc.toolchain.lowering.machinery.maps import Map, planes_of
from kpuc.toolchain.lowering.machinery.packing import in_four_rows
from kpuc.toolchain.lowering.machinery.sheets import as_planes, as_sheets, picked
from kpuc.toolchain.lowering.machinery.views import Span, side_by_side
from kpuc.toolchain.program.cells import UNUSED
from kpuc.toolchain.program.kpu_steps import KpuCurved, KpuStep

_SLOTS = 4
# Six picks replace a column's whole number. Two of them drop a cell's other rows, which leaves four bits.
_TILE_GROUPS = 16
_MOST_SPREAD_LINES = 32
_PICK = PoolType.PICK_LEFT_2
_BOTH = np.arange(2)


def spread(b: Builder, cell: Map, like: Map, chunk: Chunk, *, finer: bool = False) -> Sequence[KpuStep]:
    """A tensor in the frame of `like` and its chunk's order, with one value of `cell` all over each plane.

    `cell` has four channels in a line.
    With `finer`, each channel first gets a grid of its own, from which a product gains one too.
    """
    height, width = like.extents
    group, lines = channels_per_line(width), height * lines_per_row(width)
    groups = len(chunk.channels) // group
    order = _source_order(chunk.channels, group)
    tensors = arranged(b, cell, order)
    if finer:
        tensors = [_on_own_grids(b, tensor, cell) for tensor in tensors]
    parts = [Span(tensor, range(tensor.shape[0])) for tensor in tensors]
    sheets, row = in_four_rows(b, side_by_side(b, parts, cell.extents).step, cell.rows.first)
    column, tiles = cell.columns.first, ceil_div(len(order), _SLOTS * _TILE_GROUPS)
    for bit, rows in enumerate((4 * _TILE_GROUPS, 2 * _TILE_GROUPS)):
        source = as_sheets(b, sheets, rows, LINE_BYTES, tiles)
        sheets = picked(b, source, np.arange(tiles).repeat(2), row >> bit & 1, column >> bit & 1, _PICK)
    copies = next(
        (n for n in range(min(lines, _MOST_SPREAD_LINES), ROWS.least - 1, -1) if lines % n == 0), lines
    )
    source = as_sheets(b, sheets, _TILE_GROUPS, LINE_BYTES, tiles)
    tile, down, _, _ = np.indices((tiles, 2, copies, 2))
    sheets = picked(b, source, tile, down, column >> 2 & 1, _PICK)
    # The last two picks meet the bits of the slot. Those that the new layout has no room for number tiles.
    for slot_bit in (None, 0, 1):
        tile_lines = _TILE_GROUPS * copies
        rows = next(n for n in range(min(tile_lines, ROWS.most), 0, -1) if tile_lines % n == 0 and n % 2 == 0)
        tile, across, down, part, half = np.indices((tiles, 2, 2, tile_lines // rows, 2))
        channels = tile * (tile_lines // rows) + part
        source = as_sheets(b, sheets, rows, LINE_BYTES, tiles * tile_lines // rows)
        if slot_bit is None or group >= _SLOTS >> slot_bit:
            across = half if slot_bit is not None else np.full_like(half, column >> 3 & 1)
            picks = [each[:, 0] for each in (channels, down, across)]
        else:
            later = 2 if slot_bit == 0 and group == 1 else 1
            tiles = min(2 * tiles, ceil_div(groups, _TILE_GROUPS * later))
            picks = [each.reshape(-1, *each.shape[2:])[:tiles] for each in (channels, down, across)]
        needed = 2 * ceil_div(groups * copies, rows // 2) if slot_bit == 1 else None
        sheet, row_bit, column_bit = (each.ravel()[:needed] for each in picks)
        sheets = picked(b, source, sheet, row_bit, column_bit, _PICK)
    if copies < lines:
        sheets = picked(
            b, as_sheets(b, sheets, copies, LINE_BYTES, groups), np.arange(groups).repeat(lines // copies)
        )
    used = [*np.flatnonzero(chunk.channels != UNUSED).tolist(), len(chunk.channels) - 1]
    return [as_planes(b, sheets, used, like.rows, like.columns)]


def _on_own_grids(b: Builder, tensor: KpuStep, cell: Map) -> KpuStep:
    planes = planes_of(tensor)
    used = tensor.channels != UNUSED if isinstance(tensor, KpuCurved) else np.ones(len(planes), bool)
    ones = np.ones(len(planes), np.float32)
    (layer,) = scaled(b, replace(cell, planes=planes), ones * used, 0 * ones).tensors
    return layer


def _source_order(channels: Ints, group: int) -> Ints:
    """The channel for each slot of the cell's map, such that `spread` leaves them in this order."""
    padded = np.pad(channels, (0, -len(channels) % (_SLOTS * _TILE_GROUPS)), constant_values=UNUSED)
    # The result's axes, turned into those of the source: tile, group, high bit of the slot, low bit.
    shape, axes = {
        4: ((-1, _TILE_GROUPS, 2, 2), (0, 1, 2, 3)),
        2: ((-1, 2, _TILE_GROUPS, 2), (0, 2, 3, 1)),
        1: ((-1, 2, 2, _TILE_GROUPS), (0, 3, 2, 1)),
    }[group]
    order = padded.reshape(shape).transpose(axes).ravel()
    return np.asarray(order[: _SLOTS * ceil_div(int(np.flatnonzero(order != UNUSED)[-1]) + 1, _SLOTS)])
