"""One build, stage by stage."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from kpuc.allocator.memory_map import MemoryMap
from kpuc.data.samples import Samples
from kpuc.driver.candidates import Candidate, best_candidate, require_room_for_weights
from kpuc.driver.options import BuildOptions
from kpuc.driver.progress import Progress, ignore
from kpuc.emitters.emit.kmodel import emit
from kpuc.emitters.sidecar import InputNote, LayerNote, OutputNote, Sidecar, sha256
from kpuc.quantize.calibrate import calibrate
from kpuc.quantize.grid import Grid
from kpuc.quantize.program import QuantizedProgram
from kpuc.quantize.quantizer import quantize
from kpuc.quantize.synthetic import synthetic_samples
from kpuc.toolchain.board_inputs import describe_inputs, with_board_inputs
from kpuc.toolchain.errors import FitError
from kpuc.toolchain.inputs import InputSpec
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import KnownRange
from kpuc.toolchain.passes import Context, lowered, run_passes
from kpuc.toolchain.program.precedent import unprecedented
from kpuc.toolchain.program.program import Program
from kpuc.validation.validate import validate_kmodel

SampleLoader = Callable[[tuple[InputSpec, ...]], Samples]
Dump = Callable[[str, Graph], None]
"""Is given the name and the result of each pass that leads to the file."""


@dataclass(frozen=True, kw_only=True)
class PlannedBuild:
    """A build up to its addresses, which is all that speed and memory depend on."""

    specs: tuple[InputSpec, ...]
    samples: Samples | None
    """What calibrates it; None for a float build."""
    generated: bool
    """Whether the samples were made up, for want of a dataset."""
    candidate: Candidate
    warnings: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Build:
    data: bytes
    sidecar: Sidecar
    program: Program
    memory: MemoryMap
    samples: Samples | None
    """What calibrated it; None for a float build."""
    generated: bool
    """Whether the samples were made up, for want of a dataset."""
    warnings: tuple[str, ...]


def plan_build(
    graph: Graph,
    options: BuildOptions,
    load_samples: SampleLoader | None = None,
    progress: Progress | None = None,
    dump: Dump | None = None,
) -> PlannedBuild:
    report = progress or ignore
    specs = describe_inputs(graph, options.preprocessing, quantized=options.quantized)
    warnings: list[str] = []
    # The rewrites come before the choice of format, and assume the one that can do most.
    context = Context(
        target=options.targets()[0][-1],
        coded_inputs=[spec.coded for spec in specs],
        warn=warnings.append,
        dump=dump or ignore,
    )
    report("Simplifying", 0, 1)
    imported, graph = graph, with_board_inputs(graph, specs)
    context.dump("import", graph)
    graph = run_passes(graph, "simplify", context)
    require_room_for_weights(graph, options)
    samples = None
    if options.quantized:
        samples = load_samples(specs) if load_samples else synthetic_samples(specs, imported)
        grids = {index: specs[index].pixel_grid() for index, _ in _pixel_inputs(graph, samples)}
        graph = run_passes(graph, "pixels", replace(context, pixel_grids=grids))
        report("Lowering", 0, 1)
        context = replace(context, statistics=calibrate(graph, samples))
        graph = run_passes(graph, "ranges", context) if options.split_ranges else graph
        if not load_samples and not any(isinstance(layer, KnownRange) for layer in graph.layers):
            warnings.append(_no_dataset_warning(specs))
    candidate = best_candidate(graph, replace(context, dump=ignore), options)
    if dump:
        lowered(graph, replace(candidate.context, dump=dump))
    return PlannedBuild(
        specs=specs,
        samples=samples,
        generated=options.quantized and load_samples is None,
        candidate=candidate,
        warnings=tuple(warnings),
    )


def compile_graph(
    graph: Graph,
    options: BuildOptions,
    load_samples: SampleLoader | None = None,
    progress: Progress | None = None,
    dump: Dump | None = None,
) -> Build:
    report = progress or ignore
    plan = plan_build(graph, options, load_samples, progress, dump)
    program, memory = plan.candidate.program, plan.candidate.memory
    quantized = QuantizedProgram(program=program)
    pixel_grids: dict[Layer, Grid] = {}
    if plan.samples is not None:
        pixel_grids = {x: Grid(*plan.specs[i].pixel_grid()) for i, x in _pixel_inputs(program, plan.samples)}
        quantized = quantize(
            program,
            plan.samples,
            pixel_grids,
            lambda done, total: report("Quantizing", done, total),
            generated=plan.generated,
            techniques=options.techniques,
        )
    report("Validating", 0, 1)
    emitted = emit(quantized, memory)
    inputs = tuple(
        InputNote(spec=spec, grid=quantized.grids.get(x), takes_pixels=x in pixel_grids)
        for spec, x in zip(plan.specs, program.inputs, strict=True)
    )
    sidecar = _sidecar(emitted.data, inputs, tuple(emitted.layers), program)
    return Build(
        data=emitted.data,
        sidecar=sidecar,
        program=program,
        memory=memory,
        samples=plan.samples,
        generated=plan.generated,
        warnings=plan.warnings + _validated(emitted.data, sidecar, options),
    )


def _no_dataset_warning(specs: tuple[InputSpec, ...]) -> str:
    guesses = "".join(f"The range of input '{x.name}' was guessed. " for x in specs if x.layout == "plain")
    return (
        "No --dataset was given, so the model was calibrated on generated input, and may lose accuracy. "
        f"{guesses}Give it a folder of 50 to 100 typical samples."
    )


def _pixel_inputs(graph: Graph, samples: Samples) -> list[tuple[int, Layer]]:
    return [(i, x) for i, x in enumerate(graph.inputs) if samples.specs[i].coded and samples.is_pixels[i]]


def _sidecar(
    data: bytes, inputs: tuple[InputNote, ...], layers: tuple[LayerNote, ...], program: Program
) -> Sidecar:
    target = program.target
    return Sidecar(
        kmodel_sha256=sha256(data),
        inputs=inputs,
        outputs=tuple(
            OutputNote(name=name, shape=x.shape)
            for name, x in zip(program.output_names, program.outputs, strict=True)
        ),
        layers=layers,
        firmware=target.firmware.name,
        options={
            "weights_bits": target.weights_bits,
            "float": not target.quantized,
            "conservative": target.conservative,
            "ram_bytes": target.ram_bytes,
        },
        unprecedented=tuple(pattern.value for pattern in unprecedented(program)),
    )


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
