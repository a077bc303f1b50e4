"""Arithmetic on axes: following them through Reshape and Transpose, and laying a layer out anew."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kpuc.toolchain.ir.arrays import Ints, Shape
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Binary, Constant, Curve, KnownRange, Reduce, Softmax
from kpuc.toolchain.ir.moves import Concat, Gather, Pad, Reshape, Slice, Transpose, reshape

Order = tuple[int, ...]
TO_CHANNELS_LAST = (0, 2, 3, 1)
TO_CHANNELS_FIRST = (0, 3, 1, 2)

# The runtimes transpose at most four axes in one step.
_MOST_TRANSPOSED_AXES = 4


def inverse(order: Order) -> Order:
    return tuple(order.index(axis) for axis in range(len(order)))


def moves_nothing(shape: Shape, order: Order) -> bool:
    long_axes = [axis for axis in order if shape[axis] > 1]
    return long_axes == sorted(long_axes)


def transpose(x: Layer, order: Order) -> Layer:
    """A Transpose, unless a Reshape or a new constant does the same; two in a row become one."""
    if isinstance(x, Constant):
        return Constant(value=x.value.transpose(order))
    if isinstance(x, Transpose):
        order = tuple(x.order[axis] for axis in order)
        x = x.x
    if moves_nothing(x.shape, order):
        return reshape(x, tuple(x.shape[axis] for axis in order))
    return Transpose(x=x, order=order)


def transposed(layer: Layer, order: Order, operands: Sequence[Layer]) -> Layer | None:
    """The transpose of `layer`, computed from the transposes of its operands."""
    x = operands[0]
    match layer:
        case Curve() | Binary():
            return layer.with_inputs(operands)
        case KnownRange() if layer.low.size == layer.high.size == 1:
            return replace(layer, x=x)
        case Reduce():
            return replace(layer, x=x, axes=tuple(sorted(map(order.index, layer.axes))))
        case Softmax() | Gather():
            return replace(layer, x=x, axis=order.index(layer.axis))
        case Concat():
            return replace(layer, parts=tuple(operands), axis=order.index(layer.axis))
        case Slice():
            return replace(layer, x=x, ranges=tuple(layer.ranges[axis] for axis in order))
        case Pad():
            return replace(layer, x=x, pads=tuple(layer.pads[axis] for axis in order))
    return None


def transposed_once(inner: Transpose, middle: Shape, order: Order) -> Layer | None:
    """`inner`, reshaped to `middle` and transposed again, with at most one Transpose."""
    # A digit is the length and the step of one factor of the source's flat index.
    steps = _steps(inner.x.shape)
    digits = _joined([(inner.x.shape[axis], steps[axis]) for axis in inner.order])
    by_axis: list[list[tuple[int, int]]] = []
    for length in middle:
        by_axis.append([])
        while length > 1:
            size, step = digits.pop(0)
            taken = min(size, length)
            if max(size, length) % taken:
                return None
            by_axis[-1].append((taken, step * size // taken))
            if taken < size:
                digits.insert(0, (size // taken, step))
            length //= taken
    digits = _joined([digit for axis in order for digit in by_axis[axis]])
    if len(digits) > _MOST_TRANSPOSED_AXES:
        return None
    stored = sorted(digits, key=lambda digit: -digit[1])
    factors = reshape(inner.x, tuple(size for size, _ in stored))
    moved = transpose(factors, tuple(map(stored.index, digits)))
    return reshape(moved, tuple(middle[axis] for axis in order))


def pick_before(layer: Reshape, axis: int, indices: Ints) -> tuple[int, Ints] | None:
    """The axis and indices that pick the same elements from what was reshaped, if one axis will do."""
    length, step = layer.shape[axis], _steps(layer.shape)[axis]
    for source_axis, source_step in enumerate(_steps(layer.x.shape)):
        source_length = layer.x.shape[source_axis]
        if step % source_step == 0 and (source_length * source_step) % (length * step) == 0:
            positions = np.arange(source_length).reshape(-1, length, step // source_step)
            return source_axis, positions[:, indices].ravel()
    return None


def axes_before(layer: Reshape, axes: Sequence[int]) -> tuple[int, ...] | None:
    """The axes of what was reshaped that hold the same elements as these neighbouring axes, if any do."""
    if list(axes) != list(range(axes[0], axes[-1] + 1)):
        return None
    low, high = math.prod(layer.shape[axes[-1] + 1 :]), math.prod(layer.shape[axes[0] :])
    source = layer.x.shape
    found = tuple(
        axis
        for axis, step in enumerate(_steps(source))
        if source[axis] > 1 and low <= step and step * source[axis] <= high
    )
    return found if found and math.prod(source[axis] for axis in found) == high // low else None


def _steps(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _joined(digits: list[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for size, step in digits:
        if joined and joined[-1][1] == size * step:
            joined[-1] = (joined[-1][0] * size, step)
        elif size > 1:
            joined.append((size, step))
    return joined
