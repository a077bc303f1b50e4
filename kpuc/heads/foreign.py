"""Fits a head to a kmodel that was built without one, whose outputs are the network's last maps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kpuc.data.text import Warn
from kpuc.emitters.kmodel.model import Kmodel
from kpuc.emitters.kmodel.regions import access, output_regions
from kpuc.heads.cut import Cut
from kpuc.heads.decoding import Fields, read_fields
from kpuc.heads.fitting import channels_first, fitted
from kpuc.heads.head import AUTO, VOC_ANCHORS, Head
from kpuc.toolchain.errors import ModelError
from kpuc.toolchain.ir.arrays import Array, Pair, Shape, shape_text
from kpuc.toolchain.ir.graph import Graph, evaluate
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Input, Pool
from kpuc.toolchain.ir.moves import reshape
from kpuc.toolchain.ir.windows import Window

_VOC_CHANNELS = 125
_LEAST_SHARE = 1e-7
# Codes take shares a little outside their range.
_SLACK = 0.02


@dataclass(frozen=True)
class ForeignHead:
    cut: Cut
    """Its inputs are the file's outputs."""

    def fields(self, outputs: Sequence[Array]) -> list[Fields]:
        inputs = self.cut.inputs
        maps = [y.reshape(1, *x.shape).astype(np.float32) for x, y in zip(inputs, outputs, strict=True)]
        if self.cut.decoder.task != "boxes" or self.cut.decoder.merges:
            maps = [self._as_logits(each) for each in maps]
        return read_fields(self.cut.decoder, evaluate(self.cut.graph, maps))

    def _as_logits(self, values: Array) -> Array:
        """Such a model usually ends in its activation, which is undone."""
        if values.min() < -_SLACK or values.max() > 1 + _SLACK:
            return values
        shares = values.astype(np.float64).clip(_LEAST_SHARE, 1 - _LEAST_SHARE)
        is_softmax = values.size > self.cut.decoder.levels[0].cells and any(
            np.allclose(shares.sum(axis=axis), 1, atol=0.1) for axis in (2, -1) if shares.shape[axis] > 1
        )
        return np.asarray(np.log(shares if is_softmax else shares / (1 - shares)), np.float32)


def foreign_head(head: Head, shapes: Sequence[Shape], input_size: Pair | None, warn: Warn) -> ForeignHead:
    inputs = tuple(Input(name=f"output_{index}", dims=shape) for index, shape in enumerate(shapes))
    outputs: Sequence[Layer] = inputs
    if head.kind != "classes" and not (head.kind == AUTO and all(x.size in x.shape for x in inputs)):
        outputs = [_last_map(x, input_size) for x in inputs]
    if head.kind == "yolov2" and not head.anchors and outputs[0].shape[1] == _VOC_CHANNELS:
        warn("No --anchors were given, so those of tiny YOLOv2 for Pascal VOC were used.")
        head = replace(head, anchors=VOC_ANCHORS)
    graph = Graph(inputs=inputs, outputs=tuple(outputs), output_names=tuple(x.name for x in inputs))
    return ForeignHead(fitted(graph, head, input_size))


def _last_map(x: Input, input_size: Pair | None) -> Layer:
    """Behind a pool that does nothing, so that it counts as the network's end."""
    shape = x.shape
    if len(shape) == 5:  # Keras gives rows, columns, anchors and fields.
        shape = (*shape[:3], shape[3] * shape[4])
    found = channels_first(reshape(x, shape), input_size) if input_size and len(shape) == 4 else None
    if found is None:
        raise ModelError(
            f"the kmodel does not show the grid of its {x.name}, which is {shape_text(x.shape)}",
            "Build it with --head, which then needs no flag here.",
        )
    return Pool(x=found, kind="max", window=Window())


def written_shapes(model: Kmodel) -> list[Shape]:
    """Of the outputs, by the last map of each one's size that leads to it. Flat where there is none."""
    shapes: list[Shape] = []
    for out in output_regions(model):
        wanted, shape = out, None
        for each in map(access, reversed(model.layers)):
            if not (written := [x for x in each.writes if x.memory == wanted.memory and x.overlaps(wanted)]):
                continue
            maps = [x.shape[-3:] for x in written if x.count == out.count and len(x.shape) >= 3]
            if maps or len(each.reads) != 1:
                shape = next(iter(maps), None)
                break
            wanted = each.reads[0]
        shapes.append((1, *(shape or out.shape)))
    return shapes
