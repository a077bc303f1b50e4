"""The memories of a K210, once for each sample of a batch."""

from collections.abc import Mapping

import numpy as np

from kpuc.emitters.kmodel.fields import Codes, Int64s
from kpuc.emitters.kmodel.ranges import Memory
from kpuc.emitters.kmodel.regions import Region
from kpuc.simulator.backend import Array
from kpuc.toolchain.chip import ceil_div, channels_per_line, slot_bytes


class Machine:
    """Holds the bytes that a model uses: the `spans` of working memory and of KPU RAM."""

    def __init__(self, spans: Mapping[Memory, range], constants: bytes, most_samples: int, seed: int | None):
        self._starts = {memory: span.start for memory, span in spans.items()} | {Memory.CONSTANTS: 0}
        self._buffers = {
            memory: np.empty((most_samples, len(span)), np.uint8) for memory, span in spans.items()
        }
        self._constants = np.frombuffer(constants, np.uint8)[None]
        self._noise = None
        if seed is not None:
            rng = np.random.default_rng(seed)
            self._noise = {
                memory: rng.integers(0, 256, len(span), np.uint8) for memory, span in spans.items()
            }
        self._samples = most_samples

    def reset(self, samples: int) -> None:
        """Start a batch. No result may depend on the batch before, or on the thread that ran it."""
        self._samples = samples
        for memory, buffer in self._buffers.items():
            buffer[:samples] = 0 if self._noise is None else self._noise[memory]

    def read(self, region: Region) -> Array:
        """Samples first. Often a view of the memory, which later writes change."""
        if not region.in_lines:
            return self._bytes(region).view(region.dtype).reshape(self._samples, *region.shape)
        slots = self._slots(region)
        *leading, groups, per_line, height, width = slots.shape
        return slots.reshape(*leading, groups * per_line, height, width)[..., : region.shape[-3], :, :]

    def gather(self, memory: Memory, addresses: Int64s) -> Codes:
        """Samples × the bytes at these addresses."""
        return self._buffers[memory][: self._samples].take(addresses - self._starts[memory], axis=1)

    def write(self, region: Region, values: Array) -> None:
        """Leaves slack alone."""
        values = values.reshape(self._samples, *region.shape)
        if not region.in_lines:
            self.read(region)[...] = values
            return
        slots = self._slots(region)
        *leading, _, per_line, height, width = slots.shape
        full, rest = divmod(region.shape[-3], per_line)
        grouped = values[..., : full * per_line, :, :].reshape(*leading, full, per_line, height, width)
        slots[..., :full, :, :, :] = grouped
        if rest:
            slots[..., full, :rest, :, :] = values[..., -rest:, :, :]

    def spoil(self, region: Region) -> None:
        """With noise on, destroy the region, its slack and its overrun, as the hardware may."""
        if self._noise is not None:
            span = self._span(region, region.touched_stop)
            self._buffers[region.memory][: self._samples, span] = self._noise[region.memory][span]

    def _span(self, region: Region, stop: int) -> slice:
        return slice(region.start - self._starts[region.memory], stop - self._starts[region.memory])

    def _bytes(self, region: Region) -> Codes:
        span = self._span(region, region.stop)
        if region.memory == Memory.CONSTANTS:
            return np.broadcast_to(self._constants[:, span], (self._samples, region.size_bytes))
        return self._buffers[region.memory][: self._samples, span]

    def _slots(self, region: Region) -> Codes:
        """A view of a KPU tensor as samples × (images ×) groups × channels in a group × H × W."""
        *images, channels, height, width = region.shape
        per_line = channels_per_line(width)
        shape = (self._samples, *images, ceil_div(channels, per_line), height, per_line, slot_bytes(width))
        return self._bytes(region).reshape(shape).swapaxes(-3, -2)[..., :width]
