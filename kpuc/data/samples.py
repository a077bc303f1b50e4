"""Calibration data: decoded once, then read in batches as often as needed, with flat memory."""

import copy
import math
import tempfile
import threading
import weakref
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Self

import numpy as np

from kpuc.data.reader import Reader, Source
from kpuc.data.values import InputArray, Kind, Sample, stack_samples
from kpuc.toolchain.errors import DataError, HostError
from kpuc.toolchain.inputs import InputSpec
from kpuc.toolchain.ir.arrays import Array

_MOST_BYTES_IN_MEMORY = 32 << 20


class Samples:
    """Batches hold one float32 array for each input, samples × `spec.board_shape`: what a Program takes."""

    def __init__(self, specs: tuple[InputSpec, ...], samples: Iterable[Sample]) -> None:
        self.specs = specs
        self._store = _Store()
        self.names: list[str] = []
        self._places = [self._keep(sample) for sample in samples]
        self.is_pixels = tuple(
            all(places[index][0] != "tensor" for places in self._places) for index in range(len(specs))
        )
        """For each input, whether all of its data lies on `spec.pixel_grid()`. If not, calibrate a range."""

    @classmethod
    def load(cls, source: Source, specs: tuple[InputSpec, ...]) -> Self:
        """Float arrays are the model's own tensors, and uint8 arrays are planar pixels."""
        return cls(specs, Reader(specs).read(source))

    def __len__(self) -> int:
        return len(self._places)

    def batch(self, indices: Iterable[int]) -> tuple[Array, ...]:
        return stack_samples(
            [
                [value.board_floats(spec) for value, spec in zip(self._values(i), self.specs, strict=True)]
                for i in indices
            ]
        )

    def batches(self, size: int) -> Iterator[tuple[Array, ...]]:
        for start in range(0, len(self), size):
            yield self.batch(range(start, min(start + size, len(self))))

    def subset(self, indices: Iterable[int]) -> Self:
        """Some of the samples, sharing their storage."""
        part = copy.copy(self)
        chosen = list(indices)
        part._places, part.names = [self._places[i] for i in chosen], [self.names[i] for i in chosen]
        return part

    def without(self, indices: Collection[int]) -> Self:
        return self.subset(index for index in range(len(self)) if index not in indices)

    def spread(self, most: int) -> Self:
        return self.subset(self.spread_indices(most))

    def spread_indices(self, most: int) -> list[int]:
        """At most this many, evenly spread, so that every class folder has its share."""
        count = min(most, len(self))
        return [index * len(self) // count for index in range(count)]

    def __iter__(self) -> Iterator[Sample]:
        return (Sample(self._values(index), f"sample {index}") for index in range(len(self)))

    def _keep(self, sample: Sample) -> Sequence[tuple[Kind, int]]:
        if not all(np.isfinite(value.array).all() for value in sample.values):
            raise DataError(f"{sample.name} holds NaN or infinity", "Remove or mend that sample.")
        self.names.append(sample.name)
        return [(value.kind, self._store.append(value.array.tobytes())) for value in sample.values]

    def _values(self, index: int) -> tuple[InputArray, ...]:
        values = []
        for spec, (kind, start) in zip(self.specs, self._places[index], strict=True):
            shape, dtype = (spec.shape, "f4") if kind == "tensor" else (spec.map_shape, "u1")
            content = self._store.read(start, math.prod(shape) * np.dtype(dtype).itemsize)
            values.append(InputArray(kind, np.frombuffer(content, dtype).reshape(shape)))
        return tuple(values)


class _Store:
    """Bytes in memory while they are few, and then in a temporary file."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def append(self, content: bytes) -> int:
        start = self._file.tell()
        try:
            self._file.write(content)
        except OSError as error:
            raise HostError(
                f"cannot keep the decoded samples in {tempfile.gettempdir()}: {error.strerror}",
                "Free some space there, or use a smaller dataset.",
            ) from error
        return start

    def read(self, start: int, size_bytes: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(size_bytes)
