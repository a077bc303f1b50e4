"""The error of one output: as a whole, part by part, and for the median sample."""

import numpy as np

from kpuc.accuracy.error import ErrorMeter
from kpuc.accuracy.results import OutputAccuracy, PartAccuracy
from kpuc.toolchain.ir.arrays import Array, Ints
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.parts import output_parts


class OutputMeter:
    def __init__(self, name: str, output: Layer) -> None:
        self._name = name
        self._whole = _Meter(slice(None))
        self._parts = {part.name: _Meter(part.cells) for part in output_parts(output)}

    def add(self, found: Array, expected: Array) -> None:
        """Of one sample."""
        for meter in (self._whole, *self._parts.values()):
            meter.add(found.ravel(), expected.ravel())

    def result(self) -> OutputAccuracy:
        parts = tuple(PartAccuracy(name=name, **meter.figures()) for name, meter in self._parts.items())
        return OutputAccuracy(name=self._name, parts=parts, **self._whole.figures())


class _Meter:
    def __init__(self, cells: Ints | slice) -> None:
        self._cells, self._pooled = cells, ErrorMeter()
        self._by_sample: list[float] = []

    def add(self, found: Array, expected: Array) -> None:
        own = ErrorMeter()
        own.add(found[self._cells], expected[self._cells])
        self._pooled += own
        self._by_sample.append(own.sqnr_db)

    def figures(self) -> dict[str, float]:
        median = float(np.median(self._by_sample or [self._pooled.sqnr_db]))
        return {"sqnr_db": self._pooled.sqnr_db, "median_db": median, "cosine": self._pooled.cosine}
