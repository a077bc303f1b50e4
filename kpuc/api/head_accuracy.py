"""The accuracy of a model with a head: of its fields, and of the answers that are made from them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from kpuc.accuracy.measure import measure
from kpuc.accuracy.results import Accuracy
from kpuc.api.options import Warn
from kpuc.api.predicting import placement_of
from kpuc.data.labels import Labels
from kpuc.data.true_boxes import TrueBox, TrueBoxes, class_numbers, read_true_boxes
from kpuc.data.values import Sample
from kpuc.heads.decoder import Decoder
from kpuc.heads.decoding import Fields, decode_boxes, decode_mask, read_fields
from kpuc.heads.head import USUAL_IOU
from kpuc.heads.layout import COMPARED_ROLES, Layout
from kpuc.heads.scoring import AveragePrecision, MaskOverlap, Truth, matched_count
from kpuc.runner import Runner
from kpuc.toolchain.errors import DataError, ModelError, OptionError
from kpuc.toolchain.ir.arrays import Array, Pair, shape_text
from kpuc.toolchain.ir.graph import evaluate

# As detectors' own benchmarks have them, so that precision is known at every recall.
_LOW_THRESHOLD, _MOST_BOXES = 0.001, 300


def measure_head(
    runner: Runner,
    samples: Iterable[Sample],
    layout: Layout | None,
    *,
    labels: Labels | None = None,
    by_layer: bool = False,
    warn: Warn = lambda message: None,
) -> Accuracy:
    """`layout` is that of the float model."""
    assert runner.sidecar is not None and runner.sidecar.head is not None
    decoder = runner.sidecar.head.decoder
    if labels is not None and decoder.task == "mask":
        raise OptionError("a mask is compared only with the float model's", "Leave out --labels.")
    truth = read_true_boxes(labels, warn) if labels is not None and decoder.task == "boxes" else None
    answers = _Answers(runner, decoder, layout, truth, runner.sidecar.labels)
    accuracy = measure(
        _FieldRunner(runner, answers),
        samples,
        layout.compared if layout else None,
        labels=None if truth else labels,
        by_layer=by_layer,
        warn=warn,
    )
    return answers.added_to(accuracy, warn)


def require_same_head(layout: Layout, decoder: Decoder) -> None:
    def text(each: Decoder) -> str:
        grids = (shape_text((len(level.priors), level.rows, level.columns)) for level in each.levels)
        return f"{each.classes} classes on {', '.join(grids)}"

    if text(layout.decoder) != text(decoder):
        raise ModelError(
            f"the float model's head has {text(layout.decoder)}, but the kmodel's has {text(decoder)}",
            "Give the model that it was built from, with the same --bind, --input-shape and --output.",
        )


class _Answers:
    """Scores each sample's answer on the chip, and in float."""

    def __init__(
        self,
        runner: Runner,
        decoder: Decoder,
        layout: Layout | None,
        truth: TrueBoxes | None,
        names: Sequence[str],
    ) -> None:
        self.decoder, self._runner, self._cut, self._truth = decoder, runner, layout and layout.cut, truth
        self._numbers = class_numbers(truth, names, decoder.classes) if truth else {}
        self._precisions = AveragePrecision(), AveragePrecision()
        self._masks = MaskOverlap(decoder.classes)
        self._found = self._expected = self._matched = self._labelled = self._unknown = 0
        self._unlabelled: list[str] = []

    def add(self, sample: Sample, fields: list[Fields]) -> None:
        if self.decoder.task == "classes":
            return
        sides = [(self.decoder, fields)]
        if cut := self._cut:
            with np.errstate(all="ignore"):
                outputs = evaluate(cut.graph, self._runner.model_tensors(sample))
            limits = self.decoder.threshold, self.decoder.iou
            sides.append((cut.decoder.with_limits(*limits), read_fields(cut.decoder, outputs)))
        placement = placement_of(sample, self._runner, self.decoder)
        if self.decoder.task == "mask":
            whole = replace(placement, picture_size=placement.input_size)
            if cut:
                self._masks.add(*(whole.spread(decode_mask(*side)) for side in sides))
            return
        if cut:
            found, expected = (decode_boxes(*side, _MOST_BOXES) for side in sides)
            self._found += len(found.scores)
            self._expected += len(expected.scores)
            self._matched += matched_count(found, expected)
        if self._truth:
            truth = self._truth_of(sample, self._truth.of(sample.name), placement.picture_size)
            for precision, (decoder, own) in zip(self._precisions, sides, strict=False):
                # Cells that merge would all become one box.
                keen = (
                    decoder
                    if decoder.merges
                    else decoder.with_limits(_LOW_THRESHOLD, max(decoder.iou, USUAL_IOU))
                )
                precision.add(placement.in_picture(decode_boxes(keen, own, _MOST_BOXES)), truth)

    def added_to(self, accuracy: Accuracy, warn: Warn) -> Accuracy:
        if self.decoder.task == "classes":
            return accuracy
        accuracy = replace(accuracy, agreement=None, top1=None, float_top1=None)
        if self._truth:
            self._check_labels(warn)
            accuracy = replace(accuracy, map50=self._precisions[0].mean, float_map50=self._precisions[1].mean)
        if not self._cut:
            return accuracy
        if self.decoder.task == "mask":
            return replace(accuracy, mask_iou=self._masks.mean)
        return replace(
            accuracy,
            float_boxes=self._expected,
            new_boxes=self._found - self._matched,
            box_agreement=self._matched / self._expected if self._expected else None,
        )

    def _truth_of(self, sample: Sample, boxes: list[TrueBox] | None, size: Pair) -> Truth:
        if boxes is None:
            self._unlabelled.append(sample.name)
        self._labelled += boxes is not None
        known = [box for box in boxes or () if box.kind in self._numbers]
        self._unknown += len(boxes or ()) - len(known)
        corners = [np.multiply(box.corners, 1 if box.in_pixels else size * 2) for box in known]
        return Truth(
            np.reshape(corners, (-1, 4)),
            np.array([self._numbers[box.kind] for box in known], np.int64),
            np.array([box.is_crowd for box in known], bool),
            np.array([box.is_difficult for box in known], bool),
        )

    def _check_labels(self, warn: Warn) -> None:
        if not self._labelled:
            cause = f"the labels name none of the pictures, such as {self._unlabelled[0]}"
            raise DataError(cause, "Give each label file its picture's name.")
        if self._precisions[0].mean is None:
            raise DataError(
                "the labels have no box of the model's classes", "Check the classes' numbers or names."
            )
        if missing := self._unlabelled:
            warn(f"{len(missing)} picture(s) have no labels, such as {missing[0]}, and count as empty.")
        if self._unknown:
            warn(
                f"{self._unknown:,} labelled box(es) are of classes that the model lacks, and were left out."
            )


class _FieldRunner(Runner):
    """Its outputs are the head's fields as real values, however the file stores them."""

    def __init__(self, runner: Runner, answers: _Answers) -> None:
        vars(self).update(vars(runner))
        self._file_runner, self._answers = runner, answers

    @property
    def classes(self) -> int:
        return self._answers.decoder.classes * (self._answers.decoder.task == "classes")

    def stream(self, samples: Iterable[Sample]) -> Iterator[tuple[Sample, list[Array]]]:
        decoder = self._answers.decoder
        for sample, outputs in self._file_runner.stream(samples):
            self._answers.add(sample, fields := read_fields(decoder, outputs))
            pairs = list(zip(decoder.levels, fields, strict=True))
            yield (
                sample,
                [
                    own[x].reshape(1, -1, level.rows, level.columns)
                    for x in COMPARED_ROLES
                    for level, own in pairs
                    if x in own
                ],
            )
