"""Softmax: one that is spelled out, and a detector's over two classes as an activation table."""

import numpy as np

from kpuc.toolchain.ir.arrays import Ints
from kpuc.toolchain.ir.expression import SIGMOID, X, apply
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Binary, Conv, Curve, KnownRange, Reduce, Softmax
from kpuc.toolchain.ir.moves import Concat, Reshape, Transpose
from kpuc.toolchain.rewrites.axes import pick_before
from kpuc.toolchain.rewrites.driver import REACH
from kpuc.toolchain.rewrites.known_ranges import needed_clamp
from kpuc.toolchain.rewrites.patterns import with_weights
from kpuc.toolchain.rewrites.uses import Uses

_FEW_SCORES = 16


def spelled_softmax(layer: Layer, uses: Uses) -> Layer | None:
    """Keras writes exp(x - max) / sum for the softmax of a map."""
    match layer:
        case Binary(op="div", a=Curve(x=x) as powers, b=Reduce(kind="sum", axes=(axis,)) as total):
            if total.x is not powers or powers.function != apply("exp", X):
                return None
            match x:
                case Binary(op="sub", b=Reduce(axes=axes)) if axes == (axis,) and x.a.shape == x.shape:
                    x = x.a
            return Softmax(x=x, axis=axis)
    return None


def softmax_of_two_to_sigmoid(layer: Layer, uses: Uses) -> Layer | None:
    """softmax(a, b) = sigmoid(a - b), sigmoid(b - a), and the Conv that gives a and b can subtract them."""
    if not isinstance(layer, Softmax) or layer.shape[layer.axis] != 2:
        return None
    # A classifier's few scores are better in float, which tells 0.999 from 1.
    if layer.size <= _FEW_SCORES:
        return None
    leads = _lead_over(layer.x, layer.axis, np.array([1, 0]), uses, REACH)
    return leads and Curve(x=leads, function=SIGMOID)


def _lead_over(x: Layer, axis: int, rivals: Ints, uses: Uses, reach: int) -> Layer | None:
    """`x` less its elements at `rivals` along the axis, if convolutions above can compute that."""
    if not reach or uses[x] > 1:
        return None
    match x:
        case Conv(groups=1) if axis == 1:
            return with_weights(x, x.x, x.weights - x.weights[rivals], x.bias - x.bias[rivals])
        case KnownRange() if x.low.size == 1 and needed_clamp(x) == X:
            return _lead_over(x.x, axis, rivals, uses, reach - 1)
        case Reshape() if before := pick_before(x, axis, rivals):
            axis, rivals = before
        case Transpose():
            axis = x.order[axis]
        case Concat() if x.axis != axis:
            pass
        case _:
            return None
    operands = [_lead_over(operand, axis, rivals, uses, reach - 1) for operand in x.inputs]
    found = [operand for operand in operands if operand is not None]
    return x.with_inputs(found) if len(found) == len(operands) else None
