"""Reading and writing kmodel files of version 3 and 4."""

import io
from collections.abc import Mapping
from functools import lru_cache
from typing import IO, Any, get_args

from construct import Const, ConstructError, Int32ul, StreamError, Struct

from kpuc.emitters.kmodel import v3, v4
from kpuc.emitters.kmodel.bodies import BODY_ALIGNMENT, read_body, write_body
from kpuc.emitters.kmodel.fields import FieldError, Row
from kpuc.emitters.kmodel.identify import V4_IDENTIFIER, identify
from kpuc.emitters.kmodel.model import (
    REBUILD,
    Kmodel,
    KmodelV3,
    KmodelV4,
    Layer,
    layer_label,
    v3_weight_bytes,
)
from kpuc.emitters.kmodel.nnil import disassemble
from kpuc.emitters.kmodel.ranges import RANGE
from kpuc.emitters.kmodel.regions import access
from kpuc.toolchain.errors import KmodelError

RESTORE = "The file is damaged. Copy or download it again, or rebuild it."

_V3_HEADER = Struct(
    Const(3, Int32ul),
    "flags" / Int32ul,
    "arch" / Int32ul,
    "layers" / Int32ul,
    "lowest_kpu_line" / Int32ul,
    "main_memory_bytes" / Int32ul,
    "outputs" / Int32ul,
)
_V4_HEADER = Struct(
    Const(V4_IDENTIFIER),
    Const(4, Int32ul),
    "flags" / Int32ul,
    "target" / Int32ul,
    "constants" / Int32ul,
    "main_memory_bytes" / Int32ul,
    "layers" / Int32ul,
    "inputs" / Int32ul,
    "outputs" / Int32ul,
    "reserved" / Int32ul,
)
# A v3 output is (start, size), and a layer header in both formats is (type, body size).
_PAIR = Row(Int32ul, Int32ul)

V3_TYPES: Mapping[int, type[v3.Layer]] = {kind.TYPE: kind for kind in get_args(v3.Layer)}
V4_TYPES: Mapping[int, type[v4.Layer]] = {kind.TYPE: kind for kind in get_args(v4.Layer)}


def read_kmodel(data: bytes) -> Kmodel:
    """Parse a file. Every layer of the result has a valid `regions.access`; addresses are not checked."""
    return _read(bytes(data))


@lru_cache(maxsize=1)
def _read(file: bytes) -> Kmodel:
    """A build checks, runs and reports on one file. A Kmodel is immutable, so all of them share one."""
    read = _read_v3 if identify(file) == 3 else _read_v4
    try:
        return read(file, io.BytesIO(file))
    except ConstructError as error:
        raise KmodelError(f"The kmodel's header cannot be read: {_reason(error)}.", RESTORE) from None


def write_kmodel(model: Kmodel) -> bytes:
    """The file's bytes. A value that does not fit its field raises FieldError."""
    stream = io.BytesIO()
    if isinstance(model, KmodelV3):
        counts = {"layers": len(model.layers), "outputs": len(model.outputs)}
        _V3_HEADER.build_stream(vars(model) | counts, stream)
        _PAIR[len(model.outputs)].build_stream(model.outputs, stream)
    else:
        # A file that was read keeps its pool's length, so that it is rewritten exactly.
        constants = model.constants + bytes(0 if model.bodies else -len(model.constants) % BODY_ALIGNMENT)
        counts = {name: len(getattr(model, name)) for name in ("layers", "inputs", "outputs")}
        _V4_HEADER.build_stream(vars(model) | counts | {"constants": len(constants)}, stream)
        RANGE[len(model.inputs)].build_stream(model.inputs, stream)
        v4.SHAPE[len(model.inputs)].build_stream(model.input_shapes, stream)
        RANGE[len(model.outputs)].build_stream(model.outputs, stream)
        stream.write(constants)
    _write_layers(model, stream)
    stream.truncate(stream.seek(-model.missing_bytes, io.SEEK_END))
    stream.write(model.trailer)
    return stream.getvalue()


