"""The model corpus that KPUC_CORPUS names: models, their data, references, targets, goals and baselines."""

import csv
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import kpuc
from benchmarks.litert import LiteRt
from kpuc.accuracy.error import ErrorMeter
from kpuc.data.reader import Reader
from kpuc.data.samples import Samples
from kpuc.data.values import stack_samples
from kpuc.runner import Runner
from kpuc.toolchain.inputs import InputSpec, Layout, Preprocessing
from kpuc.toolchain.ir.arrays import Array

_LAYOUTS: dict[str, Layout] = {"NCHW": "nchw", "NHWC": "nhwc"}
# Models other than classifiers are scored on this many evaluation samples.
_SCORED_SAMPLES = 100
_SCORED_SAMPLES_OF_MORE = 50


@dataclass(frozen=True)
class CorpusModel:
    folder: Path
    name: str
    facts: dict[str, Any]
    targets: dict[str, float]
    """most_ms, least_db and, for classifiers, least_agreement. Empty for a model that need not fit."""
    baselines: dict[str, Any]
    goals: dict[str, Any]
    """most_ms, least_db and sometimes most_file_kib. Empty for a model that only has to build."""
    subfolder: str = "models"

    @property
    def path(self) -> Path:
        return self.folder / self.subfolder / str(self.facts["file"])

    @property
    def is_quantized(self) -> bool:
        """Then it is built with no dataset, mean or deviation. Its `preprocessing` gives its codes."""
        return self.facts.get("input_type") in ("int8", "uint8")

    @property
    def preprocessing(self) -> Preprocessing:
        facts = self.facts
        return Preprocessing(mean=tuple(facts["mean"]), std=tuple(facts["std"]), bgr=facts["colour"] == "BGR")

    @property
    def spec(self) -> InputSpec:
        """The input of a quantized build, as the reference takes it."""
        layout = _LAYOUTS.get(self.facts["layout"], "plain")
        return InputSpec(
            name=self.facts["input_name"],
            shape=tuple(self.facts["input_shape"]),
            layout=layout,
            coded=layout != "plain",
            preprocessing=self.preprocessing,
        )

    @property
    def options(self) -> dict[str, Any]:
        """Keywords for `kpuc.build`, the dataset among them."""
        if self.is_quantized or not self.facts["data"]:
            return {}
        given = self.preprocessing
        options = {
            "dataset": self.source("calibration"),
            "mean": given.mean,
            "std": given.std,
            "bgr": given.bgr,
        }
        return options | ({"input_shape": self.spec.shape} if "args" in self.facts else {})

    def source(self, part: str) -> Path | Array:
        """The "calibration" or "evaluation" data, as a user would pass it."""
        data = self.folder / str(self.facts["data"])
        if data.is_dir():
            return data / part
        with np.load(data) as arrays:
            return np.asarray(arrays[part])

    def calibration(self, count: int | None = None) -> Samples:
        return self._samples("calibration", count)

    def evaluation(self, count: int | None = None) -> Samples:
        """By default, the samples on which the targets are scored."""
        usual = _SCORED_SAMPLES if self.subfolder == "models" else _SCORED_SAMPLES_OF_MORE
        scored = None if "least_agreement" in self.targets else usual
        return self._samples("evaluation", count or scored)

    def true_classes(self) -> Array | None:
        """Of the evaluation samples, where they are this model's classes."""
        data = self.folder / str(self.facts["data"])
        if not data.is_dir():
            with np.load(data) as arrays:
                return arrays.get("labels") if "least_agreement" in self.targets else None
        if not self.facts.get("labels"):
            return None
        with (data / "evaluation" / "labels.csv").open(encoding="utf-8") as table:
            return np.array(
                [int(row["label"]) for row in sorted(csv.DictReader(table), key=itemgetter("file"))]
            )

    @cached_property
    def session(self) -> Any:
        """onnxruntime in float, or LiteRT for a TFLite file, on one thread."""
        if self.path.suffix == ".tflite":
            return LiteRt(self.path.read_bytes())
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        return onnxruntime.InferenceSession(str(self.path), options, providers=["CPUExecutionProvider"])

    def feeds(self, samples: Samples) -> Iterable[dict[str, Array]]:
        """What the session takes, one sample at a time."""
        spec = self.spec
        for (board,) in samples.batches(1):
            yield {spec.name: np.ascontiguousarray((spec.from_planar(board) if spec.coded else board)[0])}

    def reference(self, samples: Samples) -> list[Array]:
        """The session's outputs, each with a first axis over samples."""
        results = [self.session.run(None, feed) for feed in self.feeds(samples)]
        return [np.stack(outputs) for outputs in zip(*results, strict=True)]

    def sqnr_db(self, built: kpuc.Model, count: int | None = None) -> float:
        """Of the worst output against the reference, pooled over the evaluation samples."""
        samples = self.evaluation(count)
        results = [outputs for _, outputs in Runner(built.data, built.sidecar, threads=1).stream(samples)]
        meters = [ErrorMeter() for _ in results[0]]
        for meter, found, expected in zip(
            meters, stack_samples(results), self.reference(samples), strict=True
        ):
            meter.add(found, expected.reshape(found.shape))
        return min(meter.sqnr_db for meter in meters)

    def _samples(self, part: str, count: int | None) -> Samples:
        specs = (self.spec,)
        return Samples(specs, islice(Reader(specs).read(self.source(part)), count))


def corpus_folder() -> Path:
    folder = os.environ.get("KPUC_CORPUS")
    if not folder:
        raise SystemExit("Set KPUC_CORPUS to the folder of the model corpus.")
    return Path(folder)


def corpus_models(folder: Path | None = None) -> dict[str, CorpusModel]:
    """The pretrained ONNX models, which have targets and baselines."""
    return _models(folder or corpus_folder(), "models")


def more_models(folder: Path | None = None) -> dict[str, CorpusModel]:
    """TFLite and ONNX files as users have them. Those with goals have data too."""
    return _models(folder or corpus_folder(), "more")


def _models(folder: Path, subfolder: str) -> dict[str, CorpusModel]:
    facts, *figures = (
        json.loads((folder / name).read_text(encoding="utf-8"))
        for name in (f"{subfolder}/models.json", "targets.json", "baselines.json", "goals.json")
    )
    models = {}
    for name in facts:
        targets, baselines, goals = (each.get(name, {}) for each in figures)
        models[name] = CorpusModel(folder, name, facts[name], targets, baselines, goals, subfolder)
    return models
