"""What accuracy is worth in device time."""

from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layers import Conv
from kpuc.toolchain.pricing.work import kpu_work
from kpuc.toolchain.program.kpu_steps import Geometry
from kpuc.toolchain.statistics import ROUNDINGS_IN_ALL
from kpuc.toolchain.target import Target

# One per cent less noise is worth this many per cent of the time that the convolutions take.
_WORTH = 0.5
# Nobody misses a few microseconds, however fast the model.
_LEAST_US = 2000.0


def rounding_price(graph: Graph, target: Target) -> float:
    """For `Target.us_per_rounding`."""
    convs = (layer for layer in graph.layers if isinstance(layer, Conv))
    us = sum(kpu_work(_geometry(conv), target).us for conv in convs)
    return _WORTH * max(us, _LEAST_US) / ROUNDINGS_IN_ALL


def _geometry(conv: Conv) -> Geometry:
    _, channels, height, width = conv.x.shape
    kernel = 1 if conv.window.size == (1, 1) else 3
    return Geometry((channels, height, width), conv.shape[1], kernel, conv.is_depthwise)
