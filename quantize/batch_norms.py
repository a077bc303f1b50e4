"""Where a model's input lies, going by a batch norm that reads it."""

import numpy as np

from kpuc.toolchain.ir.arrays import Floats, along
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import ChannelAffine


def trained_spread(graph: Graph, x: Layer) -> tuple[Floats, Floats] | None:
    """The mean and the deviation that `x` had in training, shaped to broadcast. `graph` is as imported."""
    for layer in graph.layers:
        if isinstance(layer, ChannelAffine) and layer.x is x and layer.running:
            mean, deviation = (
                along(row.astype(np.float32), 1, len(x.shape))
                for row in (layer.running.mean, np.sqrt(layer.running.variance))
            )
            return mean, deviation
    return None
