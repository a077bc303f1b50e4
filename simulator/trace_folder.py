"""A trace as a folder: an index, each layer's arrays, and a timeline that Perfetto opens."""

import io
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from kpuc.emitters.json_fields import Field
from kpuc.simulator.backend import Array
from kpuc.simulator.trace import LayerTrace, Trace
from kpuc.toolchain.errors import DataError

TRACE_VERSION = 1
INDEX_FILE = "trace.json"
TIMELINE_FILE = "timeline.json"

_LONGEST_NAME = 80
_REMEDY = "Give a folder that `kpuc run --trace` wrote, or write it again."


def trace_files(trace: Trace) -> dict[str, bytes]:
    """The folder's contents, by file name."""
    files: dict[str, bytes] = {}
    entries = []
    for layer in trace.layers:
        # ONNX names hold slashes and colons.
        stem = f"{layer.index:04}_{re.sub(r'[^A-Za-z0-9_-]+', '_', layer.title).strip('_')[-_LONGEST_NAME:]}"
        names = {"raw": f"{stem}.raw.npy", "values": f"{stem}.npy"}
        if layer.values is None:
            del names["values"]
        elif layer.values is layer.raw:
            names["raw"] = names["values"]
        files |= {name: _npy(getattr(layer, key)) for key, name in names.items()}
        facts = ("index", "kind", "name", "origin", "channels", "host_ms", "device_ms")
        entry = {key: value for key in facts if (value := getattr(layer, key)) is not None}
        entries.append(entry | {"shape": layer.raw.shape, "dtype": str(layer.raw.dtype)} | names)
    index = {"version": TRACE_VERSION, "backend": trace.backend, "layers": entries}
    return files | {INDEX_FILE: _json(index), TIMELINE_FILE: _json(_timeline(trace))}


def load_trace(folder: Path) -> Trace:
    try:
        index = Field(json.loads((folder / INDEX_FILE).read_bytes()))
        if (version := index["version"].integer(1, 1 << 31)) != TRACE_VERSION:
            raise DataError(
                f"The trace {folder} has format version {version}; this kpuc reads {TRACE_VERSION}.", _REMEDY
            )
        layers = tuple(_layer(folder, n, entry) for n, entry in enumerate(index["layers"].items()))
        return Trace(layers=layers, backend=index["backend"].text())
    except OSError as error:
        raise DataError(f"Cannot read {error.filename or folder}: {error.strerror}.", _REMEDY) from None
    except (ValueError, TypeError, EOFError, OverflowError, RecursionError) as error:
        raise DataError(f"The trace {folder} is damaged: {error}.", _REMEDY) from None


def _layer(folder: Path, index: int, entry: Field) -> LayerTrace:
    def array(key: str) -> Array:
        # Mapping first means that a false header cannot ask for more memory than the file has.
        loaded = np.array(np.load(folder / Path(entry[key].text()).name, mmap_mode="r"))
        entry[key].require(loaded.dtype in (np.uint8, np.float32) and loaded.ndim > 0, "a layer's array")
        return loaded

    def milliseconds(key: str) -> float | None:
        return float(entry[key].value) if key in entry else None

    return LayerTrace(
        index=index,
        kind=entry["kind"].text(),
        name=entry["name"].text(),
        origin=entry["origin"].texts(),
        raw=array("raw"),
        values=array("values") if "values" in entry else None,
        channels=tuple(map(int, entry["channels"].numbers())) if "channels" in entry else None,
        host_ms=milliseconds("host_ms"),
        device_ms=milliseconds("device_ms"),
    )


def _timeline(trace: Trace) -> dict[str, Any]:
    """Chrome's trace event format, with one track for each clock. Times are microseconds."""
    events: list[dict[str, Any]] = []
    tracks = {"device_ms": "K210, estimated", "host_ms": f"Host: {trace.backend}"}
    for track, (key, title) in enumerate(tracks.items(), start=1):
        timed = [(layer, getattr(layer, key)) for layer in trace.layers if getattr(layer, key) is not None]
        place, now_ns = {"pid": track, "tid": track}, 0
        if timed:
            events.append({"ph": "M", "name": "process_name", "args": {"name": title}} | place)
        for layer, milliseconds in timed:
            # The gap of a nanosecond keeps rounding from making neighbours overlap.
            length_ns = round(milliseconds * 1e6)
            times = {"ts": now_ns / 1000, "dur": max(length_ns - 1, 0) / 1000}
            facts = {"layer": layer.index, "origin": layer.origin, "shape": layer.raw.shape[1:]}
            events.append({"ph": "X", "name": layer.title, "cat": layer.kind, "args": facts} | times | place)
            now_ns += length_ns
    return {"traceEvents": events, "displayTimeUnit": "ms"}


def _json(document: dict[str, Any]) -> bytes:
    return (json.dumps(document) + "\n").encode("ascii")


def _npy(array: Array) -> bytes:
    stream = io.BytesIO()
    np.save(stream, np.ascontiguousarray(array))
    return stream.getvalue()
