"""Comparisons and choices. The runtimes have no booleans, so truth is 1.0 and falsehood 0.0."""

import numpy as np

from kpuc.toolchain.importer.algebra import add, as_layer, binary, curve, multiply, subtract
from kpuc.toolchain.importer.formulas import ABS, IS_NONZERO, is_positive
from kpuc.toolchain.importer.node import OnnxNode
from kpuc.toolchain.importer.operators.arithmetic import operands
from kpuc.toolchain.importer.registry import imports
from kpuc.toolchain.importer.tensors import BOOL
from kpuc.toolchain.ir.expression import Expr, X, clamp
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Binary, Constant, Curve

_LARGEST = float(np.finfo(np.float32).max)
_BRANCH_DEPTH = 6
"""How far back a branch of Where is searched for steps that can give NaN or infinity."""

_OF_DIFFERENCE = {
    "Equal": 1 - IS_NONZERO,
    "Greater": is_positive(X),
    "GreaterOrEqual": 1 - is_positive(-X),
    "Less": is_positive(-X),
    "LessOrEqual": 1 - is_positive(X),
    "Xor": ABS,
}


@imports(*_OF_DIFFERENCE, note="Gives 0.0 or 1.0", any_type=True, takes_infinity=True)
def compare(node: OnnxNode) -> Layer:
    node.result_type = BOOL
    return curve(subtract(*map(_finite, operands(node))), _OF_DIFFERENCE[node.proto.op_type])


@imports("And", "Or", note="Gives 0.0 or 1.0", any_type=True)
def connect(node: OnnxNode) -> Layer:
    return binary("min" if node.proto.op_type == "And" else "max", *operands(node))


@imports("Not", note="Gives 0.0 or 1.0", any_type=True)
def negate(node: OnnxNode) -> Layer:
    return curve(node.input(0), 1 - X)


@imports("Where", note="Infinity becomes the largest float", any_type=True, takes_infinity=True)
def where(node: OnnxNode) -> Layer:
    node.result_type = node.dtype(1)
    condition, a, b = node.inputs()
    return add(_only_where(condition, a), _only_where(curve(condition, 1 - X), b))


def _only_where(chosen: Layer, branch: Layer) -> Layer:
    """The branch where it is chosen, and zero elsewhere."""
    return multiply(_finite(_harmless(chosen, branch, _BRANCH_DEPTH)), chosen)


def _harmless(chosen: Layer, layer: Layer, depth: int) -> Layer:
    """The same values where chosen. Elsewhere logarithms, roots, powers and divisions are given a 1.

    Models use Where to keep such steps from bad arguments, but a product with zero does not remove a NaN.
    """
    if not depth or not isinstance(layer, Curve | Binary):
        return layer
    inputs = [_harmless(chosen, x, depth - 1) for x in layer.inputs]
    risky = _is_partial(layer.function) if isinstance(layer, Curve) else layer.op == "div"
    if risky and not isinstance(inputs[-1], Constant):
        inputs[-1] = add(multiply(inputs[-1], chosen), curve(chosen, 1 - X))
    if tuple(inputs) == layer.inputs:
        return layer
    return curve(inputs[0], layer.function) if isinstance(layer, Curve) else binary(layer.op, *inputs)


def _is_partial(function: Expr) -> bool:
    if function.op in ("log", "rsqrt", "div", "exp"):
        return True
    return any(map(_is_partial, function.operands))


def _finite(x: Layer) -> Layer:
    return as_layer(clamp(X, -_LARGEST, _LARGEST)(x.value)) if isinstance(x, Constant) else x
