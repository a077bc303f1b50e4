"""Bringing scattered channels together as the input of a dense layer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from kpuc.toolchain.chip import CHANNELS
from kpuc.toolchain.ir.arrays import Ints, Pair, as_slice
from kpuc.toolchain.lowering.machinery.builder import Builder, Unavailable
from kpuc.toolchain.lowering.machinery.copies import plain_copy
from kpuc.toolchain.lowering.machinery.downloads import download
from kpuc.toolchain.lowering.machinery.frames import Axis
from kpuc.toolchain.lowering.machinery.maps import Map, Plane, channels_by_tensor
from kpuc.toolchain.lowering.machinery.views import Source, Span, side_by_side, span_over
from kpuc.toolchain.patterns import Pattern
from kpuc.toolchain.pricing.costs import copy_cost, layer_cost
from kpuc.toolchain.program.cells import UNUSED
from kpuc.toolchain.program.kpu_steps import KpuConv, KpuCopy, KpuLayer, KpuStep, Stack, Upload, View


def source_batches(b: Builder, planes: Sequence[Plane]) -> Iterator[list[Span]]:
    """Spans that cover the planes, in as few batches as the limit on input channels allows."""
    tensors = channels_by_tensor(planes)
    batch: list[Span] = []
    for tensor in sorted(tensors, key=b.rank):
        used = tensors[tensor]
        # A join in main memory takes any channels.
        span = (
            span_over(b, tensor, used)
            if b.may(Pattern.NEIGHBOURS)
            else Span(tensor, range(used[0], used[-1] + 1))
        )
        while span.slots > CHANNELS.most:
            if not b.may(Pattern.CHANNEL_RANGE):
                raise Unavailable("it reads more channels of one map than a layer takes")
            yield [Span(tensor, span.channels[: CHANNELS.most])]
            span = Span(tensor, span.channels[CHANNELS.most :])
        if sum(each.slots for each in (*batch, span)) > CHANNELS.most:
            yield batch
            batch = []
        batch.append(span)
    yield batch


def joined_source(b: Builder, spans: Sequence[Span], extents: Pair, outputs: int, row_offset: int) -> Source:
    if not b.may(Pattern.NEIGHBOURS):
        if len(spans) > 1:
            return _through_main_memory(b, spans, extents)
        return side_by_side(b, [span_over(b, *spans[0])], extents)
    room = CHANNELS.most - sum(span.slots for span in spans)
    placed, shifts = [], []
    for index, span in enumerate(spans):
        tensor, channels = span
        start = channels.start if index == 0 else 0
        stop = channels.stop if index == len(spans) - 1 or span.has_tail else tensor.shape[0]
        wider = Span(tensor, range(start, stop))
        extra = wider.slots - span.slots
        if extra and (extra > room or _copying_pays(b, span, extra, extents, outputs)):
            alone = _alone(b, span, extents)
            placed.append(Span(alone, range(len(channels))))
            shifts.append(channels.start)
        else:
            room -= extra
            placed.append(wider)
            shifts.append(0)
    source = side_by_side(b, placed, extents, row_offset)
    bases = {
        old.tensor: source.bases[new.tensor] - shift
        for old, new, shift in zip(spans, placed, shifts, strict=True)
    }
    return Source(source.step, bases)


def without_gaps(
    b: Builder, source: KpuStep, positions: Ints, outputs: int, kernel: int
) -> tuple[KpuStep, Ints]:
    """Packs the channels at `positions` first, where that costs less than the zero weights for the rest."""
    channels, height, width = source.shape
    picks = np.unique(positions[positions != UNUSED])
    packing = layer_cost(b.target, (channels, height, width), len(picks), 1)
    packed, gapped = (
        layer_cost(b.target, (n, height, width), outputs, kernel) for n in (len(picks), channels)
    )
    if packing + packed >= gapped:
        return source, positions
    copy = b.shared(KpuCopy(x=source, depthwise=False, picks=picks, origin=b.origin))
    return copy, np.where(positions == UNUSED, UNUSED, np.searchsorted(picks, positions))


def _copying_pays(b: Builder, span: Span, extra: int, extents: Pair, outputs: int) -> bool:
    """Against reading `extra` channels, with zero weights, to get from the span to its neighbour."""
    with_gap, without = (layer_cost(b.target, (span.slots + n, *extents), outputs, 1) for n in (extra, 0))
    return copy_cost(b.target, (span.slots, *extents)) < with_gap - without


def _alone(b: Builder, span: Span, extents: Pair) -> KpuStep:
    """The span as a tensor of its own. A depthwise layer is as cheap to repeat as its result is to copy."""
    tensor, channels = span
    if not (isinstance(tensor, KpuConv) and tensor.depthwise and (source := _input_span(tensor, channels))):
        return b.shared(plain_copy(b, side_by_side(b, [span], extents).step))
    kept = slice(channels.start, channels.start + span.slots)
    return replace(
        tensor,
        x=side_by_side(b, [source], (tensor.shape[1], tensor.shape[2]), whole_groups=True).step,
        depthwise=span.slots > 1,
        weights=tensor.weights[kept],
        bias=tensor.bias[kept],
        channels=tensor.channels[kept],
    )


def _input_span(depthwise: KpuLayer, channels: range) -> Span | None:
    source = depthwise.x
    if not isinstance(source, View) or isinstance(source, Stack):
        return Span(source, channels)
    if len(source.parts) > 1:
        return None
    read = source.blocks[0].channels[as_slice(channels)]
    return Span(source.parts[0], read) if len(read) == len(channels) else None


def _through_main_memory(b: Builder, spans: Sequence[Span], extents: Pair) -> Source:
    planes = tuple(Plane(tensor, channel) for tensor, channels in spans for channel in channels)
    rows, columns = map(Axis.holding, extents)
    codes = download(b, Map(planes, rows, columns, exclusive=False))
    bases = {tensor: planes.index(Plane(tensor, channels[0])) - channels[0] for tensor, channels in spans}
    return Source(Upload(x=codes, dims=codes.shape[1:], origin=b.origin), bases)