def _write_layers(model: Kmodel, stream: IO[bytes]) -> None:
    table = stream.tell()
    stream.write(bytes(_PAIR.sizeof() * len(model.layers)))
    headers = []
    for index, layer in enumerate(model.layers):
        start = stream.tell()
        try:
            write_body(layer, stream, model.weight_bytes)
        except ConstructError as error:
            raise FieldError(f"{layer_label(index, layer)}: {error}") from error
        headers.append((layer.TYPE, stream.tell() - start))
    stream.seek(table)
    _PAIR[len(headers)].build_stream(headers, stream)


def _read_v3(file: bytes, stream: IO[bytes]) -> KmodelV3:
    header = _V3_HEADER.parse_stream(stream)
    outputs = _read_list(file, stream, _PAIR, header.outputs, "outputs")
    return KmodelV3(
        flags=header.flags,
        arch=header.arch,
        lowest_kpu_line=header.lowest_kpu_line,
        main_memory_bytes=header.main_memory_bytes,
        outputs=outputs,
        **_read_layers(file, stream, header.layers, V3_TYPES, v3_weight_bytes(header.flags)),
    )


def _read_v4(file: bytes, stream: IO[bytes]) -> KmodelV4:
    header = _V4_HEADER.parse_stream(stream)
    inputs = _read_list(file, stream, RANGE, header.inputs, "inputs")
    input_shapes = _read_list(file, stream, v4.SHAPE, header.inputs, "input shapes")
    outputs = _read_list(file, stream, RANGE, header.outputs, "outputs")
    _require_room(file, stream, header.constants, f"{header.constants:,} bytes of constants")
    constants = stream.read(header.constants)
    return KmodelV4(
        flags=header.flags,
        target=header.target,
        reserved=header.reserved,
        main_memory_bytes=header.main_memory_bytes,
        inputs=inputs,
        input_shapes=input_shapes,
        outputs=outputs,
        constants=constants,
        **_read_layers(file, stream, header.layers, V4_TYPES, 1),
    )


def _read_list(file: bytes, stream: IO[bytes], kind: Any, count: int, what: str) -> tuple[Any, ...]:
    _require_room(file, stream, count * kind.sizeof(), f"{count:,} {what}")
    return tuple(kind[count].parse_stream(stream))


def _require_room(file: bytes, stream: IO[bytes], size: int, what: str) -> None:
    if stream.tell() + size > len(file):
        raise FieldError(f"it announces {what}, but the file is cut short at {len(file):,} bytes")


def _read_layers(
    file: bytes, stream: IO[bytes], count: int, kinds: Mapping[int, type[Layer]], weight_bytes: int
) -> dict[str, Any]:
    headers = _read_list(file, stream, _PAIR, count, "layers")
    stop = stream.tell()
    layers, bodies = [], []
    for index, (number, size) in enumerate(headers):
        if number not in kinds:
            raise _unknown_type(index, number, is_v3=kinds is V3_TYPES)
        body = range(stop, stop := stop + size)
        try:
            # Some vendor files lack the last body's padding.
            if stop > len(file) + (BODY_ALIGNMENT - 1) * (index == count - 1):
                raise FieldError(f"it ends at byte {stop:,}, but the file is cut short at {len(file):,}")
            layer = read_body(kinds[number], file, stream, body, weight_bytes)
            access(layer)
            if isinstance(layer, v4.NnilUnaryMethod):
                disassemble(layer.code)
        except ConstructError as error:
            cause = f"The kmodel's {layer_label(index, kinds[number])} cannot be read: {_reason(error)}."
            raise KmodelError(cause, RESTORE) from None
        layers.append(layer)
        bodies.append(body)
    return {
        "layers": tuple(layers),
        "bodies": tuple(bodies),
        "trailer": file[stop:],
        "missing_bytes": max(0, stop - len(file)),
    }


def _unknown_type(index: int, number: int, *, is_v3: bool) -> KmodelError:
    if is_v3 and number in v3.UNIMPLEMENTED:
        return KmodelError(
            f"The kmodel's layer {index} is a {v3.UNIMPLEMENTED[number]}, which no firmware implements.",
            REBUILD,
        )
    return KmodelError(f"The kmodel's layer {index} has the unknown type {number} ({number:#x}).", RESTORE)


def _reason(error: Exception) -> str:
    return "the file is cut short" if isinstance(error, StreamError) else str(error)
