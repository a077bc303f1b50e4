"""Dense layers over vectors that are in main memory."""

import numpy as np

from kpuc.toolchain.chip import ROWS, ceil_div
from kpuc.toolchain.ir.arrays import Floats
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.moves import Concat, reshape, slice_axis
from kpuc.toolchain.ir.windows import Window
from kpuc.toolchain.lowering.machinery.builder import Builder, Unavailable
from kpuc.toolchain.lowering.machinery.maps import Map
from kpuc.toolchain.lowering.machinery.uploads import upload
from kpuc.toolchain.lowering.rules.convolutions import convolved
from kpuc.toolchain.patterns import Pattern

_SIDE = 3
_CELLS = _SIDE * _SIDE


def packed_dense(b: Builder, codes: Layer, weights: Floats, bias: Floats) -> Map:
    """A 3×3 layer takes as long as a 1×1, so nine features to a channel take a ninth of the time."""
    features = codes.size
    if features < 2 * _CELLS:
        raise Unavailable("too few features to pack")
    channels = ceil_div(features, _CELLS)
    spare = channels * _CELLS - features
    flat = reshape(codes, (1, features))
    # Cells that only fill the shape repeat some features, as that is the cheapest thing to put there.
    packed = _with_filler(b, flat, flat, (1, spare)) if spare else flat
    if b.may(Pattern.OTHER_WIDTH):
        packed = _with_filler(b, reshape(packed, (channels, _CELLS)), flat, (channels, _SIDE))
        x = upload(b, reshape(packed, (1, channels, ROWS.least, _SIDE))).picked(slice(_SIDE), slice(None))
    else:
        x = upload(b, reshape(packed, (1, channels, _SIDE, _SIDE)))
    kernels = np.pad(weights, ((0, 0), (0, spare))).reshape(len(weights), channels, _SIDE, _SIDE)
    return convolved(b, x, kernels, bias, Window(size=(_SIDE, _SIDE)))


def _with_filler(b: Builder, rows: Layer, flat: Layer, dims: tuple[int, int]) -> Layer:
    filler = b.on_cpu(slice_axis(flat, 1, range(dims[0] * dims[1])), coded=True)
    return b.on_cpu(Concat(parts=(rows, reshape(filler, dims)), axis=1), coded=True)
