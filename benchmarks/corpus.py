"""The model corpus that KPUC_CORPUS names: models, their data, float references, targets and baselines."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from kpuc.data.reader import Reader
from kpuc.data.samples import Samples
from kpuc.toolchain.inputs import InputSpec, Layout, Preprocessing
from kpuc.toolchain.ir.arrays import Array

_LAYOUTS: dict[str, Layout] = {"NCHW": "nchw", "NHWC": "nhwc"}
# Models other than classifiers are scored on this many evaluation samples.
_SCORED_SAMPLES = 100


@dataclass(frozen=True)
class CorpusModel:
    folder: Path
    name: str
    facts: dict[str, Any]
    targets: dict[str, float]
    """most_ms, least_db and, for classifiers, least_agreement. Empty for a model that need not fit."""
    baselines: dict[str, Any]

    @property
    def path(self) -> Path:
        return self.folder / "models" / str(self.facts["file"])

    @property
    def preprocessing(self) -> Preprocessing:
        facts = self.facts
        return Preprocessing(mean=tuple(facts["mean"]), std=tuple(facts["std"]), bgr=facts["colour"] == "BGR")

    @property
    def spec(self) -> InputSpec:
        """The input of a quantized build."""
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
        given = self.preprocessing
        return {"dataset": self.source("calibration"), "mean": given.mean, "std": given.std, "bgr": given.bgr}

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
        scored = None if "least_agreement" in self.targets else _SCORED_SAMPLES
        return self._samples("evaluation", count or scored)

    @cached_property
    def session(self) -> Any:
        """onnxruntime in float, on one thread."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        return onnxruntime.InferenceSession(str(self.path), options, providers=["CPUExecutionProvider"])

    def feeds(self, samples: Samples) -> Iterable[dict[str, Array]]:
        """What onnxruntime takes, one sample at a time."""
        spec = self.spec
        for (board,) in samples.batches(1):
            yield {spec.name: np.ascontiguousarray((spec.from_planar(board) if spec.coded else board)[0])}

    def reference(self, samples: Samples) -> list[Array]:
        """onnxruntime's outputs, each with a first axis over samples."""
        results = [self.session.run(None, feed) for feed in self.feeds(samples)]
        return [np.stack(outputs) for outputs in zip(*results, strict=True)]

    def _samples(self, part: str, count: int | None) -> Samples:
        specs = (self.spec,)
        return Samples(specs, islice(Reader(specs).read(self.source(part)), count))


def corpus_folder() -> Path:
    folder = os.environ.get("KPUC_CORPUS")
    if not folder:
        raise SystemExit("Set KPUC_CORPUS to the folder of the model corpus.")
    return Path(folder)


def corpus_models(folder: Path | None = None) -> dict[str, CorpusModel]:
    folder = folder or corpus_folder()
    facts, targets, baselines = (
        json.loads((folder / name).read_text(encoding="utf-8"))
        for name in ("models/models.json", "targets.json", "baselines.json")
    )
    return {
        name: CorpusModel(folder, name, facts[name], targets.get(name, {}), baselines.get(name, {}))
        for name in facts
    }
