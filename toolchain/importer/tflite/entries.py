"""What the entries of TFLite's operators share. Most of them only restate their node as ONNX's."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import helper

from kpuc.toolchain.importer import formulas
from kpuc.toolchain.importer.algebra import curve, transpose
from kpuc.toolchain.importer.dispatch import translate_node
from kpuc.toolchain.importer.node import NodeValue, OnnxNode
from kpuc.toolchain.importer.registry import Entry, imports
from kpuc.toolchain.importer.structure import TFLITE_DOMAIN
from kpuc.toolchain.importer.tensors import FLOAT, element_type
from kpuc.toolchain.ir.expression import RELU, Expr, X, clamp
from kpuc.toolchain.ir.graph import upstream
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Clipping, Constant, KnownRange
from kpuc.toolchain.ir.moves import Transpose
from kpuc.toolchain.rewrites.axes import TO_CHANNELS_FIRST, TO_CHANNELS_LAST
from kpuc.toolchain.rewrites.layout import on_planes
from kpuc.toolchain.rewrites.patterns import is_turned

# By their codes in the file.
_ACTIVATIONS = (X, RELU, clamp(X, -1, 1), clamp(X, 0, 6), formulas.TANH)


def builtin(*names: str, note: str = "", takes_infinity: bool = False) -> Callable[[Entry], Entry]:
    """Registers an entry. A fused activation that it leaves unread, and the file's range, follow it."""

    def register(entry: Entry) -> Entry:
        @functools.wraps(entry)
        def finished(node: OnnxNode) -> list[NodeValue]:
            node.result_type = element_type(node.needed("result_type"))
            results = entry(node)
            listed = list(results) if isinstance(results, Sequence) else [results]
            function = activation(node) if node.is_unread("fused_activation_function") else X
            return [_finished(node, y, function) for y in listed]

        listed = (f"{TFLITE_DOMAIN}.{name}" for name in names)
        imports(*listed, note=note, any_type=True, takes_infinity=takes_infinity)(finished)
        return entry

    return register


def activation(node: OnnxNode) -> Expr:
    return _ACTIVATIONS[node.choice("fused_activation_function", *range(len(_ACTIVATIONS)))]


def as_onnx(node: OnnxNode, operator: str, *operands: NodeValue | None, **attributes: Any) -> NodeValue:
    """What ONNX's operator gives for these operands."""
    own = {id(value): index for index, value in enumerate(node.values) if value is not None}
    values = [x.value if isinstance(x, Constant) else x for x in operands]
    names = [node.proto.input[own[id(x)]] if id(x) in own else "" if x is None else "?" for x in values]
    dtypes = [
        node.dtype(own[id(x)]) if id(x) in own else x.dtype if isinstance(x, np.ndarray) else FLOAT
        for x in values
    ]
    proto = helper.make_node(operator, names, node.proto.output[:1], **attributes)
    return translate_node(OnnxNode(proto, node.opset, values, dtypes, node.readers))[0]


def layer_of(x: NodeValue) -> Layer:
    return x if isinstance(x, Layer) else Constant(value=x)


def operands(node: OnnxNode) -> list[NodeValue]:
    return [node.value(index) for index in range(len(node.values))]


def integers(node: OnnxNode, index: int) -> tuple[int, ...]:
    return tuple(map(int, node.constant(index).ravel()))


def on_maps(node: OnnxNode, operator: str, x: Layer, *others: NodeValue | None, **attributes: Any) -> Layer:
    """ONNX's operator, which takes channels first, on a map with channels last."""
    y = as_onnx(node, operator, transpose(x, TO_CHANNELS_FIRST), *others, **attributes)
    return transpose(layer_of(y), TO_CHANNELS_LAST)


def _finished(node: OnnxNode, y: NodeValue, function: Expr) -> NodeValue:
    ends: tuple[float, ...] = node.attribute("result_range", ())
    clips = Clipping.OUTLIERS_OR_AS_RELU if node.attribute("range_may_rectify", 0) else Clipping.OUTLIERS
    if not isinstance(y, Layer):
        if function == X:
            return np.asarray(y, node.layer_type())
        y = Constant(value=y)
    y = curve(y, function)
    if node.is_constant:
        return y
    if ends:
        low, high = np.array(ends, np.float32).reshape(2, 1)
        y = KnownRange(x=y, low=low, high=high, clips=clips)
    return _channels_first(y, node)


def _channels_first(y: Layer, node: OnnxNode) -> Layer:
    """Does the new work on planes, with one transpose after it, which the next operator takes off again."""
    given = [x for x in node.values if isinstance(x, Layer)]
    new: dict[Layer, Layer] = {}
    for layer in upstream([y], known={*given, *(x for each in given for x in each.inputs)}):
        moved = layer.with_inputs([new.get(x, x) for x in layer.inputs])
        if isinstance(moved, Transpose) and moved.order == TO_CHANNELS_FIRST and is_turned(moved.x):
            (new[layer],) = moved.x.inputs
        else:
            planar = on_planes(moved)
            new[layer] = moved if planar is None else Transpose(x=planar, order=TO_CHANNELS_LAST)
    return new.get(y, y)
