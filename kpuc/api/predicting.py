"""From a model's outputs to answers, by its own head or by one that the caller names."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from kpuc.api.labelling import ClassNames, head_labels, read_labels
from kpuc.api.options import Warn
from kpuc.data.reader import Reader, Source
from kpuc.data.values import Sample
from kpuc.heads.decoder import Decoder
from kpuc.heads.decoding import Fields, read_fields
from kpuc.heads.head import AUTO, Head
from kpuc.heads.head_file import Anchors, HeadSource, read_head, read_share
from kpuc.heads.results import Placement, Result, best_classes, result_of
from kpuc.runner import Runner
from kpuc.toolchain.errors import ModelError, OptionError
from kpuc.toolchain.ir.arrays import Array

FieldReader = Callable[[Sequence[Array]], list[Fields]]


@dataclass(frozen=True, kw_only=True)
class Predictor:
    runner: Runner
    labels: tuple[str, ...]
    decoder: Decoder | None = None
    read_fields: FieldReader | None = None

    def stream(
        self, source: Source, warn: Warn, on_file: Callable[[int, int], None]
    ) -> Iterator[tuple[Sample, list[Array], Result]]:
        for sample, outputs in self.runner.stream(Reader(self.runner.specs, warn, on_file).read(source)):
            yield sample, outputs, self._result(sample, outputs)

    def _result(self, sample: Sample, outputs: Sequence[Array]) -> Result:
        if self.decoder and self.read_fields:
            placement = placement_of(sample, self.runner, self.decoder)
            return result_of(sample.name, self.decoder, self.read_fields(outputs), placement, self.labels)
        is_classifier = self.labels or self.runner.looks_like_classifier
        return Result(
            input=sample.name, classes=best_classes(outputs[0], self.labels) if is_classifier else None
        )


def placement_of(sample: Sample, runner: Runner, decoder: Decoder) -> Placement:
    size = decoder.input_size
    return Placement(sample.picture_size or size, size, runner.specs[0].preprocessing.resize)


def predictor(
    runner: Runner,
    *,
    head: HeadSource | None,
    anchors: Anchors | None,
    threshold: float | None,
    iou: float | None,
    labels: ClassNames | None,
    warn: Warn,
) -> Predictor:
    limits = read_share("--threshold", threshold), read_share("--iou", iou)
    given, sidecar = read_head(head, anchors, warn), runner.sidecar
    names = sidecar.labels if sidecar else ()
    reader: FieldReader
    if sidecar and sidecar.head:
        stored = decoder = sidecar.head.decoder
        if given and (given.kind not in (AUTO, decoder.kind) or given.anchors):
            warn(f"The model was built with its head ({decoder.kind}), which was used instead of the flags'.")
        reader = lambda outputs: read_fields(stored, outputs)  # noqa: E731
    elif given:
        decoder, reader = _foreign(runner, given, warn)
        names = head_labels(given.labels or None, decoder, warn)
    elif limits != (None, None):
        raise OptionError("--threshold and --iou need a head", "Add --head, here or to `kpuc build`.")
    else:
        shapes = [port.shape for port in runner.outputs]
        return Predictor(runner=runner, labels=read_labels(labels, shapes, warn) or names)
    names = head_labels(labels, decoder, warn) or names
    return Predictor(runner=runner, labels=names, decoder=decoder.with_limits(*limits), read_fields=reader)


def _foreign(runner: Runner, head: Head, warn: Warn) -> tuple[Decoder, FieldReader]:
    from kpuc.heads.foreign import foreign_head, written_shapes

    if any(port.dtype != "float32" for port in runner.outputs):
        raise ModelError("the kmodel gives 8-bit codes of unknown scale", "Keep its .json sidecar beside it.")
    shapes = (
        [port.shape for port in runner.outputs] if runner.sidecar else written_shapes(runner.simulator.model)
    )
    spec = runner.specs[0]
    size = None if spec.layout == "plain" else (spec.map_shape[3], spec.map_shape[2])
    found = foreign_head(replace(head, labels=()), shapes, size, warn)
    return found.cut.decoder, found.fields
