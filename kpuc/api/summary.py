"""The few lines that tell a user what was built, and what the board must supply."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from kpuc.accuracy.report import answer_lines
from kpuc.accuracy.results import Accuracy, PartAccuracy
from kpuc.api.file_parts import file_parts
from kpuc.api.head_summary import head_text
from kpuc.emitters.sidecar import InputNote, Sidecar
from kpuc.heads.head import AUTO
from kpuc.reports.inspection import Inspection
from kpuc.reports.phrases import format_text, patterns_text
from kpuc.reports.ports import Port, per_plane
from kpuc.reports.terminal import render_time
from kpuc.reports.text import Encodable, ms_text, printable, shape_text, size_text
from kpuc.toolchain.patterns import Pattern
from kpuc.toolchain.streaming import SPI_HZ
from kpuc.validation.heap import Heap

_MOST_REASONS = 4
_MOST_PATTERNS = 2
_MOST_NAMES = 8


@dataclass(frozen=True, kw_only=True)
class BuildRecord:
    """What only the build knows."""

    calibration_samples: int
    held_out_samples: int
    discounted_samples: tuple[str, ...]
    generated: bool
    accuracy: Accuracy | None
    main_memory_bound_bytes: int
    kpu_memory_bound_bytes: int
    ram_bytes: int | None
    weight_bytes: int
    why_v4: str
    sources: tuple[Path, ...]
    """The files and folders that it read."""
    preprocessing_notes: tuple[str, ...]
    """For each input, what was assumed."""
    proven: frozenset[Pattern]
    """What has worked on the user's board."""
    warnings: tuple[str, ...]
    head_hint: str = ""

    def to_json(self, inspection: Inspection) -> dict[str, Any]:
        return {
            "calibration_samples": self.calibration_samples,
            "calibration_generated": self.generated,
            "calibration_sqnr_db": self.accuracy.sqnr_db if self.accuracy else None,
            "calibration_median_db": self.accuracy.to_json()["median_db"] if self.accuracy else None,
            "held_out_samples": self.held_out_samples,
            "discounted_samples": list(self.discounted_samples),
            "main_memory_bound_bytes": self.main_memory_bound_bytes,
            "kpu_memory_bound_bytes": self.kpu_memory_bound_bytes,
            "file_parts": asdict(file_parts(inspection, self.weight_bytes)),
            "warnings": list(self.warnings),
        }


def render_summary(
    inspection: Inspection, sidecar: Sidecar | None, record: BuildRecord | None
) -> RenderableType:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, value in _rows(inspection, sidecar, record):
        grid.add_row(label, Text(printable(value)))
    return Encodable(Group(grid, render_time(inspection, most_reasons=_MOST_REASONS)))


