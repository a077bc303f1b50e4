"""The two places where the chip may round otherwise than the vendor's emulators. `kpuc probe` finds out."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

MeanRounding = Literal["down", "half_up", "half_even"]
SlopeRounding = Literal["emulator", "nearest"]


@dataclass(frozen=True, kw_only=True)
class Rounding:
    mean: MeanRounding = "down"
    """Of the mean pools."""
    negative_slope: SlopeRounding = "emulator"
    """Of a negative product in an activation table. The emulators step down where they should step up."""

    def as_options(self) -> dict[str, str]:
        """For the sidecar of a file that is built for one board."""
        return {"mean_rounding": self.mean, "slope_rounding": self.negative_slope}


EMULATED = Rounding()


def known_rounding(mean: Any, negative_slope: Any) -> Rounding:
    """The emulators' way stands in for one that the simulator does not have."""
    return Rounding(
        mean=mean if mean in get_args(MeanRounding) else EMULATED.mean,
        negative_slope=negative_slope
        if negative_slope in get_args(SlopeRounding)
        else EMULATED.negative_slope,
    )


def recorded_rounding(options: Mapping[str, object]) -> Rounding:
    return known_rounding(options.get("mean_rounding"), options.get("slope_rounding"))
