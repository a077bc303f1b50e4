"""What `kpuc run` makes of a head's results: text for people, and drawn pictures."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from kpuc.api.predicting import Predictor
from kpuc.cli.outputs import describe_outputs, top_classes
from kpuc.data.pictures import PICTURE_SUFFIXES
from kpuc.data.values import Sample, stack_samples
from kpuc.heads.results import Result
from kpuc.reports.inspection import REPORT_VERSION
from kpuc.reports.ports import Port
from kpuc.toolchain.inputs import InputSpec
from kpuc.toolchain.ir.arrays import Array

_MOST_SAMPLES_IN_FULL = 3
Rows = Sequence[Sequence[Array]]
"""The outputs of each sample."""


def results_text(made: Predictor, results: Sequence[Result], rows: Rows, *, are_saved: bool) -> Iterator[str]:
    briefly = len(results) > _MOST_SAMPLES_IN_FULL
    if made.decoder:
        yield from (_result_text(result, made.decoder.threshold, briefly=briefly) for result in results)
        return
    yield from describe_outputs([port.name for port in made.runner.outputs], stack_samples(rows))
    for result, outputs in zip(results, rows, strict=True):
        if result.classes and not (are_saved and briefly):
            yield top_classes(result.input, outputs[0], made.labels, briefly=briefly)


def results_json(made: Predictor, results: Sequence[Result], rows: Rows) -> dict[str, Any]:
    def described(port: Port, values: Array) -> dict[str, Any]:
        finite = values[np.isfinite(values)]
        ends = [finite.min().item(), finite.max().item()] if finite.size else None
        return {"name": port.name, "shape": list(port.shape), "range": ends}

    pairs = zip(results, rows, strict=True)
    entries = [x.to_json() | {"outputs": [*map(described, made.runner.outputs, row)]} for x, row in pairs]
    return {"version": REPORT_VERSION, "results": entries}


def can_draw(made: Predictor, path: Path) -> bool:
    return (
        made.decoder is not None
        and made.decoder.task != "classes"
        and path.suffix.lower() in PICTURE_SUFFIXES
    )


def _result_text(result: Result, threshold: float, *, briefly: bool) -> str:
    entries = result.mask.shares if result.mask else result.boxes or result.classes
    if not entries:
        return f"{result.input}: nothing scores above {threshold:g}"
    if briefly and not result.boxes:
        return f"{result.input}: " + ", ".join(f"{each.title} {each.score:.1%}" for each in entries[:2])
    width = max(len(each.title) for each in entries)
    lines = [f"  {each.score:>8.1%}  {each.title:<{width}}" for each in entries]
    for row, box in enumerate(result.boxes or ()):
        lines[row] += "  left {:.0f}, top {:.0f}, right {:.0f}, bottom {:.0f}".format(*box.corners)
    return "\n".join([result.input + " (shares of the picture)" * bool(result.mask), *map(str.rstrip, lines)])


def drawn_file(result: Result, sample: Sample, spec: InputSpec, suffix: str) -> bytes:
    stream = BytesIO()
    result.draw(sample.picture_path or _picture(sample, spec)).save(
        stream, Image.registered_extensions()[suffix.lower()]
    )
    return stream.getvalue()


def _picture(sample: Sample, spec: InputSpec) -> Image.Image:
    planes = sample.values[0].device_array(replace(spec, coded=True)).reshape(spec.map_shape[1:])
    return Image.fromarray(np.moveaxis(planes, 0, -1) if len(planes) == 3 else planes[0])
