"""What a build is asked for."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

from kpuc.emitters.flash import MOST_MODEL_BYTES
from kpuc.quantize.techniques import ALL_TECHNIQUES, Techniques
from kpuc.toolchain.errors import ModelError, OptionError
from kpuc.toolchain.firmwares import SDK, Firmware, Version
from kpuc.toolchain.inputs import Preprocessing
from kpuc.toolchain.patterns import ALL_PATTERNS
from kpuc.toolchain.streaming import FLASH_READ, require_streaming
from kpuc.toolchain.target import Target
from kpuc.validation.firmwares import FEWER_OUTPUTS


@dataclass(frozen=True, kw_only=True)
class BuildOptions:
    weights_bits: Literal[8, 16] = 8
    quantized: bool = True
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
    conservative: bool = False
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

    def targets(self, outputs: int = 1) -> list[list[Target]]:
        """The targets to compare. Each later list is for models that no earlier one can express."""
        versions, most = self.versions, self.firmware.most_v4_outputs
        if most is not None and outputs > most:
            if versions == (4,):
                cause = f"{self.firmware.title} takes at most {most} outputs of a v4 file, not {outputs}"
                raise ModelError(cause, FEWER_OUTPUTS)
            versions = (3,)
        if not self.quantized:
            versions = versions[-1:]
        only = replace(self._target(3), any_opening=True)
        if versions == (3,):
            return [[only], [replace(only, any_download=True)]]
        if self.from_flash and versions == (3, 4):
            # A streamed v4 file loses the alignment of its tables, which the chip may need.
            return [[only], [self._target(4)]]
        return [[self._target(version) for version in versions]]

    def _target(self, version: Version) -> Target:
        return Target(
            version=version,
            firmware=self.firmware,
            weights_bits=self.weights_bits,
            quantized=self.quantized,
            ram_bytes=self.ram_bytes,
            patterns=frozenset() if self.conservative else ALL_PATTERNS,
            conservative=self.conservative,
            us_per_kib=FLASH_READ.us(1024) if self.from_flash else Target.us_per_kib,
        )
