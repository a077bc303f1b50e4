import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kpuc.toolchain.importer.formulas import GELU, TANH, leaky_relu
from kpuc.toolchain.ir.expression import BINARY, MOST_OPERATIONS, RELU, SIGMOID, X, apply
from kpuc.toolchain.rewrites.formulas import as_line, composed, never_falls, shortest

POINTS = np.linspace(-3, 3, 121)


def combined(parts):
    numbers = st.sampled_from([-2.0, -0.5, 0.5, 3.0])
    operations = st.sampled_from(sorted(BINARY))
    return (
        st.builds(apply, st.sampled_from(["neg", "abs", "exp", "floor", "square"]), parts)
        | st.builds(apply, operations, parts, parts | numbers)
        | st.builds(apply, operations, numbers, parts)
    )


@settings(max_examples=300)
@given(st.recursive(st.just(X), combined, max_leaves=4))
def test_what_is_claimed_of_a_formula_is_true(function):
    values = function(POINTS)
    finite = np.isfinite(values)
    np.testing.assert_allclose(shortest(function)(POINTS)[finite], values[finite], atol=1e-9)
    if never_falls(function):
        assert (np.diff(values[finite]) >= 0).all()
    if line := as_line(function):
        np.testing.assert_allclose(POINTS * line[0] + line[1], values, atol=1e-9)


@pytest.mark.parametrize("function", [RELU, SIGMOID, TANH, leaky_relu(0.1)], ids=str)
def test_common_activations_are_known_to_rise(function):
    assert never_falls(function)


def test_a_chain_of_clamps_is_one_clamp():
    assert (
        str(shortest(apply("min", RELU, 6).after(apply("min", apply("max", X, -1), 4))))
        == "min(max(x, 0), 4)"
    )


def test_composition_is_bounded():
    assert composed(GELU, X * 2 + 1).size <= MOST_OPERATIONS
    assert composed(GELU, GELU) is None
