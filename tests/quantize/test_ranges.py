import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kpuc.quantize.ranges import _largest


@given(st.integers(0, 2**31), st.integers(0, 1500), st.sampled_from([-9.0, 0.0, 2.5]), st.booleans())
def test_the_tail_is_that_of_a_sort(seed, count, floor, ties):
    values = np.random.default_rng(seed).normal(size=(5, count)).astype(np.float32).clip(floor)
    values = values.round() if ties else values
    assert _largest(values).tolist() == [sorted(row)[-24:] for row in values.tolist()]