def _rows(
    inspection: Inspection, sidecar: Sidecar | None, record: BuildRecord | None
) -> Iterator[tuple[str, str]]:
    yield "File", f"{inspection.name}, {inspection.file_bytes:,} bytes"
    if record and (parts := file_parts(inspection, record.weight_bytes)).well_over_weights:
        yield "", str(parts)
    yield "Format", format_text(inspection)
    if record and record.why_v4:
        yield "", record.why_v4
    yield "Memory", _memory_text(inspection)
    if (verdict := inspection.validation.verdict) and verdict.heap.flash_buffers:
        buffers = ("one buffer", "two buffers")[verdict.heap.flash_buffers - 1]
        wait = f"an estimated {ms_text(1000 * inspection.estimate.flash_ms)} at {SPI_HZ // 10**6} MHz"
        yield "From flash", f"every run reads the layers through {buffers}, which adds {wait}"
    yield "Layers", f"{inspection.kpu_layers} on the KPU, {inspection.cpu_layers} on the CPU"
    for index, port in enumerate(inspection.inputs):
        note = sidecar.inputs[index] if sidecar else None
        yield "Input", f"{port.name}: the board supplies {_bytes_text(port)}"
        if note and note.spec.layout != "plain" and (note.takes_pixels or not note.spec.coded):
            remark = record.preprocessing_notes[index] if record else ""
            yield "", _preprocessing_text(note) + f" ({remark})" * bool(remark)
        if note and note.grid is not None:
            yield (
                "",
                f"scale {per_plane(note.grid.scale)}, zero point {per_plane(note.grid.zero)}",
            )
    if sidecar and sidecar.head:
        was_recognised = sidecar.head.given.get("kind") == AUTO
        yield "Head", head_text(sidecar.head.decoder, was_recognised=was_recognised)
        size = sum(port.size_bytes for port in inspection.outputs)
        yield "Outputs", f"{len(inspection.outputs)}, of {size:,} bytes in all, for the packaged decoders"
    else:
        for port in inspection.outputs:
            yield "Output", f"{port.name}: {shape_text(port.shape)} {port.dtype}"
    if record and record.head_hint:
        yield "", record.head_hint
    if sidecar and sidecar.joined:
        yield "", "The file joins these into one output, in this order. The packaged programs split it."
    if record and record.accuracy and (worst := record.accuracy.worst):
        for index, line in enumerate(_accuracy_lines(record, record.accuracy, worst)):
            yield "" if index else "Accuracy", line
    proven = record.proven & inspection.patterns.keys() if record else frozenset()
    if proven:
        yield (
            "Board",
            f"{len(proven)} of the file's {len(inspection.patterns)} unusual patterns passed the probe",
        )
    if patterns := [pattern for pattern in inspection.patterns if pattern not in proven]:
        if sidecar and sidecar.options.get("conservative"):
            yield "No precedent", f"{patterns_text(patterns)} The model cannot do without this."
        else:
            yield "No precedent", patterns_text(patterns, _MOST_PATTERNS)
            yield "", "No public kmodel has these. Try them with `kpuc probe`, or build with --conservative."


def _accuracy_lines(record: BuildRecord, accuracy: Accuracy, worst: PartAccuracy) -> Iterator[str]:
    where = f" at the worst output, {worst.name}" if len(accuracy.outputs) > 1 else ""
    if all(worst is not output for output in accuracy.outputs):
        where = f" at the worst part, {worst.name}"
    kind = "generated" if record.generated else "calibration"
    part = f"{accuracy.samples} of " * (accuracy.samples < record.calibration_samples)
    samples = f"{part}the {record.calibration_samples} {kind} sample(s)"
    if record.held_out_samples:
        samples = f"{record.held_out_samples} held-out samples, which did not calibrate it"
    yield f"SQNR {worst.sqnr_db:.1f} dB{where}, on {samples}; the median sample has {worst.median_db:.1f} dB"
    yield from answer_lines(accuracy)
    if names := record.discounted_samples:
        listed = ", ".join(names[:_MOST_NAMES]) + " and others" * (len(names) > _MOST_NAMES)
        yield (
            f"Discounted {len(names)} extreme sample(s), which would have made the rest coarse: {listed}. "
            "If the board will often see such input, add more of it."
        )


def _memory_text(inspection: Inspection) -> str:
    text = f"{size_text(inspection.main_memory.size_bytes)} working memory"
    if verdict := inspection.validation.verdict:
        budget = "" if verdict.budget_bytes is None else f" of {size_text(verdict.budget_bytes)}"
        held = "its buffers" if verdict.heap.flash_buffers else "the file"
        text += f"; heap with {held} {size_text(verdict.heap_bytes)}{budget}{_camera_text(verdict.heap)}"
    return f"{text}; KPU RAM {size_text(inspection.kpu_memory.size_bytes)}"


def _camera_text(heap: Heap) -> str:
    if not (heap.takes_pictures and heap.firmware.camera_bytes and heap.budget_bytes):
        return ""
    if heap.fits_with_display:
        return ", which leaves room for the camera and the LCD"
    return ", which leaves " + (
        "room for the camera, but not the LCD" if heap.fits_with_camera else "no room for the camera"
    )


def _bytes_text(port: Port) -> str:
    meaning = port.meaning or ("in the model's order" if port.dtype == "float32" else "planar")
    return f"{port.size_bytes:,} bytes, {shape_text(port.shape)} {port.dtype}, {meaning}"


def _preprocessing_text(note: InputNote) -> str:
    steps = note.spec.preprocessing
    formula = f"(pixel - {per_plane(steps.mean)}) / {per_plane(steps.std)}{', in BGR order' * steps.bgr}"
    return f"the model sees {formula}" if note.spec.coded else f"`kpuc run` reads pictures as {formula}"
