"""The array and shape types that every stage uses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]
Pair = tuple[int, int]
Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]

FLOAT_BYTES = 4


def shape_text(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "scalar"


def along(values: Array, axis: int, rank: int) -> Array:
    """Shapes a vector to broadcast along one axis."""
    return values.reshape([-1 if each == axis else 1 for each in range(rank)])


def as_slice(indices: range) -> slice:
    return slice(indices.start, indices.stop if indices.stop >= 0 else None, indices.step)
