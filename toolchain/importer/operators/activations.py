"""Operators that apply one function to every element."""

import math
from collections.abc import Callable

from kpuc.toolchain.importer import formulas
from kpuc.toolchain.importer.algebra import add, binary, curve, multiply, scalar_value, shaped, with_rank
from kpuc.toolchain.importer.formulas import exp, is_positive, log
from kpuc.toolchain.importer.node import OnnxNode
from kpuc.toolchain.importer.registry import imports
from kpuc.toolchain.ir.expression import RELU, SIGMOID, Expr, X, apply, clamp
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import ChannelAffine, Constant

_FLOAT32_MAX = 3.4e38

CURVES: dict[str, tuple[Callable[..., Expr], dict[str, float]]] = {
    "Abs": (lambda: formulas.ABS, {}),
    "Acos": (lambda: formulas.ACOS, {}),
    "Acosh": (lambda: formulas.ACOSH, {}),
    "Affine": (lambda alpha, beta: X * alpha + beta, {"alpha": 1.0, "beta": 0.0}),
    "Asin": (lambda: formulas.ASIN, {}),
    "Asinh": (lambda: formulas.ASINH, {}),
    "Atan": (lambda: formulas.ATAN, {}),
    "Atanh": (lambda: formulas.ATANH, {}),
    "Ceil": (lambda: apply("ceil", X), {}),
    "Celu": (lambda alpha: formulas.elu(alpha, alpha), {"alpha": 1.0}),
    "Cos": (lambda: apply("cos", X), {}),
    "Cosh": (lambda: (exp(X) + exp(-X)) * 0.5, {}),
    "Elu": (formulas.elu, {"alpha": 1.0}),
    "Erf": (lambda: formulas.ERF, {}),
    "Exp": (lambda: exp(X), {}),
    "Floor": (lambda: apply("floor", X), {}),
    "HardSigmoid": (formulas.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": (lambda: X * formulas.hard_sigmoid(1 / 6, 0.5), {}),
    "LeakyRelu": (formulas.leaky_relu, {"alpha": 0.01}),
    "Log": (lambda: log(X), {}),
    "Mish": (lambda: formulas.MISH, {}),
    "Neg": (lambda: -X, {}),
    "ParametricSoftplus": (
        lambda alpha, beta: alpha * formulas.SOFTPLUS.after(X * beta),
        {"alpha": 1.0, "beta": 1.0},
    ),
    "Reciprocal": (lambda: 1 / X, {}),
    "Relu": (lambda: RELU, {}),
    "Round": (lambda: formulas.ROUND_TO_EVEN, {}),
    "ScaledTanh": (lambda alpha, beta: alpha * formulas.TANH.after(X * beta), {"alpha": 1.0, "beta": 1.0}),
    "Selu": (
        lambda alpha, gamma: gamma * formulas.elu(alpha),
        {"alpha": 1.6732632423543772, "gamma": 1.0507009873554805},
    ),
    "Shrink": (
        lambda lambd, bias: (X - bias) * is_positive(X - lambd) + (X + bias) * is_positive(-lambd - X),
        {"lambd": 0.5, "bias": 0.0},
    ),
    "Sigmoid": (lambda: SIGMOID, {}),
    "Sign": (lambda: formulas.SIGN, {}),
    "Sin": (lambda: apply("sin", X), {}),
    "Sinh": (lambda: (exp(X) - exp(-X)) * 0.5, {}),
    "Softplus": (lambda: formulas.SOFTPLUS, {}),
    "Softsign": (lambda: formulas.SOFTSIGN, {}),
    "Sqrt": (lambda: formulas.SQRT, {}),
    "Swish": (lambda alpha: X * SIGMOID.after(X if alpha == 1 else X * alpha), {"alpha": 1.0}),
    "Tan": (lambda: apply("sin", X) / apply("cos", X), {}),
    "Tanh": (lambda: formulas.TANH, {}),
    "ThresholdedRelu": (lambda alpha: X * is_positive(X - alpha), {"alpha": 1.0}),
}
"""Each operator's formula, and the attributes that it is made from with their defaults."""


@imports(*CURVES)
def pointwise(node: OnnxNode) -> Layer:
    formula, defaults = CURVES[node.proto.op_type]
    return curve(node.input(0), formula(*(node.attribute(*each) for each in defaults.items())))


@imports("Gelu")
def gelu(node: OnnxNode) -> Layer:
    exact = node.choice("approximate", "none", "tanh") == "none"
    return curve(node.input(0), formulas.GELU if exact else formulas.GELU_BY_TANH)


@imports("Clip", any_type=True, takes_infinity=True)
def clip(node: OnnxNode) -> Layer:
    if any(isinstance(bound, Layer) for bound in node.values[1:]):
        y = binary("max", node.input(0), node.input(1)) if node.has_input(1) else node.input(0)
        return binary("min", y, node.input(2)) if node.has_input(2) else y
    low, high = node.setting("min", 1), node.setting("max", 2)
    # Old exporters write the largest float for "no bound".
    lowest = -math.inf if low is None or float(low.item()) < -_FLOAT32_MAX else float(low.item())
    highest = math.inf if high is None or float(high.item()) > _FLOAT32_MAX else float(high.item())
    return curve(node.input(0), clamp(X, lowest, highest))


@imports("PRelu")
def prelu(node: OnnxNode) -> Layer:
    x, slope = node.inputs()
    rank = len(x.shape)
    if (single := scalar_value(slope)) is not None:
        return curve(x, formulas.leaky_relu(single))
    if node.opset < 7 and slope.shape == x.shape[1:2]:  # Before broadcasting, a vector meant channels.
        slope = shaped(slope, slope.shape + (1,) * (rank - 2))
    slope, negative = with_rank(slope, rank), curve(x, formulas.NEGATIVE_PART)
    if isinstance(slope, Constant) and rank > 1 and slope.size == slope.shape[1] == x.shape[1]:
        slopes = slope.value.ravel()
        return add(curve(x, RELU), ChannelAffine(x=negative, scale=slopes, offset=0 * abs(slopes)))
    return add(curve(x, RELU), multiply(negative, slope))
