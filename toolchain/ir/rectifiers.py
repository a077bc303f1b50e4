"""The curves under which each channel may have a scale of its own."""

import math
from dataclasses import dataclass

import numpy as np

from kpuc.toolchain.ir.expression import Expr

_PROBES = np.logspace(-9, 9, 73)


@dataclass(frozen=True)
class Rectifier:
    """Two straight lines that meet at zero, such as ReLU. One table then serves channels of any scale."""

    left_slope: float
    right_slope: float
    ceiling: float = math.inf
    """ReLU6's. No table holds it: each channel's grid ends there or before, and saturation does the rest."""

    @property
    def is_linear(self) -> bool:
        """Then the channels' zeros may differ too."""
        return self.left_slope == self.right_slope


def as_rectifier(curve: Expr) -> Rectifier | None:
    """None for a curve of any other form, and for one that both rises and falls."""
    bounds = curve.clamp_bounds()
    if bounds is not None and bounds[0] == 0 < bounds[1]:
        return Rectifier(0.0, 1.0, bounds[1])
    left, right = curve(-_PROBES) / -_PROBES, curve(_PROBES) / _PROBES
    if not all(
        np.isfinite(slopes).all() and np.ptp(slopes) <= 1e-9 * abs(slopes[0]) for slopes in (left, right)
    ):
        return None
    left_slope, right_slope = (float(np.float32(slopes[0])) for slopes in (left, right))
    if left_slope * right_slope < 0 or left_slope == right_slope == 0:
        return None
    return Rectifier(left_slope, right_slope)
