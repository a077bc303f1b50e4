"""Estimated device time of every corpus model, with default flags and with --conservative.

python -m benchmarks.latency [MODEL...]
"""

import sys
from dataclasses import replace

from benchmarks.corpus import CorpusModel, corpus_models
from kpuc.driver.compile import compile_graph
from kpuc.driver.options import BuildOptions
from kpuc.emitters.kmodel.file import read_kmodel
from kpuc.reports.estimate import estimate
from kpuc.toolchain.errors import FitError
from kpuc.toolchain.importer.load import import_model
from kpuc.toolchain.latency import PUBLISHED_RATES

# The samples decide which layers are split by range, and `calibrate` looks at no more than these.
_SAMPLES = 12
_HEADINGS = (
    "Model",
    "Format",
    "Total",
    "KPU",
    "Transfers",
    "CPU",
    "`--conservative`",
    "nncase, transfers alone",
)


def row(model: CorpusModel) -> tuple[str, ...]:
    graph, samples = import_model(model.path), model.calibration().spread(_SAMPLES)
    options = BuildOptions(preprocessing=model.preprocessing)
    built = compile_graph(graph, options, lambda _: samples)
    time = estimate(read_kmodel(built.data))
    try:
        careful = compile_graph(graph, replace(options, conservative=True), lambda _: samples)
        conservative = _ms(estimate(read_kmodel(careful.data)).total_ms)
    except FitError:
        conservative = "does not fit"
    return (
        f"`{model.name}`",
        f"v{built.program.target.version}",
        *map(_ms, (time.total_ms, time.kpu_ms, time.transfer_ms, time.cpu_ms)),
        conservative,
        _nncase_transfers(model),
    )


def _nncase_transfers(model: CorpusModel) -> str:
    peer = model.baselines["nncase"]
    if not peer["compiles"]:
        return "out of memory"
    up, down = peer["kpu_upload_bytes"], peer["kpu_download_bytes"]
    return _ms((PUBLISHED_RATES.byte_upload.us(up) + PUBLISHED_RATES.cpu_download.us(down)) / 1000)


def _ms(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 3 else f"{value:.2f}"


def main(names: list[str]) -> None:
    models = corpus_models()
    print("| " + " | ".join(_HEADINGS) + " |\n" + "|---" * len(_HEADINGS) + "|")
    for name in names or [name for name, model in models.items() if model.targets]:
        print("| " + " | ".join(row(models[name])) + " |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
