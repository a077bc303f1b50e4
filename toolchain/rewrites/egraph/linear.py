"""Equations between products: spelled-out matrix products, and linear layers that could be one."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kpuc.toolchain.ir.expression import X
from kpuc.toolchain.ir.layer import Layer, merged_origins
from kpuc.toolchain.ir.layers import Binary, Constant, Conv, Curve, MatMul, Reduce
from kpuc.toolchain.ir.moves import reshape
from kpuc.toolchain.rewrites.axes import transpose
from kpuc.toolchain.rewrites.egraph.egraph import EGraph
from kpuc.toolchain.rewrites.patterns import with_weights
from kpuc.toolchain.rewrites.series import MOST_GROWTH, in_series


def sum_of_products(form: Layer, egraph: EGraph) -> Iterator[Layer]:
    """A broadcast Mul and a sum or mean over axes that both operands have is a MatMul."""
    if not isinstance(form, Reduce) or form.kind not in ("sum", "mean"):
        return
    for product in egraph.forms(form.x):
        if not isinstance(product, Binary) or product.op != "mul":
            continue
        if all(product.a.shape[axis] == product.b.shape[axis] for axis in form.axes):
            origin = merged_origins(product.origin, form.origin)
            for a, b in (product.inputs, product.inputs[::-1]):
                total = _contracted(a, b, form.axes, origin, egraph)
                count = product.size // form.size
                yield total if form.kind == "sum" else Curve(x=total, function=X / count, origin=origin)


def merge_convs_in_series(form: Layer, egraph: EGraph) -> Iterator[Layer]:
    if isinstance(form, Conv):
        for first in egraph.forms(form.x):
            if isinstance(first, Conv) and (merged := in_series(first, form)):
                yield merged


def merge_convs_in_parallel(form: Layer, egraph: EGraph) -> Iterator[Layer]:
    """Two convolutions of one tensor, added: the smaller kernel goes into the larger."""
    if not isinstance(form, Binary) or form.op != "add" or form.a.shape != form.b.shape:
        return
    lefts, rights = ([each for each in egraph.forms(x) if isinstance(each, Conv)] for x in form.inputs)
    for a in lefts:
        for b in rights:
            if merged := _in_parallel(a, b) or _in_parallel(b, a):
                yield replace(merged, origin=merged_origins(a.origin, b.origin, form.origin))


def merge_matrices(form: Layer, egraph: EGraph) -> Iterator[Layer]:
    """(x @ A) @ B = x @ (A @ B)"""
    if not isinstance(form, MatMul) or (second := _constant(form.b, egraph)) is None:
        return
    for inner in egraph.forms(form.a):
        if not isinstance(inner, MatMul) or (first := _constant(inner.b, egraph)) is None:
            continue
        if first.shape[-2] * second.shape[-1] <= MOST_GROWTH * (first.size + second.size):
            origin = merged_origins(inner.origin, form.origin)
            yield MatMul(a=inner.a, b=Constant(value=first.value @ second.value), origin=origin)


def _constant(value: Layer, egraph: EGraph) -> Constant | None:
    return next((form for form in egraph.forms(value) if isinstance(form, Constant)), None)


def _contracted(
    a: Layer, b: Layer, summed: tuple[int, ...], origin: tuple[str, ...], egraph: EGraph
) -> Layer:
    kept = [axis for axis in range(len(a.shape)) if axis not in summed]
    batch = [axis for axis in kept if a.shape[axis] == b.shape[axis]]
    rows = [axis for axis in kept if a.shape[axis] > b.shape[axis]]
    columns = [axis for axis in kept if a.shape[axis] < b.shape[axis]]
    lengths = np.broadcast_shapes(a.shape, b.shape)

    def matrices(x: Layer, down: list[int], across: list[int], absent: list[int]) -> Layer:
        x = transpose(_constant(x, egraph) or x, (*absent, *batch, *down, *across))
        count, height, width = (math.prod(lengths[axis] for axis in axes) for axes in (batch, down, across))
        dims = (count, height, width) if count > 1 else (height, width)
        return Constant(value=x.value.reshape(dims)) if isinstance(x, Constant) else reshape(x, dims)

    left, right = matrices(a, rows, list(summed), columns), matrices(b, list(summed), columns, rows)
    stored = [*batch, *rows, *columns, *summed]
    dims = tuple(1 if axis in summed else lengths[axis] for axis in stored)
    product = reshape(MatMul(a=left, b=right, origin=origin), dims)
    return transpose(product, tuple(map(stored.index, range(len(stored)))))


def _in_parallel(large: Conv, small: Conv) -> Conv | None:
    outer, inner = large.window, small.window
    if large.x is not small.x or large.groups != small.groups or outer.strides != inner.strides:
        return None
    before = [outer.pads[axis][0] - inner.pads[axis][0] for axis in (0, 1)]
    after = [outer.size[axis] - inner.size[axis] - before[axis] for axis in (0, 1)]
    if min(*before, *after) < 0 or not outer.dilations == inner.dilations == (1, 1):
        return None
    widened = np.pad(small.weights, ((0, 0), (0, 0), *zip(before, after, strict=True)))
    return with_weights(large, large.x, large.weights + widened, large.bias + small.bias)
