"""What a build is asked for."""

import math
from dataclasses import dataclass, field
from typing import Literal

from kpuc.emitters.flash import MOST_MODEL_BYTES
from kpuc.heads.head import Head
from kpuc.quantize.techniques import ALL_TECHNIQUES, Techniques
from kpuc.toolchain.errors import OptionError
from kpuc.toolchain.firmwares import SDK, Firmware, Version
from kpuc.toolchain.inputs import Preprocessing
from kpuc.toolchain.latency import PUBLISHED_RATES, Rates
from kpuc.toolchain.patterns import Pattern
from kpuc.toolchain.streaming import require_streaming

Goal = Literal["speed", "accuracy"]


@dataclass(frozen=True, kw_only=True)
class BuildOptions:
    weights_bits: Literal[8, 16] = 8
    quantized: bool = True
    goal: Goal = "speed"
    version: Version | None = None
    """None takes whichever format is faster."""
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    firmware: Firmware = SDK
    ram_bytes: int | None = SDK.budget_bytes
    """None is unlimited."""
    ram_is_stock: bool = False
    """The budget is the firmware's, so that another firmware would bring its own."""
    from_flash: bool = False
    labels: tuple[str, ...] = ()
    head: Head | None = None
    conservative: bool = False
    avoided: frozenset[Pattern] = frozenset()
    """What has failed on the user's board."""
    rates: Rates = PUBLISHED_RATES
    techniques: Techniques = ALL_TECHNIQUES
    split_ranges: bool = True

    def __post_init__(self) -> None:
        if self.weights_bits == 16 and not self.quantized:
            raise OptionError("--float has no quantized weights", "Leave out --float or --weights-bits 16.")
        if self.weights_bits == 16 and self.version == 4:
            raise OptionError(
                "kmodel v4 has only 8-bit weights", "Leave out --format v4 or --weights-bits 16."
            )
        if self.weights_bits == 16 and self.conservative:
            raise OptionError(
                "no shipped vendor file has 16-bit weights", "Leave out --conservative or --weights-bits 16."
            )
        if self.weights_bits == 16 and Pattern.WIDE_WEIGHTS in self.avoided:
            raise OptionError("16-bit weights failed on this board", "Leave out --weights-bits 16.")
        if self.version and self.version not in self.firmware.versions:
            raise OptionError(
                f"{self.firmware.title} cannot read kmodel v{self.version}",
                "Leave out --format, or choose another --firmware.",
            )
        if self.from_flash:
            require_streaming(self.firmware)

    @property
    def most_file_bytes(self) -> float:
        if self.from_flash:
            return MOST_MODEL_BYTES
        return math.inf if self.ram_bytes is None else self.ram_bytes

    @property
    def versions(self) -> tuple[Version, ...]:
        """Those that the flags and the firmware allow."""
        if self.weights_bits == 16:
            return (3,)
        return (self.version,) if self.version else self.firmware.versions
