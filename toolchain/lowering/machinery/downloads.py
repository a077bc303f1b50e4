"""From KPU RAM to main memory, in shapes that the firmware is known to download."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from kpuc.toolchain.chip import (
    DMA_BYTES,
    DMA_COLUMNS,
    DOWNLOAD_PIXELS,
    LINE_BYTES,
    ROWS,
    ceil_div,
    channels_per_line,
    lines_per_row,
    round_up,
    tensor_lines,
)
from kpuc.toolchain.ir.arrays import Ints
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.moves import Concat, Gather, Slice, reshape, slice_axis
from kpuc.toolchain.lowering.machinery.builder import Builder
from kpuc.toolchain.lowering.machinery.copies import copy_blocks, dense_copy, plain_copy, with_rows
from kpuc.toolchain.lowering.machinery.frames import narrowest
from kpuc.toolchain.lowering.machinery.maps import Map, Plane, planes_of
from kpuc.toolchain.lowering.machinery.packing import packed
from kpuc.toolchain.lowering.machinery.sheets import RECASTING, as_sheets, picked_at_once, recast, sheet_rows
from kpuc.toolchain.lowering.machinery.views import group_size, side_by_side, span_over
from kpuc.toolchain.patterns import Pattern, is_large_download, is_unusual_download_pool
from kpuc.toolchain.program.cells import UNUSED
from kpuc.toolchain.program.crossings import CodedInput, Download
from kpuc.toolchain.program.kpu_steps import KpuConv, KpuCopy, KpuLayer, KpuStep, Upload
from kpuc.toolchain.program.program import Inexpressible

# The time of a dense copy grows with the square of this.
_MOST_SHEETS_AT_ONCE = 32
_FEW_PIXELS = 64


class _Piece(NamedTuple):
    codes: Layer
    """Dense C×H×W."""
    places: dict[int, int]
    """Where the tensor's channels are in it."""


def download(b: Builder, x: Map) -> Layer:
    """The map as packed codes, 1×C×H×W."""
    ways = [partial(_tensor_by_tensor, b, x, _pieces)]
    dma_patterns = (Pattern.LARGE_DOWNLOAD, Pattern.POOLED_DOWNLOAD) * b.target.downloads_by_dma
    if b.may(*RECASTING, *dma_patterns) and not all(_is_in_main_memory(b, tensor) for tensor in x.tensors):
        ways.append(partial(_tensor_by_tensor, b, x, _pieces_from_sheets))
        if x.shape[1:] == (1, 1) and channels_per_line(x.columns.extent) > 2:
            ways.append(partial(_single_cells, b, x))
    return b.cheapest(ways, lambda codes: [codes])


def _single_cells(b: Builder, x: Map) -> Layer:
    parts, places, start = [], dict[Plane, int](), 0
    for tensor, channels in x.tensors.items():
        source = side_by_side(b, [span_over(b, tensor, channels)], x.extents)
        layer, at = packed(b, source.step, x.rows.first, x.columns.first, DMA_BYTES.least)
        parts.append(reshape(Download(x=layer, origin=b.origin), (layer.size,)))
        found = [start + at[position] for position in source.positions_of(tensor, channels)]
        places.update(zip(planes_of(tensor, channels), found, strict=True))
        start += layer.size
    return _in_order(b, parts, np.array([places[plane] for plane in x.planes]).reshape(1, *x.shape))


def _in_order(b: Builder, parts: Sequence[Layer], places: Ints) -> Layer:
    """The elements at these places of vectors that follow one another."""
    joined = parts[0] if len(parts) == 1 else b.on_cpu(Concat(parts=tuple(parts), axis=0), coded=True)
    return reshape(b.on_cpu(Gather(x=joined, axis=0, indices=places.ravel()), coded=True), places.shape)


