"""Range beyond what the samples show, for the tensors whose rounding hardly matters to the outputs."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kpuc.quantize.ranges import Evidence
from kpuc.toolchain.ir.arrays import Floats
from kpuc.toolchain.statistics import FREE_ROUNDINGS, Statistics

_FEW_VALUES = 512
_WORTHWHILE_MARGIN = 1.15
_MOST_ROOM = 0.7


class FreeMargins(NamedTuple):
    """By a tensor's name: how many times coarser its steps can be at next to no cost."""

    of_small: Mapping[str, float] = {}
    """The samples show few of their values, so each channel often goes further than was seen."""
    before_rare_answers: Mapping[str, float] = {}
    """The samples show few of their peaks, so any channel may go further than all did."""


def free_margins(statistics: Statistics) -> FreeMargins:
    small, rare = {}, {}
    for layer, each in statistics.items():
        margin = float(np.sqrt(1 + FREE_ROUNDINGS / max(each.rounding_noise(), 1e-9)))
        if not layer.tensor or margin <= _WORTHWHILE_MARGIN:
            continue
        is_small, is_map = layer.size <= _FEW_VALUES, len(each.low) < layer.size
        if each.answers_are_rare and (is_map or not is_small):
            rare[layer.tensor] = margin
        elif is_small:
            small[layer.tensor] = margin
    return FreeMargins(small, rare)


def with_equal_room(low: Floats, high: Floats, evidence: Evidence, margin: float) -> tuple[Floats, Floats]:
    """All slots gain the same length, for the noise that `margin` times their own lengths would give."""
    widths, shares = high - low, evidence.importance / evidence.importance.sum()
    mean = shares @ widths
    room = min(np.sqrt(mean**2 + (margin**2 - 1) * (shares @ widths**2)) - mean, _MOST_ROOM * widths.max())
    least, most = evidence.limits
    open_sides = np.count_nonzero(~np.isclose([low.min(), high.max()], evidence.limits))
    room /= max(open_sides, 1)
    return np.maximum(low - room, least), np.minimum(high + room, most)
