"""The simulator's time per sample, beside onnxruntime in float and nncase's simulator, and its memory.

python -m benchmarks.simulator [MODEL...] [--nncase PYTHON] [--memory]

PYTHON is an interpreter that can run the corpus's run_peers.py.
"""

import argparse
import json
import subprocess
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import kpuc
from benchmarks.accuracy import print_row
from benchmarks.corpus import CorpusModel, corpus_models
from kpuc.simulator.simulate import Simulator

_MODELS = ("mobilenet_v1_075_192", "mobilenet_v2", "mobilenet_v2_128")
_SAMPLES = 20
_REPEATS = 3


def best_ms(work: Callable[[], object], clock: Callable[[], float] = time.process_time) -> float:
    times = []
    for _ in range(_REPEATS):
        start = clock()
        work()
        times.append(clock() - start)
    return 1000 * min(times)


def quick_build(model: CorpusModel) -> kpuc.Model:
    """Calibration changes the tables, and hardly the time that they take."""
    options = model.options
    if isinstance(options["dataset"], Path):
        options["dataset"] = sorted(options["dataset"].iterdir())[:4]
    return kpuc.build(model.path, **options)


def nncase_ms(model: CorpusModel, python: str) -> float | None:
    with tempfile.TemporaryDirectory() as scratch:
        results = Path(scratch, "peers.json")
        command = [python, str(model.folder / "run_peers.py"), str(model.folder), str(results)]
        options = ["--models", model.name, "--peers", "nncase", "--calibration", "1", "--images", "5"]
        subprocess.run([*command, *options], check=True, capture_output=True)
        row = json.loads(results.read_text(encoding="utf-8"))[model.name]["nncase"]
    return float(row["simulator_cpu_ms"]) if "simulator_cpu_ms" in row else None


def print_memory(model: CorpusModel) -> None:
    """The peak of numpy's and Python's allocations in a run over picture files, as a user starts it."""
    built = quick_build(model)
    pictures = sorted(Path(str(model.source("evaluation"))).rglob("*.[jp][pn]g"))
    for count in (100, 1000):
        with tempfile.TemporaryDirectory() as scratch:
            built.save(Path(scratch, "model.kmodel"))
            fresh = kpuc.load(Path(scratch, "model.kmodel"))
        tracemalloc.start()
        outputs = fresh.run(islice(cycle(pictures), count), threads=1)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        size = sum(output.nbytes for output in outputs)
        print(f"{model.name}, {count} pictures: {peak / 2**20:.1f} MiB; outputs {size / 2**20:.1f} MiB")


def measure(model: CorpusModel, nncase: str | None) -> float | None:
    """Prints the model's row. Returns how many times as fast as nncase's simulator ours is."""
    data = quick_build(model).data
    one, two = Simulator(data, threads=1), Simulator(data, threads=2)
    samples = model.evaluation(_SAMPLES)
    x = next(iter(samples.batches(_SAMPLES)))[0]
    if model.spec.coded:
        scale, zero = (part.reshape(-1, 1, 1) for part in model.spec.pixel_grid())
        x = np.rint(x / scale + zero).astype(np.uint8)
    feeds = list(model.feeds(samples))
    float_ms = best_ms(lambda: [model.session.run(None, feed) for feed in feeds]) / len(x)
    ours_ms = best_ms(lambda: one.run([x])) / len(x)
    alone_ms = best_ms(lambda: one.run([x[:1]]))
    # Wall time is noisy, so the two take turns.
    rounds = [
        [best_ms(partial(each.run, [x]), time.perf_counter) for each in (one, two)] for _ in range(_REPEATS)
    ]
    gain = min(alone for alone, _ in rounds) / min(together for _, together in rounds)
    peer_ms = nncase_ms(model, nncase) if nncase and model.baselines["nncase"]["compiles"] else None
    print_row(
        [
            f"`{model.name}`",
            f"{float_ms:.2f}",
            f"{ours_ms:.1f} ({ours_ms / float_ms:.1f}×)",
            f"{alone_ms:.1f} ({alone_ms / float_ms:.1f}×)",
            "" if peer_ms is None else f"{peer_ms:.0f} ({peer_ms / float_ms:.0f}×)",
            f"{gain:.2f}×",
        ]
    )
    return None if peer_ms is None else peer_ms / ours_ms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=_MODELS)
    parser.add_argument("--nncase", metavar="PYTHON")
    parser.add_argument("--memory", action="store_true", help="measure memory instead, on picture models")
    arguments = parser.parse_args()
    models = corpus_models()
    if arguments.memory:
        for name in arguments.models:
            print_memory(models[name])
        return
    times = ["onnxruntime, ms", "kpuc, ms", "kpuc on one sample, ms", "nncase, ms"]
    print_row(["Model", *times, "Gain from two threads"])
    print_row(["---"] * 6)
    leads = [measure(models[name], arguments.nncase) for name in arguments.models]
    if known := [lead for lead in leads if lead]:
        print(f"\nIn geometric mean, {geometric_mean(known):.1f} times as fast as nncase's simulator.")


if __name__ == "__main__":
    main()