def _pieces_from_sheets(b: Builder, x: Map, tensor: KpuStep, channels: list[int]) -> Iterator[_Piece]:
    """A dense copy of sheets has few weights. A map too wide for DMA comes down as half lines."""
    height, width = x.rows.extent, narrowest(x.columns).extent
    source = side_by_side(b, [span_over(b, tensor, channels)], (height, width))
    places = np.array(source.positions_of(tensor, channels))
    group, groups = channels_per_line(width), ceil_div(source.channels, channels_per_line(width))
    if group == 1 and (b.target.downloads_by_dma or width % LINE_BYTES == 0):
        lines = height * lines_per_row(width)
        rows = sheet_rows(groups, lines) if ROWS.allows(lines) else sheet_rows(groups * lines, 1)
        parts = _downloaded_sheets(b, as_sheets(b, source.step, rows, LINE_BYTES // 2))
        row, column = np.indices((height, width))
        line = places[:, None, None] * lines + row * lines_per_row(width) + column // LINE_BYTES
        half, cell = np.divmod(column % LINE_BYTES, LINE_BYTES // 2)
        codes = _in_order(
            b, parts, ((line // rows * 2 + half) * rows + line % rows) * (LINE_BYTES // 2) + cell
        )
        yield _Piece(codes, {channel: index for index, channel in enumerate(channels)})
        return
    depth = sheet_rows(groups, height) // height
    parts = _downloaded_sheets(b, as_sheets(b, source.step, depth * height, width))
    codes = parts[0] if len(parts) == 1 else b.on_cpu(Concat(parts=tuple(parts), axis=0), coded=True)
    stack, level = np.divmod(places // group, depth)
    planes = (stack * group + places % group) * depth + level
    yield _Piece(
        reshape(codes, (codes.size // (height * width), height, width)),
        dict(zip(channels, planes.tolist(), strict=True)),
    )


def _downloaded_sheets(b: Builder, sheets: KpuStep) -> list[Layer]:
    """As vectors, each of a size that DMA is known to take."""
    count, rows, width = sheets.shape
    group = channels_per_line(width)
    most = min(DMA_BYTES.most // (rows * width) // group * group, _MOST_SHEETS_AT_ONCE) or 1
    size = round_up(ceil_div(count, ceil_div(count, most)), group)
    parts = []
    for start in range(0, count, size):
        channels = np.arange(min(size, count - start))
        source = recast(b, sheets, (len(channels), rows, width), tensor_lines(start, rows, width))
        least = ceil_div(DMA_BYTES.least, rows * width) if b.target.version == 3 else 1
        layer = picked_at_once(
            b, source, np.pad(channels, (0, max(least - len(channels), 0)), constant_values=-1)
        )
        parts.append(reshape(Download(x=layer, origin=b.origin), (layer.size,)))
    return parts


def _tensor_by_tensor(
    b: Builder, x: Map, pieces: Callable[[Builder, Map, KpuStep, list[int]], Iterator[_Piece]]
) -> Layer:
    parts: list[Layer] = []
    places: dict[KpuStep, dict[int, int]] = {}
    count = 0
    for tensor, channels in x.tensors.items():
        for codes, where in pieces(b, x, tensor, channels):
            if x.rows.length == 1 < x.columns.length and len(where) == len(x.planes) == len(channels):
                planes = np.array([where[plane.channel] for plane in x.planes])
                if (np.diff(planes) != 1).any():  # One pass both crops the rows and puts them in order.
                    starts = (planes * codes.shape[1] + x.rows.first) * codes.shape[2]
                    cells = starts[None, :, None, None] + np.array(x.columns.valid)
                    return _in_order(b, [reshape(codes, (codes.size,))], cells)
            kept = range(min(where.values()), max(where.values()) + 1)
            parts.append(_cropped(b, codes, kept, x))
            places.setdefault(tensor, {}).update(
                {old: count + new - kept.start for old, new in where.items()}
            )
            count += len(kept)
    joined = parts[0] if len(parts) == 1 else b.on_cpu(Concat(parts=tuple(parts), axis=1), coded=True)
    order = [places[tensor][channel] for tensor, channel in x.planes]
    if order == list(range(count)):
        return joined
    return b.on_cpu(Gather(x=joined, axis=1, indices=np.array(order)), coded=True)


def _cropped(b: Builder, codes: Layer, channels: range, x: Map) -> Layer:
    maps = reshape(codes, (1, *codes.shape))
    if (kept := slice_axis(maps, 1, channels)) is not maps:
        maps = b.on_cpu(kept, coded=True)
    if maps.shape[2:] == x.shape[1:]:
        return maps
    ranges = (range(1), range(len(channels)), x.rows.valid, x.columns.valid)
    return b.on_cpu(Slice(x=maps, ranges=ranges), coded=True)


def _pieces(b: Builder, x: Map, tensor: KpuStep, channels: list[int]) -> Iterator[_Piece]:
    in_place = {channel: channel for channel in channels}
    # Where the tensor is narrower than the map, the map's last columns are junk that nobody has written.
    covers = tensor.shape[2] >= x.columns.stop
    if covers and _is_in_main_memory(b, tensor):
        yield _Piece(reshape(tensor.inputs[0], tensor.shape), in_place)
        return
    extents = (x.rows.extent, tensor.shape[2] if covers else x.columns.extent)
    counts, needs_spare = _allowed_channels(b, tensor, *extents)
    needs_dense = _suits_dma(b, *extents) or needs_spare
    if isinstance(tensor, KpuLayer) and is_unusual_download_pool(tensor.pool) and b.target.downloads_by_dma:
        covers = covers and b.may(Pattern.POOLED_DOWNLOAD)
    if (
        covers
        and isinstance(tensor, KpuConv | KpuCopy)
        and tensor.geometry.in_shape == tensor.x.shape
        and tensor.shape[0] in counts
        and not (needs_spare or (needs_dense and tensor.depthwise))
        and (
            tensor.shape[0] - len(channels) < group_size(tensor) * tensor.depthwise + 1
            or (not b.may(Pattern.CHANNEL_RANGE) and not x.exclusive)
        )
    ):
        yield _Piece(b.shared(Download(x=tensor, origin=tensor.origin)), in_place)
        return
    most = counts[-1] - needs_spare
    if covers and x.exclusive and isinstance(tensor, KpuConv) and not tensor.depthwise:
        size = ceil_div(len(channels), ceil_div(len(channels), most))
        for start in range(0, len(channels), size):
            block = channels[start : start + size]
            yield _downloaded(
                b, with_rows(tensor, block + [UNUSED] * max(needs_spare, counts[0] - len(block))), block
            )
    elif needs_dense or channels[-1] - channels[0] >= len(channels):
        for block in copy_blocks(b, channels, extents, most=most):
            spare = max(needs_spare, counts[0] - len(block))
            yield _downloaded(b, b.shared(dense_copy(b, tensor, block, extents, spare=spare)), block)
    else:
        source = side_by_side(b, [span_over(b, tensor, channels)], extents)
        codes = b.shared(
            Download(x=b.shared(replace(plain_copy(b, source.step), sheets=None)), origin=b.origin)
        )
        yield _Piece(codes, dict(zip(channels, source.positions_of(tensor, channels), strict=True)))


def _downloaded(b: Builder, layer: KpuLayer, channels: list[int]) -> _Piece:
    codes = b.shared(Download(x=layer, origin=layer.origin))
    return _Piece(codes, {channel: index for index, channel in enumerate(channels)})


def _is_in_main_memory(b: Builder, tensor: KpuStep) -> bool:
    if not isinstance(tensor, Upload) or tensor.corner:
        return False
    # v3 puts its input straight into KPU RAM.
    return b.target.version == 4 or not isinstance(tensor.x, CodedInput)


def _allowed_channels(b: Builder, tensor: KpuStep, height: int, width: int) -> tuple[range, int]:
    """How many channels one download may have, and how many of them must be spare."""
    # MaixPy's copy drops the last byte of a map whose rows are whole lines.
    spare = int(b.target.version == 3 and width % LINE_BYTES == 0)
    pixels = height * width
    is_too_wide = not DMA_COLUMNS.allows(width)
    if b.target.downloads_by_dma and (
        (is_large_download(height, width) and not b.may(Pattern.LARGE_DOWNLOAD))
        or (is_too_wide and not (b.may(Pattern.ODD_DOWNLOAD) and DOWNLOAD_PIXELS.allows(pixels)))
    ):
        named = tensor if tensor.origin else replace(tensor, origin=b.origin)
        raise Inexpressible(named, 3, f"a download of {height}x{width} maps may hang its DMA")
    if _suits_dma(b, height, width) and not is_too_wide:
        return range(ceil_div(DMA_BYTES.least, pixels), DMA_BYTES.most // pixels + 1), spare
    return range(1, tensor.shape[0] + spare + 1), spare


def _suits_dma(b: Builder, height: int, width: int) -> bool:
    """For small maps that costs little, and the file then runs on the firmwares that use DMA too."""
    return b.target.downloads_by_dma or (b.target.version == 3 and height * width <= _FEW_PIXELS)
