"""`model.kmodel.json`: what a kmodel cannot hold. Every command also works without it."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, get_args

import numpy as np

from kpuc.emitters.json_fields import Field
from kpuc.heads.note import HeadNote, head_json, parse_head
from kpuc.quantize.grid import Grid
from kpuc.toolchain.chip import CHANNELS, COLUMNS
from kpuc.toolchain.errors import KmodelError
from kpuc.toolchain.firmwares import FIRMWARES
from kpuc.toolchain.inputs import InputSpec, Layout, Preprocessing, Resize
from kpuc.toolchain.ir.arrays import Floats, Shape
from kpuc.toolchain.program.cells import UNUSED, Region

SIDECAR_VERSION = 2
_MAX_BYTES = 256 << 20
_MAX_ELEMENTS = 1 << 32
_MAX_RANK = 32
_CHANNELS_IN_ORDER = tuple(range(CHANNELS.most))
SIDECAR_REMEDY = "Build the model again, or delete the .json file to use the kmodel alone."

Option = str | int | float | bool | None


class StaleSidecarError(KmodelError):
    """The sidecar is sound, but was written for another kmodel."""


@dataclass(frozen=True, kw_only=True)
class InputNote:
    spec: InputSpec
    grid: Grid | None = None
    """For a coded input: one scale and zero for each plane, in the board's order."""
    takes_pixels: bool = False
    """Whether that grid is `spec.pixel_grid()`, so that the board supplies a picture as it is."""


@dataclass(frozen=True, kw_only=True)
class OutputNote:
    name: str
    shape: Shape


@dataclass(frozen=True, kw_only=True)
class LayerNote:
    """One layer of the kmodel, and what its result means."""

    origin: tuple[str, ...] = ()
    """The model's nodes whose work it does."""
    reason: str = ""
    """Why it runs on the CPU."""
    advice: str = ""
    tensor: str = ""
    """The model's name for the result. Without `channels`, the result is all of it, in its order."""
    channels: tuple[int, ...] | None = None
    """For each channel of a KPU layer, which channel of `tensor` it is, or UNUSED."""
    valid: Region | None = None
    """The cells of a KPU layer's result that hold `tensor`."""
    grid: Grid | None = None
    """For codes: one scale and zero for each channel, or one for all."""


@dataclass(frozen=True, kw_only=True)
class Sidecar:
    kmodel_sha256: str
    inputs: tuple[InputNote, ...]
    outputs: tuple[OutputNote, ...]
    layers: tuple[LayerNote, ...]
    firmware: str
    """A key of FIRMWARES."""
    options: Mapping[str, Option] = field(default_factory=dict)
    """The build's other options, for the record."""
    unprecedented: tuple[str, ...] = ()
    """Patterns in the file that no shipped vendor file uses."""
    joined: bool = False
    """The file has one output, which holds `outputs` one after another."""
    from_flash: bool = False
    """It was built for MaixPy's `load_flash`."""
    labels: tuple[str, ...] = ()
    """The names of the classes."""
    head: HeadNote | None = None

    def describes(self, kmodel: bytes) -> bool:
        return self.kmodel_sha256 == sha256(kmodel)

    def to_json(self) -> str:
        """Each input, output and layer takes one line."""
        document = {
            "version": SIDECAR_VERSION,
            "kmodel_sha256": self.kmodel_sha256,
            "firmware": self.firmware,
            "options": dict(self.options),
            "unprecedented": list(self.unprecedented),
            "joined": self.joined,
            "from_flash": self.from_flash,
            "labels": list(self.labels),
            "head": self.head and head_json(self.head),
            "inputs": [_input_json(note) for note in self.inputs],
            "outputs": [asdict(note) for note in self.outputs],
            "layers": [_layer_json(note) for note in self.layers],
        }
        return "{\n" + ",\n".join(f'"{key}": {_lines(value)}' for key, value in document.items()) + "\n}\n"


