"""Memory of every corpus model, beside the lower bounds and nncase's.

python -m benchmarks.memory [MODEL...]
"""

import sys

from benchmarks.corpus import CorpusModel, corpus_models
from kpuc.driver.compile import compile_graph
from kpuc.driver.options import BuildOptions
from kpuc.toolchain.importer.load import import_model

# Memory hardly depends on the samples, and fewer make the builds faster.
_SAMPLES = 12
_HEADINGS = (
    "Model",
    "Format",
    "KPU RAM",
    "of bound",
    "Working",
    "of bound",
    "File",
    "File + working",
    "nncase",
    "of nncase",
)


def row(model: CorpusModel) -> tuple[str, ...]:
    options, samples = BuildOptions(preprocessing=model.preprocessing), model.calibration(_SAMPLES)
    built = compile_graph(import_model(model.path), options, lambda _: samples)
    memory, peer = built.memory, model.baselines["nncase"].get("main_memory_bytes")
    total = len(built.data) + memory.main_bytes
    return (
        f"`{model.name}`",
        f"v{built.program.target.version}",
        _kib(memory.kpu_bytes),
        f"{memory.kpu_bytes / memory.kpu_bound_bytes:.3f}",
        _kib(memory.main_bytes),
        f"{memory.main_bytes / memory.main_bound_bytes:.3f}",
        _kib(len(built.data)),
        _kib(total),
        *((_kib(peer), f"{total / peer:.2f}") if peer else ("fails", "")),
    )


def _kib(size_bytes: int) -> str:
    return f"{size_bytes / 1024:,.{0 if size_bytes >= 10_240 else 2}f}"


def main(names: list[str]) -> None:
    models = corpus_models()
    print("| " + " | ".join(_HEADINGS) + " |\n" + "|---" * len(_HEADINGS) + "|")
    for name in names or [name for name, model in models.items() if model.targets]:
        print("| " + " | ".join(row(models[name])) + " |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
