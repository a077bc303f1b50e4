"""Fits any head to a graph, and finds the kind for `--head auto`."""

import math
from dataclasses import replace

import numpy as np

from kpuc.heads.cut import Cut
from kpuc.heads.decoder import Decoder, Level, Prior, Scores, Task
from kpuc.heads.detectors import cut_detector
from kpuc.heads.head import AUTO, CUSTOM, KINDS, Head, usual_iou, usual_threshold
from kpuc.heads.sources import Mix, Source, Tail, activation_of, is_sigmoid
from kpuc.toolchain.board_inputs import input_layout
from kpuc.toolchain.errors import ModelError, UserError
from kpuc.toolchain.inputs import InputSpec
from kpuc.toolchain.ir.arrays import Pair, shape_text
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Conv, KnownRange, Softmax
from kpuc.toolchain.ir.moves import Nearest, Reshape, Transpose, reshape

# A map whose cells are at most this many pixels apart is taken for a mask.
_MASK_STRIDE = 4
_MOST_MASK_CLASSES = 256


def fitted(graph: Graph, head: Head, input_size: Pair | None = None) -> Cut:
    """`input_size` is width and height, by default those of the graph's first map."""
    size = input_size or input_size_of(graph)
    if head.kind == AUTO:
        return _recognised(graph, head, size)
    if head.kind == "classes":
        return _cut_classes(graph, head, size or (1, 1))
    title = "the head" if head.kind == CUSTOM else f"--head {head.kind}"
    if size is None:
        shapes = ", ".join(shape_text(x.shape) for x in graph.inputs)
        raise ModelError(f"{title} needs a model that takes a picture, not {shapes}", "Leave out --head.")
    if head.kind == "mask":
        return _cut_mask(graph, head, size)
    tail = Tail(graph)
    if not tail.is_of_maps or all(map(_is_vector, graph.outputs)):
        raise _misfit(title, "maps of CHANNELSxROWSxCOLUMNS", graph)
    return cut_detector(tail, head, size, title)


def input_size_of(graph: Graph) -> Pair | None:
    for x in graph.inputs:
        if (layout := input_layout(graph, x)) != "plain":
            *_, height, width = InputSpec(name=x.name, shape=x.shape, layout=layout, coded=True).map_shape
            return width, height
    return None


def _misfit(title: str, wanted: str, graph: Graph) -> ModelError:
    shapes = ", ".join(shape_text(x.shape) for x in graph.outputs)
    remedy = "Try --head auto, or choose the right tensors with --output."
    return ModelError(f"{title} needs {wanted}, and the model gives {shapes}", remedy)


def _is_vector(x: Layer) -> bool:
    return x.size in x.shape


def _peeled(x: Layer) -> list[Layer]:
    """From an output back to its logits, past activations and whatever only arranges them."""
    chain = [x]
    while True:
        inner = x.x if isinstance(x, KnownRange) else x
        if not (isinstance(inner, Softmax | Reshape | Transpose | Nearest) or is_sigmoid(inner)):
            return chain
        chain += [inner, x := inner.inputs[0]]


def _one_level(head: Head, task: Task, size: Pair, mix: Mix, classes: int, scores: Scores) -> Decoder:
    rows, columns = mix.sources[0].grid
    step = size[0] / columns, size[1] / rows
    return Decoder(
        kind=head.kind,
        task=task,
        input_size=size,
        levels=(
            Level(rows=rows, columns=columns, step=step, priors=(Prior(0, 0, *step, *step),), planes={}),
        ),
        classes=classes,
        scores=scores,
        threshold=usual_threshold(head.kind),
        iou=usual_iou(head.kind),
    ).with_limits(head.threshold, head.iou)


def _cut_classes(graph: Graph, head: Head, size: Pair) -> Cut:
    *activations, logits = _peeled(graph.outputs[0])
    if not _is_vector(logits):
        raise _misfit("--head classes", "one score for each class", graph)
    mix = Mix.picking([Source.of(reshape(logits, (1, logits.size, 1, 1)))], np.arange(logits.size))
    scores = head.classes or activation_of(activations) or ("softmax" if logits.size > 1 else "sigmoid")
    formulas = _one_level(head, "classes", size, mix, logits.size, scores)
    return Cut(inputs=graph.inputs, formulas=formulas, mixes=({"classes": mix},))


def channels_first(x: Layer, size: Pair) -> Layer | None:
    """A map in either layout, told apart by the input's proportions. None if it is no map of the input."""
    shape = x.shape if len(x.shape) == 4 else (1, *x.shape)
    if len(shape) != 4 or shape[0] != 1:
        return None

    def distortion(rows: int, columns: int) -> float:
        return abs(math.log(rows * size[0] / (columns * size[1])))

    first, last = distortion(*shape[2:]), distortion(*shape[1:3])
    if min(first, last) > math.log(2):
        return None
    maps = reshape(x, shape)
    return Transpose(x=maps, order=(0, 3, 1, 2)) if last < first else maps


