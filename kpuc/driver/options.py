"""What a build is asked for."""

from dataclasses import dataclass, field, replace
from typing import Literal

from kpuc.quantize.techniques import ALL_TECHNIQUES, Techniques
from kpuc.toolchain.errors import OptionError
from kpuc.toolchain.firmwares import SDK, Firmware, Version
from kpuc.toolchain.inputs import Preprocessing
from kpuc.toolchain.patterns import ALL_PATTERNS
from kpuc.toolchain.target import Target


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

    def targets(self) -> list[list[Target]]:
        """The targets to compare. Each later list is for models that no earlier one can express."""
        versions = (self.version,) if self.version else self.firmware.versions
        if self.weights_bits == 16:
            versions = (3,)
        elif not self.quantized:
            versions = versions[-1:]
        if versions != (3,):
            return [[self._target(version) for version in versions]]
        only = replace(self._target(3), any_opening=True)
        return [[only], [replace(only, any_download=True)]]

    def _target(self, version: Version) -> Target:
        return Target(
            version=version,
            firmware=self.firmware,
            weights_bits=self.weights_bits,
            quantized=self.quantized,
            ram_bytes=self.ram_bytes,
            patterns=frozenset() if self.conservative else ALL_PATTERNS,
            conservative=self.conservative,
        )
