"""How many bytes a layer takes in a file, by its layout, before any of its values are known."""

from functools import cache
from typing import Any

from construct import SizeofError

from kpuc.emitters.kmodel.bodies import BODY_ALIGNMENT, V4_PADDING_FIELDS
from kpuc.emitters.kmodel.descriptor import DESCRIPTOR_BYTES
from kpuc.emitters.kmodel.fields import layout
from kpuc.emitters.kmodel.kpu import TABLE_ALIGNMENT, PerTable
from kpuc.emitters.kmodel.ranges import RANGE
from kpuc.toolchain.chip import round_up

HEADER_BYTES = 8
"""Of each layer, in the table before the bodies."""
CONCAT_RANGE_BYTES = {3: 8, 4: RANGE.sizeof() + 4}
_BEFORE_DESCRIPTOR_BYTES = 24
_TABLE_ORDER = {3: PerTable._fields, 4: tuple(V4_PADDING_FIELDS)}


def layer_bytes(kind: type, table_bytes: int = 0) -> int:
    """Of a CPU layer with its header. `table_bytes` is what its fields of variable length hold."""
    return HEADER_BYTES + round_up(_fixed_bytes(layout(kind)) + table_bytes, BODY_ALIGNMENT)


def after_kpu_body(position: int, sizes: PerTable, version: int) -> int:
    """Where the body of a KPU layer ends, if it starts at this offset of the file."""
    position += _BEFORE_DESCRIPTOR_BYTES + DESCRIPTOR_BYTES
    for table in _TABLE_ORDER[version]:
        position = round_up(position, getattr(TABLE_ALIGNMENT, table)) + getattr(sizes, table)
    return round_up(position, BODY_ALIGNMENT)


def kpu_layer_bytes(sizes: PerTable, version: int) -> int:
    """With its header, where it follows a layer like itself. Elsewhere its padding differs a little."""
    start = after_kpu_body(0, sizes, version)
    return HEADER_BYTES + after_kpu_body(start, sizes, version) - start


@cache
def _fixed_bytes(field: Any) -> int:
    try:
        return int(field.sizeof())
    except (SizeofError, KeyError, AttributeError):
        parts = [field.subcon] if _wraps(field) else getattr(field, "subcons", ())
        return sum(map(_fixed_bytes, parts))


def _wraps(field: Any) -> bool:
    """An array wraps a field too, but may have none of it."""
    return hasattr(field, "subcon") and not hasattr(field, "count")
