"""Layers over sheets: views in which one channel holds the lines of many planes."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from kpuc.toolchain.chip import (
    CHANNELS,
    LINE_BYTES,
    ROWS,
    PoolType,
    ceil_div,
    channels_per_line,
    round_up,
    tensor_lines,
)
from kpuc.toolchain.ir.arrays import Ints, Shape
from kpuc.toolchain.lowering.machinery.builder import Builder, Unavailable
from kpuc.toolchain.lowering.machinery.frames import Axis
from kpuc.toolchain.patterns import Pattern
from kpuc.toolchain.pricing.costs import layer_cost
from kpuc.toolchain.program.cells import Region
from kpuc.toolchain.program.kpu_steps import Block, KpuStep, Stack
from kpuc.toolchain.program.sheet_steps import KpuBlend, Planes, Recast, holds_sheets
from kpuc.toolchain.target import Target

RECASTING = (
    *(Pattern.TALL_VIEW, Pattern.MERGED_VIEW, Pattern.FLAT_VIEW, Pattern.HALF_LINES, Pattern.OTHER_WIDTH),
    *(Pattern.NEIGHBOURS, Pattern.CHANNEL_RANGE, Pattern.ROW_RANGE, Pattern.SHARED_TENSOR),
)
"""What layers over sheets do between them."""
_PIECE_SIZES = sorted(
    factor << power for power in range(2, 11) for factor in (1, 3) if factor << power <= 1024
)


class _Piece(NamedTuple):
    """One layer of a blend."""

    outputs: range
    inputs: range
    taps: Ints
    """Numbered within those."""


def recast(b: Builder, x: KpuStep, dims: Shape, first: int = 0) -> KpuStep:
    b.require(*RECASTING)
    if isinstance(x, Recast) and not isinstance(x, Planes):
        first, x = x.first + first, x.x
    if x.shape == dims and not first and holds_sheets(x):
        return x
    return b.shared(Recast(x=x, dims=dims, first=first))


def as_sheets(b: Builder, x: KpuStep, rows: int, width: int, count: int | None = None) -> KpuStep:
    """All the lines of `x` in channels of this size. The last may end in junk."""
    groups = count or ceil_div(tensor_lines(*x.shape), tensor_lines(1, rows, width))
    return recast(b, x, (groups * channels_per_line(width), rows, width))


def sheet_rows(groups: int, height: int, multiple: int = 1) -> int:
    """The height of even sheets that hold whole groups, if their number must be a `multiple`."""
    fewest = round_up(ceil_div(groups, ROWS.most // height), multiple)
    exact = (count for count in range(fewest, 2 * fewest + 1, multiple) if groups % count == 0)
    return ceil_div(groups, next(exact, fewest)) * height


def as_planes(b: Builder, sheets: KpuStep, used: Sequence[int], rows: Axis, columns: Axis) -> Planes:
    """The sheets as a map's tensor, of which the `used` channels matter."""
    if isinstance(sheets, Recast) and not isinstance(sheets, Planes) and not sheets.first:
        sheets = sheets.x
    mask = np.zeros(round_up(max(used) + 1, channels_per_line(columns.extent)), bool)
    mask[list(used)] = True
    dims, valid = (len(mask), rows.extent, columns.extent), Region(rows.valid, columns.valid)
    return b.shared(Planes(x=sheets, dims=dims, used=mask, valid=valid))


def picked(
    b: Builder,
    x: KpuStep,
    channels: Ints,
    down: Ints | int = 0,
    across: Ints | int = 0,
    pool: PoolType = PoolType.NONE,
) -> KpuStep:
    """A copy of each of the `channels`, or junk for -1, moved by a cell at most and then pooled."""
    return blended(b, x, *_one_tap_each(channels, down, across), pool)


def picked_at_once(
    b: Builder,
    x: KpuStep,
    channels: Ints,
    down: Ints | int = 0,
    across: int = 0,
    pool: PoolType = PoolType.NONE,
) -> KpuBlend:
    """The same in one dense layer, as a download needs."""
    taps, divisors = _one_tap_each(channels, down, across)
    return KpuBlend(x=x, depthwise=False, pool=pool, taps=taps, divisors=divisors, origin=b.origin)


def rotated(
    b: Builder, sheets: KpuStep, tiles: int, tile_rows: int, times: int, *, delayed: bool = False
) -> KpuStep:
    """Each time, the lowest bit of every row's and column's number in its tile becomes the highest.

    With `delayed`, there are two of each tile. Their number is the bit that goes on top of the column's,
    and the one that comes off takes its place.
    """
    rows = next(n for n in range(min(tile_rows, ROWS.most), 0, -2) if tile_rows % n == 0)
    parts, copies = tile_rows // rows, 1 + delayed
    for left in range(times, 0, -1):
        source = as_sheets(b, sheets, rows, LINE_BYTES, tiles * copies * parts)
        tile, held, down, part, top = np.indices((tiles, copies if left > 1 else 1, 2, parts, 2))
        copy, across = (top, held) if delayed else (0, top)
        sheets = picked(b, source, (tile * copies + copy) * parts + part, down, across, PoolType.PICK_LEFT_2)
    return sheets


