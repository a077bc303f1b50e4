"""The range of each slot of one step, chosen by its error on samples that took no part in setting it.

A candidate takes each channel's own extremes, lifts the small ones to a share of the largest, and
multiplies them by a margin. It is set on half of the samples and scored on the other half, both ways.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kpuc.toolchain.ir.arrays import Floats

_MARGINS = np.array([1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 1.12, 1.25, 1.5, 2.0], np.float32)
_SHARES = np.array([1.0, 0.5, 0.25, 0.1, 0.03, 0.002], np.float32)
_TAIL_VALUES = 24
# Rounding errors cancel in the sums that follow. Clipping errors have one sign, and come in patches.
_CLIPPING_COST = 4.0
_CELLS_PER_PEAK = 3.0


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """Arrays have slots first. Ranges are measured outwards from `centre`."""

    values: Floats
    """Slots × samples × some cells."""
    lows: Floats
    highs: Floats
    """Slots × bins: the extremes of all values."""
    values_per_bin: int
    centre: Floats
    least_reach: Floats
    """How far above the centre a slot must reach if it has a scale of its own, whatever was seen."""
    limits: tuple[float, float]
    """What the curve can give."""
    importance: Floats
    """The cost of a unit of squared error."""
    busy: Floats
    """The share of values that have a rounding error."""


@dataclass(frozen=True, kw_only=True)
class Freedom:
    least_share: float
    """1 gives all slots one scale."""
    least_margin: float
    most_margin: float


def choose_ranges(
    evidence: Evidence, freedom: Freedom, weight_noise: Callable[[Floats], float]
) -> tuple[Floats, Floats]:
    """Each slot's low and high. `weight_noise` is the error in the readers' weights, given the scales."""
    shares = _SHARES[freedom.least_share <= _SHARES]
    margins = _MARGINS[(freedom.least_margin <= _MARGINS) & (freedom.most_margin >= _MARGINS)]
    below, above = (_Side(evidence, sign, shares, margins) for sign in (-1, 1))
    costs = np.zeros((len(shares), len(margins), len(margins)))
    halves = (slice(0, None, 2), slice(1, None, 2)) if evidence.values.shape[1] > 1 else (slice(None),) * 2
    for fit, check in (halves, halves[::-1]):
        down, up = below.reaches(fit), above.reaches(fit)
        steps = (down[:, :, None] + up[:, None]).astype(float) / 255
        costs += np.square(steps) @ (evidence.importance * evidence.busy) / 12
        costs += below.clipping(down, check)[:, :, None] + above.clipping(up, check)[:, None]
    down, up = below.reaches(slice(None)), above.reaches(slice(None))
    if len(shares) > 1:
        for share, cost in enumerate(costs):
            lower, upper = np.unravel_index(cost.argmin(), cost.shape)
            cost += 2 * weight_noise((down[share, lower] + up[share, upper]) / 255)
    best, lower, upper = np.unravel_index(costs.argmin(), costs.shape)
    return evidence.centre - down[best, lower], evidence.centre + up[best, upper]


class _Side:
    """Distances from the centre in one direction."""

    def __init__(self, evidence: Evidence, sign: int, shares: Floats, margins: Floats) -> None:
        self._evidence, self._sign, self._shares, self._margins = evidence, sign, shares, margins
        self._centre = evidence.centre.astype(np.float32)[:, None]
        self._peaks = np.maximum(sign * ((evidence.highs if sign > 0 else evidence.lows) - self._centre), 0)
        self._limit = np.maximum(sign * (evidence.limits[sign > 0] - evidence.centre), 0)

    def reaches(self, bins: slice) -> Floats:
        """Shares × margins × slots."""
        own = self._peaks[:, bins].max(axis=1)
        largest = own.max()
        if self._sign > 0:
            own = np.maximum(own, np.minimum(self._evidence.least_reach, largest))
        lifted = np.maximum(own, largest * self._shares[:, None])
        return np.asarray(np.minimum(lifted[:, None] * self._margins[:, None], self._limit), np.float32)

    def clipping(self, reaches: Floats, samples: slice) -> Floats:
        """Shares × margins. The kept values miss the rarest peaks, and the peaks miss the common values."""
        evidence, peaks = self._evidence, self._peaks[:, samples]
        if not peaks.any():
            return np.zeros(reaches.shape[:2])
        values = self._sign * (evidence.values[:, samples].reshape(len(peaks), -1) - self._centre)
        cells_per_peak = min(_CELLS_PER_PEAK, evidence.values_per_bin)
        errors = np.maximum(
            _excess(values, reaches), _excess(peaks, reaches) * cells_per_peak / evidence.values_per_bin
        )
        return np.asarray(_CLIPPING_COST * (errors @ evidence.importance))


def _excess(values: Floats, reaches: Floats) -> Floats:
    """The mean square by which each slot's values pass each reach, counting only the largest."""
    count = values.shape[1]
    tail = np.partition(values, -_TAIL_VALUES)[:, -_TAIL_VALUES:] if count > _TAIL_VALUES else values
    excess = np.ascontiguousarray(tail.T) - reaches[:, :, None]
    np.maximum(excess, 0, out=excess)
    return np.asarray(np.einsum("smtc,smtc->smc", excess, excess) / count)
