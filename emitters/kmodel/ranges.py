"""The memories of a running kmodel, and how a file names a part of one."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from construct import ExprAdapter, Int32ul

from kpuc.emitters.kmodel.fields import Row, counted_rows, member


class Memory(IntEnum):
    CONSTANTS = 0
    MAIN = 1
    KPU = 2

    @property
    def phrase(self) -> str:
        return ("the constant pool", "working memory", "KPU RAM")[self]


class DataType(IntEnum):
    FLOAT32 = 0
    UINT8 = 1

    @property
    def numpy(self) -> np.dtype[Any]:
        return _NUMPY_TYPES[self]


_NUMPY_TYPES = (np.dtype(np.float32), np.dtype(np.uint8))


@dataclass(frozen=True)
class Range:
    """`start` and `size` are in bytes, in KPU RAM too."""

    memory: Memory
    datatype: DataType
    start: int
    size: int

    @property
    def count(self) -> int:
        return self.size // self.datatype.numpy.itemsize


NO_RANGE = Range(Memory.CONSTANTS, DataType.FLOAT32, 0, 0)


def _range(memory: int, datatype: int, start: int, size: int) -> Range:
    return Range(member(Memory, memory), member(DataType, datatype), start, size)


def _words(place: Range) -> tuple[int, ...]:
    return place.memory, place.datatype, place.start, place.size


RANGE = ExprAdapter(Row(*[Int32ul] * 4), lambda words, _: _range(*words), lambda place, _: _words(place))
RANGES = counted_rows(4, _range, _words)