def sha256(kmodel: bytes) -> str:
    return hashlib.sha256(kmodel).hexdigest()


def sidecar_path(kmodel_path: Path) -> Path:
    return kmodel_path.with_name(kmodel_path.name + ".json")


def load_sidecar(kmodel_path: Path, kmodel: bytes) -> Sidecar | None:
    """The sidecar beside a kmodel, or None where there is none."""
    path = sidecar_path(kmodel_path)
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            text = file.read(min(path.stat().st_size, _MAX_BYTES) + 1)
    except OSError as error:
        raise KmodelError(f"cannot read {path}: {error.strerror}", SIDECAR_REMEDY) from None
    return sidecar_of(kmodel, text, name=f"the sidecar {path}")


def sidecar_of(kmodel: bytes, text: bytes, name: str) -> Sidecar:
    """Parses the text, which must have been written for this kmodel."""
    sidecar = parse_sidecar(text, name)
    if not sidecar.describes(kmodel):
        raise StaleSidecarError(f"{name} is stale: it was written for another kmodel", SIDECAR_REMEDY)
    return sidecar


def parse_sidecar(text: str | bytes, name: str = "the sidecar") -> Sidecar:
    if len(text) > _MAX_BYTES:
        raise KmodelError(f"{name} is larger than {_MAX_BYTES >> 20} MiB", SIDECAR_REMEDY)
    try:
        document = Field(json.loads(text))
        if (version := document["version"].integer(1, 1 << 31)) > SIDECAR_VERSION:
            raise KmodelError(
                f"{name} has format version {version}, and this kpuc reads up to {SIDECAR_VERSION}",
                "Upgrade kpuc, or build the model again.",
            )
        outputs = tuple(
            OutputNote(name=each["name"].text(), shape=_shape(each["shape"]))
            for each in document["outputs"].items()
        )
        has_head = "head" in document and document["head"].value is not None
        return Sidecar(
            kmodel_sha256=document["kmodel_sha256"].text(),
            inputs=tuple(map(_input_note, document["inputs"].items())),
            outputs=outputs,
            head=parse_head(document["head"], [math.prod(x.shape) for x in outputs]) if has_head else None,
            layers=tuple(map(_layer_note, document["layers"].items())),
            firmware=document["firmware"].choice(tuple(FIRMWARES)),
            options=document["options"].scalars(),
            unprecedented=document["unprecedented"].texts(),
            joined="joined" in document and document["joined"].flag(),
            from_flash="from_flash" in document and document["from_flash"].flag(),
            labels=document["labels"].texts() if "labels" in document else (),
        )
    except (ValueError, RecursionError) as error:
        raise KmodelError(f"{name} is damaged: {error}", SIDECAR_REMEDY) from None


def _lines(value: object) -> str:
    if isinstance(value, list) and value:
        return "[\n" + ",\n".join(" " + json.dumps(item, separators=(",", ":")) for item in value) + "\n]"
    return json.dumps(value)


def _input_json(note: InputNote) -> dict[str, Any]:
    entry = asdict(note.spec) | {"takes_pixels": note.takes_pixels}
    if note.grid is not None:
        planes = note.spec.map_shape[1]
        entry["scale"] = np.broadcast_to(note.grid.scale, planes).tolist()
        entry["zero"] = np.broadcast_to(note.grid.zero, planes).tolist()
    return entry


def _layer_json(note: LayerNote) -> dict[str, Any]:
    entry: dict[str, Any] = {key: getattr(note, key) for key in ("origin", "reason", "advice", "tensor")}
    if note.channels is not None:
        in_order = note.channels == tuple(range(len(note.channels)))
        entry["channels"] = len(note.channels) if in_order else note.channels
    if note.valid is not None:
        entry["valid"] = [(r.start, r.stop, r.step) for r in (note.valid.rows, note.valid.columns)]
    if note.grid is not None:
        entry |= {"scale": _short(note.grid.scale), "zero": _short(note.grid.zero)}
    return {key: value for key, value in entry.items() if value}


