"""Accuracy of the emitted files on the corpus's evaluation data, by goal and by technique.

python -m benchmarks.accuracy [MODEL...] [--goals | --ablate] [--samples N]
"""

import argparse
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace

import numpy as np

from benchmarks.corpus import CorpusModel, corpus_models, more_models
from kpuc.accuracy.error import ErrorMeter
from kpuc.api.graphs import read_graph
from kpuc.driver.compile import compile_graph
from kpuc.driver.options import BuildOptions
from kpuc.emitters.kmodel.file import read_kmodel
from kpuc.quantize.techniques import Techniques
from kpuc.reports.estimate import estimate
from kpuc.runner import Runner
from kpuc.toolchain.errors import ModelError
from kpuc.toolchain.ir.arrays import Array

# Each column of the ablation, and the techniques that it switches off.
_WITHOUT = {
    **{f"No {each.name.replace('_', ' ')}": (each.name,) for each in fields(Techniques)},
    "Plain weights": ("weight_refit", "compensated_rounding", "weight_scale_search"),
}


@dataclass(frozen=True)
class Score:
    worst_db: float
    agreement: float | None
    top1: float | None = None
    ms: float = 0.0

    def __str__(self) -> str:
        return f"{self.worst_db:.1f}" + ("" if self.agreement is None else f" / {self.agreement:.1%}")


class Bench:
    """One model with its data, and onnxruntime's float results."""

    def __init__(self, model: CorpusModel, samples: int | None) -> None:
        self.model = model
        self.options = BuildOptions(preprocessing=model.preprocessing)
        self._graph = read_graph(model.path, model.options.get("input_shape"), (), None)
        self._calibration, self._evaluation = model.calibration(), model.evaluation(samples)
        self._expected = model.reference(self._evaluation)
        self._truth = model.true_classes()

    def top1(self, scores: Array) -> float | None:
        answers = scores.reshape(len(scores), -1).argmax(axis=1)
        return None if self._truth is None else float(np.mean(answers == self._truth[: len(answers)]))

    @property
    def float_top1(self) -> float | None:
        return self.top1(self._expected[0])

    def score(self, options: BuildOptions, *, dataset: bool = True) -> Score:
        built = compile_graph(self._graph, options, (lambda _: self._calibration) if dataset else None)
        results = Runner(built.data, built.sidecar, threads=1).stream(self._evaluation)
        found = [np.stack(output) for output in zip(*(outputs for _, outputs in results), strict=True)]
        meters = [ErrorMeter() for _ in found]
        for meter, ours, theirs in zip(meters, found, self._expected, strict=True):
            meter.add(ours, theirs)
        ours, theirs = (x[0].reshape(len(x[0]), -1).argmax(axis=1) for x in (found, self._expected))
        agreement = float(np.mean(ours == theirs)) if "least_agreement" in self.model.targets else None
        ms = estimate(read_kmodel(built.data)).total_ms
        return Score(min(meter.sqnr_db for meter in meters), agreement, self.top1(found[0]), ms)


def peers_row(bench: Bench) -> list[str]:
    peers = (bench.model.baselines.get(name) for name in ("onnxruntime_int8", "nncase"))
    cells = [
        Score(min(p["sqnr_db"].values()), p.get("agreement")) if p["compiles"] else "fails"
        for p in peers
        if p
    ]
    return [str(cell) for cell in (bench.score(bench.options), *cells)]


def goals_row(bench: Bench) -> list[str]:
    fast, fine = bench.score(bench.options), bench.score(replace(bench.options, goal="accuracy"))
    shares = (fast.top1, fine.top1, bench.float_top1)
    top1 = " / ".join(f"{share:.1%}" for share in shares if share is not None)
    return [f"{fast.ms:.2f}", str(fast), f"{fine.ms:.2f} ({fine.ms / fast.ms:.2f}×)", str(fine), top1]


def ablation_row(bench: Bench) -> list[str]:
    """The SQNR, and how it changes without each technique, with 16-bit weights and with no dataset."""
    options = bench.options
    variants = [
        replace(options, techniques=Techniques(**dict.fromkeys(names, False))) for names in _WITHOUT.values()
    ]
    variants += [replace(options, split_ranges=False), replace(options, weights_bits=16, ram_bytes=None)]
    full = bench.score(options).worst_db

    def change(variant: BuildOptions, *, dataset: bool = True) -> str:
        try:
            return f"{bench.score(variant, dataset=dataset).worst_db - full:+z.1f}"
        except ModelError:  # 16 bits need v3, which cannot express every model.
            return "refused"

    return [f"{full:.1f}", *map(change, variants), change(options, dataset=False)]


def print_row(cells: Iterable[str]) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--ablate", action="store_true", help="switch off techniques in turn")
    parser.add_argument("--goals", action="store_true", help="accuracy against time, for both goals")
    parser.add_argument("--samples", type=int, help="evaluate on fewer samples")
    arguments = parser.parse_args()
    row, headings = peers_row, ["kpuc", "onnxruntime int8", "nncase 1.9"]
    if arguments.goals:
        row = goals_row
        headings = [
            "Speed, ms",
            "Speed, dB",
            "Accuracy, ms",
            "Accuracy, dB",
            "Top-1: speed / accuracy / float",
        ]
    elif arguments.ablate:
        row, headings = ablation_row, ["All", *_WITHOUT, "No range split", "16 bits", "No dataset"]
    print_row(["Model", *headings])
    print_row(["---"] * (1 + len(headings)))
    models = corpus_models() | more_models()
    for name in arguments.models or [name for name, model in models.items() if model.targets]:
        bench = Bench(models[name], arguments.samples)
        print_row([f"`{name}`", *row(bench)])


if __name__ == "__main__":
    main()
