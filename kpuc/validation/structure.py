"""The header, where bodies and tables lie in the file, and whether the sidecar fits."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

from kpuc.emitters.kmodel import v4
from kpuc.emitters.kmodel.bodies import BODY_ALIGNMENT
from kpuc.emitters.kmodel.kpu import TABLE_ALIGNMENT, KpuLayer, PerTable, table_sizes
from kpuc.emitters.kmodel.model import EIGHT_BIT_WEIGHTS, Kmodel, KmodelV3, KpuConv
from kpuc.emitters.kmodel.regions import input_regions, output_regions
from kpuc.emitters.sidecar import SIDECAR_REMEDY, Sidecar
from kpuc.validation.problems import Problem
from kpuc.validation.steps import Step

# Early v4 files, which work, align their batch-norm tables to 8 bytes only.
_LEAST_ALIGNMENT = TABLE_ALIGNMENT._replace(batch_norm=8)


def structure_problems(model: Kmodel, steps: Sequence[Step]) -> Iterator[Problem]:
    yield from _header_problems(model)
    for step, body in zip(steps, model.bodies, strict=True):
        alignment = BODY_ALIGNMENT if isinstance(step.layer, v4.KpuConv2D) else 4
        if body.start % alignment:
            what = f"the body starts at byte {body.start:,}; the CPU traps unless that is a multiple of"
            yield step.error("alignment", f"{what} {alignment}")
        if isinstance(step.layer, KpuConv):
            yield from _table_problems(model, step, step.layer.kpu)


def sidecar_problem(model: Kmodel, data: bytes, sidecar: Sidecar) -> Problem | None:
    if not sidecar.describes(data):
        message = "The sidecar is stale: it was written for another kmodel."
        return Problem("error", "sidecar", message, SIDECAR_REMEDY)
    counts = [math.prod(note.shape) for note in sidecar.outputs]
    for what, noted, found in (
        ("layers", len(sidecar.layers), len(model.layers)),
        (
            "inputs",
            [(math.prod(note.spec.shape), note.spec.coded) for note in sidecar.inputs],
            [(region.count, region.dtype.name == "uint8") for region in input_regions(model)],
        ),
        (
            "outputs",
            [sum(counts)] if sidecar.joined else counts,
            [region.count for region in output_regions(model)],
        ),
    ):
        if noted != found:
            return Problem("error", "sidecar", f"The sidecar's {what} are not the kmodel's.", SIDECAR_REMEDY)
    classes = [sidecar.head.decoder.classes] if sidecar.head else counts[:1]
    if sidecar.labels and [len(sidecar.labels)] != classes:
        each = "class of its head" if sidecar.head else "value of the first output"
        message = f"The sidecar's labels are not one for each {each}."
        return Problem("error", "sidecar", message, SIDECAR_REMEDY)
    return None


def _header_problems(model: Kmodel) -> Iterator[Problem]:
    if not model.outputs:
        yield Problem("error", "header", "The header lists no outputs.")
    if isinstance(model, KmodelV3):
        if model.arch:
            yield Problem("error", "header", f"The header's arch is {model.arch}; runtimes load only 0.")
        if model.flags & ~EIGHT_BIT_WEIGHTS:
            yield Problem(
                "warning", "header", f"The header's flags are {model.flags:#x}; only bit 0 is known."
            )
    elif model.target not in (0, 1):
        yield Problem("error", "header", f"The header's target is {model.target}; runtimes load 0 and 1.")


def _table_problems(model: Kmodel, step: Step, kpu: KpuLayer) -> Iterator[Problem]:
    assert kpu.offsets is not None
    body = model.bodies[step.index]
    sizes = table_sizes(kpu.descriptor.weights_shape, model.weight_bytes)
    for name, start, size, least in zip(PerTable._fields, kpu.offsets, sizes, _LEAST_ALIGNMENT, strict=True):
        table = f"the {name.replace('_', '-')} table at byte {start:,}"
        if start % least:
            yield step.error("alignment", f"{table} is not aligned to {least} bytes")
        if start < model.bodies[0].start or start + size > model.bodies[-1].stop:
            yield step.error("offsets", f"{table} lies outside the bodies, where the KPU cannot see it")
        elif start < body.start or start + size > body.stop:
            yield step.warning(
                "offsets", f"{table} lies in another layer's body, so load_flash would miss it"
            )
    spans = sorted(zip(kpu.offsets, sizes, strict=True))
    if any(start + size > after for (start, size), (after, _) in pairwise(spans)):
        yield step.error("offsets", "two of the tables overlap in the file")
