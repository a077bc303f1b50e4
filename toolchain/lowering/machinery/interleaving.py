"""Four maps as the phases of one with twice their rows and columns, within KPU RAM.

A pool can only take a map apart into its phases. But that rotates the bits of each cell's row and column, so
on tiles of 2ⁿ cells, n − 1 such steps do the reverse: a perfect shuffle.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from kpuc.toolchain.chip import (
    LINE_BYTES,
    PoolType,
    ceil_div,
    channels_per_line,
    lines_per_row,
    slot_bytes,
    tensor_lines,
)
from kpuc.toolchain.ir.arrays import Ints
from kpuc.toolchain.lowering.machinery.builder import Builder
from kpuc.toolchain.lowering.machinery.frames import Axis, narrowest
from kpuc.toolchain.lowering.machinery.lanes import arranged, spans_of
from kpuc.toolchain.lowering.machinery.maps import Map, Plane
from kpuc.toolchain.lowering.machinery.sheets import (
    as_planes,
    as_sheets,
    picked,
    rotated,
    stack_of,
)
from kpuc.toolchain.lowering.machinery.tall import relaid
from kpuc.toolchain.lowering.machinery.uploads import require_size
from kpuc.toolchain.lowering.machinery.views import Span, side_by_side
from kpuc.toolchain.program.cells import UNUSED
from kpuc.toolchain.program.kpu_steps import KpuStep

_HALF, _QUARTER = LINE_BYTES // 2, LINE_BYTES // 4
# The first layer reads all four phases of a chunk for each of its results.
_MOST_DISTINCT_LINES = 256
_PICK = PoolType.PICK_LEFT_2


def interleaved(b: Builder, phases: Sequence[Map]) -> Map:
    """The maps have one frame. They are the even row's even and odd cells, and then the odd row's."""
    first = phases[0].framed(phases[0].rows, narrowest(phases[0].columns))
    slot = slot_bytes(first.columns.extent)
    rows = _doubled(first.rows, 2 * first.rows.extent)
    width = 2 * phases[0].columns.extent
    keeps_layout = width <= _QUARTER
    columns = _doubled(first.columns, width if keeps_layout else max(width, min(slot, LINE_BYTES) + 1))
    require_size(rows, columns)
    distinct = [] if all(x.planes == first.planes for x in phases) else phases[1:]
    planes: dict[int, Plane] = {}
    for span, channels in _rounds(b, first, _MOST_DISTINCT_LINES if distinct else b.piece_lines // 16):
        sources = [side_by_side(b, [span], first.extents).step]
        for x in distinct:
            parts = [Span(tensor, range(tensor.shape[0])) for tensor in arranged(b, x, channels)]
            sources.append(side_by_side(b, parts, first.extents).step)
        shuffled = _shuffled(b, sources, first, lines_per_row(columns.extent), len(channels))
        for slots, sheets in _from_half_slots(b, sources, len(channels)) if keeps_layout else shuffled:
            places = {int(channel): at for at, channel in enumerate(channels[slots]) if channel != UNUSED}
            if places:
                tensor = as_planes(b, sheets, list(places.values()), rows, columns)
                planes |= {channel: Plane(tensor, at) for channel, at in places.items()}
    result = Map(tuple(planes[index] for index in range(len(planes))), rows, columns)
    return result if width == columns.extent else relaid(b, result, width)


def _doubled(axis: Axis, extent: int) -> Axis:
    return Axis(extent, range(2 * axis.first, 2 * axis.stop))


def _rounds(b: Builder, x: Map, most_lines: int) -> Iterator[tuple[Span, Ints]]:
    """Spans that cover the map, each with the map's channel in each slot. A repeated plane comes again."""
    waiting = list(range(len(x.planes)))
    while waiting:
        numbers = {x.planes[index]: index for index in waiting}
        for span in spans_of(b, x.with_channels(numbers.values()), most_lines):
            slots = range(span.channels.start, span.channels.start + span.slots)
            yield span, np.array([numbers.get(Plane(span.tensor, slot), UNUSED) for slot in slots])
        waiting = sorted(set(waiting) - set(numbers.values()))


