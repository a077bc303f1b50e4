"""Field types for the records of a kmodel.

A record is a frozen dataclass whose fields are annotated with `construct` types, in file order. So
each layout is stated once, and serves the reader, the writer and the type checker alike.
"""

import dataclasses
import math
import struct
from collections.abc import Callable
from enum import IntEnum
from functools import cache, cached_property
from typing import IO, Annotated, Any, TypeVar, dataclass_transform, get_args, get_origin

import numpy as np
from construct import (
    Construct,
    ConstructError,
    ExprAdapter,
    Float32l,
    FormatField,
    Int8ul,
    Int32sl,
    Int32ul,
    Struct,
    stream_read,
)
from numpy.typing import NDArray

T = TypeVar("T")
E = TypeVar("E", bound=IntEnum)

U8 = Annotated[int, Int8ul]
U32 = Annotated[int, Int32ul]
I32 = Annotated[int, Int32sl]
F32 = Annotated[float, Float32l]

Floats = NDArray[np.float32]
Codes = NDArray[np.uint8]
Int32s = NDArray[np.int32]
Int64s = NDArray[np.int64]


class FieldError(ConstructError, ValueError):  # type: ignore[misc]
    """A value does not fit its field, or a field holds something that the format lacks."""


@dataclass_transform(frozen_default=True, kw_only_default=True, eq_default=False)
def record(cls: type[T]) -> type[T]:
    # Generating a docstring and a repr for each of some sixty records would slow every command's start.
    cls.__doc__ = cls.__doc__ or cls.__name__
    cls.__repr__ = _describe  # type: ignore[method-assign]
    return dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)(cls)


def _describe(instance: object) -> str:
    fields = ", ".join(f"{name}={value!r}" for name, value in vars(instance).items())
    return f"{type(instance).__name__}({fields})"


@cache
def layout(cls: type) -> Any:
    """The construct that parses bytes into the dataclass `cls`, and builds bytes from it."""
    types = {
        field.name: get_args(field.type)[1]
        for field in dataclasses.fields(cls)
        if get_origin(field.type) is Annotated
    }
    return ExprAdapter(
        Struct(*(name / kind for name, kind in types.items())),
        lambda values, _: cls(**{name: values[name] for name in types}),
        lambda instance, _: {name: getattr(instance, name) for name in types},
    )


def as_tuple(kind: Any) -> Any:
    return ExprAdapter(kind, lambda values, _: tuple(values), lambda values, _: list(values))


class Row(Construct):  # type: ignore[misc]
    """Little-endian numbers, as a tuple. Several times as fast as construct's Sequence."""

    def __init__(self, *kinds: FormatField) -> None:
        super().__init__()
        self.packer = struct.Struct("<" + "".join(kind.fmtstr[1:] for kind in kinds))

    def _parse(self, stream: IO[bytes], context: Any, path: str) -> tuple[Any, ...]:
        return self.packer.unpack(stream_read(stream, self.packer.size, path))

    def _build(self, values: tuple[Any, ...], stream: IO[bytes], context: Any, path: str) -> tuple[Any, ...]:
        try:
            stream.write(self.packer.pack(*values))
        except (struct.error, OverflowError) as error:
            raise FieldError(f"cannot store {values}: {error}", path) from None
        return values

    def _sizeof(self, context: Any, path: str) -> int:
        return self.packer.size


def member(enum: type[E], value: int) -> E:
    try:
        return enum(value)
    except ValueError:
        raise FieldError(f"{value} is not a known {enum.__name__}") from None


def choice(enum: type[IntEnum]) -> Any:
    return ExprAdapter(Int32ul, lambda value, _: member(enum, value), lambda value, _: member(enum, value))


def view(file: bytes, offset: int, dtype: str, shape: tuple[int, ...]) -> NDArray[Any]:
    """A read-only array over the file's own bytes, so that a false size allocates nothing."""
    count = math.prod(shape)
    if min(shape) < 0:
        raise FieldError(f"a table has the negative size {shape}")
    if offset + count * np.dtype(dtype).itemsize > len(file):
        raise FieldError(f"a table of {count:,} values at byte {offset:,} runs past the end of the file")
    return np.frombuffer(file, dtype, count, offset).reshape(shape)


def table_bytes(values: NDArray[Any], dtype: str, shape: tuple[int, ...]) -> bytes:
    values = np.asarray(values)
    if values.size != math.prod(shape):
        raise FieldError(f"a table of shape {shape} was given {values.size} values")
    stored = values.astype(dtype, copy=False)
    if stored.dtype.kind != "f" and stored is not values and not np.array_equal(stored, values):
        raise FieldError(f"a table of {stored.dtype} was given values that do not fit")
    return stored.tobytes()


class Table(Construct):  # type: ignore[misc]
    """A numpy array whose shape follows from the fields before it. Parsing needs `file=`."""

    def __init__(self, dtype: str, shape: Callable[[Any], tuple[int, ...]]) -> None:
        super().__init__()
        self.dtype = dtype
        self.shape = shape

    def _parse(self, stream: IO[bytes], context: Any, path: str) -> NDArray[Any]:
        values = view(context._params.file, stream.tell(), self.dtype, self.shape(context))
        stream.seek(values.nbytes, 1)
        return values

    def _build(self, values: NDArray[Any], stream: IO[bytes], context: Any, path: str) -> NDArray[Any]:
        stream.write(table_bytes(values, self.dtype, self.shape(context)))
        return values


def counted_rows(width: int, decode: Callable[..., Any], encode: Callable[[Any], tuple[int, ...]]) -> Any:
    """A count, then that many rows of u32, as a tuple. Many times as fast as construct's PrefixedArray."""
    return ExprAdapter(
        Struct("count" / Int32ul, "rows" / Table("<u4", lambda this: (this.count, width))),
        lambda parsed, _: tuple(decode(*values) for values in parsed.rows.tolist()),
        lambda items, _: {"count": len(items), "rows": [encode(item) for item in items]},
    )


@dataclasses.dataclass(frozen=True)
class Bits:
    """A bit field of a little-endian word. construct's BitStruct takes a millisecond per descriptor."""

    first: int
    width: int
    signed: bool = False

    @cached_property
    def least(self) -> int:
        return -(1 << self.width - 1) if self.signed else 0

    @cached_property
    def most(self) -> int:
        return self.least + self.mask

    @cached_property
    def mask(self) -> int:
        return (1 << self.width) - 1

    def extract(self, words: Any) -> Any:
        """Works on a Python integer and on an array of int64."""
        least = self.least
        return ((words >> self.first) - least & self.mask) + least

    def place(self, name: str, values: Any) -> Any:
        for value in (values,) if isinstance(values, int) else (values.min(), values.max()):
            if not self.least <= value <= self.most:
                raise FieldError(f"{name} is {value}, outside {self.least} to {self.most}")
        return (values & self.mask) << self.first
