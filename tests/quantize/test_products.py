import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from kpuc.quantize.products import PRODUCT_NOISE, best_squaring

CODES = st.integers(0, 255)


def errors(x, gate, zeros):
    way = best_squaring(x, gate, zeros, np.ones(x.shape[1]))
    assert np.ptp(way.weights) <= 255
    x, gate = x.ravel().astype(int), gate.ravel().astype(int)
    return way.unit * way.product(x, gate) - (x - zeros[0]) * (gate - zeros[1])


def gated_planes(x, random):
    gate = random.integers(256, size=(*x.shape[:2], 1))
    return x.astype(np.uint8), np.broadcast_to(gate, x.shape).astype(np.uint8)


@settings(max_examples=20, derandomize=True)
@given(CODES, CODES, CODES)
def test_the_way_chosen_for_some_codes_serves_all_within_two_codes(usual, x_zero, gate_zero):
    random = np.random.default_rng(0)
    seen = gated_planes(np.clip(random.normal(usual, 5, (4, 16, 49)), 0, 255), random)
    way = best_squaring(*seen, (x_zero, gate_zero), np.ones(16))
    x, gate = np.divmod(np.arange(1 << 16), 256)
    assert np.ptp(way.weights) <= 255
    assert np.abs(way.unit * way.product(x, gate) - (x - x_zero) * (gate - gate_zero)).max() < 2 * 255


def test_codes_that_crowd_near_zero_get_a_finer_product():
    random = np.random.default_rng(0)
    crowded, even = (
        errors(*gated_planes(x, random), (1, 0)).std()
        for x in (random.exponential(3, (8, 64, 49)), random.integers(256, size=(8, 64, 49)))
    )
    assert 2 * crowded < even < 1.5 * PRODUCT_NOISE
