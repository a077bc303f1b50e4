"""A KPU layer, which is the same in both formats: a descriptor and three tables."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kpuc.emitters.kmodel.descriptor import Descriptor
from kpuc.emitters.kmodel.fields import Bits, FieldError, Int64s, record, table_bytes, view
from kpuc.toolchain.chip import ACTIVATION_SEGMENTS

BATCH_NORM_FIELDS = {
    "mul": Bits(0, 24, signed=True),
    "add": Bits(24, 32, signed=True),
    "shift": Bits(56, 4),
}
ACTIVATION_FIELDS = {
    "shift": Bits(0, 8),
    "mul": Bits(8, 16, signed=True),
    "start": Bits(24, 36, signed=True),
}
_JUNK = Bits(60, 4)


class PerTable(NamedTuple):
    """One number for each of a layer's tables."""

    weights: int
    batch_norm: int
    activation: int


TABLE_ALIGNMENT = PerTable(weights=128, batch_norm=128, activation=256)


@record
class BatchNorm:
    """v = (acc * mul >> shift) + add, with one entry per output channel."""

    mul: Int64s
    add: Int64s
    shift: Int64s
    junk: Int64s | None = None
    """The unused top bits of each word, kept so that a file is rewritten exactly."""


@record
class Activation:
    """Sixteen segments. Above start[j] it gives round((v - start[j]) * mul[j] >> shift[j]) + bias[j]."""

    start: Int64s
    mul: Int64s
    shift: Int64s
    bias: Int64s
    junk: Int64s | None = None


@record
class KpuLayer:
    descriptor: Descriptor
    weights: NDArray[np.uint8] | NDArray[np.uint16]
    """In `descriptor.weights_shape`."""
    batch_norm: BatchNorm
    activation: Activation
    offsets: PerTable | None = None
    """Where the tables lie in the file that was read. The writer keeps these if it can."""


def table_sizes(weights_shape: tuple[int, ...], weight_bytes: int) -> PerTable:
    return PerTable(math.prod(weights_shape) * weight_bytes, 8 * weights_shape[0], 9 * ACTIVATION_SEGMENTS)


def read_tables(file: bytes, descriptor: Descriptor, offsets: PerTable, weight_bytes: int) -> KpuLayer:
    channels = view(file, offsets.batch_norm, "<i8", descriptor.out_shape[:1])
    segments = view(file, offsets.activation, "<i8", (ACTIVATION_SEGMENTS,))
    bias = view(file, offsets.activation + segments.nbytes, "u1", segments.shape)
    return KpuLayer(
        descriptor=descriptor,
        weights=view(file, offsets.weights, f"<u{weight_bytes}", descriptor.weights_shape),
        batch_norm=BatchNorm(**_unpack(channels, BATCH_NORM_FIELDS)),
        activation=Activation(**_unpack(segments, ACTIVATION_FIELDS), bias=_frozen(bias.astype(np.int64))),
        offsets=offsets,
    )


def build_tables(layer: KpuLayer, weight_bytes: int) -> dict[str, bytes]:
    """The bytes of each table, under its name in `PerTable`."""
    shape = layer.descriptor.weights_shape
    return {
        "weights": table_bytes(layer.weights, f"<u{weight_bytes}", shape),
        "batch_norm": _pack(layer.batch_norm, BATCH_NORM_FIELDS, shape[0]),
        "activation": _pack(layer.activation, ACTIVATION_FIELDS, ACTIVATION_SEGMENTS)
        + table_bytes(layer.activation.bias, "u1", (ACTIVATION_SEGMENTS,)),
    }


def _frozen(values: Int64s) -> Int64s:
    values.flags.writeable = False
    return values


def _unpack(words: Int64s, fields: dict[str, Bits]) -> dict[str, Any]:
    return {name: _frozen(bits.extract(words)) for name, bits in (fields | {"junk": _JUNK}).items()}


def _pack(table: BatchNorm | Activation, fields: dict[str, Bits], count: int) -> bytes:
    words = np.zeros(count, "<i8")
    for name, bits in (fields if table.junk is None else fields | {"junk": _JUNK}).items():
        label = f"{type(table).__name__}.{name}"
        values = np.asarray(getattr(table, name))
        if values.shape != words.shape or values.dtype.kind not in "iu":
            raise FieldError(f"{label} needs {count} integers, not {values.shape} of {values.dtype}")
        words |= bits.place(label, values.astype(np.int64))
    return words.tobytes()