def _one_tap_each(channels: Ints, down: Ints | int, across: Ints | int) -> tuple[Ints, Ints]:
    table = np.ones((*np.broadcast(channels, down, across).shape, 5), np.int64)
    table[..., 1], table[..., 2], table[..., 3] = channels, down, across
    taps = table.reshape(-1, 5)
    taps[:, 0] = np.arange(len(taps))
    return taps[taps[:, 1] >= 0], np.ones(len(taps), np.int64)


def blended(
    b: Builder,
    x: KpuStep,
    taps: Ints,
    divisors: Ints,
    pool: PoolType = PoolType.NONE,
    *,
    rectified: bool = False,
    ties_up: bool = True,
    roundings: float = 0.0,
) -> KpuStep:
    """A KpuBlend, in several layers where each output reads only nearby sheets and that is cheaper."""
    channels, height, width = x.shape
    group, count = channels_per_line(width), len(divisors)
    is_diagonal = np.array_equal(taps[:, 0], taps[:, 1]) and not pool and count == channels
    depthwise = is_diagonal and count > 1 and count % group == 0 and CHANNELS.allows(count)
    pieces = []
    whole = [_Piece(range(count), range(count), taps)]
    for outputs, inputs, own in (
        whole if depthwise else _pieces(b.target, x.shape, taps.astype(np.int64).tobytes(), count)
    ):
        first = tensor_lines(inputs.start, height, width)
        piece = KpuBlend(
            x=recast(b, x, (len(inputs), height, width), first),
            depthwise=depthwise,
            pool=pool,
            taps=own,
            divisors=divisors[outputs.start : outputs.stop],
            rectified=rectified,
            ties_up=ties_up,
            roundings=roundings * len(outputs) / count,
            origin=b.origin,
        )
        pieces.append(piece)
    return pieces[0] if len(pieces) == 1 else stack_of(b, pieces, [piece.shape[0] for piece in pieces])


def stack_of(b: Builder, parts: Sequence[KpuStep], counts: Sequence[int]) -> KpuStep:
    """Sheets of equal size one after another, each part with room for its count of them."""
    starts = [0, *accumulate(counts)]
    blocks = (Block(range(x.shape[0]), range(x.shape[1]), at) for x, at in zip(parts, starts, strict=False))
    dims = (starts[-1], *parts[0].shape[1:])
    return b.shared(Stack(parts=tuple(parts), blocks=tuple(blocks), dims=dims, origin=b.origin))


# The chunks of a large map, and each splitting that the driver tries, ask for the same again.
@lru_cache(maxsize=256)
def _pieces(target: Target, shape: Shape, tap_bytes: bytes, count: int) -> list[_Piece]:
    taps, (channels, height, width) = np.frombuffer(tap_bytes, np.int64).reshape(-1, 5), shape
    group, kernel = channels_per_line(width), 3 if taps[:, 2:4].any() else 1
    lows, highs = np.full(count, channels), np.full(count, -1)
    np.minimum.at(lows, taps[:, 0], taps[:, 1] // group * group)
    np.maximum.at(highs, taps[:, 0], taps[:, 1] // group * group + group)
    best: tuple[float, list[tuple[range, range]]] | None = None
    for size in (count, *(size for size in reversed(_PIECE_SIZES) if size < count)):
        starts = np.arange(0, count, size)
        firsts, stops = np.minimum.reduceat(lows, starts), np.maximum.reduceat(highs, starts)
        if size > CHANNELS.most or (stops - firsts).max() > CHANNELS.most or (stops <= firsts).any():
            continue
        sizes = np.minimum(size, count - starts)
        repeats = Counter(zip((stops - firsts).tolist(), sizes.tolist(), strict=True))
        cost = sum(
            times * layer_cost(target, (reads, height, width), n, kernel)
            for (reads, n), times in repeats.items()
        )
        if best is not None and cost > 1.5 * best[0]:  # Smaller pieces only cost more.
            break
        if best is None or cost < best[0]:
            ends = zip(starts.tolist(), sizes.tolist(), firsts.tolist(), stops.tolist(), strict=True)
            best = cost, [(range(at, at + n), range(low, high)) for at, n, low, high in ends]
    if best is None:
        raise Unavailable("its map is too large to regroup in KPU RAM")
    return [_Piece(outputs, inputs, _taps_within(taps, outputs, inputs)) for outputs, inputs in best[1]]


def _taps_within(taps: Ints, outputs: range, inputs: range) -> Ints:
    own = taps[(taps[:, 0] >= outputs.start) & (taps[:, 0] < outputs.stop)]
    return np.asarray(own - np.array([outputs.start, inputs.start, 0, 0, 0], np.int64))