def _mask_logits(graph: Graph, size: Pair) -> Source | None:
    logits = _peeled(graph.outputs[0])[-1]
    tail = Tail(replace(graph, outputs=(logits,), output_names=("",)))
    if len(tail.sources) == 1 and tail.sources[0].end is logits and isinstance(tail.sources[0].base, Conv):
        source = tail.sources[0]
    elif (maps := channels_first(logits, size)) is not None:
        source = Source.of(maps)
    else:
        return None
    return source if min(source.grid) > 1 and source.channels <= _MOST_MASK_CLASSES else None


def _cut_mask(graph: Graph, head: Head, size: Pair) -> Cut:
    """Only differences between logits count, so they are measured from class 0, which needs no plane."""
    if (source := _mask_logits(graph, size)) is None:
        raise _misfit(
            "--head mask", f"a map of CLASSESxROWSxCOLUMNS, up to {_MOST_MASK_CLASSES} classes", graph
        )
    rows = np.eye(source.channels)
    matrix = rows[1:] - rows[0] if source.channels > 1 else rows
    mix = Mix((source,), matrix, np.zeros(len(matrix)))
    formulas = _one_level(head, "mask", size, mix, len(matrix) + 1, "softmax with background")
    return Cut(inputs=graph.inputs, formulas=formulas, mixes=({"classes": mix},))


def _recognised(graph: Graph, given: Head, size: Pair | None) -> Cut:
    def as_kind(kind: str) -> Cut:
        kept = {key: getattr(given, key) for key in ("anchors", "threshold", "iou", "labels")}
        return fitted(graph, replace(KINDS[kind], **kept), size)

    if all(_is_vector(_peeled(x)[-1]) for x in graph.outputs):
        return as_kind("classes")
    tail = Tail(graph)
    if size is None or not tail.is_of_maps:
        raise _misfit("--head auto", "a classifier, or a model that takes a picture and ends in maps", graph)
    kinds = likely_kinds(graph, tail, size)
    if kinds == ["yolov3", "yolov5"] or kinds == ["yolov2", "mask"]:
        try:
            cut = fitted(graph, KINDS[kinds[0]], size)
        except UserError:
            if kinds[0] != "yolov2" or not given.anchors:
                raise _undecided(tail, kinds) from None
            return as_kind("yolov2")
        if cut.formulas.size == "squared-sigmoid":
            return as_kind("yolov5")
        return as_kind("yolov3" if cut.formulas.classes > 1 and tail.activation == "sigmoid" else kinds[0])
    if not kinds:
        raise _undecided(tail, kinds)
    return as_kind(kinds[0])


def likely_kinds(graph: Graph, tail: Tail, size: Pair) -> list[str]:
    """By the shapes of the last maps. Of two, only the model's own decoding or the user can choose."""
    widths = [[source.channels for source in level] for level in tail.levels]
    first, grids = widths[0], len(widths)
    are_alike = all(each == first for each in widths)
    mask = _mask_logits(graph, size)
    if mask and size[0] <= _MASK_STRIDE * mask.grid[1] and len(graph.outputs) == 1:
        return ["mask"]
    if are_alike and len(first) in (2, 3) and 64 in first[:2] and 4 not in map(tail.row_length, tail.sources):
        return ["yolov8"]
    if are_alike and len(first) == 3 and first[:2] == [4, 1]:
        return ["yolox"]
    if all(len(level) in (2, 3) and 4 in map(tail.row_length, level) for level in tail.levels):
        return ["ssd"]
    if are_alike and len(first) == 2 and first[0] == 4 and grids > 1:
        return ["yolov8"]
    if are_alike and len(first) == 1 and grids > 1:
        return ["yolov3", "yolov5"]
    if len(first) == 1 == grids:
        only_scores = mask and tail.activation == "softmax"
        return ["fomo"] if only_scores else ["yolov2", "mask"]
    return []


def _undecided(tail: Tail, kinds: list[str]) -> ModelError:
    remedies = {
        "yolov2": "For a YOLOv2, add --anchors W,H,W,H,... in grid cells. "
        "Otherwise give --head mask or --head fomo.",
        "yolov3": "Give --head yolov3 or --head yolov5, with --anchors W,H,W,H,... in the input's pixels.",
    }
    remedy = (
        remedies[kinds[0]] if kinds else "Name its kind with --head, or describe those maps in a TOML file."
    )
    return ModelError(f"--head auto cannot tell the kind from the model's last maps: {tail}", remedy)
