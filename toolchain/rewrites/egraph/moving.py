"""Equations that move transposes and reshapes past other layers, and cancel them."""

from collections.abc import Iterator

from kpuc.toolchain.ir.arrays import Shape
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Binary, Constant, Curve, MatMul
from kpuc.toolchain.ir.moves import Reshape, Transpose, reshape
from kpuc.toolchain.rewrites.axes import Order, inverse, transpose, transposed, transposed_once
from kpuc.toolchain.rewrites.egraph.egraph import EGraph


def cancel_moves(form: Layer, egraph: EGraph) -> Iterator[Layer]:
    if not isinstance(form, Transpose | Reshape):
        return
    for inner in egraph.forms(form.x):
        match form, inner:
            case Reshape(), Reshape():
                yield reshape(inner, form.shape)
            case Transpose(order=order), Transpose():
                yield transpose(inner, order)
            case Transpose(order=order), Reshape(x=x):
                for first in egraph.forms(x):
                    if isinstance(first, Transpose) and (once := transposed_once(first, inner.shape, order)):
                        yield once


def lift_transpose(form: Layer, egraph: EGraph) -> Iterator[Layer]:
    """T(f(x, y)) = f(T(x), T(y)), and T(x @ y) = T(y) @ T(x)"""
    if not isinstance(form, Transpose):
        return
    rank = len(form.shape)
    for inner in egraph.forms(form.x):
        if inner.inputs and all(len(x.shape) == rank for x in inner.inputs):
            operands = [_transposed(x, form.order, egraph) for x in inner.inputs]
            if isinstance(inner, MatMul) and form.order == (*range(rank - 2), rank - 1, rank - 2):
                yield MatMul(a=operands[1], b=operands[0], origin=inner.origin)
            elif (lifted := transposed(inner, form.order, operands)) is not None:
                yield lifted


def sink_transpose(form: Layer, egraph: EGraph) -> Iterator[Layer]:
    """f(T(x), y) = T(f(x, T⁻¹(y)))"""
    if isinstance(form, MatMul):
        return
    found = (inner for x in form.inputs for inner in egraph.forms(x) if isinstance(inner, Transpose))
    for order in dict.fromkeys(inner.order for inner in found):
        back = inverse(order)
        if (sunk := transposed(form, back, [_transposed(x, back, egraph) for x in form.inputs])) is not None:
            yield transpose(sunk, order)


def lift_reshape(form: Layer, egraph: EGraph) -> Iterator[Layer]:
    """R(f(x, y)) = f(R(x), R(y))"""
    if isinstance(form, Reshape):
        for inner in filter(_is_elementwise, egraph.forms(form.x)):
            yield inner.with_inputs([_reshaped(x, form.shape, egraph) for x in inner.inputs])


def sink_reshape(form: Layer, egraph: EGraph) -> Iterator[Layer]:
    """f(R(x), y) = R(f(x, R⁻¹(y)))"""
    if _is_elementwise(form):
        found = (inner for x in form.inputs for inner in egraph.forms(x) if isinstance(inner, Reshape))
        for dims in dict.fromkeys(inner.x.shape for inner in found):
            yield reshape(form.with_inputs([_reshaped(x, dims, egraph) for x in form.inputs]), form.shape)


def _is_elementwise(form: Layer) -> bool:
    return isinstance(form, Curve | Binary) and all(x.shape == form.shape for x in form.inputs)


def _transposed(value: Layer, order: Order, egraph: EGraph) -> Layer:
    for form in egraph.forms(value):
        if isinstance(form, Constant) or (isinstance(form, Transpose) and form.order == inverse(order)):
            return transpose(form, order)
    return transpose(value, order)


def _reshaped(value: Layer, dims: Shape, egraph: EGraph) -> Layer:
    for form in egraph.forms(value):
        if isinstance(form, Constant):
            return Constant(value=form.value.reshape(dims))
        if isinstance(form, Reshape) and form.x.shape == dims:
            return form.x
    return reshape(value, dims)
