"""`kpuc.build`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal, get_args

from kpuc.accuracy.measure import measure
from kpuc.accuracy.results import LOW_SQNR_DB, Accuracy
from kpuc.api.boards import BoardSource, budget, build_warnings, measured_budget, read_board
from kpuc.api.collector import seldom_collecting
from kpuc.api.config import configurable
from kpuc.api.data_doubts import data_doubts
from kpuc.api.graphs import Bindings, InputShapes, ModelSource, output_names
from kpuc.api.head_accuracy import measure_head
from kpuc.api.head_import import ModelReader
from kpuc.api.head_summary import head_hint
from kpuc.api.joined import runner_type
from kpuc.api.labelling import ClassNames
from kpuc.api.locating import refuse_overwriting
from kpuc.api.model import Model
from kpuc.api.options import PathLike, Size, one_of, read_firmware
from kpuc.api.summary import BuildRecord
from kpuc.data.normalisation import Numbers, read_preprocessing
from kpuc.data.reader import Reader, Source
from kpuc.data.samples import Samples
from kpuc.driver.compile import Build, compile_graph
from kpuc.driver.options import BuildOptions, Goal
from kpuc.driver.progress import Progress, ignore
from kpuc.files import write_files
from kpuc.heads.head_file import Anchors, HeadSource, read_head
from kpuc.reports.inspection import inspect_kmodel
from kpuc.simulator.rounding import EMULATED, Rounding
from kpuc.toolchain.firmwares import Version
from kpuc.toolchain.inputs import InputSpec, Resize
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layers import Input
from kpuc.toolchain.latency import PUBLISHED_RATES

_VERSIONS: dict[str, Version | None] = {"auto": None, "v3": 3, "v4": 4}
# More pictures than this improve nothing, and would fill the temporary folder.
_MOST_FILES = 2000
_CHECKED_SAMPLES = 8
# Where this share survives, the noise in a head's logits is of no concern.
_ENOUGH_BOXES = 0.9
# Samples beyond these add so little that some can be kept back, to score the build.
_ENOUGH_SAMPLES = 100
# A part's scores are mostly near zero, so on a few samples a sound build shows less there.
_LOW_PART_DB = 10.0


@configurable
@seldom_collecting()
def build(
    model: ModelSource,
    dataset: Source | None = None,
    *,
    weights_bits: Literal[8, 16] = 8,
    float: bool = False,
    goal: Goal = "speed",
    format: Literal["auto", "v3", "v4"] = "auto",
    mean: Numbers | None = None,
    std: Numbers | None = None,
    bgr: bool = False,
    resize: Resize = "stretch",
    input_shape: InputShapes | None = None,
    output: str | Sequence[str] = (),
    bind: Bindings | None = None,
    firmware: str | None = None,
    board: BoardSource | None = None,
    ram: Size | None = None,
    from_flash: bool = False,
    head: HeadSource | None = None,
    anchors: Anchors | None = None,
    labels: ClassNames | None = None,
    conservative: bool = False,
    config: PathLike | None = None,
    dump_ir: PathLike | None = None,
    progress: Progress | None = None,
) -> Model:
    """Compiles an ONNX or TFLite file, an onnx.ModelProto or DSL tensors. Keywords are the CLI's flags."""
    report = progress or ignore
    preprocessing, note = read_preprocessing(mean, std, bgr=bgr, resize=resize)
    warnings: list[str] = []
    probed = read_board(board, warnings.append)
    profile = read_firmware(firmware or (probed.firmware if probed else "sdk"))
    options = BuildOptions(
        weights_bits=one_of("--weights-bits", weights_bits, (8, 16)),
        quantized=not float,
        goal=one_of("--goal", goal, get_args(Goal)),
        version=_VERSIONS[one_of("--format", format, _VERSIONS)],
        preprocessing=preprocessing,
        firmware=profile,
        ram_bytes=budget(ram, probed, profile),
        ram_is_stock=ram is None and not measured_budget(probed, profile),
        from_flash=from_flash,
        conservative=conservative,
        avoided=probed.failed if probed else frozenset(),
        rates=probed.rates if probed else PUBLISHED_RATES,
    )

    held_out: Samples | None = None

    def load_samples(specs: tuple[InputSpec, ...]) -> Samples:
        nonlocal held_out
        assert dataset is not None
        reader = Reader(specs, warnings.append, partial(report, "Reading the dataset"), _MOST_FILES)
        samples = Samples(specs, reader.read(dataset))
        if len(samples) < _ENOUGH_SAMPLES + _CHECKED_SAMPLES:
            return samples
        kept_back = samples.spread_indices(2 * _CHECKED_SAMPLES)[1::2]
        held_out = samples.subset(kept_back)
        return samples.without(kept_back)

    report("Importing", 0, 1)
    reader = ModelReader(model, read_head(head, anchors, warnings.append), output, bind)
    graph, own_head, names = reader.read(input_shape, labels, warnings.append)
    options = replace(options, head=own_head, labels=names)
    sources = (model, config, dataset, labels, head, board, *(bind or {}).values())
    dumps: dict[Path, str] = {}

    def dump(name: str, result: Graph) -> None:
        dumps[Path(dump_ir or "", f"{len(dumps):02}-{name}.txt")] = f"{result}\n"

    loader = None if dataset is None else load_samples
    built = compile_graph(graph, options, loader, report, None if dump_ir is None else dump, reader.graph)
    refuse_overwriting(dumps, sources)
    write_files(dumps)
    report("Measuring accuracy", 0, 1)
    accuracy = _calibration_accuracy(built, graph, held_out, probed.rounding if probed else EMULATED)
    warnings += [*built.warnings, *_accuracy_warnings(accuracy)]
    warnings += build_warnings(probed, profile, built.data) if probed else ()
    warnings += data_doubts(graph, built.samples, generated=built.generated) if built.samples else ()
    stated = mean is not None or std is not None
    if stated and all(note.spec.layout == "plain" for note in built.sidecar.inputs):
        warnings.append("--mean and --std apply to pictures and maps, and this model takes neither.")
    record = BuildRecord(
        calibration_samples=len(built.samples or ()),
        held_out_samples=len(held_out or ()),
        discounted_samples=built.discounted,
        generated=built.generated,
        accuracy=accuracy,
        main_memory_bound_bytes=built.memory.main_bound_bytes,
        kpu_memory_bound_bytes=built.memory.kpu_bound_bytes,
        ram_bytes=options.ram_bytes,
        weight_bytes=built.weight_bytes,
        why_v4=built.why_v4,
        sources=tuple(Path(each).absolute() for each in sources if isinstance(each, str | os.PathLike)),
        preprocessing_notes=tuple(_note_for(x, note, stated=stated) for x in graph.inputs),
        proven=probed.passed if probed else frozenset(),
        warnings=tuple(dict.fromkeys(warnings)),
    )
    edits = {"cut": bool(output), "resized": bool(input_shape)}
    rounding = probed.rounding.as_options() if probed else {}
    sidecar = replace(built.sidecar, options={**built.sidecar.options, **edits, **rounding})
    if sidecar.head:
        sidecar = replace(sidecar, head=replace(sidecar.head, outputs=output_names(output)))
    else:
        record = replace(
            record,
            head_hint=head_hint(
                graph,
                partial(inspect_kmodel, built.data, sidecar=sidecar, firmware=profile, rates=options.rates),
            ),
        )
    name = Path(model).stem if isinstance(model, str | os.PathLike) else "model"
    return Model(built.data, sidecar, name=f"{name}.kmodel", record=record).on(probed)


