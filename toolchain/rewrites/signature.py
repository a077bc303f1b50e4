"""Keys that are equal for layers that do the same thing."""

import numpy as np

from kpuc.toolchain.ir.arrays import Array
from kpuc.toolchain.ir.layer import Layer

_HASHED_ELEMENTS = 64


class _ArrayKey:
    """Hashes a sample, so that a layer's weights are read in full only if another's may equal them."""

    def __init__(self, array: Array) -> None:
        self._array = array
        self._hash = hash((array.shape, array.flat[:: array.size // _HASHED_ELEMENTS + 1].tobytes()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ArrayKey) and (
            self._array is other._array or np.array_equal(self._array, other._array)
        )


def signature(layer: Layer) -> tuple[object, ...]:
    """The operation and its attributes, without the operands."""
    values = layer.attributes().values()
    return type(layer), *(_ArrayKey(value) if isinstance(value, np.ndarray) else value for value in values)
