"""What calibration learns about a graph's tensors before it is lowered."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from kpuc.toolchain.ir.arrays import Floats, Ints
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Binary, ChannelAffine, Constant, Conv, Curve, KnownRange, Pool, Reduce

ROUNDINGS_IN_ALL = 50
"""Noise is counted in *roundings*. This many are what the outputs get if each tensor is rounded just once."""
FREE_ROUNDINGS = 0.2
"""What a tensor may add to that for range beyond what the samples show."""


@dataclass(frozen=True)
class ChannelRanges:
    """The lowest and highest value seen in each channel: axis 1, or the whole of a tensor without one."""

    low: Floats
    high: Floats
    widths: Floats
    """What the grid of each channel is likely to span, once all the samples have been seen."""
    sensitivity: Floats
    """The roundings that the outputs get from errors of unit variance in each channel."""
    feeds_conv: bool
    """Whether a convolution comes after it, so that it has to be in 8 bits wherever it is computed."""
    answers_are_rare: bool = False
    """Whether few samples had an answer, such as a face. Real input then goes well past these ranges."""

    def rounding_noise(self, widths: Floats | None = None) -> float:
        """In roundings, on 8-bit grids of these widths or else of its own."""
        return float(self.sensitivity @ np.square((self.widths if widths is None else widths) / 255)) / 12


Statistics = Mapping[Layer, ChannelRanges]


def is_rounded(graph: Graph, layer: Layer) -> bool:
    """Whether a KPU layer would end with it, and give it codes of its own."""
    readers = graph.readers[layer]
    if graph.uses[layer] == 1 and readers and isinstance(readers[0], Curve | KnownRange):
        return False
    if isinstance(layer, Pool | Reduce):
        return layer.kind in ("mean", "sum")
    if isinstance(layer, Binary):
        return not any(isinstance(x, Constant) for x in layer.inputs)
    return isinstance(layer, Conv | Curve | KnownRange | ChannelAffine)


_FACTOR_TRIALS = 2.0 ** (np.array([0, -1, 1, -2, 2, -4, 4, -8, 8]) / 8)
_ROUNDS = 3


def proportional_scales(
    least: Floats, groups: Ints, lanes: Ints, importance: Floats, *, first_is_capped: bool = False
) -> Floats:
    """Scales of at least `least` that are a factor for each group times one for each lane.

    The factors are searched one at a time, for a small sum of squares weighted by `importance`.
    With `first_is_capped`, no scale of group 0 is raised above 1.
    """
    weight = np.bincount(groups, importance) + 1e-300
    factors = np.sqrt(np.bincount(groups, importance * np.square(least)) / weight)
    factors = np.where(factors > 0, factors, 1.0)
    capped_lanes = lanes[groups == 0]

    def scales(factors: Floats) -> Floats:
        by_lane = np.zeros(lanes.max() + 1)
        np.maximum.at(by_lane, lanes, least / factors[groups])
        if first_is_capped:
            by_lane[capped_lanes] = np.minimum(by_lane[capped_lanes], 1 / factors[0])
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
