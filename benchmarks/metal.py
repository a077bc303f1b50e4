"""Whether each corpus model's build gives the same results on the GPU as on the reference kernels.

python -m benchmarks.metal [MODEL...]
"""

import sys
import time

import numpy as np

import kpuc
from benchmarks.corpus import CorpusModel, corpus_models
from kpuc.accuracy.error import ErrorMeter
from kpuc.simulator.simulate import BackendName
from kpuc.toolchain.ir.arrays import Array

_CALIBRATION_SAMPLES = 4
# onnxruntime cannot load these, so it runs a repaired copy.
_TWINS = {"candy-8": "candy_fp32"}
_HEADINGS = (
    "Model",
    "Build",
    "Against `reference`",
    "SQNR against onnxruntime, dB",
    "CPU time ÷ `reference`",
)


def model_inputs(model: CorpusModel, count: int, *, calibration: bool = False) -> Array:
    samples = model.calibration(count) if calibration else model.evaluation(count)
    return np.stack([tensor for feed in model.feeds(samples) for tensor in feed.values()])


def build(model: CorpusModel) -> kpuc.Model:
    """The models with no target are too large for the chip, and are built to run on the host."""
    if not model.targets:
        return kpuc.build(model.path, float=True, ram="unlimited")
    options = model.options
    options["dataset"] = model_inputs(model, _CALIBRATION_SAMPLES, calibration=True)
    return kpuc.build(model.path, **options)


def verdict(found: list[Array], expected: list[Array]) -> str:
    pairs = list(zip(found, expected, strict=True))
    if all(np.array_equal(ours, theirs) for ours, theirs in pairs):
        return "identical"
    if all(np.allclose(ours, theirs, rtol=1e-4, atol=1e-5 * np.abs(theirs).max()) for ours, theirs in pairs):
        return "within tolerance"
    return "DIFFERENT"


def worst_decibels(found: list[Array], expected: list[Array]) -> float:
    meters = [ErrorMeter() for _ in found]
    for meter, ours, theirs in zip(meters, found, expected, strict=True):
        meter.add(ours, theirs)
    return min(meter.sqnr_db for meter in meters)


def row(model: CorpusModel, twin: CorpusModel) -> tuple[str, ...]:
    built, count = build(model), 2 if model.targets else 1
    inputs = model_inputs(model, count)

    def timed(backend: BackendName) -> tuple[list[Array], float]:
        started = time.process_time()
        return built.run(inputs, backend=backend, threads=1), time.process_time() - started

    (found, gpu_seconds), (expected, cpu_seconds) = timed("metal"), timed("reference")
    return (
        f"`{model.name}`",
        f"v{built.format}" if model.targets else "`--float`",
        verdict(found, expected),
        f"{worst_decibels(found, twin.reference(model.evaluation(count))):.1f}",
        f"{gpu_seconds / cpu_seconds:.1f}",
    )


def main(names: list[str]) -> None:
    models = corpus_models()
    print("| " + " | ".join(_HEADINGS) + " |\n" + "|---" * len(_HEADINGS) + "|")
    for name in names or models:
        print("| " + " | ".join(row(models[name], models[_TWINS.get(name, name)])) + " |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
