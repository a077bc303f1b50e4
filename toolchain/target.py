"""What a model is compiled for: all that varies between builds of one graph."""

from dataclasses import dataclass
from typing import Literal

from kpuc.toolchain.firmwares import SDK, Firmware, Version
from kpuc.toolchain.latency import PUBLISHED_RATES, Rates
from kpuc.toolchain.patterns import USUAL_PATTERNS, Pattern


# Prices are cached by target, and comparing all its fields would take longer than working them out.
@dataclass(frozen=True, kw_only=True, eq=False)
class Target:
    version: Version
    firmware: Firmware = SDK
    weights_bits: Literal[8, 16] = 8
    quantized: bool = True
    """False keeps every layer in float, on the CPU."""
    ram_bytes: int | None = SDK.budget_bytes
    """For the file and its working memory together. None is unlimited."""
    rates: Rates = PUBLISHED_RATES
    patterns: frozenset[Pattern] = USUAL_PATTERNS
    """Those that the file may use, of the ones that no public file does."""
    conservative: bool = False
    """Prefer the kinds of CPU layer that shipped vendor files have."""
    any_opening: bool = False
    """Allow a dummy dense layer at the start of a v3 file, to take a float input."""
    us_per_kib: float = 16.0
    """The device time that is worth one KiB of memory. Raising it trades speed for size."""
    us_per_layer: float = 0.0
    """A further price on each layer of the file, for a firmware that takes only so many."""
    most_weight_bytes: int | None = None
    """In one KPU layer. Larger layers are split by output channel."""
    us_per_rounding: float = 200.0
    """The device time that is worth passing a tensor through 8 bits once more."""

    @property
    def downloads_by_dma(self) -> bool:
        return self.version == 3 and self.firmware.downloads_by_dma

    @property
    def weight_bytes(self) -> int:
        return self.weights_bits // 8
