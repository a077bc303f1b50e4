"""A tensor and its operators, which follow NumPy's rules."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from kpuc.toolchain.errors import ModelError
from kpuc.toolchain.importer.algebra import expand, with_rank
from kpuc.toolchain.importer.formulas import ABS, power
from kpuc.toolchain.importer.limits import check_shape
from kpuc.toolchain.ir import layer as ir
from kpuc.toolchain.ir.arrays import Floats, Shape, shape_text
from kpuc.toolchain.ir.expression import Expr, X
from kpuc.toolchain.ir.layers import Binary, BinaryOp, Constant, Curve, MatMul, Reduce
from kpuc.toolchain.ir.moves import Reshape, Slice, Transpose

Axes = int | Sequence[int] | None
Index = int | slice | EllipsisType | None


class ShapeError(ModelError):
    """The operands of a DSL operation do not fit together."""

    def __init__(self, cause: str, remedy: str = "Check the operands' .shape.") -> None:
        super().__init__(cause, remedy)


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """A float32 value of fixed shape, to be computed on the chip."""

    layer: ir.Layer

    # Makes `array + tensor` use the reflected operators here instead of NumPy's.
    __array_ufunc__ = None

    @property
    def shape(self) -> Shape:
        return self.layer.shape

    def __repr__(self) -> str:
        return f"<Tensor {shape_text(self.shape)}>"

    def __bool__(self) -> bool:
        raise ModelError("a tensor has no value until the program runs", "Use maximum, minimum or clip.")

    def __add__(self, other: Operand) -> Tensor:
        return binary("add", self, other)

    def __radd__(self, other: Operand) -> Tensor:
        return binary("add", other, self)

    def __sub__(self, other: Operand) -> Tensor:
        return binary("sub", self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return binary("sub", other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return binary("mul", self, other)

    def __rmul__(self, other: Operand) -> Tensor:
        return binary("mul", other, self)

    def __truediv__(self, other: Operand) -> Tensor:
        return binary("div", self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return binary("div", other, self)

    def __matmul__(self, other: Operand) -> Tensor:
        return _matmul(self, as_tensor(other))

    def __rmatmul__(self, other: Operand) -> Tensor:
        return _matmul(as_tensor(other), self)

    def __neg__(self) -> Tensor:
        return curve(self, -X)

    def __abs__(self) -> Tensor:
        return curve(self, ABS)

    def __pow__(self, exponent: float) -> Tensor:
        return curve(self, power(float(constant_values(exponent, "an exponent"))))

    def __getitem__(self, key: Index | tuple[Index, ...]) -> Tensor:
        ranges: list[range] = []
        dims = []
        for part in _spelled_out(key if isinstance(key, tuple) else (key,), self.shape):
            if part is None:
                dims.append(1)
                continue
            whole = range(self.shape[len(ranges)])
            if isinstance(part, slice):
                ranges.append(whole[part])
                dims.append(len(ranges[-1]))
            elif -len(whole) <= part < len(whole):
                ranges.append(range(whole[part], whole[part] + 1))
            else:
                raise ShapeError(f"index {part} is outside axis {len(ranges)} of {shape_text(self.shape)}")
        return make(Slice, x=self.layer, ranges=tuple(ranges)).reshape(dims)

    def reshape(self, *dims: int | Sequence[int]) -> Tensor:
        """One length may be -1."""
        shape = _integers(dims)
        if shape.count(-1) == 1 and 0 not in shape:
            shape = tuple(self.layer.size // -math.prod(shape) if n == -1 else n for n in shape)
        return self if shape == self.shape else make(Reshape, x=self.layer, dims=shape)

    def transpose(self, *order: int | Sequence[int]) -> Tensor:
        """Without an order, reverses the axes."""
        axes = tuple(map(self.axis, _integers(order))) or tuple(range(len(self.shape)))[::-1]
        return make(Transpose, x=self.layer, order=axes)

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduce("sum", axis, keepdims)

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduce("mean", axis, keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduce("min", axis, keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduce("max", axis, keepdims)

    def axis(self, axis: int) -> int:
        """The axis counted from the front."""
        if not -len(self.shape) <= axis < len(self.shape):
            raise ShapeError(f"{shape_text(self.shape)} has no axis {axis}")
        return axis % len(self.shape)

    def _reduce(self, kind: Literal["mean", "sum", "min", "max"], axis: Axes, keepdims: bool) -> Tensor:
        rank = len(self.shape)
        axes = tuple(range(rank) if axis is None else sorted({self.axis(a) for a in _integers((axis,))}))
        reduced = make(Reduce, x=self.layer, kind=kind, axes=axes) if axes else self
        return (
            reduced if keepdims else reduced.reshape([n for a, n in enumerate(self.shape) if a not in axes])
        )


Operand = Tensor | ArrayLike


def make(kind: type[ir.Layer], /, **fields: Any) -> Tensor:
    """Checks shapes at once, and computes at once what depends on no input."""
    try:
        layer = kind(**fields)
    except ir.ShapeError as error:
        raise ShapeError(str(error)) from None
    check_shape(layer.shape)
    if not layer.size:
        raise ShapeError(f"the result would be empty: {shape_text(layer.shape)}")
    values = [x.value[None] for x in layer.inputs if isinstance(x, Constant)]
    return (
        as_tensor(layer.compute(*values)[0]) if values and len(values) == len(layer.inputs) else Tensor(layer)
    )


def as_tensor(value: Operand) -> Tensor:
    return value if isinstance(value, Tensor) else make(Constant, value=constant_values(value, "a constant"))


def constant_values(value: Operand, what: str) -> Floats:
    source = value.layer.value if isinstance(value, Tensor) and isinstance(value.layer, Constant) else value
    try:
        values = np.array(source, np.float32)
    except (TypeError, ValueError):
        raise ModelError(f"{what} must be known when building", "Give a number or a NumPy array.") from None
    if not np.isfinite(values).all():
        raise ModelError(f"{what} holds NaN or infinity", "Give finite numbers.")
    return values


def curve(x: Operand, function: Expr) -> Tensor:
    return make(Curve, x=as_tensor(x).layer, function=function)


def binary(op: BinaryOp, left: Operand, right: Operand) -> Tensor:
    a, b = as_tensor(left), as_tensor(right)
    rank = max(len(a.shape), len(b.shape))
    return make(Binary, op=op, a=with_rank(a.layer, rank), b=with_rank(b.layer, rank))


def _matmul(a: Tensor, b: Tensor) -> Tensor:
    problem = ShapeError(f"cannot multiply matrices of {shape_text(a.shape)} and {shape_text(b.shape)}")
    if not a.shape or not b.shape or a.shape[-1] != b.shape[-2:][0]:
        raise problem
    try:
        leading = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise problem from None
    left, right = with_rank(a.layer, 2), (b[:, None] if len(b.shape) == 1 else b).layer
    if len(right.shape) > 2:
        left, right = (expand(x, (*leading, *x.shape[-2:])) for x in (left, right))
    columns = b.shape[-1:] if len(b.shape) > 1 else ()
    return make(MatMul, a=left, b=right).reshape(*leading, *a.shape[-2:-1], *columns)


def _spelled_out(key: tuple[Index, ...], shape: Shape) -> list[int | slice | None]:
    """The index with a part for every axis."""
    if not all(isinstance(part, Index | np.integer) for part in key):
        raise ShapeError("an index must be an integer, a slice, None or ...", "Join slices with concat.")
    spare = len(shape) - sum(part is not None and part is not ... for part in key)
    if spare < 0 or key.count(...) > 1:
        raise ShapeError(f"too many indices for {shape_text(shape)}")
    parts: list[int | slice | None] = []
    for part in key if ... in key else (*key, ...):
        parts += [slice(None)] * spare if isinstance(part, EllipsisType) else [part]
    return parts


def _integers(given: tuple[int | Sequence[int], ...]) -> Shape:
    return tuple(int(n) for part in given for n in np.ravel(part))
