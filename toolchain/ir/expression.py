"""Functions of one number, as formulas: `X / (1 + exp(-X))`.

The operations are those of the v4 runtime's pointwise interpreter, so every curve can run on the CPU as
well as in an activation table.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kpuc.toolchain.ir.arrays import Array, Floats

UNARY: dict[str, Callable[..., Array]] = {
    "abs": np.abs,
    "ceil": np.ceil,
    "cos": np.cos,
    "exp": np.exp,
    "floor": np.floor,
    "log": np.log,
    "neg": np.negative,
    "rsqrt": lambda x, out=None: np.divide(1, np.sqrt(x, out=out), out=out),
    "sin": np.sin,
    "square": np.square,
}
BINARY: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": np.minimum,
    "max": np.maximum,
}
# A larger formula is left as several curves: composing them multiplies their sizes.
MOST_OPERATIONS = 400
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}


@dataclass(frozen=True)
class Expr:
    """`op` is "x", "constant", or a key of UNARY or BINARY. Equal formulas compare equal."""

    op: str
    operands: tuple[Expr, ...] = ()
    value: float = 0.0

    def __call__(self, x: Floats) -> Floats:
        with np.errstate(all="ignore"):
            y = self._evaluate(x, dict.fromkeys(map(id, self._repeated)))
        return y if y.shape == x.shape else np.full_like(x, y)

    def _evaluate(self, x: Array, repeated: dict[int, Array | None]) -> Array:
        """The results of the `repeated` parts are kept. Those of other operations are overwritten."""
        if self.op == "x":
            return x
        if self.op == "constant":
            return np.asarray(self.value, x.dtype)
        if (y := repeated.get(id(self))) is not None:
            return y
        values, out = [], None
        for part in self._parts:
            values.append(value := part._evaluate(x, repeated))
            if part.operands and id(part) not in repeated and value.shape == x.shape and x.dtype.kind == "f":
                out = value
        if self._clamping:
            # One pass for both bounds, and twice as fast as `np.maximum` for one.
            y = np.asarray(values[0].clip(*self._clamping[1:], out=out))
        else:
            y = np.asarray((UNARY if len(values) == 1 else BINARY)[self.op](*values, out=out))
        if id(self) in repeated:
            repeated[id(self)] = y
        return y

    @property
    def _parts(self) -> tuple[Expr, ...]:
        return self._clamping[:1] if self._clamping else self.operands

    @cached_property
    def _repeated(self) -> list[Expr]:
        uses: Counter[int] = Counter()
        parts, found = list(self._parts), []
        for part in parts:
            uses[id(part)] += 1
            if uses[id(part)] == 1:
                parts += part._parts
            else:
                found.append(part)
        return found

    @cached_property
    def _clamping(self) -> tuple[Expr, float, float] | None:
        """If its last operations clamp: what they clamp, and the low and high bound."""
        if self.op not in ("min", "max"):
            return None
        inner, bound = sorted(self.operands, key=lambda operand: operand.op == "constant")
        if bound.op != "constant":
            return None
        inner, low, high = inner._clamping or (inner, -math.inf, math.inf)
        choose = min if self.op == "min" else max
        return inner, choose(bound.value, low), choose(bound.value, high)

    def after(self, inner: Expr) -> Expr:
        """This function of the result of `inner`."""
        if self.op == "x":
            return inner
        return Expr(self.op, tuple(operand.after(inner) for operand in self.operands), self.value)

    @cached_property
    def size(self) -> int:
        """Operations in the formula as written out, which is what the CPU executes."""
        return 1 + sum(operand.size for operand in self.operands)

    def clamp_bounds(self) -> tuple[float, float] | None:
        """The low and high bound if this only clamps, as ReLU, ReLU6 and X itself do."""
        if self.op == "x":
            return -math.inf, math.inf
        return self._clamping[1:] if self._clamping and self._clamping[0].op == "x" else None

    def __str__(self) -> str:
        if not self.operands:
            return "x" if self.op == "x" else f"{self.value:g}"
        if self.op in _SIGNS:
            return "(" + f" {_SIGNS[self.op]} ".join(map(str, self.operands)) + ")"
        return f"{self.op}({', '.join(map(str, self.operands))})"

    def __add__(self, other: Expr | float) -> Expr:
        return apply("add", self, other)

    def __radd__(self, other: float) -> Expr:
        return apply("add", other, self)

    def __sub__(self, other: Expr | float) -> Expr:
        return apply("sub", self, other)

    def __rsub__(self, other: float) -> Expr:
        return apply("sub", other, self)

    def __mul__(self, other: Expr | float) -> Expr:
        return apply("mul", self, other)

    def __rmul__(self, other: float) -> Expr:
        return apply("mul", other, self)

    def __truediv__(self, other: Expr | float) -> Expr:
        return apply("div", self, other)

    def __rtruediv__(self, other: float) -> Expr:
        return apply("div", other, self)

    def __neg__(self) -> Expr:
        return apply("neg", self)


def apply(op: str, *operands: Expr | float) -> Expr:
    return Expr(op, tuple(x if isinstance(x, Expr) else Expr("constant", value=float(x)) for x in operands))


def clamp(x: Expr, low: float = -math.inf, high: float = math.inf) -> Expr:
    raised = x if low == -math.inf else apply("max", x, low)
    return raised if high == math.inf else apply("min", raised, high)


X = Expr("x")
RELU = apply("max", X, 0)
SIGMOID = 1 / (1 + apply("exp", -X))