def _note_for(x: Input, note: str, *, stated: bool) -> str:
    if stated or not (x.span or x.whole):
        return note
    return "as the model's own 8-bit input does" if x.span else "as the model takes whole numbers"


def _calibration_accuracy(
    built: Build, graph: Graph, held_out: Samples | None, rounding: Rounding
) -> Accuracy | None:
    if built.samples is None:
        return None
    runner = runner_type(built.sidecar)(built.data, built.sidecar, threads=1)
    runner.simulator = runner.simulator.with_rounding(rounding)
    extreme = [index for index, name in enumerate(built.samples.names) if name in built.discounted]
    samples = held_out or built.samples.without(extreme).spread(_CHECKED_SAMPLES)
    return measure_head(runner, samples, built.layout) if built.layout else measure(runner, samples, graph)


def _accuracy_warnings(accuracy: Accuracy | None) -> list[str]:
    if accuracy is None or (accuracy.box_agreement or 0) >= _ENOUGH_BOXES:
        return []
    low = [x.worst for x in accuracy.outputs if x.sqnr_db < LOW_SQNR_DB or x.worst.sqnr_db < _LOW_PART_DB]
    if not low:
        return []
    worst = min(low, key=lambda part: part.sqnr_db)
    return [
        f"Output '{worst.name}' has a low SQNR of {worst.sqnr_db:.1f} dB on the calibration data. Check "
        "--mean and --std; `kpuc validate --against` shows the layers that lose most."
    ]
