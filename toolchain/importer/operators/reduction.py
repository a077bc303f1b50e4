"""Operators that combine the elements along axes."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from kpuc.toolchain.importer import formulas
from kpuc.toolchain.importer.algebra import add, concat, curve, multiply, subtract
from kpuc.toolchain.importer.node import OnnxNode, wrap_axis
from kpuc.toolchain.importer.registry import imports
from kpuc.toolchain.ir.expression import X
from kpuc.toolchain.ir.layer import Layer, require_shape
from kpuc.toolchain.ir.layers import Reduce
from kpuc.toolchain.ir.moves import reshape, slice_axis


def reduce(x: Layer, kind: Literal["mean", "sum", "min", "max"], axes: Iterable[int]) -> Layer:
    ascending = tuple(sorted(set(axes)))
    return Reduce(x=x, kind=kind, axes=ascending) if ascending else x


def lp_norm(x: Layer, p: float, axes: Iterable[int]) -> Layer:
    powers = curve(x, formulas.SQUARE if p == 2 else formulas.power(p).after(formulas.ABS))
    return curve(reduce(powers, "sum", axes), formulas.power(1 / p))


def log_of_summed_exponentials(x: Layer, axes: Sequence[int]) -> Layer:
    """For values from which the largest has been taken away.

    The largest adds exactly 1. It is kept out of the sum, where it would round the smallest terms away.
    """
    is_smaller = formulas.is_positive(-X)
    smaller = reduce(curve(x, formulas.exp(X) * is_smaller), "sum", axes)
    ties = subtract(reduce(curve(x, 1 - is_smaller), "sum", axes), 1)
    return curve(add(smaller, ties), formulas.LOG_OF_ONE_PLUS)


def _log_sum_exp(x: Layer, axes: Sequence[int]) -> Layer:
    largest = reduce(x, "max", axes)
    return add(log_of_summed_exponentials(subtract(x, largest), axes), largest)


def _product(x: Layer, axes: Sequence[int]) -> Layer:
    """The runtimes cannot reduce by a product, so halves are multiplied until one element is left."""
    for axis in axes:
        while half := x.shape[axis] // 2:
            length = x.shape[axis]
            pairs = multiply(slice_axis(x, axis, range(half)), slice_axis(x, axis, range(half, 2 * half)))
            x = concat([pairs, slice_axis(x, axis, range(2 * half, length))], axis) if length % 2 else pairs
    return x


_REDUCTIONS: dict[str, Callable[[Layer, Sequence[int]], Layer]] = {
    "ReduceL1": lambda x, axes: lp_norm(x, 1.0, axes),
    "ReduceL2": lambda x, axes: lp_norm(x, 2.0, axes),
    "ReduceLogSum": lambda x, axes: curve(reduce(x, "sum", axes), formulas.log(X)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": lambda x, axes: reduce(x, "max", axes),
    "ReduceMean": lambda x, axes: reduce(x, "mean", axes),
    "ReduceMin": lambda x, axes: reduce(x, "min", axes),
    "ReduceProd": _product,
    "ReduceSum": lambda x, axes: reduce(x, "sum", axes),
    "ReduceSumSquare": lambda x, axes: reduce(curve(x, formulas.SQUARE), "sum", axes),
}


@imports(*_REDUCTIONS)
def reduction(node: OnnxNode) -> Layer:
    x = node.input(0)
    rank = len(x.shape)
    axes = [wrap_axis(axis, rank) for axis in node.integers("axes", 1, ())]
    if not node.attribute("noop_with_empty_axes", 0):
        axes = axes or list(range(rank))
    require_shape(x.size > 0, "its input has no elements")
    y = _REDUCTIONS[node.proto.op_type](x, axes)
    if node.attribute("keepdims", 1):
        return y
    return reshape(y, tuple(length for axis, length in enumerate(y.shape) if axis not in axes))