def _short(values: Floats) -> list[float]:
    """Six digits are far finer than a code."""
    uniform = np.all(values == values[0])
    return [float(f"{value:.6g}") for value in (values[:1] if uniform else values).tolist()]


def _input_note(entry: Field) -> InputNote:
    steps = entry["preprocessing"]
    spec = InputSpec(
        name=entry["name"].text(),
        shape=_shape(entry["shape"]),
        layout=entry["layout"].choice(get_args(Layout)),
        coded=entry["coded"].flag(),
        preprocessing=Preprocessing(
            mean=steps["mean"].numbers(),
            std=steps["std"].numbers(),
            bgr=steps["bgr"].flag(),
            resize=steps["resize"].choice(get_args(Resize)),
        ),
    )
    steps["std"].require(0 not in spec.preprocessing.std, "free of zeros")
    if spec.layout == "plain":
        entry["coded"].require(not spec.coded, "false for an input that is no map")
        return InputNote(spec=spec)
    ranks = (4,) if spec.layout == "nhwc" else (3, 4)
    entry["shape"].require(len(spec.shape) in ranks and spec.shape[0] == 1 and 0 not in spec.shape, "one map")
    planes = spec.map_shape[1]
    for key in ("mean", "std"):
        steps[key].require(len(steps[key].items()) in (1, planes), "one value, or one for each plane")
    if not spec.coded:
        return InputNote(spec=spec)
    grid = _grid(entry)
    entry["scale"].require(len(grid.scale) == planes and bool(grid.scale.all()), "a step for each plane")
    return InputNote(spec=spec, grid=grid, takes_pixels=entry["takes_pixels"].flag())


def _layer_note(entry: Field) -> LayerNote:
    channels = _channels(entry["channels"]) if "channels" in entry else None
    grid = _grid(entry) if "scale" in entry else None
    if channels is not None and grid is not None:
        entry["scale"].require(len(grid.scale) in (1, len(channels)), "one value, or one for each channel")
    reason, advice, tensor = (entry[k].text() if k in entry else "" for k in ("reason", "advice", "tensor"))
    return LayerNote(
        origin=entry["origin"].texts() if "origin" in entry else (),
        reason=reason,
        advice=advice,
        tensor=tensor,
        channels=channels,
        valid=Region(*map(_range, entry["valid"].items(2))) if "valid" in entry else None,
        grid=grid,
    )


def _channels(entry: Field) -> tuple[int, ...]:
    """A count stands for that many channels in order."""
    if isinstance(entry.value, list):
        return tuple(each.integer(UNUSED, _MAX_ELEMENTS) for each in entry.items())
    return _CHANNELS_IN_ORDER[: entry.integer(CHANNELS.least, CHANNELS.most)]


def _range(entry: Field) -> range:
    start, stop, step = (each.integer(-2 * COLUMNS.most, 2 * COLUMNS.most) for each in entry.items(3))
    entry.require(start >= 0 and step != 0, "a start, a stop and a step")
    return range(start, stop, step)


def _grid(entry: Field) -> Grid:
    scale, zero = (np.array(entry[key].numbers()) for key in ("scale", "zero"))
    entry["zero"].require(len(scale) == len(zero) or 1 in (len(scale), len(zero)), "as long as the scales")
    return Grid(*np.broadcast_arrays(scale, zero))


def _shape(entry: Field) -> Shape:
    entry.require(len(entry.items()) <= _MAX_RANK, f"of at most {_MAX_RANK} axes")
    shape = tuple(each.integer(0, _MAX_ELEMENTS) for each in entry.items())
    entry.require(
        math.prod(max(n, 1) for n in shape) <= _MAX_ELEMENTS, "the shape of a tensor that can exist"
    )
    return shape
