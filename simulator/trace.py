"""The debug executor: every layer's result, with its name and its time, and the first that differs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from kpuc.emitters.kmodel.regions import access
from kpuc.simulator.backend import Array, Probe
from kpuc.simulator.simulate import Simulator
from kpuc.toolchain.errors import OptionError

# The board's floats are not defined to the bit, so neither are those of two backends.
_RELATIVE_TOLERANCE = 1e-4
_TOLERANCE_OF_LARGEST = 1e-5


class _Grid(Protocol):
    @property
    def scale(self) -> Array: ...
    @property
    def zero(self) -> Array: ...


class _Cells(Protocol):
    def of(self, maps: Array) -> Array: ...


class Note(Protocol):
    """The sidecar's `LayerNote`. Importing that would bring the compiler's types into the simulator."""

    @property
    def origin(self) -> tuple[str, ...]: ...
    @property
    def tensor(self) -> str: ...
    @property
    def channels(self) -> tuple[int, ...] | None: ...
    @property
    def valid(self) -> _Cells | None: ...
    @property
    def grid(self) -> _Grid | None: ...


@dataclass(frozen=True, kw_only=True, eq=False)
class LayerTrace:
    """Arrays have a first axis over samples."""

    index: int
    kind: str
    name: str
    """The model's name for the result, where it has one."""
    origin: tuple[str, ...]
    raw: Array
    """As it lies in memory, without the slack of KPU RAM."""
    values: Array | None
    """In floats, cut to the channels and cells that belong to `name`. None for codes of unknown scale."""
    channels: tuple[int, ...] | None
    """Which channels of `name` those are. None if `values` is all of it."""
    host_ms: float | None
    device_ms: float | None
    """Estimated."""

    @property
    def title(self) -> str:
        return self.name or ", ".join(self.origin) or self.kind


@dataclass(frozen=True, kw_only=True, eq=False)
class Trace:
    layers: tuple[LayerTrace, ...]
    backend: str

    def tensor(self, name: str) -> Array:
        """A tensor of the model in floats. One that several layers compute by channels is joined."""
        parts = [layer for layer in self.layers if layer.name == name and layer.values is not None]
        if not parts:
            names = list(dict.fromkeys(layer.name for layer in self.layers if layer.name))
            known = (
                f"It has {', '.join(names[:8])}{', …' * (len(names) > 8)}." if names else "It has no names."
            )
            raise OptionError(f"The trace has no tensor {name!r}.", f"{known} Fused tensors never exist.")
        arrays = [layer.values for layer in parts if layer.values is not None]
        if parts[-1].channels is None:
            return arrays[-1]
        channels = [channel for layer in parts for channel in layer.channels or ()]
        if sorted(channels) != list(range(len(channels))) or len({a.shape[-2:] for a in arrays}) > 1:
            raise OptionError(
                f"The tensor {name!r} exists only in parts that cannot be joined.",
                f"Read `values` of the layers {[layer.index for layer in parts]}.",
            )
        return np.concatenate(arrays, axis=-3).take(np.argsort(channels), axis=-3)


@dataclass(frozen=True)
class Difference:
    index: int
    title: str
    detail: str

    def __str__(self) -> str:
        return f"layer {self.index} ({self.title}): {self.detail}"


def record_trace(
    simulator: Simulator,
    inputs: Sequence[ArrayLike],
    *,
    notes: Sequence[Note] = (),
    device_ms: Sequence[float] = (),
    until: int | str | None = None,
) -> Trace:
    """Run up to and including `until`: a layer's index, or the name of a tensor or node.

    `notes` and `device_ms` have one entry for each layer of the kmodel, or none.
    """
    layers = simulator.model.layers[: _last_layer(simulator, notes, until) + 1]
    probes = [Probe(index + 1, access(layer).writes[0]) for index, layer in enumerate(layers)]
    tensors, seconds, description = simulator.probe(probes, inputs)
    traced = []
    for index, (layer, raw) in enumerate(zip(layers, tensors, strict=True)):
        note = notes[index] if notes else None
        values, channels = _meaning(raw, note)
        traced.append(
            LayerTrace(
                index=index,
                kind=layer.NAME,
                name=note.tensor if note else "",
                origin=note.origin if note else (),
                raw=raw,
                values=values,
                channels=channels,
                host_ms=None if seconds is None else 1000 * seconds[index] / max(len(raw), 1),
                device_ms=device_ms[index] if device_ms else None,
            )
        )
    return Trace(layers=tuple(traced), backend=description)


def first_difference(one: Trace, other: Trace) -> Difference | None:
    """Codes must be equal, and floats close. None if no layer differs."""
    for a, b in zip(one.layers, other.layers, strict=False):
        if detail := _difference(a, b):
            return Difference(a.index, a.title, detail)
    shorter, longer = sorted((one.layers, other.layers), key=len)
    if len(shorter) < len(longer):
        return Difference(len(shorter), longer[len(shorter)].title, "only one of the traces has it")
    return None


def _last_layer(simulator: Simulator, notes: Sequence[Note], until: int | str | None) -> int:
    if until is None:
        return len(simulator.model.layers) - 1
    if isinstance(until, int):
        return simulator.layer_index(until)
    by_tensor = [index for index, note in enumerate(notes) if note.tensor == until]
    if found := by_tensor or [index for index, note in enumerate(notes) if until in note.origin]:
        return found[-1]
    raise OptionError(
        f"No layer of the kmodel computes {until!r}.",
        "Give a layer's index, or a name that `kpuc inspect` lists. Names need the sidecar.",
    )


def _meaning(raw: Array, note: Note | None) -> tuple[Array | None, tuple[int, ...] | None]:
    if raw.dtype != np.uint8:
        return raw, None
    if note is None or note.grid is None:
        return None, None
    runs = raw.reshape(len(raw), len(note.grid.scale), -1)
    values = ((runs - note.grid.zero[:, None]) * note.grid.scale[:, None]).astype(np.float32)
    if note.channels is None:
        return values.reshape(raw.shape), None
    maps = values.reshape(len(raw), len(note.channels), *raw.shape[-2:])
    # Padding channels are negative, and a channel may be computed twice.
    channels, places = np.unique(note.channels, return_index=True)
    maps = maps[:, places[channels >= 0]]
    return note.valid.of(maps) if note.valid else maps, tuple(channels[channels >= 0].tolist())


def _difference(a: LayerTrace, b: LayerTrace) -> str | None:
    forms = [f"{layer.kind} of {'×'.join(map(str, layer.raw.shape))} {layer.raw.dtype}" for layer in (a, b)]
    if forms[0] != forms[1]:
        return f"it is {forms[0]} in one trace, and {forms[1]} in the other"
    x, y = a.raw.astype(np.float64), b.raw.astype(np.float64)
    if a.raw.dtype == np.uint8:
        differs = x != y
    else:
        tolerance = _TOLERANCE_OF_LARGEST * np.abs(y[np.isfinite(y)]).max(initial=0)
        differs = ~np.isclose(x, y, _RELATIVE_TOLERANCE, tolerance, equal_nan=True)
    if not differs.any():
        return None
    first = [int(i) for i in np.unravel_index(differs.argmax(), differs.shape)]
    return (
        f"{differs.sum():,} of {differs.size:,} values differ, by up to "
        f"{np.abs(x[differs] - y[differs]).max():.6g}; the first is at {first[1:]} of sample {first[0]}"
    )
