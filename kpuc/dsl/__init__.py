"""Tensor programs written in Python. `kpuc.build` takes their results like any model."""

from kpuc.dsl.functions import (
    abs,
    clip,
    concat,
    constant,
    exp,
    hard_swish,
    input,
    leaky_relu,
    log,
    maximum,
    minimum,
    pad,
    relu,
    sigmoid,
    silu,
    softmax,
    sqrt,
    tanh,
)
from kpuc.dsl.maps import avg_pool2d, conv2d, max_pool2d, upsample
from kpuc.dsl.program import Program
from kpuc.dsl.tensor import ShapeError, Tensor

__all__ = [
    "Program",
    "ShapeError",
    "Tensor",
    "abs",
    "avg_pool2d",
    "clip",
    "concat",
    "constant",
    "conv2d",
    "exp",
    "hard_swish",
    "input",
    "leaky_relu",
    "log",
    "max_pool2d",
    "maximum",
    "minimum",
    "pad",
    "relu",
    "sigmoid",
    "silu",
    "softmax",
    "sqrt",
    "tanh",
    "upsample",
]
