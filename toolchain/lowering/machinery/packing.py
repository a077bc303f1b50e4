"""Maps of one cell, as a global pool or a dense layer leaves them, with the junk squeezed out."""

import numpy as np

from kpuc.toolchain.chip import LINE_BYTES, ROWS, PoolType, ceil_div
from kpuc.toolchain.ir.arrays import Ints
from kpuc.toolchain.lowering.machinery.builder import Builder
from kpuc.toolchain.lowering.machinery.sheets import as_sheets, picked, picked_at_once
from kpuc.toolchain.program.kpu_steps import KpuLayer, KpuStep

_SLOTS = 4
_PICK = PoolType.PICK_LEFT_2


def in_four_rows(b: Builder, x: KpuStep, row: int) -> tuple[KpuStep, int]:
    """Merged sheets of four rows, one for each group, and the row in which they hold that `row` of `x`."""
    groups, height = ceil_div(x.shape[0], _SLOTS), x.shape[1]
    sheets = as_sheets(b, x, ROWS.least, LINE_BYTES)
    if height == ROWS.least:
        return sheets, row
    channels, rows = np.divmod(np.arange(groups) * height + row, ROWS.least)
    sheets, goal = picked(b, sheets, channels), int(rows.min() + rows.max()) // 2
    while (down := np.sign(rows - goal)).any():
        sheets, rows = picked(b, sheets, np.arange(groups), down), rows - down
    return sheets, goal


def packed(b: Builder, x: KpuStep, row: int, column: int, least_bytes: int) -> tuple[KpuLayer, Ints]:
    """A layer whose result holds little but one cell of each channel; and where each of them is.

    Four picks narrow a line to its four cells. Two of them drop the other rows, and two deal out the groups.
    """
    sheets, row = in_four_rows(b, x, row)
    groups = ceil_div(x.shape[0], _SLOTS)
    tiles = ceil_div(groups, ROWS.most // ROWS.least)
    depth = max(ceil_div(groups, 4 * tiles), ceil_div(least_bytes, 4 * tiles * _SLOTS), ROWS.least)
    sheets = as_sheets(b, sheets, 16 * depth, LINE_BYTES, tiles)
    for bit in (0, 1):
        sheets = picked(b, sheets, np.arange(tiles), row >> bit & 1, column >> bit & 1, _PICK)
    for bit in (2, 3):
        channels, down = np.indices((sheets.shape[0], 2))
        sheets = layer = picked_at_once(b, sheets, channels, down, column >> bit & 1, _PICK)
    group, slot = np.divmod(np.arange(x.shape[0]), _SLOTS)
    tile, group = np.divmod(group, 4 * depth)
    sheet = (tile * 2 + group % 2) * 2 + group // 2 % 2
    return layer, (sheet * depth + group // 4) * _SLOTS + slot
