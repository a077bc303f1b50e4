"""What calibration learns about a graph's tensors before it is lowered."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from kpuc.toolchain.ir.arrays import Floats, Ints
from kpuc.toolchain.ir.layer import Layer


@dataclass(frozen=True)
class ChannelRanges:
    """The lowest and highest value seen in each channel: axis 1, or the whole of a tensor without one."""

    low: Floats
    high: Floats


Statistics = Mapping[Layer, ChannelRanges]

_FACTOR_TRIALS = 2.0 ** (np.array([0, -1, 1, -2, 2, -4, 4, -8, 8]) / 8)
_ROUNDS = 3


def proportional_scales(least: Floats, groups: Ints, lanes: Ints, importance: Floats) -> Floats:
    """Scales of at least `least` that are a factor for each group times one for each lane.

    The factors are searched one at a time, for a small sum of squares weighted by `importance`.
    """
    weight = np.bincount(groups, importance) + 1e-300
    factors = np.sqrt(np.bincount(groups, importance * np.square(least)) / weight)
    factors = np.where(factors > 0, factors, 1.0)

    def scales(factors: Floats) -> Floats:
        by_lane = np.zeros(lanes.max() + 1)
        np.maximum.at(by_lane, lanes, least / factors[groups])
        tight = np.zeros(len(factors))
        np.maximum.at(tight, groups, least / by_lane[lanes])
        return np.asarray(tight[groups] * by_lane[lanes])

    for _ in range(_ROUNDS):
        for group in range(len(factors)):
            trials = [
                np.where(np.arange(len(factors)) == group, factors * by, factors) for by in _FACTOR_TRIALS
            ]
            factors = min(trials, key=lambda trial: float(importance @ np.square(scales(trial))))
    return scales(factors)
