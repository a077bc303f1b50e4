"""One layer in full: a KPU layer's registers and tables, or a CPU layer's fields."""

import math
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any

import numpy as np
from rich.columns import Columns
from rich.console import Group, RenderableType
from rich.text import Text

from kpuc.emitters.kmodel import v4
from kpuc.emitters.kmodel.descriptor import DESCRIPTOR
from kpuc.emitters.kmodel.kpu import KpuLayer
from kpuc.emitters.kmodel.model import KpuConv, layer_label
from kpuc.emitters.kmodel.nnil import disassemble
from kpuc.reports.inspection import Inspection, LayerReport
from kpuc.reports.phrases import region_text
from kpuc.reports.text import Encodable, heading, ms_text, number_column, printable, table
from kpuc.toolchain.errors import OptionError
from kpuc.toolchain.ir.arrays import Array
from kpuc.validation.descriptors import weight_zero

_MOST_VALUES = 256
_TABLE_COLUMNS = {"batch_norm": ("mul", "shift", "add"), "activation": ("start", "mul", "shift", "bias")}


def layer_json(inspection: Inspection, index: int) -> dict[str, Any]:
    report = _report(inspection, index)
    return report.to_json() | _decoded(report)


def render_layer(inspection: Inspection, index: int) -> RenderableType:
    report = _report(inspection, index)
    step, decoded = report.step, _decoded(report)
    lines = [
        *(f"reads   {region_text(region)}" for region in step.reads),
        *(f"writes  {region_text(region)}" for region in step.writes),
        f"takes   {ms_text(report.time.us)} (estimated), and {report.file_bytes:,} bytes of the file",
        *(f"from    {printable(name)}" for name in report.origin),
        *(printable(words) for words in (report.why, report.advice) if words),
    ]
    parts: list[RenderableType] = [Text(f"{layer_label(index, step.layer)}: {report.kind}", "bold")]
    parts += [*map(Text, lines), heading("Fields"), _pairs(decoded["fields"])]
    if report.on_kpu:
        parts += [heading("Descriptor words"), _pairs(dict(enumerate(decoded["words"])))]
        parts += [heading("Registers", "as stored: most counts are one less"), _pairs(decoded["registers"])]
        parts += [heading("Weights"), _pairs(decoded["weights"])]
        parts += [
            heading("Batch norm", "v = (sum * mul >> shift) + add"),
            _rows("Channel", decoded["batch_norm"]),
        ]
        parts += [
            heading("Activation", "above start: ((v - start) * mul >> shift) + bias"),
            _rows("Segment", decoded["activation"]),
        ]
    return Encodable(Group(*parts))


def _report(inspection: Inspection, index: int) -> LayerReport:
    if not 0 <= index < len(inspection.layers):
        raise OptionError(
            f"the kmodel has no layer {index}", f"Give a number from 0 to {len(inspection.layers) - 1}."
        )
    return inspection.layers[index]


def _decoded(report: LayerReport) -> dict[str, Any]:
    layer = report.step.layer
    values = {
        field.name: _plain(getattr(layer, field.name)) for field in fields(layer) if field.name != "kpu"
    }
    if isinstance(layer, v4.NnilUnaryMethod):
        values["code"] = _plain(disassemble(layer.code))
    return {"fields": values} | (_kpu_json(layer.kpu) if isinstance(layer, KpuConv) else {})


def _kpu_json(kpu: KpuLayer) -> dict[str, Any]:
    zero = weight_zero(kpu.descriptor)
    words = np.frombuffer(DESCRIPTOR.build(kpu.descriptor), "<u8")
    return {
        "words": [f"{word:016x}" for word in words.tolist()],
        "registers": {name: value for name, value in vars(kpu.descriptor).items() if name != "unnamed_bits"},
        "weights": _summary(kpu.weights) | {"zero_point": zero, "zeros": int((kpu.weights == zero).sum())},
    } | {
        name: {column: getattr(getattr(kpu, name), column).tolist() for column in columns}
        for name, columns in _TABLE_COLUMNS.items()
    }


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    match value:
        case Enum():
            return value.name.lower()
        case np.ndarray():
            return _plain(value.tolist()) if 0 < value.size <= _MOST_VALUES else _summary(value)
        case bytes():
            return value.hex()
        case tuple() | list():
            return [_plain(each) for each in value]
        case float() if not math.isfinite(value):
            return str(value)
        case _ if is_dataclass(value):
            return {name: _plain(each) for name, each in vars(value).items()}
        case _:
            return value


def _summary(values: Array) -> dict[str, Any]:
    extremes = {"least": values.min().item(), "most": values.max().item()} if values.size else {}
    return {"shape": list(values.shape)} | {name: _plain(value) for name, value in extremes.items()}


def _pairs(values: dict[Any, Any]) -> Columns:
    pairs = (Text.assemble((f"{name} ", "dim"), _value_text(value)) for name, value in values.items())
    return Columns(pairs, padding=(0, 3), column_first=True)


def _value_text(value: Any) -> str:
    if isinstance(value, dict):
        return "(" + ", ".join(f"{name} {_value_text(each)}" for name, each in value.items()) + ")"
    if isinstance(value, list):
        return "[" + ", ".join(map(_value_text, value)) + "]"
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def _rows(title: str, columns: dict[str, list[int]]) -> RenderableType:
    rows = table(*map(number_column, (title, *columns)))
    for index, values in enumerate(zip(*columns.values(), strict=True)):
        rows.add_row(*map(str, (index, *values)))
    return rows
