"""Maps pooled, or put in another line layout, on tall views: a small layer for any number of channels."""

from collections.abc import Callable

import numpy as np

from kpuc.toolchain.chip import LINE_BYTES, PoolType, ceil_div, channels_per_line, slot_bytes
from kpuc.toolchain.ir.arrays import Ints
from kpuc.toolchain.lowering.machinery.builder import Builder, Unavailable
from kpuc.toolchain.lowering.machinery.frames import Axis
from kpuc.toolchain.lowering.machinery.maps import Map, Plane
from kpuc.toolchain.lowering.machinery.sheets import as_planes, as_sheets, blended, picked, sheet_rows
from kpuc.toolchain.lowering.machinery.views import side_by_side, span_over
from kpuc.toolchain.program.kpu_steps import KpuStep

_Work = Callable[[KpuStep], KpuStep]


def tall_pooled(b: Builder, x: Map, pool: PoolType, rows: Axis, columns: Axis, row_offset: int = 0) -> Map:
    """The result has `rows` and `columns`. A window that reaches below a plane would see the next one."""
    stays_inside = x.rows.extent % 2 == 0 if pool.stride == 2 else rows.stop < x.rows.extent
    if not stays_inside or pool.kind == "mean" or (rows.fill, columns.fill) != ("junk", "junk"):
        raise Unavailable("its windows would cross from plane to plane")
    return _sheet_by_sheet(
        b, x, rows, columns, lambda sheets: picked(b, sheets, np.arange(sheets.shape[0]), row_offset, 0, pool)
    )


def halved_by_mean(b: Builder, x: Map, *, ties_up: bool = True, roundings: float = 0.0) -> Map:
    """The means of 2×2 cells, of a compact map with even sides."""
    axes = x.rows, x.columns
    if any(axis.length % 2 or axis != axis.ready_to_halve(even=True) for axis in axes):
        raise Unavailable("its sides are odd, or too short to halve")
    # The pool picks even cells, so each window lies on the side of them where its pair is.
    down, across = ((-1, 0) if axis.first % 2 else (0, 1) for axis in axes)
    rows, columns = (
        Axis(axis.extent // 2, range(ceil_div(axis.first, 2), ceil_div(axis.stop, 2))) for axis in axes
    )

    def means(sheets: KpuStep) -> KpuStep:
        taps = [(c, c, y, x, 1) for c in range(sheets.shape[0]) for y in down for x in across]
        divisors = np.full(sheets.shape[0], 4)
        return blended(
            b,
            sheets,
            np.array(taps),
            divisors,
            PoolType.PICK_LEFT_2,
            ties_up=ties_up,
            roundings=roundings / len(x.tensors),
        )

    return _sheet_by_sheet(b, x, rows, columns, means)


def relaid(b: Builder, x: Map, width: int) -> Map:
    """The map in the line layout of another width, where both have one line in a row."""
    old, new = slot_bytes(x.columns.extent), slot_bytes(width)
    if max(old, new) > LINE_BYTES or x.columns.stop > width:
        raise Unavailable("a wide map cannot change its line layout in KPU RAM")
    # Both layouts are read as the narrower, in which a wider slot's first part is the plane.
    slot = min(old, new)

    def moved(sheets: KpuStep) -> KpuStep:
        parts = as_sheets(b, sheets, sheets.shape[1], slot)
        channels = np.full((sheets.shape[0], new // slot), -1)
        channels[:, 0] = np.arange(sheets.shape[0]) * (old // slot)
        return picked(b, parts, channels)

    return _sheet_by_sheet(b, x, x.rows.filled("junk"), x.columns.resized(width).filled("junk"), moved)


def _sheet_by_sheet(b: Builder, x: Map, rows: Axis, columns: Axis, work: _Work) -> Map:
    """`work` makes one sheet from each, in order, in the result's line layout."""
    height, width = x.extents
    group, new_group = channels_per_line(width), channels_per_line(columns.extent)
    new: dict[Plane, Plane] = {}
    for tensor, channels in x.tensors.items():
        source = side_by_side(b, [span_over(b, tensor, channels)], x.extents)
        groups, multiple = ceil_div(source.channels, group), ceil_div(new_group, group)
        depth = sheet_rows(groups, height, multiple) // height
        sheets = as_sheets(b, source.step, depth * height, width)
        places = _places(
            np.array([source.position(Plane(tensor, c)) for c in channels]), group, new_group, depth
        )
        result = as_planes(b, work(sheets), places.tolist(), rows, columns)
        new |= {Plane(tensor, c): Plane(result, at) for c, at in zip(channels, places.tolist(), strict=True)}
    return x.moved(new, rows, columns)


def _places(channels: Ints, group: int, new_group: int, depth: int) -> Ints:
    """Where planes end up when sheets that are `depth` planes tall go from one layout to another."""
    line_group, slot = np.divmod(channels, group)
    stack, level = np.divmod(line_group, depth)
    new_stack, new_slot = np.divmod(stack * group + slot, new_group)
    return np.asarray((new_stack * depth + level) * new_group + new_slot)