def _shuffled(
    b: Builder, sources: Sequence[KpuStep], x: Map, new_row_lines: int, slots: int
) -> Iterator[tuple[Ints, KpuStep]]:
    """The lines of the result, each time with the source's slots that they hold."""
    height, width = x.extents
    group, row_lines = channels_per_line(width), lines_per_row(width)
    levels = (row_lines - 1).bit_length()
    tile_rows = _QUARTER << levels if levels else _HALF
    tiles = ceil_div(slots // group * height, tile_rows)
    sheets, numbers = _tiled(b, sources, tiles, tile_rows, row_lines * LINE_BYTES)
    if levels:
        yield np.arange(slots), _from_wide(b, sheets, numbers, levels, new_row_lines)
        return
    halves = as_sheets(b, sheets, _HALF, _HALF, len(sources) * tiles)
    # The halves of a line are different planes of a narrow map, and the two lines of a wider one's new row.
    for half in (np.arange(2),) if group == 1 else np.arange(2)[:, None]:
        order = 2 * numbers[:, :, None, :] + half[:, None]
        kept = (
            np.arange(slots) if group == 1 else np.flatnonzero(np.arange(slots) % group * 2 // group == half)
        )
        yield kept, rotated(b, picked(b, halves, order), tiles, 2 * len(half) * _HALF, 5)


def _from_half_slots(b: Builder, sources: Sequence[KpuStep], slots: int) -> Iterator[tuple[Ints, KpuStep]]:
    """Planes that fill half a slot grow into the other half, whose bit is dropped on its way round."""
    tiles = ceil_div(tensor_lines(*sources[0].shape), LINE_BYTES)
    sheets, numbers = _tiled(b, sources, tiles, LINE_BYTES, LINE_BYTES)
    tile, x0, y0, down, across = np.indices((tiles, 2, 2, 2, 2))
    sheets = picked(b, sheets, numbers[tile, down, across], y0, x0, _PICK)
    sheets = rotated(b, sheets, tiles, 2 * LINE_BYTES, 3, delayed=True)
    yield np.arange(slots), rotated(b, sheets, tiles, 2 * LINE_BYTES, 2)


def _tiled(b: Builder, sources: Sequence[KpuStep], tiles: int, rows: int, width: int) -> tuple[KpuStep, Ints]:
    """The tiles of each source in turn, and their numbers by tile and the two bits of the phase."""
    numbers = np.arange(tiles)[:, None, None] + np.arange(4).reshape(2, 2) % len(sources) * tiles
    if len(sources) == 1:
        return as_sheets(b, sources[0], rows, width, tiles), numbers
    # Several sources are copied, so that each starts on a tile.
    copies = [picked(b, as_sheets(b, x, rows, width, tiles), np.arange(tiles)) for x in sources]
    return stack_of(b, copies, [tiles] * len(copies)), numbers


def _from_wide(b: Builder, sheets: KpuStep, numbers: Ints, levels: int, new_row_lines: int) -> KpuStep:
    """Pools take rows of several lines apart first."""
    tiles = len(numbers)
    for _ in range(levels):
        channels, down, across = np.indices((sheets.shape[0], 2, 2))
        sheets = picked(b, sheets, channels, down, across, _PICK)
    sheets = as_sheets(b, sheets, _QUARTER, LINE_BYTES, sheets.shape[0])
    if levels == 1:
        tile, y0, down, line, x0, across = np.indices((tiles, 2, 2, new_row_lines, 2, 2))
        order = ((numbers[tile, down, across] * 2 + y0) * 2 + x0) * 4 + line
        return rotated(
            b, picked(b, as_sheets(b, sheets, _QUARTER, _QUARTER), order), tiles, 64 * new_row_lines, 4
        )
    # A quarter of a line now holds two of the result's lines. A copy slides the second to its start.
    count = sheets.shape[0]
    channels, second = np.indices((count, 2))
    sheets = picked(b, sheets, channels, 0, second)
    for _ in range(_QUARTER // 2 - 1):
        sheets = picked(b, sheets, np.arange(2 * count), 0, second.ravel())
    tile, x1, y1, y0, down, line, x0, across = np.indices((tiles, 2, 2, 2, 2, new_row_lines, 2, 2))
    sheet = (((numbers[tile, down, across] * 2 + y0) * 2 + x0) * 2 + y1) * 2 + x1
    order = (sheet * 2 + line % 2) * 4 + line // 2
    sheets = picked(b, as_sheets(b, sheets, _QUARTER, _QUARTER), order)
    return rotated(b, sheets, tiles, 128 * new_row_lines, 4, delayed=True)
