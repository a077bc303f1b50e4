"""The few samples that drive a network far past its usual values, and would set every range for the rest.

Such a sample lifts most channels of some hidden tensor. A rare thing to be detected lifts a few, or gives an
answer where the usual sample gives none, and it keeps its room.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from kpuc.toolchain.ir.arrays import Array, Floats
from kpuc.toolchain.ir.parts import Part

LEAST_CHANNELS = 4
"""With fewer, a tensor cannot show whether a peak is broad."""
_LEAST_SAMPLES = 8
# Whatever more than a seventh of the samples do is usual.
_USUAL_QUANTILE = 0.85
_EXTREME_RATIO = 3.0
# An output that rises this many times more than any hidden tensor has passed a threshold.
_THRESHOLD_GAIN = 10.0


def loudness(lows: Array, highs: Array) -> Floats:
    """From samples × channels: each sample's upper quartile of the channels' peaks, and its highest peak."""
    peaks = np.sort(np.maximum(-lows, highs), axis=1)
    return peaks[:, [3 * (peaks.shape[1] - 1) // 4, -1]]


def output_ends(output: Array) -> Floats:
    """Samples × its least, its greatest and its mean value."""
    rows = output.reshape(len(output), -1)
    means = rows.sum(axis=1) / max(rows.shape[1], 1)
    return np.column_stack([rows.min(axis=1, initial=0), rows.max(axis=1, initial=0), means])


def extreme_samples(
    hidden: Iterable[Floats], outputs: Sequence[Floats], usual_quantile: float = _USUAL_QUANTILE
) -> list[int]:
    """`hidden` has the `loudness` of each tensor before a convolution; `outputs` has `output_ends`."""
    ratios = [_over_usual(each, usual_quantile).min(axis=1) for each in hidden if len(each) >= _LEAST_SAMPLES]
    if not ratios:
        return []
    worst = np.max(ratios, axis=0)
    extreme = worst > _EXTREME_RATIO
    for ends in outputs:
        peaks = np.abs(ends).max(axis=1)
        # A softmax, whose mean is fixed, is sure of any extreme sample.
        is_score = (
            ends.min() >= 0 and 0.5 < ends.max() <= 1 and not np.allclose(ends[:, 2], ends[0, 2], 1e-3, 0)
        )
        rise = _EXTREME_RATIO if is_score else _THRESHOLD_GAIN * worst
        extreme &= ~(peaks > rise * np.median(peaks))
    found: list[int] = np.flatnonzero(extreme).tolist()
    return found if len(found) <= len(worst) // 4 else []


def answers_are_rare(parts: Sequence[Sequence[Part]], outputs: Sequence[Sequence[Array]]) -> bool:
    """Whether some part of an output owes its size to a few of the samples. `outputs` are by sample."""
    for own, output in zip(parts, zip(*outputs, strict=True), strict=True):
        rows = np.nan_to_num(np.array(output, float).reshape(len(output), -1), posinf=0, neginf=0)
        for values in [rows[:, part.cells] for part in own] or [rows]:
            energies = np.vecdot(values, values)
            if energies.sum() ** 2 < (1 - _USUAL_QUANTILE) * len(energies) * (energies @ energies):
                return True
    return False


def _over_usual(levels: Floats, quantile: float) -> Floats:
    usual = np.quantile(levels, quantile, axis=0, method="lower")
    return np.asarray(np.nan_to_num(levels / np.where(usual > 0, usual, np.inf), posinf=0))
