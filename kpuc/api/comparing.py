"""Pairs a kmodel with its float model and a dataset, and measures its accuracy."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from kpuc.accuracy.advice import CLIPPED, UNEXPLAINED
from kpuc.accuracy.measure import measure
from kpuc.accuracy.results import Accuracy
from kpuc.api.graphs import Bindings, InputShapes, ModelSource, read_graph, read_with_head
from kpuc.api.head_accuracy import measure_head, require_same_head
from kpuc.api.options import Warn
from kpuc.data.labels import Labels
from kpuc.data.reader import Reader, Source
from kpuc.data.values import Sample
from kpuc.driver.heads import head_layout
from kpuc.driver.progress import Progress
from kpuc.heads.head_file import head_from
from kpuc.heads.layout import Layout
from kpuc.heads.note import HeadNote
from kpuc.quantize.synthetic import synthetic_samples
from kpuc.reports.ports import Port
from kpuc.runner import Runner
from kpuc.toolchain.board_inputs import describe_inputs
from kpuc.toolchain.errors import DataError, ModelError
from kpuc.toolchain.firmwares import FIRMWARES
from kpuc.toolchain.inputs import Preprocessing
from kpuc.toolchain.ir.arrays import shape_text
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Conv, KnownRange
from kpuc.validation.problems import Problem

_GOOD_DB = 30.0


@dataclass(frozen=True, kw_only=True)
class Comparison:
    against: ModelSource | None
    dataset: Source | None
    labels: Labels | None
    min_sqnr: float | None
    preprocessing: Preprocessing
    input_shape: InputShapes | None
    output: str | Sequence[str]
    bind: Bindings | None

    def run(self, runner: Runner, progress: Progress) -> tuple[Accuracy, list[Problem]]:
        doubts: list[str] = []
        note = runner.sidecar.head if runner.sidecar else None
        layout = self._float_layout(runner, note) if note else None
        graph = (layout.compared if layout else None) if note else self._float_model(runner)
        if runner.sidecar:
            if self.preprocessing not in (Preprocessing(), *(spec.preprocessing for spec in runner.specs)):
                doubts.append("The sidecar's preprocessing was used, not that of the flags.")
        elif graph:
            coded = any(spec.coded for spec in runner.specs)
            runner = runner.taking(describe_inputs(graph, self.preprocessing, quantized=coded))
            doubts.append(
                "With no sidecar there is no table by layer, and --mean and --std must be the build's."
            )
        samples = self._samples(runner, graph, doubts.append, progress)
        if note:
            accuracy = measure_head(
                runner, samples, layout, labels=self.labels, by_layer=True, warn=doubts.append
            )
        else:
            accuracy = measure(runner, samples, graph, labels=self.labels, by_layer=True, warn=doubts.append)
        if not graph and accuracy.top1 is None and accuracy.map50 is None:
            raise DataError(
                "there is nothing to score the dataset by",
                "Add --against MODEL.onnx (or .tflite), or --labels.",
            )
        accuracy = replace(accuracy, advice=_goal_advice(accuracy, runner, graph))
        warnings = [Problem("warning", "accuracy", doubt, "") for doubt in dict.fromkeys(doubts)]
        return accuracy, warnings + self._failures(accuracy)

    def _float_layout(self, runner: Runner, note: HeadNote) -> Layout | None:
        """Cut and laid out as the build was."""
        if self.against is None or runner.sidecar is None:
            return None
        edits, head = runner.sidecar.options, head_from(note.given, "the sidecar's head")
        shapes = {spec.name: spec.shape for spec in runner.specs} if edits.get("resized") else None
        found = read_with_head(
            self.against, head, self.input_shape or shapes, self.output or note.outputs, self.bind
        )
        _require_same_sizes("inputs", found.graph.inputs, runner.inputs)
        layout = head_layout(
            found.graph, found.head, FIRMWARES[note.firmware], quantized=not edits.get("float")
        )
        require_same_head(layout, note.decoder)
        return layout

    def _float_model(self, runner: Runner) -> Graph | None:
        """With the sizes and the cut that the build was given."""
        if self.against is None:
            return None
        edits = runner.sidecar.options if runner.sidecar else {}
        shapes = {spec.name: spec.shape for spec in runner.specs} if edits.get("resized") else None
        cut = [port.name for port in runner.outputs] if edits.get("cut") else ()
        graph = read_graph(self.against, self.input_shape or shapes, self.output or cut, self.bind)
        _require_same_sizes("inputs", graph.inputs, runner.inputs)
        _require_same_sizes("outputs", graph.outputs, runner.outputs)
        if any(port.dtype != "float32" for port in runner.outputs):
            raise ModelError(
                "the kmodel gives 8-bit codes of unknown scale, which cannot be compared with floats",
                "Build it again with `kpuc build`.",
            )
        return graph

    def _samples(
        self, runner: Runner, graph: Graph | None, warn: Warn, progress: Progress
    ) -> Iterable[Sample]:
        progress("Comparing", 0, 1)
        if self.dataset is not None:
            return Reader(runner.specs, warn, partial(progress, "Comparing")).read(self.dataset)
        warn("Accuracy was measured on generated input. Give --dataset for figures that hold on yours.")
        return synthetic_samples(runner.specs, graph)

    def _failures(self, accuracy: Accuracy) -> list[Problem]:
        return [
            Problem(
                "error",
                "accuracy",
                f"Output '{part.name}' has an SQNR of {part.sqnr_db:.1f} dB, below {self.min_sqnr:g}.",
                "Start with the layers that add most error.",
            )
            for part in (output.worst for output in accuracy.outputs)
            if self.min_sqnr is not None and not part.sqnr_db >= self.min_sqnr
        ]


def _goal_advice(accuracy: Accuracy, runner: Runner, graph: Graph | None) -> str:
    """Only where most of the error is the rounding of tensors that can be carried as several planes.

    That goal always builds, as it falls back on the fast plan.
    """
    edits = runner.sidecar.options if runner.sidecar else {}
    if graph is None or edits.get("float") or edits.get("goal") == "accuracy":
        return ""
    if (accuracy.sqnr_db or 0) > _GOOD_DB or any(isinstance(x, KnownRange) for x in graph.layers):
        return ""
    maps = {x.tensor for x in graph.feeding(Conv) if len(x.shape) == 4}
    rounded = (x for x in accuracy.layers if x.name in maps and x.advice not in (CLIPPED, UNEXPLAINED))
    if sum(layer.share for layer in rounded) < 0.5:
        return ""
    return "Most error is the rounding of hidden maps. --goal accuracy lowers it, in up to twice the time."


def _require_same_sizes(kind: str, tensors: Sequence[Layer], ports: Sequence[Port]) -> None:
    if [x.size for x in tensors] != [port.elements for port in ports]:
        theirs, ours = (", ".join(shape_text(x.shape) for x in each) or "none" for each in (tensors, ports))
        raise ModelError(
            f"the float model's {kind} are {theirs}, but the kmodel's are {ours}",
            "Give the model that it was built from, with the same --bind, --input-shape and --output.",
        )
