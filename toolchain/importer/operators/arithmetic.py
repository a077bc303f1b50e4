"""Arithmetic between tensors."""

import functools
import math
from typing import cast

import numpy as np

from kpuc.toolchain.importer import formulas
from kpuc.toolchain.importer.algebra import (
    add,
    binary,
    curve,
    divide,
    multiply,
    scalar_value,
    shaped,
    subtract,
    with_rank,
)
from kpuc.toolchain.importer.node import OnnxNode
from kpuc.toolchain.importer.problems import Unsupported
from kpuc.toolchain.importer.registry import imports
from kpuc.toolchain.ir.expression import Expr, X, clamp
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import BinaryOp

# Finite at zero, so that the power 0 of 0 is 1.
_LOG_OF_SIZE = clamp(formulas.log(formulas.ABS), float(np.finfo(np.float32).min))


def operands(node: OnnxNode) -> tuple[Layer, Layer]:
    """Before opset 7, `broadcast` and `axis` said where the second operand's axes lie in the first."""
    a, b = node.input(0), node.input(1)
    node.ignore("broadcast")
    if node.has_attribute("axis"):
        b = shaped(b, b.shape + (1,) * (len(a.shape) - node.axis(0, len(a.shape)) - len(b.shape)))
    return a, b


@imports("Add", "Sub", "Mul", "Div")
def arithmetic(node: OnnxNode) -> Layer:
    return binary(cast(BinaryOp, node.proto.op_type.lower()), *operands(node))


@imports("Min", "Max", any_type=True, takes_infinity=True)
def extreme(node: OnnxNode) -> Layer:
    op = cast(BinaryOp, node.proto.op_type.lower())
    return functools.reduce(lambda a, b: binary(op, a, b), node.inputs())


@imports("Sum")
def total(node: OnnxNode) -> Layer:
    return functools.reduce(add, node.inputs())


@imports("Mean")
def mean(node: OnnxNode) -> Layer:
    return divide(total(node), len(node.values))


@imports("Mod", note="Of floats, with fmod = 1")
def remainder(node: OnnxNode) -> Layer:
    if not node.attribute("fmod", 0):
        raise Unsupported("fmod = 0 is not supported", "Export the model with fmod = 1.")
    return left_over(*operands(node), formulas.TRUNCATE)


def left_over(a: Layer, b: Layer, whole: Expr) -> Layer:
    """`whole` rounds the quotient."""
    return subtract(a, multiply(curve(divide(a, b), whole), b))


@imports("Pow")
def power(node: OnnxNode) -> Layer:
    base, exponent = operands(node)
    rank = max(len(base.shape), len(exponent.shape))
    if (fixed := scalar_value(exponent)) is not None:
        return curve(with_rank(base, rank), formulas.power(fixed))
    if (fixed := scalar_value(base)) is not None and fixed > 0:
        return curve(with_rank(exponent, rank), formulas.exp(X * math.log(fixed)))
    size = curve(multiply(curve(base, _LOG_OF_SIZE), exponent), formulas.exp(X))
    is_negative = multiply(curve(base, formulas.is_positive(-X)), curve(exponent, formulas.is_odd(X)))
    return multiply(size, curve(is_negative, 1 - 2 * X))
