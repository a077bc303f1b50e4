"""Working arrays that one thread reuses from layer to layer."""

import math

import numpy as np
from numpy.typing import DTypeLike

from kpuc.simulator.backend import Array


class Scratch:
    """Fresh large arrays come from the system page by page, which costs more than filling them."""

    def __init__(self) -> None:
        self._buffers: dict[str, Array] = {}

    def array(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """Uninitialised, and valid until `name` is asked for again."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if name not in self._buffers or self._buffers[name].size < size:
            self._buffers[name] = np.empty(size, np.uint8)
        return np.ndarray(shape, dtype, self._buffers[name])
