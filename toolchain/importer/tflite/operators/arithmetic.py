"""Arithmetic and logic between tensors, and along axes."""

from typing import Literal

import numpy as np

from kpuc.toolchain.importer import formulas
from kpuc.toolchain.importer.algebra import add, curve, divide, multiply, shaped, subtract
from kpuc.toolchain.importer.node import NodeValue, OnnxNode, wrap_axis
from kpuc.toolchain.importer.operators.arithmetic import left_over
from kpuc.toolchain.importer.operators.reduction import lp_norm, reduce
from kpuc.toolchain.importer.tflite.entries import as_onnx, builtin, integers, on_maps, operands
from kpuc.toolchain.ir.expression import X, apply, clamp
from kpuc.toolchain.ir.layer import Layer

_ARITHMETIC = {
    "ADD": "Add",
    "ADD_N": "Sum",
    "DIV": "Div",
    "MUL": "Mul",
    "POW": "Pow",
    "SUB": "Sub",
}
_CHOICES = {
    "EQUAL": "Equal",
    "GREATER": "Greater",
    "GREATER_EQUAL": "GreaterOrEqual",
    "LESS": "Less",
    "LESS_EQUAL": "LessOrEqual",
    "LOGICAL_AND": "And",
    "LOGICAL_NOT": "Not",
    "LOGICAL_OR": "Or",
    "MAXIMUM": "Max",
    "MINIMUM": "Min",
    "SELECT_V2": "Where",
}
_REDUCTIONS = {
    "MEAN": "ReduceMean",
    "REDUCE_MAX": "ReduceMax",
    "REDUCE_MIN": "ReduceMin",
    "REDUCE_PROD": "ReduceProd",
    "SUM": "ReduceSum",
}
_LEAST_NORM = 1e-6


@builtin(*_ARITHMETIC)
def arithmetic(node: OnnxNode) -> NodeValue:
    return as_onnx(node, _ARITHMETIC[node.proto.op_type], *operands(node))


@builtin(*_CHOICES, takes_infinity=True)
def choose(node: OnnxNode) -> NodeValue:
    return as_onnx(node, _CHOICES[node.proto.op_type], *operands(node))


@builtin("NOT_EQUAL", takes_infinity=True)
def differ(node: OnnxNode) -> NodeValue:
    return as_onnx(node, "Not", as_onnx(node, "Equal", *operands(node)))


@builtin("SELECT", takes_infinity=True)
def select(node: OnnxNode) -> NodeValue:
    """A vector of conditions chooses along the first axis."""
    condition, spare_axes = node.input(0), len(node.shape(1)) - len(node.shape(0))
    return as_onnx(node, "Where", shaped(condition, condition.shape + (1,) * spare_axes), *operands(node)[1:])


@builtin("SQUARED_DIFFERENCE")
def squared_difference(node: OnnxNode) -> Layer:
    return curve(subtract(*node.inputs()), formulas.SQUARE)


@builtin("FLOOR_DIV")
def floor_divide(node: OnnxNode) -> NodeValue:
    if node.is_constant:
        a, b = node.constant(0), node.constant(1)
        return as_onnx(node, "Div", as_onnx(node, "Sub", a, as_onnx(node, "Mod", a, b)), b)
    return curve(divide(*node.inputs()), apply("floor", X))


@builtin("FLOOR_MOD")
def floor_remainder(node: OnnxNode) -> NodeValue:
    if node.is_constant:
        return as_onnx(node, "Mod", *operands(node))
    return left_over(node.input(0), node.input(1), apply("floor", X))


@builtin("ATAN2")
def angle(node: OnnxNode) -> Layer:
    y, x = node.inputs()
    tiny = float(np.finfo(np.float32).tiny)
    is_left = formulas.is_positive(-X)
    near = curve(divide(y, curve(x, clamp(formulas.ABS, tiny) * (1 - 2 * is_left))), formulas.ATAN)
    return add(near, multiply(curve(x, is_left * np.pi), curve(y, 1 - 2 * is_left)))


@builtin(*_REDUCTIONS)
def reduction(node: OnnxNode) -> NodeValue:
    x, axes, keeps = node.value(0), np.array(integers(node, 1), np.int64), node.attribute("keep_dims", 0)
    axes = np.unique(axes % max(len(x.shape), 1))
    return as_onnx(node, _REDUCTIONS[node.proto.op_type], x, axes, keepdims=keeps, noop_with_empty_axes=1)


@builtin("REDUCE_ANY", "REDUCE_ALL")
def logical_reduction(node: OnnxNode) -> Layer:
    x = node.input(0)
    axes = {wrap_axis(axis, len(x.shape)) for axis in integers(node, 1)}
    kind: Literal["max", "min"] = "max" if node.proto.op_type == "REDUCE_ANY" else "min"
    y = reduce(x, kind, axes)
    kept = tuple(length for axis, length in enumerate(x.shape) if axis not in axes)
    return y if node.attribute("keep_dims", 0) else shaped(y, kept)


@builtin("CUMSUM")
def running_sum(node: OnnxNode) -> NodeValue:
    options = {name: node.attribute(name, 0) for name in ("exclusive", "reverse")}
    return as_onnx(node, "CumSum", *operands(node), **options)


@builtin("SOFTMAX")
def softmax(node: OnnxNode) -> NodeValue:
    beta = node.attribute("beta", 0.0)
    return as_onnx(node, "Softmax", curve(node.input(0), X if beta == 1 else X * beta))


@builtin("LOG_SOFTMAX")
def log_softmax(node: OnnxNode) -> NodeValue:
    return as_onnx(node, "LogSoftmax", node.value(0))


@builtin("L2_NORMALIZATION")
def l2_normalization(node: OnnxNode) -> Layer:
    x = node.input(0)
    return divide(x, curve(lp_norm(x, 2.0, [len(x.shape) - 1]), clamp(X, _LEAST_NORM)))


@builtin("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(node: OnnxNode) -> Layer:
    size = 2 * node.needed("radius") + 1
    bias, alpha, beta = map(node.needed, ("bias", "alpha", "beta"))
    return on_maps(node, "LRN", node.input(0), size=size, bias=bias, alpha=alpha * size, beta=beta)
