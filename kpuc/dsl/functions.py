"""Inputs, constants, activations, and functions that join or pad tensors."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from kpuc.dsl.tensor import Operand, ShapeError, Tensor, as_tensor, binary, curve, make
from kpuc.toolchain.importer import formulas
from kpuc.toolchain.ir.arrays import Pair
from kpuc.toolchain.ir.expression import RELU, SIGMOID, X, clamp
from kpuc.toolchain.ir.layers import Input, Softmax
from kpuc.toolchain.ir.moves import Concat, Pad


def input(name: str, shape: Sequence[int]) -> Tensor:
    """A picture or map is 1×C×H×W."""
    if min(shape, default=1) < 1:
        raise ShapeError(f"input '{name}' has the shape {tuple(shape)}", "Give fixed lengths of 1 or more.")
    return make(Input, name=name, dims=tuple(shape))


def constant(value: ArrayLike) -> Tensor:
    return as_tensor(value)


def relu(x: Tensor) -> Tensor:
    return curve(x, RELU)


def leaky_relu(x: Tensor, slope: float = 0.01) -> Tensor:
    return curve(x, formulas.leaky_relu(slope))


def clip(x: Tensor, low: float, high: float) -> Tensor:
    return curve(x, clamp(X, low, high))


def sigmoid(x: Tensor) -> Tensor:
    return curve(x, SIGMOID)


def silu(x: Tensor) -> Tensor:
    return curve(x, X * SIGMOID)


def hard_swish(x: Tensor) -> Tensor:
    return curve(x, X * formulas.hard_sigmoid(1 / 6, 0.5))


def tanh(x: Tensor) -> Tensor:
    return curve(x, formulas.TANH)


def abs(x: Tensor) -> Tensor:
    return curve(x, formulas.ABS)


def exp(x: Tensor) -> Tensor:
    return curve(x, formulas.exp(X))


def log(x: Tensor) -> Tensor:
    return curve(x, formulas.log(X))


def sqrt(x: Tensor) -> Tensor:
    return curve(x, formulas.SQRT)


def maximum(a: Operand, b: Operand) -> Tensor:
    return binary("max", a, b)


def minimum(a: Operand, b: Operand) -> Tensor:
    return binary("min", a, b)


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    return make(Softmax, x=x.layer, axis=x.axis(axis))


def concat(parts: Sequence[Operand], axis: int) -> Tensor:
    if not parts:
        raise ShapeError("there is nothing to join", "Give at least one tensor.")
    tensors = [as_tensor(part) for part in parts]
    return make(Concat, parts=tuple(x.layer for x in tensors), axis=tensors[0].axis(axis))


def pad(x: Tensor, pads: Sequence[Pair], value: float = 0.0) -> Tensor:
    """`pads` is (before, after) for each of the last axes."""
    if not all(np.shape(pair) == (2,) for pair in pads):
        raise ShapeError(f"the pads are {pads!r}", "Give a pair for each of the last axes: [(1, 1), (2, 2)].")
    untouched = ((0, 0),) * (len(x.shape) - len(pads))
    return make(Pad, x=x.layer, pads=(*untouched, *((before, after) for before, after in pads)), value=value)
