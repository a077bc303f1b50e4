"""MaixPy's `load_flash`, which keeps a file's tables in RAM and reads each layer's body on every run."""

from collections.abc import Sequence
from dataclasses import dataclass

from kpuc.toolchain.errors import OptionError
from kpuc.toolchain.firmwares import FIRMWARES, Firmware, Version
from kpuc.toolchain.latency import Rate

KEPT_BYTES = 4096
"""Of the start of the file. The loader does not check that the tables end there."""
SPI_HZ = 60_000_000
BATCH_BYTES = 0xC000
FLASH_READ = Rate("Reading layers from flash", 2e9 / SPI_HZ, "byte", "guess")
"""Quad SPI takes two clocks for a byte."""
_BLOCK_SLACK_BYTES = 256
# With two buffers, v3's loader numbers the layers in a byte.
_MOST_LAYERS_OF_TWO_BUFFERS = 255


@dataclass(frozen=True, kw_only=True)
class Stream:
    """All that decides whether a file can be streamed, and in how much heap."""

    version: Version
    table_bytes: int
    """All that comes before the first body, v4's constants included."""
    layers: int
    largest_body_bytes: int
    queried_body_bytes: int
    """The largest body that v3's loader fetches into a further block, to tell a shape."""
    working_bytes: int

    @property
    def tables_fit(self) -> bool:
        return self.table_bytes <= KEPT_BYTES

    @property
    def most_buffers(self) -> int:
        return 1 if self.version == 3 and self.layers > _MOST_LAYERS_OF_TWO_BUFFERS else 2

    def buffer_bytes(self, buffers: int) -> int:
        return KEPT_BYTES + _BLOCK_SLACK_BYTES + buffers * (self.largest_body_bytes + _BLOCK_SLACK_BYTES)

    @property
    def temporary_bytes(self) -> int:
        return self.queried_body_bytes + _BLOCK_SLACK_BYTES if self.version == 3 else 0

    def heap_bytes(self, buffers: int) -> int:
        return self.buffer_bytes(buffers) + self.working_bytes + self.temporary_bytes

    def buffers_within(self, rooms: Sequence[int]) -> int:
        """Two are faster, and are taken unless the second would cost the model one of these rooms."""
        loses_room = any(self.heap_bytes(1) <= room < self.heap_bytes(2) for room in rooms)
        return 1 if loses_room else self.most_buffers


def require_streaming(firmware: Firmware) -> None:
    if not firmware.streams_from_flash:
        names = ", ".join(name for name, each in FIRMWARES.items() if each.streams_from_flash)
        raise OptionError(
            f"{firmware.title} cannot run a model from flash",
            f"Leave out --from-flash, or choose a firmware that can: {names}.",
        )


def waits_us(body_bytes: Sequence[int], kpu_us: Sequence[float], buffers: int) -> list[float]:
    """How long each layer waits for its body. A second buffer fills while the KPU does the layer before."""
    hidden_us = [0.0, *kpu_us[:-1]] if buffers > 1 else [0.0] * len(body_bytes)
    return [
        max(FLASH_READ.us(size) - hidden, 0.0) for size, hidden in zip(body_bytes, hidden_us, strict=False)
    ]
