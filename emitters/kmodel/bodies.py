"""Reading and writing one layer's body, at its place in the file."""

from dataclasses import replace
from typing import IO, Any

from construct import Int32ul

from kpuc.emitters.kmodel import v3, v4
from kpuc.emitters.kmodel.descriptor import DESCRIPTOR, DESCRIPTOR_BYTES
from kpuc.emitters.kmodel.fields import FieldError, layout
from kpuc.emitters.kmodel.kpu import (
    TABLE_ALIGNMENT,
    KpuLayer,
    PerTable,
    build_tables,
    read_tables,
    table_sizes,
)
from kpuc.emitters.kmodel.model import Layer
from kpuc.toolchain.chip import round_up

BODY_ALIGNMENT = 8

# File offsets of the descriptor and of the tables, which follow in this order.
_V3_OFFSETS = Int32ul[4]
# v4's tables in file order, each with the descriptor field that counts the padding before it.
V4_PADDING_FIELDS = {
    "batch_norm": "bwsx_base_addr",
    "activation": "active_addr",
    "weights": "para_start_addr",
}


def read_body(kind: Any, file: bytes, stream: IO[bytes], body: range, weight_bytes: int) -> Layer:
    """`stream` reads `file`."""
    stream.seek(body.start)
    values = layout(kind).subcon.parse_stream(stream, file=file)
    del values["_io"]
    if kind is v3.KpuConv:
        values["kpu"] = _read_v3_kpu(file, stream, weight_bytes)
    elif kind is v4.KpuConv2D:
        values["kpu"] = _read_v4_kpu(file, stream)
    elif kind is v4.NnilUnaryMethod:
        values["code"] = file[stream.tell() : body.stop]
    if stream.tell() > body.stop:
        raise FieldError(f"it needs {stream.tell() - body.start:,} bytes, and its body has {len(body):,}")
    layer: Layer = kind(**values)
    return layer


def write_body(layer: Layer, stream: IO[bytes], weight_bytes: int) -> None:
    kind: type = type(layer)
    layout(kind).build_stream(layer, stream)
    if isinstance(layer, v3.KpuConv):
        _write_v3_kpu(layer.kpu, stream, weight_bytes)
    elif isinstance(layer, v4.KpuConv2D):
        _write_v4_kpu(layer.kpu, stream)
    elif isinstance(layer, v4.NnilUnaryMethod):
        stream.write(layer.code)
    _write_at(round_up(stream.tell(), BODY_ALIGNMENT), b"", stream)


def _read_v3_kpu(file: bytes, stream: IO[bytes], weight_bytes: int) -> KpuLayer:
    start, *offsets = _V3_OFFSETS.parse_stream(stream)
    descriptor = DESCRIPTOR.parse(file[start : start + DESCRIPTOR_BYTES])
    return read_tables(file, descriptor, PerTable(*offsets), weight_bytes)


def _read_v4_kpu(file: bytes, stream: IO[bytes]) -> KpuLayer:
    descriptor = DESCRIPTOR.parse_stream(stream)
    sizes = table_sizes(descriptor.weights_shape, 1)
    offsets = {}
    for name, field in V4_PADDING_FIELDS.items():
        offsets[name] = stream.seek(getattr(descriptor, field), 1)
        stream.seek(getattr(sizes, name), 1)
    descriptor = replace(descriptor, **dict.fromkeys(V4_PADDING_FIELDS.values(), 0))
    return read_tables(file, descriptor, PerTable(**offsets), 1)


def _write_v3_kpu(layer: KpuLayer, stream: IO[bytes], weight_bytes: int) -> None:
    tables = build_tables(layer, weight_bytes)
    start = round_up(stream.tell() + _V3_OFFSETS.sizeof(), BODY_ALIGNMENT)
    position = start + DESCRIPTOR_BYTES
    offsets = []
    for name in PerTable._fields:
        offsets.append(_table_offset(layer, name, position))
        position = offsets[-1] + len(tables[name])
    _V3_OFFSETS.build_stream([start, *offsets], stream)
    _write_at(start, DESCRIPTOR.build(layer.descriptor), stream)
    for name, offset in zip(PerTable._fields, offsets, strict=True):
        _write_at(offset, tables[name], stream)


def _write_v4_kpu(layer: KpuLayer, stream: IO[bytes]) -> None:
    tables = build_tables(layer, 1)
    position = stream.tell() + DESCRIPTOR_BYTES
    paddings = {}
    for name, field in V4_PADDING_FIELDS.items():
        paddings[field] = _table_offset(layer, name, position) - position
        position += paddings[field] + len(tables[name])
    DESCRIPTOR.build_stream(replace(layer.descriptor, **paddings), stream)
    for name, field in V4_PADDING_FIELDS.items():
        stream.write(bytes(paddings[field]) + tables[name])


def _table_offset(layer: KpuLayer, name: str, earliest: int) -> int:
    kept: int = getattr(layer.offsets, name) if layer.offsets else 0
    return kept if kept >= earliest else round_up(earliest, getattr(TABLE_ALIGNMENT, name))


def _write_at(offset: int, data: bytes, stream: IO[bytes]) -> None:
    stream.write(bytes(offset - stream.tell()) + data)
