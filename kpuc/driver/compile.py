"""One build, stage by stage."""

from dataclasses import dataclass, replace
from functools import partial

from kpuc.allocator.memory_map import MemoryMap
from kpuc.data.samples import Samples
from kpuc.driver.alternatives import Resizer
from kpuc.driver.candidates import NothingFits
from kpuc.driver.heads import head_note, quantized_with_head
from kpuc.driver.options import BuildOptions
from kpuc.driver.planning import Dump, PlannedBuild, SampleLoader, pixel_inputs, planned
from kpuc.driver.progress import Progress, ignore
from kpuc.driver.refusals import needs_failed_pattern, refusal
from kpuc.emitters.emit.kmodel import Emitted, emit
from kpuc.emitters.kmodel.file import read_kmodel
from kpuc.emitters.sidecar import InputNote, OutputNote, Sidecar, sha256
from kpuc.heads.layout import Layout
from kpuc.quantize.grid import Grid
from kpuc.quantize.headroom import free_margins
from kpuc.quantize.program import QuantizedProgram
from kpuc.quantize.quantizer import quantize
from kpuc.toolchain.errors import FitError, ModelError
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.patterns import PLAIN_VIEWS, SHEET_VIEWS
from kpuc.toolchain.program.program import Program
from kpuc.validation.precedent import Found, find_patterns
from kpuc.validation.validate import validate_kmodel


@dataclass(frozen=True, kw_only=True)
class Build:
    data: bytes
    sidecar: Sidecar
    program: Program
    memory: MemoryMap
    layout: Layout | None
    samples: Samples | None
    """What calibrated it; None for a float build."""
    generated: bool
    """Whether the samples were made up, for want of a dataset."""
    discounted: tuple[str, ...]
    """The names of the samples that were too extreme to set ranges."""
    weight_bytes: int
    why_v4: str
    warnings: tuple[str, ...]


def plan_build(
    graph: Graph,
    options: BuildOptions,
    load_samples: SampleLoader | None = None,
    progress: Progress | None = None,
    dump: Dump | None = None,
    resized: Resizer | None = None,
) -> PlannedBuild:
    """`resized` imports the model again, so that a refusal can try a smaller input."""
    report = progress or ignore
    try:
        return planned(graph, options, load_samples, report=report, dump=dump)
    except NothingFits as failures:
        report("Looking for what would fit", 0, 1)
        raise refusal(failures, graph, options, resized) from None


def compile_graph(
    graph: Graph,
    options: BuildOptions,
    load_samples: SampleLoader | None = None,
    progress: Progress | None = None,
    dump: Dump | None = None,
    resized: Resizer | None = None,
) -> Build:
    report = progress or ignore
    plan = plan_build(graph, options, load_samples, progress, dump, resized)
    program, memory = plan.candidate.program, plan.candidate.memory
    quantized = QuantizedProgram(program=program)
    pixel_grids: dict[Layer, Grid] = {}
    if plan.samples is not None:
        pixel_grids = {x: Grid(*plan.specs[i].pixel_grid()) for i, x in pixel_inputs(program, plan.samples)}
        fit = partial(
            quantize,
            samples=plan.samples,
            input_grids=pixel_grids,
            progress=partial(report, "Quantizing"),
            generated=plan.generated,
            carries_planes=plan.candidate.context.carries_planes,
            techniques=options.techniques,
            margins=free_margins(plan.candidate.context.statistics),
        )
        quantized = quantized_with_head(program, plan.layout, fit)
    report("Validating", 0, 1)
    emitted = emit(quantized, memory)
    inputs = tuple(
        InputNote(spec=spec, grid=quantized.grids.get(x), takes_pixels=x in pixel_grids)
        for spec, x in zip(plan.specs, program.inputs, strict=True)
    )
    sidecar = _sidecar(program if plan.layout else graph, options, plan, emitted, inputs)
    sidecar = replace(sidecar, head=head_note(plan.layout, quantized, options))
    found = find_patterns(read_kmodel(emitted.data), options.firmware, sidecar)
    if found.keys() & options.avoided & SHEET_VIEWS and not options.avoided >= PLAIN_VIEWS:
        # The junk in a plain view may be an earlier tensor of any shape, which shows as another view.
        plainer, samples = replace(options, avoided=options.avoided | PLAIN_VIEWS), plan.samples
        again = (lambda _: samples) if samples is not None and load_samples else None
        return compile_graph(graph, plainer, again, progress, dump, resized)
    sidecar = _with_patterns(sidecar, found, options)
    return Build(
        data=emitted.data,
        sidecar=sidecar,
        program=program,
        memory=memory,
        layout=plan.layout,
        samples=plan.samples,
        generated=plan.generated,
        discounted=quantized.discounted,
        weight_bytes=plan.weight_bytes,
        why_v4=plan.candidate.why_v4,
        warnings=plan.warnings + _validated(emitted.data, sidecar, options),
    )


def _sidecar(
    graph: Graph, options: BuildOptions, plan: PlannedBuild, emitted: Emitted, inputs: tuple[InputNote, ...]
) -> Sidecar:
    return Sidecar(
        kmodel_sha256=sha256(emitted.data),
        inputs=inputs,
        outputs=tuple(
            OutputNote(name=name, shape=x.shape)
            for name, x in zip(graph.output_names, graph.outputs, strict=True)
        ),
        layers=tuple(emitted.layers),
        firmware=options.firmware.name,
        options={
            "weights_bits": options.weights_bits,
            "float": not options.quantized,
            "goal": options.goal,
            "conservative": options.conservative,
            "ram_bytes": options.ram_bytes,
        },
        joined=plan.joined,
        from_flash=options.from_flash,
        labels=options.labels,
    )


def _with_patterns(sidecar: Sidecar, found: Found, options: BuildOptions) -> Sidecar:
    for pattern in found:
        if pattern in options.avoided:
            raise ModelError(
                needs_failed_pattern(pattern), "Use a smaller or a plainer model, or another board."
            )
    return replace(sidecar, unprecedented=tuple(pattern.value for pattern in found))


def _validated(data: bytes, sidecar: Sidecar, options: BuildOptions) -> tuple[str, ...]:
    """The validator's warnings. It shares no logic with the compiler, so an error from it is our bug."""
    validation = validate_kmodel(
        data, firmware=options.firmware, sidecar=sidecar, ram_bytes=options.ram_bytes
    )
    for problem in validation.errors:
        if problem.check != "heap":
            raise AssertionError(f"the emitted kmodel is unsound: {problem.message}")
    for problem in validation.errors:
        raise FitError(problem.message, problem.remedy)
    return tuple(map(str, validation.warnings))
