import numpy as np
import pytest

from kpuc.quantize.rounding import Inputs, refit, round_compensated
from kpuc.quantize.weight_grids import choose_weight_grid, natural_levels


def related(random, columns, count):
    """Inputs that a few hidden causes mostly explain."""
    causes = np.random.default_rng(7).normal(0, 10, (columns, 4)) @ random.normal(size=(4, count))
    return (causes + random.normal(0, 2, (columns, count))).astype(np.float32)[None]


@pytest.mark.parametrize("columns", [9, 700])
def test_compensation_lowers_the_error_on_fresh_inputs(columns):
    random = np.random.default_rng(0)
    exact = random.normal(0, 20, (1, 64, columns))
    first, second, fresh = (related(random, columns, 1500) for _ in range(3))
    whole = round_compensated(exact, Inputs((first, second)), -128, 127)
    assert np.array_equal(whole, np.rint(whole))
    assert np.mean(((whole - exact) @ fresh) ** 2) < 0.7 * np.mean(((np.rint(exact) - exact) @ fresh) ** 2)


def test_a_refit_undoes_noise_that_other_inputs_reveal():
    random = np.random.default_rng(0)
    weights = random.normal(size=(1, 8, 32))
    clean = [related(random, 32, 1500) for _ in range(3)]
    noisy = [x + random.normal(0, 6, x.shape).astype(np.float32) for x in clean]
    better = refit(weights, Inputs(tuple(noisy[:2])), tuple(weights @ x for x in clean[:2]))
    before, after = (np.mean((w @ noisy[2] - weights @ clean[2]) ** 2) for w in (weights, better))
    assert after < 0.5 * before


def test_a_refit_does_not_chase_chance():
    random = np.random.default_rng(0)
    weights = random.normal(size=(1, 50, 200))
    halves = tuple(random.normal(0, 10, (2, 1, 200, 30)).astype(np.float32))
    targets = tuple(weights @ x + random.normal(0, 50, (1, 50, 30)) for x in halves)
    assert np.abs(refit(weights, Inputs(halves), targets) - weights).mean() < 0.05 * np.abs(weights).mean()


def grid_of(rows, **keywords):
    return choose_weight_grid(
        rows, np.ones(rows.shape), np.ones(len(rows)), natural_levels(rows), bits=8, **keywords
    )


def test_the_zero_point_follows_lopsided_weights():
    _, zero = grid_of(np.random.default_rng(0).uniform(-1, 3, (16, 300)), search=True)
    assert zero == pytest.approx(64, abs=2)


def test_the_two_weights_of_an_add_are_nearly_exact():
    rows = np.random.default_rng(0).uniform(0.2, 1, (200, 2))
    steps, _ = grid_of(rows, search=True)
    assert np.abs(np.rint(rows / steps[:, None]) * steps[:, None] - rows).mean() < 1e-4


def test_natural_levels_are_the_largest_multiple_over_the_common_divisor():
    random = np.random.default_rng(0)
    whole = random.integers(-20, 21, (200, 5)) * random.integers(1, 7, (200, 1))
    expected = np.abs(whole).max(axis=1) // np.gcd.reduce(whole, axis=1)
    assert natural_levels(whole * random.uniform(0.01, 3, (200, 1))).tolist() == expected.tolist()


def test_only_rows_on_a_grid_have_natural_levels():
    rows = np.array([[0.3, -0.3, 0, 0.3], [0.2, 0.5, -0.7, 0], [1, 2**-0.5, 3**-0.5, 5**-0.5], [0, 0, 0, 0]])
    assert natural_levels(rows).tolist() == [1, 7, 0, 0]
