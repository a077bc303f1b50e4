"""The range of each slot of one step, chosen by its error on samples that took no part in setting it.

A candidate takes each channel's own extremes, draws the small ones towards the largest, and
multiplies them by a margin. It is set on half of the samples and scored on the other half, both ways.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kpuc.toolchain.ir.arrays import Array, Floats

_FREAKS = 0.025
_TAIL_VALUES = 24
_GROUPS = 96
# Rounding errors cancel in the sums that follow. Clipping errors have one sign, and come in patches.
_CLIPPING_COST = 6.0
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
    caution: Floats
    """How many times worse than usual clipping is."""
    rounding: Floats
    """How many times worse than usual a coarse step is. Zeros, for one, have no rounding error."""


@dataclass(frozen=True, kw_only=True)
class Freedom:
    """What may be tried. Of equal candidates the first wins."""

    powers: tuple[float, ...] = (0.0, 0.25, 0.5, 0.7, 0.85, 1.0)
    """Of each slot's share of the largest reach. 0 gives all slots one scale, and 1 each its own."""
    least_share: float = 0.002
    margins: tuple[float, ...] = (1.0, 0.88, 0.75, 0.62, 0.5, 0.35, 1.15, 1.3, 1.5, 2.0)


def choose_ranges(
    evidence: Evidence, freedom: Freedom, weight_noise: Callable[[Floats], float]
) -> tuple[Floats, Floats]:
    """Each slot's low and high. `weight_noise` is the error in the readers' weights, given the scales."""
    below, above = (_Side(evidence, sign, freedom) for sign in (-1, 1))
    down, up = (side.reaches(np.ones(evidence.highs.shape[1], bool)) for side in (below, above))
    steps = (down[:, :, None] + up[:, None]).astype(float) / 255
    costs = np.square(steps) @ (evidence.importance * evidence.rounding) / 12
    # Dealing the samples out by size keeps a rare kind from ending up on one side only.
    ranks = (evidence.importance @ np.square(evidence.highs - evidence.lows)).argsort(kind="stable").argsort()
    halves = ranks % 2 == 0, ranks % 2 == 1
    for fit, check in (halves, halves[::-1]) if len(ranks) > 1 else ():
        costs += (below.clipping(fit, check)[:, :, None] + above.clipping(fit, check)[:, None]) / 2
    if evidence.caution.max() > 1:
        # A peak in one sample alone is clipped by every candidate of the other half, so it tips none of them.
        whole = np.ones(len(ranks), bool)
        costs += below.clipping(whole, whole)[:, :, None] + above.clipping(whole, whole)[:, None]
    if len(freedom.powers) > 1:
        for power, cost in enumerate(costs):
            lower, upper = np.unravel_index(cost.argmin(), cost.shape)
            cost += weight_noise((down[power, lower] + up[power, upper]) / 255)
    best, lower, upper = np.unravel_index(costs.argmin(), costs.shape)
    return evidence.centre - down[best, lower], evidence.centre + up[best, upper]


class _Side:
    """Distances from the centre in one direction."""

    def __init__(self, evidence: Evidence, sign: int, freedom: Freedom) -> None:
        self._evidence, self._sign, self._least_share = evidence, sign, freedom.least_share
        self._powers, self._margins = (np.array(x, np.float32) for x in (freedom.powers, freedom.margins))
        self._centre = evidence.centre.astype(np.float32)[:, None]
        ends = np.ascontiguousarray(evidence.highs if sign > 0 else evidence.lows)
        self._peaks = np.maximum(sign * (ends - self._centre), 0)
        self._limit = np.maximum(sign * (evidence.limits[sign > 0] - evidence.centre), 0)

    def reaches(self, bins: Array) -> Floats:
        """Powers × margins × slots."""
        peaks = np.sort(self._peaks.compress(bins, axis=1))
        # A freak sample is reached, but gets no margin on top.
        highest, usual = (self._lifted(peaks[:, at]) for at in (-1, -1 - int(_FREAKS * peaks.shape[1])))
        margins = self._margins[:, None]
        reaches = np.maximum(highest * np.minimum(margins, 1), usual * margins)
        return np.asarray(np.minimum(reaches, self._limit), np.float32)

    def _lifted(self, own: Floats) -> Floats:
        if self._sign > 0:
            own = np.maximum(own, np.minimum(self._evidence.least_reach, own.max()))
        largest = own.max()
        shares = np.maximum(own / (largest or 1), self._least_share)
        return np.asarray(largest * shares ** self._powers[:, None, None])

    def clipping(self, fit: Array, check: Array) -> Floats:
        """Powers × margins. The kept values miss the rarest peaks, and the peaks miss the common values."""
        evidence, peaks = self._evidence, self._peaks.compress(check, axis=1)
        if not peaks.any():
            return np.zeros((len(self._powers), len(self._margins)))
        reaches = self.reaches(fit)
        samples = np.resize(check, evidence.values.shape[1])
        values = evidence.values.compress(samples, axis=1).reshape(len(peaks), -1)
        tail = (
            _largest(values if self._sign > 0 else np.negative(values, out=values))
            - self._sign * self._centre
        )
        cells_per_peak = min(_CELLS_PER_PEAK, evidence.values_per_bin)
        errors = np.maximum(
            _excess(tail, reaches) / max(values.shape[1], 1),
            _excess(_largest(peaks), reaches) / peaks.shape[1] * cells_per_peak / evidence.values_per_bin,
        )
        return np.asarray(_CLIPPING_COST * (errors @ (evidence.importance * evidence.caution)))


def _largest(values: Floats) -> Floats:
    """The tail of each slot's values, in any order."""
    slots, count = values.shape
    if count >= 4 * _GROUPS:
        # The tail of some groups' maxima starts no higher, and few other values lie above that.
        maxima = values[:, : count - count % _GROUPS].reshape(slots, -1, _GROUPS).max(axis=1)
        floor = np.sort(maxima)[:, -_TAIL_VALUES, None]
        found = np.flatnonzero(values > floor)
        counts = np.bincount(found // count, minlength=slots)
        candidates = np.repeat(floor, max(counts.max(), _TAIL_VALUES), axis=1)
        candidates[np.arange(candidates.shape[1]) < counts[:, None]] = values.take(found)
        values = candidates
    return np.sort(values)[:, -_TAIL_VALUES:]


def _excess(tail: Floats, reaches: Floats) -> Floats:
    """The sum of the squares by which each slot's values pass each reach."""
    excess = np.ascontiguousarray(tail.T) - reaches[:, :, None]
    excess.clip(0, np.inf, out=excess)
    return np.asarray(np.einsum("smtc,smtc->smc", excess, excess))
