"""A build up to its addresses, which is all that speed and memory depend on."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from kpuc.data.samples import Samples
from kpuc.driver.candidates import THRIFTS, Candidate, NothingFits, best_candidate
from kpuc.driver.goals import is_underpriced, most_accurate, repriced, rounding_price
from kpuc.driver.heads import head_exchange, planned_layout
from kpuc.driver.joining import needs_joining, with_joined_outputs
from kpuc.driver.options import BuildOptions
from kpuc.driver.progress import Progress, ignore
from kpuc.driver.targets import build_targets
from kpuc.emitters.flash import MOST_MODEL_BYTES
from kpuc.heads.layout import Layout
from kpuc.quantize.calibrate import calibrate
from kpuc.quantize.synthetic import synthetic_samples
from kpuc.toolchain.board_inputs import describe_inputs, with_board_inputs
from kpuc.toolchain.camera import has_picture_shape
from kpuc.toolchain.firmwares import Firmware
from kpuc.toolchain.inputs import InputSpec
from kpuc.toolchain.ir.arrays import FLOAT_BYTES
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Conv, KnownRange
from kpuc.toolchain.passes import Context, lowered, run_passes
from kpuc.toolchain.target import Target
from kpuc.validation.script_memory import Exchange, Rooms, script_memory

SampleLoader = Callable[[tuple[InputSpec, ...]], Samples]
Dump = Callable[[str, Graph], None]
"""Is given the name and the result of each pass that leads to the file."""
_Attempt = tuple[Graph, Context, list[list[Target]], tuple[int, ...]]


@dataclass(frozen=True, kw_only=True)
class PlannedBuild:
    specs: tuple[InputSpec, ...]
    samples: Samples | None
    """What calibrates it; None for a float build."""
    generated: bool
    """Whether the samples were made up, for want of a dataset."""
    candidate: Candidate
    layout: Layout | None
    """Of a head's outputs."""
    joined: bool
    weight_bytes: int
    """Of the model's own weights, at the build's precision."""
    fits_with_camera: bool
    serves_scripts: bool
    """A program on this firmware can supply the input, and read every output."""
    warnings: tuple[str, ...]


def planned(
    imported: Graph,
    options: BuildOptions,
    load_samples: SampleLoader | None,
    *,
    report: Progress = ignore,
    dump: Dump | None = None,
    blind: bool = False,
) -> PlannedBuild:
    """Raises NothingFits. A `blind` plan takes no samples, and is what a build falls back on."""
    specs = describe_inputs(imported, options.preprocessing, quantized=options.quantized)
    layout = planned_layout(imported, options)
    imported = layout.graph if layout else imported
    joined = not layout and needs_joining(imported, specs, options.firmware)
    targets = build_targets(options, outputs=1 if joined else len(imported.outputs))
    warnings = list(layout.warnings if layout else ())
    # The rewrites come before the choice of format, and assume the one that can do most.
    context = Context(
        target=targets[0][-1],
        coded_inputs=[spec.coded for spec in specs],
        warn=warnings.append,
        dump=dump or ignore,
        finish=layout.storage if layout else Context.finish,
    )
    _require_room(imported, options, weight_bytes=0)
    report("Simplifying", 0, 1)
    graph = with_board_inputs(with_joined_outputs(imported) if joined else imported, specs)
    context.dump("import", graph)
    graph = run_passes(graph, "simplify", context)
    weight_bytes = _weight_bytes(graph, options)
    _require_room(graph, options, weight_bytes)
    samples, pixels = None, [i for i, x in enumerate(specs) if x.coded and has_picture_shape(x.board_shape)]
    if options.quantized and not blind:
        samples = load_samples(specs) if load_samples else synthetic_samples(specs, imported)
        pixels = [index for index, _ in pixel_inputs(graph, samples)]
    graph = run_passes(
        graph, "pixels", replace(context, pixel_grids={i: specs[i].pixel_grid() for i in pixels})
    )
    exchange = _exchange(graph, specs, options, joined=joined, takes_pixels=bool(pixels))
    exchange = head_exchange(exchange, layout)
    rooms = _rooms(exchange, options)
    # Streaming is not only a matter of the heap, so the highest price on memory may not be the best.
    attempts = [(graph, context, targets, THRIFTS if options.from_flash else THRIFTS[-1:])]
    if samples is not None:
        report("Lowering", 0, 1)
        price = rounding_price(graph, context.target)
        targets = [[replace(each, us_per_rounding=price) for each in rivals] for rivals in targets]
        context = replace(context, target=targets[0][-1], statistics=calibrate(graph, samples))
        graph = run_passes(graph, "ranges", context) if options.split_ranges else graph
        if not load_samples and not any(isinstance(layer, KnownRange) for layer in graph.layers):
            warnings.append(_no_dataset_warning(specs))
    if not blind:
        attempts = [(graph, context, targets, THRIFTS), *(attempts if samples is not None else ())]
    graph, candidate = _first_that_fits(attempts, rooms, options, weight_bytes)
    whole, context = attempts[-1][0], replace(context, dump=ignore)
    underpriced = options.split_ranges and is_underpriced(candidate)
    if samples is not None and (underpriced or options.goal == "accuracy"):
        context = replace(context, statistics=calibrate(whole, samples, thorough=True))
    if underpriced:
        place = partial(_in_the_same_room, candidate, rooms, options)
        graph, candidate = repriced(whole, context, candidate, place) or (graph, candidate)
    if options.goal == "accuracy" and samples is not None:
        report("Spending time on accuracy", 0, 1)
        place = partial(_in_the_same_room, candidate, rooms, options)
        finer = most_accurate(whole, context, candidate, place)
        graph, candidate = finer or (graph, candidate)
        if finer is None:
            warnings.append("--goal accuracy found nothing finer that fits, so this is the fast build.")
    if options.from_flash and candidate.memory.file_bytes > MOST_MODEL_BYTES:
        raise NothingFits(too_large_bytes=candidate.memory.file_bytes, weight_bytes=weight_bytes)
    if dump:
        lowered(graph, replace(candidate.context, dump=dump))
    return PlannedBuild(
        specs=specs,
        samples=samples,
        generated=options.quantized and load_samples is None,
        candidate=candidate,
        layout=layout,
        joined=joined,
        weight_bytes=weight_bytes,
        fits_with_camera=rooms is None or candidate.heap_bytes <= rooms.with_camera,
        serves_scripts=(bool(layout) or _outputs_readable(graph, exchange, options.firmware))
        and (rooms is None or candidate.heap_bytes <= rooms.with_script),
        warnings=tuple(warnings),
    )


