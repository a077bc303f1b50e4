import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kpuc.toolchain.ir.expression import Expr, X, apply

PLAIN = {
    "add": lambda a, b: a + b,
    "mul": lambda a, b: a * b,
    "min": np.minimum,
    "max": np.maximum,
    "neg": lambda a, _: -a,
    "rsqrt": lambda a, _: 1 / np.sqrt(a),
}


@given(st.lists(st.tuples(st.sampled_from(sorted(PLAIN)), st.integers(1, 6), st.integers(1, 6)), max_size=9))
def test_a_formula_whose_parts_are_used_again_has_its_plain_value(operations):
    x = np.linspace(-3, 3, 13, dtype=np.float32)
    parts = [(Expr("constant", value=value), np.full_like(x, value)) for value in (1, -2)] + [(X, x.copy())]
    for op, *places in operations:
        (a, a_value), (b, b_value) = (parts[-place % len(parts)] for place in places)
        with np.errstate(all="ignore"):
            parts.append(
                (apply(op, a) if op in ("neg", "rsqrt") else apply(op, a, b), PLAIN[op](a_value, b_value))
            )
    formula, expected = parts[-1]
    np.testing.assert_allclose(formula(x), expected, rtol=1e-5)
    assert x.tolist() == parts[2][1].tolist()
