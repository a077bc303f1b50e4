"""Streams samples through the simulator and the float model."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from kpuc.accuracy.layers import LayerComparison
from kpuc.accuracy.outputs import OutputMeter
from kpuc.accuracy.results import Accuracy
from kpuc.data.labels import UNLABELLED, Labels, true_classes
from kpuc.data.values import Sample
from kpuc.runner import MOST_TRACED_SAMPLES, Runner
from kpuc.toolchain.errors import DataError
from kpuc.toolchain.ir.arrays import Array
from kpuc.toolchain.ir.graph import Graph, evaluate


def measure(
    runner: Runner,
    samples: Iterable[Sample],
    graph: Graph | None,
    *,
    labels: Labels | None = None,
    by_layer: bool = False,
    warn: Callable[[str], None] = lambda message: None,
) -> Accuracy:
    """Without a graph, only top-1 can be measured."""
    classes = runner.classes if labels is not None or runner.looks_like_classifier else 0
    if labels is not None and not classes:
        raise DataError(
            "labels need a model whose first output is one score per class", "Leave out --labels."
        )
    meters = list(map(OutputMeter, graph.output_names, graph.outputs)) if graph else []
    names: list[str] = []
    answers: list[int] = []
    float_answers: list[int] = []
    traced = _EvenSpread()
    for sample, outputs in runner.stream(samples):
        names.append(sample.name)
        answers.append(int(outputs[0].argmax()))
        if graph:
            with np.errstate(all="ignore"):
                expected = evaluate(graph, runner.model_tensors(sample))
            for meter, found, exact in zip(meters, outputs, expected, strict=True):
                meter.add(found, exact)
            float_answers.append(int(expected[0].argmax()))
            traced.offer((sample, outputs))
    truth = true_classes(labels, names, classes, warn) if classes else None
    accuracy = Accuracy(
        samples=len(names),
        outputs=tuple(meter.result() for meter in meters),
        agreement=_share_equal(float_answers, np.array(answers)) if classes else None,
        top1=_share_equal(answers, truth),
        float_top1=_share_equal(float_answers, truth),
    )
    if not (by_layer and graph and runner.sidecar):
        return accuracy
    comparison = LayerComparison(graph, runner.sidecar.layers)
    for sample, outputs in traced.kept:
        comparison.add(runner.model_tensors(sample), runner.trace([sample]).layers, outputs)
    return replace(accuracy, layers=comparison.layers())


def _share_equal(answers: Sequence[int], truth: Array | None) -> float | None:
    if truth is None or not answers or not (known := truth != UNLABELLED).any():
        return None
    return float(np.mean(np.array(answers)[known] == truth[known]))


class _EvenSpread:
    """Keeps a few samples, with their outputs, from all over a stream of unknown length."""

    def __init__(self) -> None:
        self.kept: list[tuple[Sample, list[Array]]] = []
        self._seen, self._step = 0, 1

    def offer(self, sample: tuple[Sample, list[Array]]) -> None:
        if self._seen % self._step == 0:
            self.kept.append(sample)
        self._seen += 1
        if len(self.kept) > MOST_TRACED_SAMPLES:
            self.kept, self._step = self.kept[::2], self._step * 2