def _first_that_fits(
    attempts: Sequence[_Attempt], rooms: Rooms | None, options: BuildOptions, weight_bytes: int
) -> tuple[Graph, Candidate]:
    for graph, context, targets, thrifts in attempts:
        quiet = replace(context, dump=ignore)
        try:
            return graph, best_candidate(graph, quiet, targets, rooms, thrifts, from_flash=options.from_flash)
        except NothingFits as found:
            failures = found
    raise replace(failures, weight_bytes=weight_bytes)


def _in_the_same_room(
    fast: Candidate, rooms: Rooms | None, options: BuildOptions, graph: Graph, context: Context
) -> Candidate:
    """Accuracy may not cost the camera its memory, nor a streamed model its place in flash."""
    found = best_candidate(
        graph, context, [[context.target]], rooms, THRIFTS[:1], from_flash=options.from_flash
    )
    crowds = any(fast.heap_bytes <= room < found.heap_bytes for room in rooms or ())
    if crowds or found.memory.file_bytes > options.most_file_bytes:
        raise NothingFits
    return replace(found, why_v4=fast.why_v4)


def _require_room(graph: Graph, options: BuildOptions, weight_bytes: int) -> None:
    """For the weights and the outputs, which no lowering can do without."""
    if weight_bytes > options.most_file_bytes:
        raise NothingFits(too_large_bytes=weight_bytes, weight_bytes=weight_bytes)
    output_bytes = (1 if options.head and options.quantized else FLOAT_BYTES) * sum(
        x.size for x in set(graph.outputs)
    )
    if output_bytes + weight_bytes * (not options.from_flash) > (options.ram_bytes or math.inf):
        raise NothingFits(output_bytes=output_bytes, weight_bytes=weight_bytes)


def pixel_inputs(graph: Graph, samples: Samples) -> list[tuple[int, Layer]]:
    return [(i, x) for i, x in enumerate(graph.inputs) if samples.specs[i].coded and samples.is_pixels[i]]


def _weight_bytes(graph: Graph, options: BuildOptions) -> int:
    count = sum(layer.weights.size for layer in graph.layers if isinstance(layer, Conv))
    return count * (options.weights_bits // 8 if options.quantized else FLOAT_BYTES)


def _exchange(
    graph: Graph, specs: Sequence[InputSpec], options: BuildOptions, *, joined: bool, takes_pixels: bool
) -> Exchange | None:
    if len(specs) != 1 or not graph.outputs:
        return None
    (spec,) = specs
    return Exchange(
        input_shape=spec.board_shape,
        input_bytes=math.prod(spec.shape) * (1 if spec.coded else FLOAT_BYTES),
        is_picture=takes_pixels and has_picture_shape(spec.board_shape),
        resize=spec.preprocessing.resize,
        first_output_values=graph.outputs[0].size,
        joined=joined,
        labels=options.labels,
    )


def _outputs_readable(graph: Graph, exchange: Exchange | None, firmware: Firmware) -> bool:
    if exchange and exchange.overflows_list(firmware):
        return False
    return firmware.reads_every_output or len(graph.outputs) == 1


def _rooms(exchange: Exchange | None, options: BuildOptions) -> Rooms | None:
    budget = options.ram_bytes
    return None if budget is None else script_memory(exchange, options.firmware, budget).rooms(budget)


def _no_dataset_warning(specs: tuple[InputSpec, ...]) -> str:
    guesses = "".join(f"The range of input '{x.name}' was guessed. " for x in specs if x.layout == "plain")
    return (
        "No --dataset was given, so the model was calibrated on generated input, and may lose accuracy. "
        f"{guesses}Give it a folder of 50 to 100 typical samples."
    )
