"""Small combinations of primitives, with NumPy's rules for ranks and broadcasting."""

import math
from collections.abc import Sequence

import numpy as np

from kpuc.toolchain.importer.limits import check_shape
from kpuc.toolchain.ir.arrays import Array, Shape, shape_text
from kpuc.toolchain.ir.expression import Expr, X
from kpuc.toolchain.ir.layer import Layer, require_shape
from kpuc.toolchain.ir.layers import Binary, BinaryOp, Constant, Curve, MatMul
from kpuc.toolchain.ir.moves import Concat, Gather, Transpose, reshape

NodeValue = Layer | Array | float


def as_layer(x: NodeValue) -> Layer:
    return x if isinstance(x, Layer) else Constant(value=np.asarray(x, np.float32))


def scalar_value(x: Layer) -> float | None:
    """The value of a constant with one element."""
    return float(x.value.item()) if isinstance(x, Constant) and x.size == 1 else None


def shaped(x: Layer, dims: Shape) -> Layer:
    """Reshapes, and a constant stays a Constant."""
    if isinstance(x, Constant) and x.shape != dims:
        return Constant(value=x.value.reshape(dims))
    return reshape(x, dims)


def with_rank(x: Layer, rank: int) -> Layer:
    return shaped(x, (1,) * (rank - len(x.shape)) + x.shape)


def transpose(x: Layer, order: Sequence[int]) -> Layer:
    if list(order) == list(range(len(x.shape))):
        return x
    if isinstance(x, Constant):
        return Constant(value=np.ascontiguousarray(x.value.transpose(order)))
    return Transpose(x=x, order=tuple(order))


def concat(parts: Sequence[Layer], axis: int) -> Layer:
    return parts[0] if len(parts) == 1 else Concat(parts=tuple(parts), axis=axis)


def expand(x: Layer, dims: Shape) -> Layer:
    check_shape(dims)
    if isinstance(x, Constant):
        return Constant(value=np.broadcast_to(x.value, dims))
    y = with_rank(x, len(dims))
    for axis, length in enumerate(dims):
        if y.shape[axis] != length:
            require_shape(y.shape[axis] == 1, f"cannot expand {shape_text(x.shape)} to {shape_text(dims)}")
            y = Gather(x=y, axis=axis, indices=np.zeros(length, np.int64))
    return y


def curve(x: Layer, function: Expr) -> Layer:
    if isinstance(x, Constant):
        return as_layer(function(np.asarray(x.value, np.float32)))
    return x if function == X else Curve(x=x, function=function)


def binary(op: BinaryOp, a: NodeValue, b: NodeValue) -> Layer:
    first, second = as_layer(a), as_layer(b)
    rank = max(len(first.shape), len(second.shape))
    y = Binary(op=op, a=with_rank(first, rank), b=with_rank(second, rank))
    if isinstance(y.a, Constant) and isinstance(y.b, Constant):
        check_shape(y.shape)
        return as_layer(y.compute(y.a.value, y.b.value))
    return y


def add(a: NodeValue, b: NodeValue) -> Layer:
    return binary("add", a, b)


def subtract(a: NodeValue, b: NodeValue) -> Layer:
    return binary("sub", a, b)


def multiply(a: NodeValue, b: NodeValue) -> Layer:
    return binary("mul", a, b)


def divide(a: NodeValue, b: NodeValue) -> Layer:
    return binary("div", a, b)


def scale(x: Layer, factor: float) -> Layer:
    return x if factor == 1 else multiply(x, factor)


def matrix_product(a: Layer, b: Layer) -> Layer:
    """As numpy.matmul: a vector counts as a row or a column, and the leading axes broadcast."""
    rows, columns = a.shape[-2:-1], b.shape[1:][-1:]
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if not a.size and a.shape[-1:] == b.shape[-2:][:1]:
        return expand(as_layer(0), batch + rows + columns)
    a = a if rows else shaped(a, (1, *a.shape))
    b = b if columns else shaped(b, (*b.shape, 1))
    if math.prod(b.shape[:-2]) == 1:
        b = shaped(b, b.shape[-2:])
    else:
        a, b = expand(a, batch + a.shape[-2:]), expand(b, batch + b.shape[-2:])
    return reshape(MatMul(a=a, b=b), batch + rows + columns)
