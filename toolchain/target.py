"""What a model is compiled for: all that varies between builds of one graph."""

from dataclasses import dataclass
from typing import Literal

from kpuc.toolchain.firmwares import SDK, Firmware, Version


@dataclass(frozen=True, kw_only=True)
class Target:
    version: Version
    firmware: Firmware = SDK
    weights_bits: Literal[8, 16] = 8
    quantized: bool = True
    """False keeps every layer in float, on the CPU."""
    ram_bytes: int | None = SDK.budget_bytes
    """For the file and its working memory together. None is unlimited."""
    conservative: bool = False
    """Use only patterns that shipped vendor files use."""
    any_download: bool = False
    """Allow v3 downloads that are unlike those of shipped files, where they cannot be reshaped."""
    any_opening: bool = False
    """Allow a dummy dense layer at the start of a v3 file, to take a float input."""
    us_per_kib: float = 16.0
    """The device time that is worth one KiB of memory. Raising it trades speed for size."""

    @property
    def weight_bytes(self) -> int:
        return self.weights_bits // 8
