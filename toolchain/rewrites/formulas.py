"""What can be proved about a curve's formula."""

import math

from kpuc.toolchain.ir.expression import MOST_OPERATIONS, Expr, X, clamp

Line = tuple[float, float]


def line(slope: float, offset: float) -> Expr:
    scaled = X if slope == 1 else X * slope
    return scaled + offset if offset else scaled


def as_line(function: Expr) -> Line | None:
    """The slope and offset, if the function is linear and both are finite."""
    if not function.operands:
        found = (1.0, 0.0) if function.op == "x" else (0.0, function.value)
        return found if math.isfinite(found[1]) else None
    if function.op not in ("neg", "add", "sub", "mul", "div"):
        return None
    lines = []
    for operand in function.operands:
        if (each := as_line(operand)) is None:
            return None
        lines.append(each)
    (a, b), (c, d) = lines[0], lines[-1]
    match function.op:
        case "neg":
            return -a, -b
        case "add":
            return a + c, b + d
        case "sub":
            return a - c, b - d
        case "mul" if not (a and c):
            return a * d + c * b, b * d
        case "div" if d and not c:
            return a / d, b / d
    return None


def composed(outer: Expr, inner: Expr) -> Expr | None:
    """`outer` of `inner`, unless it would be too large."""
    if outer.size + _mentions(outer) * (inner.size - 1) > MOST_OPERATIONS:
        return None
    return outer.after(inner)


def shortest(function: Expr) -> Expr:
    """One clamp for a chain of clamps, and one line for a chain of lines."""
    if (bounds := function.clamp_bounds()) is not None:
        return clamp(X, *bounds)
    if (found := as_line(function)) is not None and line(*found).size < function.size:
        return line(*found)
    return function


def never_falls(function: Expr) -> bool:
    return _trend(function) in (0, 1)


def _mentions(function: Expr) -> int:
    return 1 if function.op == "x" else sum(map(_mentions, function.operands))


def _trend(function: Expr) -> float:
    """1 if it never falls, -1 if it never rises, 0 for a constant, and NaN if that is not evident."""
    if not function.operands:
        return function.op == "x"
    first, last = function.operands[0], function.operands[-1]
    trends = [_trend(operand) for operand in function.operands]
    match function.op:
        case "exp" | "floor" | "ceil":
            return trends[0]
        case "neg":
            return -trends[0]
        case "add" | "min" | "max":
            return _common_trend(*trends)
        case "sub":
            return _common_trend(trends[0], -trends[1])
        case "mul" | "div" if last.op == "constant" and last.value:
            return trends[0] * math.copysign(1, last.value)
        case "mul" if first.op == "constant":
            return trends[1] * math.copysign(1, first.value)
        case "div" if first.op == "constant" and _is_positive(last):
            return -trends[1] * math.copysign(1, first.value)
    return math.nan


def _common_trend(a: float, b: float) -> float:
    return a or b if a * b >= 0 else math.nan


def _is_positive(function: Expr) -> bool:
    if function.op == "add":
        return all(map(_is_positive, function.operands))
    return function.op == "exp" or (function.op == "constant" and function.value > 0)
