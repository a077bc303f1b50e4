"""Layers that pass codes through unchanged: to slide a map, to pool it, or to move its rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate

import numpy as np

from kpuc.toolchain.chip import (
    CHANNELS,
    LINE_BYTES,
    ROWS,
    MapShape,
    PoolType,
    channels_per_line,
    tensor_lines,
)
from kpuc.toolchain.ir.arrays import Pair
from kpuc.toolchain.lowering.machinery.builder import Builder, Unavailable
from kpuc.toolchain.lowering.machinery.frames import Axis
from kpuc.toolchain.lowering.machinery.maps import Map, Plane, planes_of
from kpuc.toolchain.lowering.machinery.sheets import RECASTING
from kpuc.toolchain.lowering.machinery.tall import tall_pooled
from kpuc.toolchain.lowering.machinery.views import (
    Span,
    block_size,
    for_depthwise,
    group_size,
    side_by_side,
    span_over,
)
from kpuc.toolchain.patterns import Pattern, is_wide_for_sliding
from kpuc.toolchain.program.cells import UNUSED, Region
from kpuc.toolchain.program.kpu_steps import Block, Fill, KpuConv, KpuCopy, KpuStep, Stack, View

# A copy of fewer saves too little by an unusual view.
_FEW_CHANNELS = 32
STACKING = Pattern.SHARED_TENSOR, Pattern.CHANNEL_RANGE, Pattern.ROW_RANGE
"""What it takes to move rows within KPU RAM."""


def plain_copy(b: Builder, x: KpuStep, offset: Pair = (0, 0), fill: Fill = "junk") -> KpuCopy:
    x = for_depthwise(b, x)
    picks, sheets = np.arange(x.shape[0]), _fewer_channels(b, x, offset)
    return KpuCopy(
        x=x, depthwise=len(picks) > 1, picks=picks, offset=offset, fill=fill, sheets=sheets, origin=b.origin
    )


def _fewer_channels(b: Builder, x: KpuStep, offset: Pair) -> MapShape | None:
    """Each channel takes 17 bytes. A merged view keeps the top and bottom edges, and a tall the sides."""
    channels, height, width = x.shape
    if channels < _FEW_CHANNELS or not b.may(*RECASTING):
        return None
    group = channels_per_line(width)
    groups = channels // group
    if not offset[0]:
        counts = (n for n in range(1, groups + 1) if groups % n == 0 and n * group > 1)
        count = next(n for n in counts if ROWS.allows(groups // n * height))
        channels, height, groups = count * group, groups // count * height, count
    if not offset[1] and group > 1 and groups > 1:
        channels, width = groups, LINE_BYTES
    return (channels, height, width) if channels < x.shape[0] else None


def with_rows(conv: KpuConv, rows: Sequence[int]) -> KpuConv:
    """A dense layer for just these of its output channels. UNUSED gives one that nothing reads."""
    used = np.array(rows) != UNUSED
    return replace(
        conv,
        weights=conv.weights[list(rows)] * used[:, None, None, None],
        bias=conv.bias[list(rows)] * used,
        channels=np.where(used, conv.channels[list(rows)], UNUSED),
    )


def depthwise_batches(b: Builder, x: Map) -> Iterator[list[Span]]:
    """The inputs of the depthwise layers that cover a map. The small pieces that pooling leaves share one."""
    batch: list[Span] = []
    for tensor in sorted(x.tensors, key=b.rank):
        span = span_over(b, tensor, x.tensors[tensor])
        slots = sum(each.slots for each in (*batch, span))
        if batch and not (
            b.may(Pattern.NEIGHBOURS)
            and _are_pieces(batch[-1], span)
            and slots <= CHANNELS.most
            and tensor_lines(slots, *x.extents) <= b.piece_lines
        ):
            yield batch
            batch = []
        batch.append(span)
    yield batch


def _are_pieces(first: Span, second: Span) -> bool:
    copies = all(isinstance(s.tensor, KpuCopy) and not s.tensor.depthwise for s in (first, second))
    return copies and first.has_tail and second.has_head and first.tensor.origin == second.tensor.origin


def slid(b: Builder, x: Map, offset: Pair, fill: Fill) -> Map:
    """Each cell takes the one at `offset` from it. The caller knows what that does to the frame."""
    copies: dict[KpuStep, KpuStep] = {}
    bases: dict[KpuStep, int] = {}
    for spans in depthwise_batches(b, x):
        source = side_by_side(b, spans, x.extents)
        copy = b.shared(plain_copy(b, source.step, offset, fill))
        copies |= dict.fromkeys(source.bases, copy)
        bases |= source.bases
    return Map(x.planes_in(copies, bases), x.rows, x.columns)


def in_one_tensor(b: Builder, x: Map) -> Map:
    """A scattered map copied together where it fits, so that each later depthwise layer is needed once."""
    spans = [span_over(b, tensor, channels) for tensor, channels in x.tensors.items()]
    slots = sum(span.slots for span in spans)
    too_large = slots > CHANNELS.most or tensor_lines(slots, *x.extents) > b.piece_lines
    if len(spans) == 1 or too_large or not b.may(Pattern.SHARED_TENSOR):
        return x
    pieces = [plain_copy(b, side_by_side(b, [span], x.extents).step) for span in spans]
    starts = [0, *accumulate(span.slots for span in spans)]
    blocks = (
        Block(range(p.shape[0]), range(x.rows.extent), start)
        for p, start in zip(pieces, starts, strict=False)
    )
    dims = (starts[-2] + pieces[-1].shape[0], *x.extents)
    stack = Stack(parts=tuple(pieces), blocks=tuple(blocks), dims=dims, origin=b.origin)
    bases = {span.tensor: start - span.channels.start for span, start in zip(spans, starts, strict=False)}
    return Map(x.planes_in(dict.fromkeys(bases, stack), bases), x.rows, x.columns)


def pooled(
    b: Builder, x: Map, pool: PoolType, rows: Axis, columns: Axis, offset: Pair = (0, 0), row_offset: int = 0
) -> Map:
    """Pool a map, in the layers that make it where they can. The result has `rows` and `columns`."""
    if pool == PoolType.MAX_2_STRIDE_1 and is_wide_for_sliding(x.columns.extent):
        b.require(Pattern.WIDE_SLIDING_POOL)
    ways = [partial(_pooled_by_tensor, b, x, pool, rows, columns, offset, row_offset)]
    if not any(offset) and (row_offset or not all(_takes_pool(x, tensor) for tensor in x.tensors)):
        ways.append(partial(tall_pooled, b, x, pool, rows, columns, row_offset))
    return b.cheapest_map(*ways)


def _takes_pool(x: Map, tensor: KpuStep) -> bool:
    is_dense = isinstance(tensor, KpuConv) and not (tensor.depthwise or tensor.pool)
    return x.exclusive and is_dense and tensor.shape[1:] == x.extents


def _pooled_by_tensor(
    b: Builder, x: Map, pool: PoolType, rows: Axis, columns: Axis, offset: Pair, row_offset: int
) -> Map:
    new: dict[Plane, Plane] = {}
    for tensor, channels in x.tensors.items():
        if isinstance(tensor, KpuConv) and _takes_pool(x, tensor) and not (any(offset) or row_offset):
            valid = Region(rows.valid, columns.valid)
            name = tensor.tensor if pool.kind == "pick" and x.region == tensor.valid else ""
            fused = replace(tensor, pool=pool, computed=x.region, valid=valid, tensor=name)
            new.update(zip(planes_of(tensor, channels), planes_of(fused, channels), strict=True))
            continue
        for block in copy_blocks(b, channels, x.extents, kernel=3 if any(offset) else 1):
            copy = dense_copy(b, tensor, block, x.extents, row_offset=row_offset)
            copy = b.shared(replace(copy, pool=pool, offset=offset, fill="lowest" if any(offset) else "junk"))
            new.update(zip(planes_of(tensor, block), planes_of(copy), strict=True))
    return x.moved(new, rows, columns)


def copy_blocks(
    b: Builder, channels: list[int], extents: Pair, kernel: int = 1, most: int = CHANNELS.most
) -> list[list[int]]:
    covered = channels[-1] - channels[0] + 1
    size = min(most, block_size(b, extents, len(channels), inputs=covered, least_inputs=1, kernel=kernel))
    return [channels[start : start + size] for start in range(0, len(channels), size)]


def dense_copy(
    b: Builder, tensor: KpuStep, channels: list[int], extents: Pair, *, spare: int = 0, row_offset: int = 0
) -> KpuCopy:
    """Only a dense layer can pool, pack scattered channels, or add `spare` ones."""
    source = side_by_side(b, [span_over(b, tensor, channels)], extents, row_offset)
    picks = source.positions_of(tensor, channels) + [UNUSED] * spare
    return KpuCopy(x=source.step, depthwise=False, picks=np.array(picks), origin=b.origin)


def stacked(b: Builder, strips: Sequence[tuple[Map, range, int]], rows: Axis) -> Map:
    """A map of a new height, from (map, its physical rows, the row where they go).

    One group of channels is a tensor of any height at any row, so each group takes one small layer.
    """
    b.require(*STACKING)
    first = strips[0][0]
    width = first.columns.extent
    by_group: dict[KpuStep, dict[int, list[int]]] = {}
    for index, (tensor, channel) in enumerate(first.planes):
        by_group.setdefault(tensor, {}).setdefault(channel // group_size(tensor), []).append(index)
    planes: dict[int, Plane] = {}
    for tensor, groups in by_group.items():
        size = group_size(tensor)
        pieces, blocks, slots = [], [], {}
        for number, members in enumerate(groups.values()):
            # Channels that are the same plane in every strip need only one slot.
            distinct = list(dict.fromkeys(tuple(x.planes[i] for x, _, _ in strips) for i in members))
            for index in members:
                slots[index] = number * size + distinct.index(tuple(x.planes[index] for x, _, _ in strips))
            for wanted, (_, strip_rows, to_row) in zip(zip(*distinct, strict=True), strips, strict=True):
                pieces.append(_group_copy(b, wanted, strip_rows, width))
                blocks.append(Block(range(len(wanted)), range(len(strip_rows)), number * size, to_row))
        dims = (max(slots.values()) + 1, rows.extent, width)
        stack = Stack(parts=tuple(pieces), blocks=tuple(blocks), dims=dims, origin=b.origin)
        planes |= {index: Plane(stack, slot) for index, slot in slots.items()}
    return Map(tuple(planes[index] for index in range(len(planes))), rows, first.columns.filled("junk"))


def _group_copy(b: Builder, planes: Sequence[Plane], rows: range, width: int) -> KpuCopy:
    tensor, size = planes[0].tensor, group_size(planes[0].tensor)
    start = planes[0].channel // size * size
    picks = [plane.channel - start for plane in planes]
    if len(picks) > size or any(
        p.tensor is not tensor or not start <= p.channel < start + size for p in planes
    ):
        raise Unavailable("the strips' channels lie in different orders")
    channels = range(start, start + max(picks) + 1)
    view = View(parts=(tensor,), blocks=(Block(channels, rows),), dims=(len(channels), len(rows), width))
    if picks == list(range(len(picks))):
        return plain_copy(b, view)
    return KpuCopy(x=view, depthwise=False, picks=np.array(picks), origin=b.origin)
