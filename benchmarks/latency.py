"""Estimated device time of every model that has a goal, beside its floor.

python -m benchmarks.latency [MODEL...]
"""

import sys
from dataclasses import replace
from typing import Any

from benchmarks.corpus import CorpusModel, corpus_models, more_models
from kpuc.api.graphs import read_graph
from kpuc.data.reader import Reader
from kpuc.data.samples import Samples
from kpuc.driver.compile import plan_build
from kpuc.driver.options import BuildOptions
from kpuc.toolchain.chip import ceil_div
from kpuc.toolchain.errors import ModelError
from kpuc.toolchain.firmwares import MAIXPY, SDK, Firmware
from kpuc.toolchain.inputs import InputSpec
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layers import Conv
from kpuc.toolchain.latency import PUBLISHED_RATES, kpu_cycles
from kpuc.toolchain.passes import simplify
from kpuc.toolchain.patterns import SHEET_VIEWS
from kpuc.toolchain.pricing.charges import download_charge, input_charge, kpu_charges
from kpuc.toolchain.pricing.costs import program_us
from kpuc.toolchain.target import Target

_HEADINGS = (
    "Model",
    "SDK: floor",
    "time",
    "MaixPy: floor",
    "time",
    "SDK, no sheets",
    "SDK, `--conservative`",
    "nncase, transfers alone",
)


def floor_ms(graph: Graph, width: int, firmware: Firmware) -> float:
    """Each convolution as one KPU layer, the input as v3 takes it, and the outputs brought down as floats."""
    target, total = Target(version=3, firmware=firmware), 0.0
    for conv in (layer for layer in graph.layers if isinstance(layer, Conv)):
        _, channels, rows, columns = conv.x.shape
        depthwise = conv.weights.shape[1] == 1 < channels
        # A vector's features go nine to a channel.
        in_shape = (ceil_div(channels, 9), 4, 4) if rows == columns == 1 else (channels, rows, columns)
        cycles = kpu_cycles(
            in_shape=in_shape,
            out_channels=len(conv.bias),
            depthwise=depthwise,
            weight_bytes=conv.weights.size,
        )
        total += sum(charge.us for charge in kpu_charges(cycles, target))
    values = sum(y.size for y in graph.outputs)
    total += download_charge(values, target).us + target.rates.dequantize_v3.us(values)
    return (total + input_charge(graph.inputs[0].size, width, target).us) / 1000


def row(model: CorpusModel) -> tuple[str, ...]:
    given = model.options
    graph = read_graph(model.path, given.get("input_shape"), (), None)
    options = BuildOptions(preprocessing=model.preprocessing) if given else BuildOptions()

    def samples(specs: tuple[InputSpec, ...]) -> Samples:
        return Samples(specs, Reader(specs).read(given["dataset"]))

    def planned_ms(**changes: Any) -> str:
        try:
            plan = plan_build(graph, replace(options, **changes), samples if given else None)
        except ModelError:
            return "does not fit"
        program = plan.candidate.program
        return _ms(program_us(program) / 1000) + " (v4)" * (program.target.version == 4)

    simplest, width = simplify(graph, Target(version=4)), model.spec.board_shape[-1]
    return (
        f"`{model.name}`",
        _ms(floor_ms(simplest, width, SDK)),
        planned_ms(),
        _ms(floor_ms(simplest, width, MAIXPY)),
        planned_ms(firmware=MAIXPY),
        planned_ms(avoided=SHEET_VIEWS),
        planned_ms(conservative=True),
        _nncase_transfers(model),
    )


def _nncase_transfers(model: CorpusModel) -> str:
    if (peer := model.baselines.get("nncase")) is None:
        return ""
    if not peer["compiles"]:
        return "out of memory"
    up, down = peer["kpu_upload_bytes"], peer["kpu_download_bytes"]
    return _ms((PUBLISHED_RATES.byte_upload.us(up) + PUBLISHED_RATES.cpu_download.us(down)) / 1000)


def _ms(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 3 else f"{value:.2f}"


def main(names: list[str]) -> None:
    models = corpus_models() | more_models()
    print("| " + " | ".join(_HEADINGS) + " |\n" + "|---" * len(_HEADINGS) + "|")
    for name in names or [name for name, model in models.items() if "most_ms" in model.goals]:
        print("| " + " | ".join(row(models[name])) + " |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
