"""Operators that apply one function to every element, and changes of type."""

import numpy as np

from kpuc.toolchain.importer import formulas
from kpuc.toolchain.importer.algebra import curve
from kpuc.toolchain.importer.node import NodeValue, OnnxNode
from kpuc.toolchain.importer.tflite.entries import as_onnx, builtin, operands
from kpuc.toolchain.ir.expression import X, apply, clamp
from kpuc.toolchain.ir.layer import Layer

_AS_IN_ONNX = {
    "ABS": "Abs",
    "CEIL": "Ceil",
    "COS": "Cos",
    "ELU": "Elu",
    "EXP": "Exp",
    "FLOOR": "Floor",
    "HARD_SWISH": "HardSwish",
    "LOG": "Log",
    "LOGISTIC": "Sigmoid",
    "NEG": "Neg",
    "PRELU": "PRelu",
    "RELU": "Relu",
    "ROUND": "Round",
    "SIGN": "Sign",
    "SIN": "Sin",
    "SQRT": "Sqrt",
    "TANH": "Tanh",
}
_CURVES = {
    "RELU6": clamp(X, 0, 6),
    "RELU_0_TO_1": clamp(X, 0, 1),
    "RELU_N1_TO_1": clamp(X, -1, 1),
    "RSQRT": apply("rsqrt", X),
    "SQUARE": formulas.SQUARE,
}


@builtin(*_AS_IN_ONNX)
def as_in_onnx(node: OnnxNode) -> NodeValue:
    return as_onnx(node, _AS_IN_ONNX[node.proto.op_type], *operands(node))


@builtin(*_CURVES)
def pointwise(node: OnnxNode) -> Layer:
    return curve(node.input(0), _CURVES[node.proto.op_type])


@builtin("LEAKY_RELU")
def leaky_relu(node: OnnxNode) -> Layer:
    return curve(node.input(0), formulas.leaky_relu(node.attribute("alpha", 0.0)))


@builtin("GELU")
def gelu(node: OnnxNode) -> Layer:
    return curve(node.input(0), formulas.GELU_BY_TANH if node.attribute("approximate", 0) else formulas.GELU)


@builtin("CAST")
def cast(node: OnnxNode) -> NodeValue:
    return as_onnx(node, "Cast", node.value(0), to=node.needed("result_type"))


@builtin("QUANTIZE", "DEQUANTIZE", "DENSIFY")
def recode(node: OnnxNode) -> NodeValue:
    """Tensors hold real values already. Only the codes of the model's inputs come with a scale."""
    if not node.has_attribute("scale"):
        return node.value(0)
    return curve(node.input(0), (X - node.needed("zero_point")) * node.needed("scale"))


@builtin("FAKE_QUANT")
def fake_quantize(node: OnnxNode) -> NodeValue:
    """The range is moved so that zero has a code. Weights are rounded; other values are only clamped."""
    low, high = node.needed("min"), node.needed("max")
    steps = 2 ** min(node.needed("num_bits"), 32) - 1 - node.attribute("narrow_range", 0)
    scale = (high - low) / steps
    low = -scale * min(max(int(-low / scale + 0.5), 0), steps)
    within = clamp(X, low, low + steps * scale)
    if node.is_constant:
        return np.asarray(np.floor((within(node.floats(0)) - low) / scale + 0.5) * scale + low)
    return curve(node.input(0), within)
