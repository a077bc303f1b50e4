"""Signs that an array is not what its input takes. Each gives words to follow its name, or ""."""

import math
from itertools import accumulate
from operator import mul

import numpy as np

from kpuc.toolchain.inputs import InputSpec
from kpuc.toolchain.ir.arrays import Array, Shape, shape_text

# Pixels on the wrong scale are out by far more than a model's own tensor ever is.
_TIMES_OUT_OF_RANGE = 8


def shape_doubt(given: Shape, wanted: Shape, *, planar: bool) -> str:
    """Axes may be joined or split, and the first may count samples. Anything else scrambles the values."""
    count, size = math.prod(wanted), math.prod(given)
    sample = given if size == count else given[1:]
    is_flat = size in given
    theirs, ours = _strides(sample), _strides(wanted)
    if is_flat or (math.prod(sample) == count and (theirs <= ours or ours <= theirs)):
        return ""
    samples = f"{size // count:,} samples of " * (size > count)
    order = "the board's planar order" if planar else "the model's order"
    return (
        f"is {shape_text(given)}, but is read as {samples}{shape_text(wanted)}, in {order}. "
        "Resize or transpose it if that is not what it holds."
    )


def value_doubt(tensor: Array, spec: InputSpec) -> str:
    if not np.isfinite(tensor).all():
        return "holds NaN or infinity. Remove or mend those samples."
    if spec.layout == "plain" or spec.map_shape[1] not in (1, 3):
        return ""
    scale, zero = spec.pixel_grid()
    least, most = ((0 - zero) * scale).min(), ((255 - zero) * scale).max()
    is_whole = (tensor == np.rint(tensor)).all()
    # A map of one channel and of fractions is more often a spectrogram than a picture.
    may_be_pixels = tensor.min() >= 0 and tensor.max() <= 255 and (is_whole or spec.map_shape[1] == 3)
    if may_be_pixels and tensor.max() > _TIMES_OUT_OF_RANGE * (most - least):
        return (
            f"seems to hold pixels of 0 to 255, but only uint8 is read as pixels: input '{spec.name}' takes "
            f"a picture as {least:.3g} to {most:.3g}. Save it as uint8, or build with the --mean and --std "
            "of training, which are 0 and 1 for a model that takes 0 to 255."
        )
    if may_be_pixels and not is_whole and tensor.max() <= 1 and (least, most) == (0, 255):
        return f"runs from 0 to 1, but input '{spec.name}' takes a picture as 0 to 255. Multiply it by 255."
    return ""


def _strides(shape: Shape) -> set[int]:
    return {1, *accumulate(reversed(shape), mul)}
