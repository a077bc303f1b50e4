"""Changing where a map lies in its physical map, and what surrounds it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest

from kpuc.toolchain.chip import KPU_LINES, ROWS, PoolType, tensor_lines
from kpuc.toolchain.lowering.machinery.builder import Builder, Unavailable
from kpuc.toolchain.lowering.machinery.copies import pooled, slid, stacked
from kpuc.toolchain.lowering.machinery.downloads import download
from kpuc.toolchain.lowering.machinery.frames import Axis, narrowest, same_layout, slides
from kpuc.toolchain.lowering.machinery.maps import Map
from kpuc.toolchain.lowering.machinery.tall import relaid
from kpuc.toolchain.lowering.machinery.thinning import with_halved_columns, with_halved_rows
from kpuc.toolchain.lowering.machinery.uploads import require_size, upload
from kpuc.toolchain.patterns import Pattern

# Up to this many slides always beat the other ways. Past the second figure they never do.
_FEW_SLIDES = 8
_MOST_SLIDES = 64


def reframed(b: Builder, x: Map, rows: Axis, columns: Axis) -> Map:
    """The map in another frame with the same steps. The two axes may not ask for different fills."""
    require_size(rows, columns)
    in_place = x.rows.extent == rows.extent and _can_resize(b, x.columns, columns)
    if in_place and _distance(x, rows, columns) <= _FEW_SLIDES:
        return _slid_to(b, x, rows, columns)

    def by_rows() -> Map:
        moved = x
        if not _can_resize(b, x.columns, columns):
            if x.columns.stop > columns.extent and x.columns.first - columns.first <= _FEW_SLIDES:
                moved = _slid_to(
                    b, x, x.rows.filled("junk"), x.columns.moved_to(min(x.columns.first, columns.first))
                )
            moved = relaid(b, moved, columns.extent)
        if x.rows.extent != rows.extent or abs(x.rows.first - rows.first) > _FEW_SLIDES:
            moved = _with_height(b, moved, rows)
        if _distance(moved, rows, columns) > _MOST_SLIDES:
            raise Unavailable("the map lies too far from its place")
        return _slid_to(b, moved, rows, columns)

    def through_main_memory() -> Map:
        # Cells between those of a pending stride travel too.
        whole, goal = x.framed(_unstrided(x.rows), _unstrided(x.columns)), map(_unstrided, (rows, columns))
        uploaded = upload(b, download(b, whole), *goal)
        if not x.is_compact:
            return uploaded.framed(rows, columns)
        return _slid_to(b, uploaded, rows, columns)

    return b.cheapest_or_crossing(by_rows, through_main_memory, x)


def in_best_frame(b: Builder, x: Map, work: Callable[[Map], Map]) -> Map:
    """The work done on the map as it lies or, if it was cropped from a much larger one, in a tight frame."""
    if not (_is_loose(x.rows) or _is_loose(x.columns)):
        return work(x)
    rows, columns = (
        Axis(max(ROWS.least, axis.span), axis.moved_to(0).valid) if _is_loose(axis) else axis.filled("junk")
        for axis in (x.rows, narrowest(x.columns) if b.may(Pattern.OTHER_WIDTH) else x.columns)
    )
    return b.cheapest_map(lambda: work(reframed(b, x, rows, columns)), lambda: work(x))


def compact(b: Builder, x: Map) -> Map:
    """The map with its pending strides applied."""
    if x.is_compact:
        return x
    return b.cheapest_or_crossing(lambda: compact_on_kpu(b, x), lambda: upload(b, download(b, x)), x)


def compact_on_kpu(b: Builder, x: Map) -> Map:
    while not x.is_compact:
        ways = [partial(_halved, b, x)]
        if x.rows.step % 2 != x.columns.step % 2:
            ways.append(partial(_thinned, b, x))
        x = b.cheapest_map(*ways)
    return x


def _halved(b: Builder, x: Map) -> Map:
    x, pool, row_offset = ready_to_pick(b, x)
    return pooled(b, x, pool, x.rows.halved(), x.columns.halved(), row_offset=row_offset)


def _thinned(b: Builder, x: Map) -> Map:
    """Halves the one axis whose stride is even."""
    rows, columns = x.rows.filled("junk"), x.columns.filled("junk")
    if rows.step % 2:
        return with_halved_columns(b, reframed(b, x, rows, columns.ready_to_halve(even=True)))
    return with_halved_rows(b, reframed(b, x, rows.ready_to_halve(even=True), columns))


def ready_to_pick(b: Builder, x: Map) -> tuple[Map, PoolType, int]:
    """A map whose stride a 1×1 layer can halve, with that layer's pool and the row where it starts to read.

    No pool picks odd rows, so for those the layer reads from one row later.
    """
    if not (x.rows.can_halve and x.columns.can_halve):
        raise Unavailable("the KPU strides only by powers of two")
    rows, columns = ready_to_halve(b, x.rows, x.columns)
    if rows.first % 2 and not b.may(Pattern.ROW_RANGE):
        rows = rows.moved_to(rows.first - 1)
    return reframed(b, x, rows.filled("junk"), columns.filled("junk")), pick_pool(columns), rows.first % 2


def ready_to_halve(b: Builder, rows: Axis, columns: Axis) -> tuple[Axis, Axis]:
    # No shipped file strides over an odd width.
    return rows.ready_to_halve(even=not b.may(Pattern.ODD_HEIGHT)), columns.ready_to_halve(even=True)


def pick_pool(columns: Axis) -> PoolType:
    return PoolType.PICK_RIGHT_2 if columns.first % 2 else PoolType.PICK_LEFT_2


def in_one_frame(b: Builder, maps: Sequence[Map]) -> Sequence[Map]:
    """Equally large maps, with their cells in the same places."""
    if len({_places(x) for x in maps}) > 1:
        maps = [compact(b, x) for x in maps]
        frames = list({_places(x): x for x in maps}.values())
        if len(frames) > 1:
            maps = b.cheapest(
                [partial(_all_reframed, b, maps, goal) for goal in frames],
                lambda result: [tensor for x in result for tensor in x.tensors],
            )
    return maps


def joined(b: Builder, maps: Sequence[Map]) -> Map:
    """The channels of equally large maps as one map."""
    maps = in_one_frame(b, maps)
    return Map(
        tuple(plane for x in maps for plane in x.planes),
        _common([x.rows for x in maps]),
        _common([x.columns for x in maps]),
        exclusive=all(x.exclusive for x in maps),
    )


def joined_rows(b: Builder, maps: Sequence[Map]) -> Map:
    """Maps with equal channels and columns, one below the other."""
    maps = [compact(b, x) for x in maps]
    rows, columns = Axis.holding(sum(x.rows.length for x in maps)), maps[0].columns.filled("junk")
    require_size(rows, columns)
    if tensor_lines(len(maps[0].planes), rows.extent, columns.extent) > KPU_LINES // 2:
        raise Unavailable("the joined map would crowd KPU RAM")
    strips, top = [], 0
    for x in maps:
        if problem := ROWS.violation(x.rows.length):
            raise Unavailable(f"a part has {problem}")
        x = reframed(b, x, x.rows.filled("junk"), columns)
        strips.append((x, x.rows.valid, top))
        top += x.rows.length
    return stacked(b, strips, rows)


def zero_padded(b: Builder, x: Map, pads: Sequence[tuple[int, int]]) -> Map:
    if not any(map(any, pads)):
        return x
    x = compact(b, x)
    inner, outer = [], []
    for axis, (before, after) in zip((x.rows, x.columns), pads, strict=True):
        length = before + axis.length + after
        extent = max(length, axis.extent)
        inner.append(Axis(extent, range(before, before + axis.length), "zero"))
        outer.append(Axis(extent, range(length), "zero"))
    return reframed(b, x, *inner).framed(*outer)


def _is_loose(axis: Axis) -> bool:
    return axis.extent - axis.span > _FEW_SLIDES


def _distance(x: Map, rows: Axis, columns: Axis) -> int:
    goal = columns.resized(max(columns.extent, x.columns.stop))
    return max(len(slides(x.rows, rows)), len(slides(x.columns.resized(goal.extent), goal)))


def _places(x: Map) -> tuple[Axis, Axis]:
    return x.rows.filled("junk"), x.columns.filled("junk")


def _all_reframed(b: Builder, maps: Sequence[Map], goal: Map) -> Sequence[Map]:
    return [reframed(b, x, *_places(goal)) for x in maps]


def _common(axes: Sequence[Axis]) -> Axis:
    return axes[0] if len(set(axes)) == 1 else axes[0].filled("junk")


def _unstrided(axis: Axis) -> Axis:
    return replace(axis, valid=range(axis.first, axis.stop))


def _can_resize(b: Builder, columns: Axis, goal: Axis) -> bool:
    return columns.extent == goal.extent or (
        b.may(Pattern.OTHER_WIDTH) and same_layout(columns.extent, goal.extent)
    )


def _with_height(b: Builder, x: Map, goal: Axis) -> Map:
    """Copy the rows into a map of the goal's height, as near their place as a layer's least height allows."""
    count = max(ROWS.least, x.rows.span)
    top = min(x.rows.first, x.rows.extent - count)
    to_row = min(max(top + goal.first - x.rows.first, 0), goal.extent - count)
    rows = x.rows.moved_to(x.rows.first + to_row - top)
    return stacked(b, [(x, range(top, top + count), to_row)], replace(rows, extent=goal.extent))


def _slid_to(b: Builder, x: Map, rows: Axis, columns: Axis) -> Map:
    if x.columns.stop > columns.extent:  # Out of the columns that will be cropped.
        x = _slid_to(b, x, x.rows.filled("junk"), x.columns.moved_to(columns.first))
    x = x.framed(x.rows, x.columns.resized(columns.extent))
    moves = slides(x.rows, rows), slides(x.columns, columns)
    fill = rows.fill if rows.fill != "junk" else columns.fill
    for offset in zip_longest(*moves, fillvalue=0):
        x = slid(b, x, offset, fill)
    return x.framed(rows, columns) if any(moves) else x
