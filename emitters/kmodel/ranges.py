"""The memories of a running kmodel, and how a file names a part of one."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Annotated, Any

import numpy as np

from kpuc.emitters.kmodel.fields import U32, choice, counted_rows, member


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

    memory: Annotated[Memory, choice(Memory)]
    datatype: Annotated[DataType, choice(DataType)]
    start: U32
    size: U32

    @property
    def count(self) -> int:
        return self.size // self.datatype.numpy.itemsize


NO_RANGE = Range(Memory.CONSTANTS, DataType.FLOAT32, 0, 0)

RANGES = counted_rows(
    4,
    lambda memory, datatype, start, size: Range(
        member(Memory, memory), member(DataType, datatype), start, size
    ),
    lambda place: (place.memory, place.datatype, place.start, place.size),
)
