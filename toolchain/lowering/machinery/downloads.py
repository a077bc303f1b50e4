"""From KPU RAM to main memory, in shapes that the firmware is known to download."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kpuc.toolchain.chip import (
    DMA_BYTES,
    DMA_COLUMNS,
    DOWNLOAD_PIXELS,
    LINE_BYTES,
    ROWS,
    ceil_div,
    lines_per_row,
)
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.moves import Concat, Gather, Slice, reshape, slice_axis
from kpuc.toolchain.lowering.machinery.builder import Builder
from kpuc.toolchain.lowering.machinery.copies import copy_blocks, dense_copy, plain_copy
from kpuc.toolchain.lowering.machinery.frames import Axis
from kpuc.toolchain.lowering.machinery.maps import Map, Plane
from kpuc.toolchain.lowering.machinery.views import side_by_side, span_over
from kpuc.toolchain.patterns import Pattern
from kpuc.toolchain.program.cells import UNUSED
from kpuc.toolchain.program.crossings import CodedInput, Download
from kpuc.toolchain.program.kpu_steps import Halves, KpuConv, KpuLayer, KpuStep, Upload
from kpuc.toolchain.program.program import Inexpressible


class _Piece(NamedTuple):
    codes: Layer
    """Dense C×H×W."""
    places: dict[int, int]
    """Where the tensor's channels are in it."""


def download(b: Builder, x: Map) -> Layer:
    """The map as dense codes, 1×C×H×W."""
    parts: list[Layer] = []
    places: dict[Plane, int] = {}
    count = 0
    for tensor, channels in x.tensors.items():
        for codes, where in _pieces(b, x, tensor, channels):
            kept = range(min(where.values()), max(where.values()) + 1)
            parts.append(_cropped(b, codes, kept, x))
            places |= {Plane(tensor, old): count + new - kept.start for old, new in where.items()}
            count += len(kept)
    joined = parts[0] if len(parts) == 1 else b.on_cpu(Concat(parts=tuple(parts), axis=1), coded=True)
    order = [places[plane] for plane in x.planes]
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
    if covers and _can_halve(b, tensor):
        yield _in_halves(b, tensor, channels, x.columns.stop)
        return
    extents = (x.rows.extent, tensor.shape[2] if covers else x.columns.extent)
    counts, needs_spare = _allowed_channels(b, tensor, *extents)
    needs_dense = b.target.downloads_by_dma or needs_spare
    if (
        covers
        and isinstance(tensor, KpuLayer)
        and tensor.shape[0] in counts
        and not (needs_spare or (needs_dense and tensor.depthwise))
        and (len(channels) == tensor.shape[0] or (not b.may(Pattern.CHANNEL_RANGE) and not x.exclusive))
    ):
        yield _Piece(b.shared(Download(x=tensor, origin=tensor.origin)), in_place)
        return
    most = counts[-1] - needs_spare
    if covers and x.exclusive and isinstance(tensor, KpuConv) and not tensor.depthwise:
        size = ceil_div(len(channels), ceil_div(len(channels), most))
        for start in range(0, len(channels), size):
            block = channels[start : start + size]
            yield _downloaded(b, _only(tensor, block, max(needs_spare, counts[0] - len(block))), block)
    elif needs_dense or channels[-1] - channels[0] >= len(channels):
        for block in copy_blocks(b, channels, extents, most=most):
            spare = max(needs_spare, counts[0] - len(block))
            yield _downloaded(b, b.shared(dense_copy(b, tensor, block, extents, spare=spare)), block)
    else:
        source = side_by_side(b, [span_over(b, tensor, channels)], extents)
        codes = b.shared(Download(x=b.shared(plain_copy(source.step, b.origin)), origin=b.origin))
        yield _Piece(codes, {channel: source.position(Plane(tensor, channel)) for channel in channels})


def _can_halve(b: Builder, tensor: KpuStep) -> bool:
    _, height, width = tensor.shape
    too_wide = b.target.downloads_by_dma and not DMA_COLUMNS.allows(width) and not b.target.any_download
    return too_wide and b.may(Pattern.HALF_LINES) and ROWS.allows(height * lines_per_row(width))


def _in_halves(b: Builder, tensor: KpuStep, channels: list[int], width: int) -> _Piece:
    """A map too wide for DMA comes down as half lines, which the CPU puts back in order."""
    halves = b.shared(Halves(x=tensor))
    planes = tuple(Plane(halves, 2 * channel + half) for channel in channels for half in (0, 1))
    rows, columns = map(Axis.holding, halves.shape[1:])
    codes = download(b, Map(planes, rows, columns, exclusive=False))
    places = np.arange(codes.size).reshape(len(channels), 2, *halves.shape[1:]).swapaxes(1, 2)
    places = places.reshape(len(channels), tensor.shape[1], -1)[..., :width]
    ordered = b.on_cpu(Gather(x=reshape(codes, (codes.size,)), axis=0, indices=places.ravel()), coded=True)
    return _Piece(reshape(ordered, places.shape), {channel: index for index, channel in enumerate(channels)})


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
    if b.target.downloads_by_dma:
        too_wide = DMA_COLUMNS.violation(width)
        if not too_wide:
            return range(ceil_div(DMA_BYTES.least, pixels), DMA_BYTES.most // pixels + 1), spare
        if not b.target.any_download or not DOWNLOAD_PIXELS.allows(pixels):
            named = tensor if tensor.origin else replace(tensor, origin=b.origin)
            raise Inexpressible(named, 3, f"a download of {height}x{width} maps may hang its DMA")
    return range(1, tensor.shape[0] + spare + 1), spare


def _only(conv: KpuConv, channels: list[int], spare: int) -> KpuConv:
    """The layer for just these output channels, and `spare` more that nothing reads."""
    return replace(
        conv,
        weights=np.pad(conv.weights[channels], ((0, spare), (0, 0), (0, 0), (0, 0))),
        bias=np.pad(conv.bias[channels], (0, spare)),
        channels=np.pad(conv.channels[channels], (0, spare), constant_values=UNUSED),
    )
