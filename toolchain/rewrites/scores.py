"""A detector's softmax over two classes, as an activation table."""

import numpy as np

from kpuc.toolchain.ir.arrays import Ints
from kpuc.toolchain.ir.expression import SIGMOID
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Conv, Curve, Softmax
from kpuc.toolchain.ir.moves import Concat, Reshape, Transpose
from kpuc.toolchain.lowering.quotes import Quotes
from kpuc.toolchain.rewrites.axes import pick_before
from kpuc.toolchain.rewrites.driver import REACH
from kpuc.toolchain.rewrites.patterns import with_weights
from kpuc.toolchain.rewrites.uses import Uses


def softmax_of_two_to_sigmoid(layer: Layer, uses: Uses, quotes: Quotes) -> Layer | None:
    """softmax(a, b) = sigmoid(a - b), sigmoid(b - a), and the Conv that gives a and b can subtract them."""
    if not isinstance(layer, Softmax) or layer.shape[layer.axis] != 2:
        return None
    # A classifier's few scores are better in float, which tells 0.999 from 1.
    if quotes.on_cpu(layer) < quotes.target.us_per_rounding:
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
