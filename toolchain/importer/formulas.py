"""Pointwise functions in the runtime's few operations. None gives NaN through an overflow in float32."""

import math

from kpuc.toolchain.ir.expression import RELU, SIGMOID, Expr, X, apply, clamp

# P in erf(x) = tanh(x * P(x * x) / 2): a minimax fit on 0..4, lowest power first, within 6e-8.
_ERF_POLYNOMIAL = (
    2.25675941,
    0.205530964,
    -3.68769947e-4,
    -1.25143641e-3,
    1.79423891e-4,
    -1.1971118e-5,
    3.17901286e-7,
)
# P in atan(x) = x * P(x * x) on 0..1, likewise, within 1e-7.
_ATAN_POLYNOMIAL = (
    0.999999336,
    -0.333298608,
    0.199465654,
    -0.139086281,
    0.0964219347,
    -0.0559122735,
    0.0218629205,
    -0.00405455676,
)
_LARGEST_MULTIPLIED_POWER = 16


def exp(x: Expr) -> Expr:
    return apply("exp", x)


def log(x: Expr) -> Expr:
    return apply("log", x)


def is_positive(x: Expr) -> Expr:
    """1 above zero, else 0."""
    return apply("ceil", clamp(x, 0, 1))


def is_odd(x: Expr) -> Expr:
    """1 or 0, for a whole number."""
    return x - 2 * apply("floor", x * 0.5)


def elu(alpha: float, stretch: float = 1) -> Expr:
    return RELU + alpha * (exp(NEGATIVE_PART if stretch == 1 else NEGATIVE_PART / stretch) - 1)


def leaky_relu(slope: float) -> Expr:
    return RELU + slope * NEGATIVE_PART


def hard_sigmoid(alpha: float, beta: float) -> Expr:
    return clamp(X * alpha + beta, 0, 1)


def power(exponent: float) -> Expr:
    if exponent == 0.5:
        return SQRT
    if exponent == -0.5:
        return apply("rsqrt", X)
    if not exponent.is_integer():
        return exp(exponent * log(X))
    if exponent < 0:
        return 1 / power(-exponent)
    if exponent <= 1:
        return X if exponent else apply("min", apply("max", X, 1), 1)
    if exponent > _LARGEST_MULTIPLIED_POWER:
        magnitude = exp(exponent * log(ABS))
        return magnitude * SIGN if exponent % 2 else magnitude
    return X * power(exponent - 1) if exponent % 2 else apply("square", power(exponent / 2))


def _normal_probability(x: Expr) -> Expr:
    """(1 + erf(x)) / 2, as a sigmoid so that the small tail keeps its digits."""
    square = apply("min", apply("square", x), 16)
    return SIGMOID.after(x * _polynomial(square, _ERF_POLYNOMIAL))


def _polynomial(x: Expr, coefficients: tuple[float, ...]) -> Expr:
    *lower, highest = coefficients
    terms = x * highest
    for coefficient in reversed(lower[1:]):
        terms = (terms + coefficient) * x
    return terms + lower[0]


def _twice_atan(x: Expr) -> Expr:
    """For x from -1 to 1: the tangent of half of the angle that is wanted."""
    return x * _polynomial(apply("square", x), tuple(2 * each for each in _ATAN_POLYNOMIAL))


ABS = apply("abs", X)
SQUARE = apply("square", X)
SQRT = 1 / apply("rsqrt", X)
NEGATIVE_PART = apply("min", X, 0)
IS_NONZERO = apply("ceil", apply("min", ABS, 1))
SIGN = is_positive(X) - is_positive(-X)
TRUNCATE = apply("floor", RELU) + apply("ceil", NEGATIVE_PART)
TANH = 2 / (1 + exp(X * -2)) - 1
ERF = 2 * _normal_probability(X) - 1
GELU = X * _normal_probability(X * math.sqrt(0.5))
GELU_BY_TANH = X * SIGMOID.after(math.sqrt(8 / math.pi) * X * (1 + 0.044715 * SQUARE))
# The second term restores what rounding 1 + x lost.
LOG_OF_ONE_PLUS = log(1 + X) - (1 + X - 1 - X) / (1 + X)
SOFTPLUS = RELU + log(1 + exp(-ABS))
SOFTSIGN = X / (1 + ABS)

_FLOOR = apply("floor", X)
_PAST_HALF = X - _FLOOR - 0.5
ROUND_TO_EVEN = _FLOOR + apply("max", is_positive(_PAST_HALF), is_odd(_FLOOR) - is_positive(-_PAST_HALF))

# tanh(softplus(x)) is n / (n + 2) with n = e^x * (e^x + 2), and is 1 in float32 long before x = 20.
_GROWTH = exp(clamp(X, high=20))
MISH = X / (1 + 2 / (_GROWTH * (_GROWTH + 2)))

# Beyond this, adding 1 changes nothing in float32, and a square would soon overflow.
_BOUNDED = clamp(X, -1e9, 1e9)
ATAN = _twice_atan(X / (1 + SQRT.after(1 + SQUARE))).after(_BOUNDED)
ASIN = _twice_atan(X / (1 + SQRT.after((1 - X) * (1 + X))))
ACOS = math.pi / 2 - ASIN
ASINH = SIGN * (log(ABS + SQRT.after(1 + SQUARE)).after(_BOUNDED) + log(clamp(ABS * 1e-9, 1)))
ACOSH = log(X + SQRT.after(X - 1) * SQRT.after(X + 1))
ATANH = 0.5 * log((1 + X) / (1 - X))
