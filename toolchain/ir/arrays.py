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
_SHORT_ROW, _WORTH_VIEWING = 64, 4096


def shape_text(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "scalar"


def along(values: Array, axis: int, rank: int) -> Array:
    """Shapes a vector to broadcast along one axis."""
    return values.reshape([-1 if each == axis else 1 for each in range(rank)])


def copy_rows(target: Array, source: Array) -> None:
    """`target[...] = source`, for equal shapes. It is two to four times as fast where rows are short."""
    target, source = as_rows(target, source)
    target[...] = source


def packed_rows(x: Array) -> Array:
    """`np.ascontiguousarray`, by `copy_rows`."""
    if x.flags.c_contiguous:
        return x
    packed = np.empty(x.shape, x.dtype)
    copy_rows(packed, x)
    return packed


def as_rows(target: Array, source: Array) -> tuple[Array, Array]:
    """The two sides of a copy, with each row as one item where their types and layouts allow."""
    if target.size < _WORTH_VIEWING or not 1 < target.shape[-1] <= _SHORT_ROW:
        return target, source
    if target.dtype != source.dtype or not target.strides[-1] == source.strides[-1] == target.itemsize:
        return target, source
    row = f"V{target.itemsize * target.shape[-1]}"
    return target.view(row), source.view(row)


def as_slice(indices: range) -> slice:
    return slice(indices.start, indices.stop if indices.stop >= 0 else None, indices.step)
