"""A first, cheap look at a graph's values, for the choices that come before lowering."""

import numpy as np
from threadpoolctl import threadpool_limits

from kpuc.data.samples import Samples
from kpuc.toolchain.ir.arrays import Array
from kpuc.toolchain.ir.graph import Graph, values
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.statistics import ChannelRanges, Statistics

_MOST_SAMPLES = 12
_BATCH_ELEMENTS = 1 << 21


def calibrate(graph: Graph, samples: Samples) -> Statistics:
    """Rough ranges from a few of the samples. The quantizer measures its own, on all of them."""
    statistics: dict[Layer, ChannelRanges] = {}
    batch_size = max(1, _BATCH_ELEMENTS // max(1, *(layer.size for layer in graph.layers)))
    # BLAS adds in an order that depends on its thread count.
    with threadpool_limits(1), np.errstate(all="ignore"):
        for batch in samples.spread(_MOST_SAMPLES).batches(batch_size):
            for layer, value in values(graph, batch):
                found = _ranges(value)
                known = statistics.get(layer, found)
                statistics[layer] = ChannelRanges(
                    np.fmin(known.low, found.low), np.fmax(known.high, found.high)
                )
    return statistics


def _ranges(value: Array) -> ChannelRanges:
    axes = tuple(axis for axis in range(value.ndim) if axis != 2)
    return ChannelRanges(
        np.atleast_1d(value.min(axes, initial=np.inf)), np.atleast_1d(value.max(axes, initial=-np.inf))
    )
