"""The two places where the chip may round otherwise than the vendor's emulators. `kpuc probe` finds out."""

from dataclasses import dataclass
from typing import Literal

MeanRounding = Literal["down", "half_up", "half_even"]
SlopeRounding = Literal["emulator", "nearest"]


@dataclass(frozen=True, kw_only=True)
class Rounding:
    mean: MeanRounding = "down"
    """Of the mean pools."""
    negative_slope: SlopeRounding = "emulator"
    """Of a negative product in an activation table. The emulators step down where they should step up."""


EMULATED = Rounding()
