import numpy as np
import pytest

from kpuc.quantize.fixed_point import encode_table
from kpuc.quantize.tables import IDENTITY, curve_transfer, rectifier_transfer
from kpuc.toolchain.ir.expression import SIGMOID, X, apply
from kpuc.toolchain.ir.rectifiers import Rectifier, as_rectifier
from tests.support.integer_programs import activate

UNITS = 1024
SILU = X * SIGMOID
HARD_SWISH = X * apply("min", apply("max", X / 6 + 0.5, 0), 1)


def fitted(curve, spread, *, fit=True):
    """The table, batch-norm results like those that it was fitted to, and their ideal codes."""
    sums, fresh = np.random.default_rng(0).laplace(0, spread, (2, 20_000))
    low, high = curve(sums).min(), curve(sums).max()
    scale = (high - low) / 254
    zero = np.ceil(-low / scale)
    gain, offset, segments = curve_transfer(curve, scale, zero, sums[None, None], np.ones(1), fitted=fit)
    v = np.rint((fresh * gain + offset) * UNITS).astype(np.int64)
    return encode_table(segments, UNITS), v, np.clip(curve(fresh) / scale + zero, 0, 255)


def error(curve, spread, **keywords):
    table, v, ideal = fitted(curve, spread, **keywords)
    return np.sqrt(np.mean((activate(table, v) - ideal) ** 2))


@pytest.mark.parametrize("curve", [SILU, HARD_SWISH, SIGMOID, 2 * SIGMOID - 1, apply("exp", X / 8)], ids=str)
@pytest.mark.parametrize("spread", [1, 3, 30])
def test_a_table_errs_little_more_than_rounding_does(curve, spread):
    assert error(curve, spread) < 0.6


@pytest.mark.parametrize(("spread", "zero"), [(1, 8), (3, 3), (8, 1)])
def test_hard_swish_is_exactly_zero_far_to_the_left(spread, zero):
    table, v, _ = fitted(HARD_SWISH, spread)
    assert activate(table, np.array([v.min(), 2 * v.min()])).tolist() == [zero, zero]


def test_a_table_is_finest_where_the_important_channel_lies():
    sums = np.random.default_rng(0).normal([[[-2]], [[3]]], 0.5, (2, 8, 500))
    scale, zero = 1 / 255, 0

    def first_channels_error(*importance):
        curve = apply("sin", 4 * X) / 16 + X / 12 + 0.4
        gain, offset, segments = curve_transfer(curve, scale, zero, sums, np.array(importance), fitted=True)
        return np.std(segments.codes(sums[0] * gain + offset) - curve(sums[0]) / scale)

    assert first_channels_error(1, 0.01) < 0.7 * first_channels_error(0.01, 1)


def test_a_curve_that_falls_far_is_followed_within_a_code():
    assert error(apply("abs", X), 2) < 0.8
    assert error(apply("square", X), 2) < 0.8


def test_fitting_to_the_values_that_occur_pays():
    assert error(SILU, 1) < 0.9 * error(SILU, 1, fit=False)


@pytest.mark.parametrize("curve", [SILU, HARD_SWISH], ids=str)
def test_a_shallow_dip_needs_no_negative_multiplier(curve):
    table, v, _ = fitted(curve, 3)
    v = v[~np.isin(v, table.x_start)]
    assert table.y_mul.min() == 0
    assert np.array_equal(activate(table, v), activate(table, v, old_rules=True))


@pytest.mark.parametrize(
    "segments",
    [IDENTITY, rectifier_transfer(Rectifier(0.1, 1), np.ones(1), np.full(1, 23)).segments],
)
def test_the_emulators_agree_on_every_value_of_a_rising_table(segments):
    table, v = encode_table(segments, UNITS), np.arange(-300 * UNITS, 300 * UNITS)
    assert np.array_equal(activate(table, v), activate(table, v, old_rules=True))
    assert set(activate(table, v)) == set(range(256))


def test_rectifiers_are_known_by_their_values_not_their_spelling():
    leaky = apply("max", X, 0) + 0.25 * apply("min", X, 0)
    assert as_rectifier(leaky) == as_rectifier(apply("max", X, X / 4)) == Rectifier(0.25, 1)
    assert as_rectifier(apply("min", apply("max", X, 0), 6)) == Rectifier(0, 1, ceiling=6)
    assert not any(map(as_rectifier, [SILU, X + 1, apply("abs", X), apply("min", X, 1e6), X * 0]))
