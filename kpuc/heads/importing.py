"""Imports a model without the suppression or ArgMax at its end, and reads what its file says of its head."""

import ast
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from kpuc.heads.head import AUTO, KINDS, Head
from kpuc.toolchain.importer.load import import_model, walked
from kpuc.toolchain.importer.model_file import read_model
from kpuc.toolchain.importer.problems import NodesRefused
from kpuc.toolchain.importer.walk import Walk
from kpuc.toolchain.ir.arrays import Array, Shape
from kpuc.toolchain.ir.expression import X, apply
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Binary, Constant, Curve
from kpuc.toolchain.ir.moves import reshape, slice_axis

_POST_PROCESS, _SUPPRESSION = "TFLite_Detection_PostProcess", "NonMaxSuppression"
CHOOSING_OPERATORS = frozenset(
    {_POST_PROCESS, _SUPPRESSION, "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"}
    | {"ArgMax", "ARG_MAX", "TopK", "TOPK_V2", "EfficientNMS_TRT"}
)
_WEIGHTED_OPERATORS = {"Conv", "QLinearConv", "ConvTranspose", "CONV_2D", "DEPTHWISE_CONV_2D"}
# Exporters often give suppression a threshold near 0, and leave the real one to the application.
_LEAST_OWN_THRESHOLD = 0.1


@dataclass(frozen=True)
class Imported:
    graph: Graph
    head: Head
    """As given, with the model's own settings where it left them open."""
    names: tuple[str, ...] = ()
    """Of the classes, by the model's metadata."""


def import_for_head(
    source: Path | onnx.ModelProto,
    head: Head,
    *,
    input_shapes: Mapping[str, Shape],
    outputs: Sequence[str],
    bindings: Mapping[str, Array],
) -> Imported:
    model = source if isinstance(source, onnx.ModelProto) else read_model(source)
    names = _class_names({each.key: each.value for each in model.metadata_props})
    try:
        graph = import_model(source, input_shapes=input_shapes, outputs=outputs, bindings=bindings)
    except NodesRefused:
        walk, _ = walked(model, input_shapes=input_shapes, outputs=outputs, bindings=bindings)
        lost = [node for node in walk.visited if any(map(walk.is_lost, node.output))]
        operators = {node.op_type: node for node in lost}
        cut = (
            list(operators[_POST_PROCESS].input[:2])
            if _POST_PROCESS in operators
            else _last_tensors(walk, lost)
        )
        if not cut or CHOOSING_OPERATORS.isdisjoint(operators) or _WEIGHTED_OPERATORS & operators.keys():
            raise
        graph = import_model(model, input_shapes=input_shapes, outputs=cut, bindings=bindings)
        if node := operators.get(_POST_PROCESS):
            graph, head = _with_post_process(graph, head, node, walk)
        elif node := operators.get(_SUPPRESSION):
            iou, threshold = (_number(walk, name) for name in [*node.input, "", "", ""][3:5])
            head = _with_limits(head, threshold, iou)
    return Imported(graph, head, names)


def _last_tensors(walk: Walk, lost: Sequence[onnx.NodeProto]) -> list[str]:
    read = (name for node in lost if node.op_type not in ("Shape", "SHAPE") for name in node.input)
    return list(dict.fromkeys(name for name in read if walk.is_computed(name) and not walk.is_lost(name)))


def _number(walk: Walk, name: str) -> float | None:
    value = walk.find(name) if name else None
    return float(value.item()) if isinstance(value, np.ndarray) and value.size == 1 else None


def _with_limits(head: Head, threshold: float | None, iou: float | None) -> Head:
    if head.threshold is None and threshold is not None and _LEAST_OWN_THRESHOLD <= threshold < 1:
        head = replace(head, threshold=round(threshold, 4))
    if head.iou is None and iou is not None and 0 < iou <= 1:
        head = replace(head, iou=round(iou, 4))
    return head


def _with_post_process(graph: Graph, head: Head, node: onnx.NodeProto, walk: Walk) -> tuple[Graph, Head]:
    """Spells out the operator's decoding, so that it is read like any other model's."""
    options = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    (boxes, scores), anchors = graph.outputs, walk.find(node.input[2]) if len(node.input) > 2 else None
    scales = np.array([options.get(f"{name}_scale", 0) for name in "yxhw"], np.float32)
    if not isinstance(anchors, np.ndarray) or anchors.size != boxes.size or not scales.all():
        return graph, head
    priors, rows = anchors.astype(np.float32).reshape(1, -1, 4), reshape(boxes, (1, boxes.size // 4, 4))

    def scaled(x: Layer, factors: Array) -> Layer:
        return Binary(op="mul", a=x, b=Constant(value=np.broadcast_to(factors, x.shape).copy()))

    moves = scaled(slice_axis(rows, 2, range(2)), priors[..., 2:] / scales[:2])
    growth = Curve(x=scaled(slice_axis(rows, 2, range(2, 4)), 1 / scales[2:]), function=apply("exp", X))
    centres = Binary(op="add", a=moves, b=Constant(value=priors[..., :2].copy()))
    decoded = (centres, scaled(growth, priors[..., 2:]), scores)
    if head.kind == AUTO:
        head = replace(
            KINDS["ssd"], anchors=head.anchors, threshold=head.threshold, iou=head.iou, labels=head.labels
        )
    if head.background is None:
        head = replace(head, background=scores.shape[-1] > options.get("num_classes", scores.shape[-1]))
    head = _with_limits(head, options.get("nms_score_threshold"), options.get("nms_iou_threshold"))
    return replace(graph, outputs=decoded, output_names=("centres", "sizes", "scores")), head


def _class_names(metadata: Mapping[str, str]) -> tuple[str, ...]:
    """Ultralytics writes a dict, in a property or a file. Other TFLite files have a name on each line."""
    for key, text in metadata.items():
        with suppress(ValueError, SyntaxError, TypeError, LookupError, RecursionError, MemoryError):
            found = ast.literal_eval(text) if key == "names" else _description(text)["names"]
            if isinstance(found, dict):
                found = [found[number] for number in sorted(found, key=int)]
            if isinstance(found, list | tuple):
                return tuple(map(str, found))
    lists = (text for key, text in metadata.items() if "label" in key.lower() and key.endswith(".txt"))
    return tuple(line.strip() for line in next(lists, "").splitlines() if line.strip())


def _description(text: str) -> Mapping[str, object]:
    try:
        return dict(json.loads(text))
    except ValueError:
        return dict(ast.literal_eval(text))
