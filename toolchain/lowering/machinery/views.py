"""The input of one KPU layer: ranges of channels from tensors that lie side by side."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kpuc.toolchain.chip import CHANNELS, ceil_div, channels_per_line, round_up
from kpuc.toolchain.ir.arrays import Pair
from kpuc.toolchain.lowering.machinery.builder import Builder
from kpuc.toolchain.lowering.machinery.maps import Plane
from kpuc.toolchain.patterns import Pattern
from kpuc.toolchain.pricing.costs import copy_cost, layer_cost
from kpuc.toolchain.program.cells import UNUSED
from kpuc.toolchain.program.kpu_steps import Block, KpuCopy, KpuStep, Stack, View

_BLOCK_SIZES = tuple(2**power for power in range(2, 11))


class Span(NamedTuple):
    """Channels of a tensor, from the start of a group."""

    tensor: KpuStep
    channels: range

    @property
    def has_head(self) -> bool:
        return self.channels.start == 0

    @property
    def has_tail(self) -> bool:
        return round_up(self.channels.stop, group_size(self.tensor)) >= self.tensor.shape[0]

    @property
    def slots(self) -> int:
        """The channels that it takes in a joined input, those of a partly filled group included."""
        return round_up(len(self.channels), group_size(self.tensor))


@dataclass(frozen=True)
class Source:
    step: KpuStep
    bases: dict[KpuStep, int]
    """Where each tensor's channel 0 is, or would be, among the input's channels."""

    @property
    def channels(self) -> int:
        return self.step.shape[0]

    def position(self, plane: Plane) -> int:
        return self.bases[plane.tensor] + plane.channel

    def positions(self, planes: Iterable[Plane]) -> list[int]:
        return [self.bases[tensor] + channel for tensor, channel in planes]

    def positions_of(self, tensor: KpuStep, channels: Iterable[int]) -> list[int]:
        base = self.bases[tensor]
        return [base + channel for channel in channels]


def group_size(tensor: KpuStep) -> int:
    return channels_per_line(tensor.shape[2])


def span_over(b: Builder, tensor: KpuStep, channels: Sequence[int]) -> Span:
    """The least that a layer can read to see these channels, which ascend."""
    if not b.may(Pattern.CHANNEL_RANGE):
        return Span(tensor, range(tensor.shape[0]))
    return Span(tensor, range(channels[0] - channels[0] % group_size(tensor), channels[-1] + 1))


def side_by_side(
    b: Builder, spans: Sequence[Span], extents: Pair, row_offset: int = 0, *, whole_groups: bool = False
) -> Source:
    """The spans as one input that starts `row_offset` rows down. Where two meet, their tensors must end."""
    height, width = extents
    blocks, bases, channel = [], {}, 0
    for span in spans:
        blocks.append(Block(span.channels, range(row_offset, height), to_channel=channel))
        bases[span.tensor] = channel - span.channels.start
        channel += span.slots
    dims = (channel if whole_groups else blocks[-1].to_channel + len(spans[-1].channels), height, width)
    if len(spans) == 1 and dims == spans[0].tensor.shape and not row_offset:
        return Source(spans[0].tensor, bases)
    parts = tuple(span.tensor for span in spans)
    return Source(b.shared(View(parts=parts, blocks=tuple(blocks), dims=dims)), bases)


def padded_to(b: Builder, x: KpuStep, multiple: int) -> KpuStep:
    """With junk channels at the end, up to a multiple."""
    channels, height, width = x.shape
    if not (spare := -channels % multiple):
        return x
    if not b.may(Pattern.CHANNEL_RANGE):
        picks = np.pad(np.arange(channels), (0, spare), constant_values=UNUSED)
        return b.shared(KpuCopy(x=x, depthwise=False, picks=picks, origin=b.origin))
    dims = (channels + spare, height, width)
    if isinstance(x, View) and not isinstance(x, Stack):
        return b.shared(replace(x, dims=dims))
    return b.shared(View(parts=(x,), blocks=(Block(range(channels), range(height)),), dims=dims))


def for_depthwise(b: Builder, x: KpuStep) -> KpuStep:
    """Shipped files have depthwise layers only over whole groups. For one channel, use a dense layer."""
    return padded_to(b, x, group_size(x))


def block_size(
    b: Builder, extents: Pair, outputs: int, *, inputs: int, least_inputs: int, kernel: int, tensors: int = 1
) -> int:
    """How many output channels to give each layer, when each output reads only its own share of the inputs.

    A dense layer's time grows with inputs × outputs, so several small layers beat one large one.
    """

    def reads(size: int) -> int:
        return max(least_inputs, ceil_div(inputs * size, outputs))

    def cost(size: int) -> tuple[bool, float]:
        each = layer_cost(b.target, (reads(size), *extents), size, kernel)
        if size < outputs and tensors > 1:  # Parts of tensors become neighbours only by being copied.
            each += tensors * copy_cost(b.target, (reads(size) // tensors + 1, *extents))
        return reads(size) > CHANNELS.most, each * ceil_div(outputs, size)

    if not b.may(Pattern.CHANNEL_RANGE, Pattern.NEIGHBOURS) and inputs <= CHANNELS.most:
        return outputs
    return min((outputs, *(size for size in _BLOCK_SIZES if size < outputs)), key=cost)
