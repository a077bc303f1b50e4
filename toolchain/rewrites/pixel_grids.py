"""A first layer that brings a picture's planes onto one grid, where their own grids would do harm.

Mean and deviation normally cost nothing: they are the grids of the input's codes. But a layer has one pad
value for all planes, and so has a look-up table one grid. Planes that a move mixes, or joins to other maps,
also need a grid that suits all.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from kpuc.toolchain.ir.arrays import Floats
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import ChannelAffine, Conv, Curve, Pool
from kpuc.toolchain.ir.moves import Concat, Gather, Move, Nearest, Slice

# In squared codes: what the extra layer's own rounding adds to every pixel.
_ROUNDING_NOISE = 1 / 12


def with_even_planes(graph: Graph, grids: Mapping[Layer, tuple[Floats, Floats]]) -> Graph:
    """`grids` has the scales and zeros of the inputs that take pixels."""
    evened: dict[Layer, Layer] = {}
    for x, (scale, zero) in grids.items():
        if _needs_layer(graph, x, scale, zero):
            ones = np.ones(x.shape[1], np.float32)
            evened[x] = ChannelAffine(x=x, scale=ones, offset=0 * ones, origin=("mean and std",))
    return graph.rebuilt(lambda _, layer: layer.with_inputs([evened.get(x, x) for x in layer.inputs]))


def _needs_layer(graph: Graph, x: Layer, scale: Floats, zero: Floats) -> bool:
    pad_error = np.mean(np.square(zero - np.clip(np.rint(np.mean(zero)), 0, 255)))
    is_uneven = np.ptp(scale) or np.ptp(zero)
    for reader in _first_readers(graph, x):
        if isinstance(reader, Conv | Pool):
            sides = zip(reader.window.pads, reader.x.shape[2:], strict=True)
            padded_share = sum(sum(pads) / length for pads, length in sides) / 3
            if pad_error * padded_share > _ROUNDING_NOISE:
                return True
        elif isinstance(reader, Concat) or (isinstance(reader, Move | Curve) and is_uneven):
            return True
    return False


def _first_readers(graph: Graph, x: Layer) -> Iterator[Layer]:
    """What reads the planes, past the moves that keep them apart."""
    planes = {x}
    for layer in graph.layers:
        if planes.isdisjoint(layer.inputs):
            continue
        only_planes = isinstance(layer, Concat) and layer.axis == 1 and planes.issuperset(layer.inputs)
        if only_planes or isinstance(layer, Slice | Gather | Nearest):
            planes.add(layer)
            continue
        yield layer
        if isinstance(layer, Pool) and layer.kind == "max":
            planes.add(layer)
