"""The distance between two streams of arrays, pooled over all of their elements."""

from __future__ import annotations

import math
from dataclasses import astuple, dataclass

import numpy as np

from kpuc.toolchain.ir.arrays import Array

# JSON has no infinity, and float32 resolves about 140 dB.
MOST_DB = 200.0


def decibels(signal: float, noise: float) -> float:
    """Of two energies."""
    if noise == 0:
        return MOST_DB
    if signal == 0 or not math.isfinite(noise):
        return -MOST_DB
    return min(max(10 * math.log10(signal / noise), -MOST_DB), MOST_DB)


@dataclass
class ErrorMeter:
    _expected: float = 0.0
    _found: float = 0.0
    _product: float = 0.0
    _noise: float = 0.0

    def add(self, found: Array, expected: Array) -> None:
        """Elements where the float model itself is NaN or infinite are left out."""
        defined = np.isfinite(expected).ravel()
        a, b = (x.ravel()[defined].astype(np.float64) for x in (found, expected))
        with np.errstate(all="ignore"):
            self._found += float(a @ a)
            self._expected += float(b @ b)
            self._product += float(a @ b)
            self._noise += float((a - b) @ (a - b))

    def __add__(self, other: ErrorMeter) -> ErrorMeter:
        return ErrorMeter(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def sqnr_db(self) -> float:
        return decibels(self._expected, self._noise)

    @property
    def cosine(self) -> float:
        if self._noise == 0:
            return 1.0
        lengths = math.sqrt(self._found * self._expected)
        return self._product / lengths if 0 < lengths < math.inf else 0.0
