"""The reference, fast and GPU kernels agree on any KPU layer."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kpuc.emitters.kmodel.file import write_kmodel
from kpuc.emitters.kmodel.kpu import Activation, BatchNorm
from kpuc.simulator.kernels.reference_kpu import convolve
from kpuc.simulator.simulate import Simulator
from kpuc.toolchain.chip import PoolType
from kpuc.toolchain.errors import KmodelError
from tests.support.kmodels import activation, batch_norm, kpu_chain, kpu_layer, random_kpu_layer
from tests.support.metal import assert_same, random_codes


def signed(rng, bits, count=None):
    """Values of every magnitude that the field holds, with its ends among them."""
    top = 2 ** (bits - 1)
    values = rng.integers(-top, top, count) >> rng.integers(0, bits, count)
    return np.where(rng.random(count) < 0.15, rng.choice([-top, top - 1], count), values)


def extreme_tables(rng, layer, x):
    """Any field may be at its limit. Starts are values that occur, so that the segments get used."""
    descriptor = replace(
        layer.descriptor,
        pad_value=int(rng.integers(256)),
        shr_w=int(rng.integers(16)),
        shr_x=int(rng.integers(16)),
        arg_w=int(signed(rng, 24)),
        arg_x=int(signed(rng, 24)),
        arg_add=int(signed(rng, 40)) >> int(rng.choice([0, 12, 12, 12])),
    )
    acc = convolve(replace(layer, descriptor=descriptor), x).clip(-(2**35), 2**35)
    channels = acc.shape[1]
    shift = rng.integers(0, 16, channels)
    room = (2**34 << shift) // (np.abs(acc).max(axis=(0, 2, 3)) + 1) + 1
    norm = BatchNorm(
        mul=signed(rng, 24, channels).clip(-room, room), add=signed(rng, 32, channels), shift=shift
    )
    v = (acc * norm.mul[:, None, None] >> shift[:, None, None]) + norm.add[:, None, None]
    start = np.where(rng.random(16) < 0.8, rng.choice(v.ravel(), 16), signed(rng, 36, 16)).clip(
        -(2**35), 2**35 - 1
    )
    start = np.sort(start) if rng.random() < 0.7 else start
    mul = signed(rng, 16, 16)
    fitting = np.log2(np.abs(np.diff(start, append=v.max()) * mul) + 1).astype(int) - rng.integers(3, 9, 16)
    shift = np.where(rng.random(16) < 0.75, fitting.clip(0), rng.choice([0, 1, 31, 32, 33, 63, 64, 255], 16))
    table = Activation(start=start, mul=mul, shift=shift, bias=rng.integers(0, 256, 16))
    return replace(layer, descriptor=descriptor, batch_norm=norm, activation=table)


@st.composite
def layers_with_inputs(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = (
        draw(st.integers(1, 11)),
        draw(st.integers(4, 9)),
        draw(st.sampled_from([4, 7, 16, 17, 30, 33, 64, 67])),
    )
    depthwise = draw(st.booleans())
    layer = random_kpu_layer(
        rng,
        shape,
        shape[0] if depthwise else draw(st.sampled_from([1, 3, 6, 17, 35])),
        kernel=draw(st.sampled_from([1, 3])),
        depthwise=depthwise,
        weight_bytes=draw(st.sampled_from([1, 2])),
        pool=PoolType.NONE if depthwise else draw(st.sampled_from(PoolType)),
        source_line=draw(st.integers(0, 30_000)),
    )
    x = rng.integers(0, 256, (2, *shape), np.uint8)
    return extreme_tables(rng, layer, x) if rng.random() < 0.8 else layer, x


def outcome(data, backend, x):
    try:
        return Simulator(data, backend, threads=1).run([x])[0].tobytes()
    except KmodelError as error:
        assert "overflows" in error.cause
        return error.cause


@settings(max_examples=120)
@given(case=layers_with_inputs())
def test_all_three_sets_of_kernels_agree(either_integers, case):
    layer, x = case
    data = write_kmodel(kpu_chain([layer]))
    assert outcome(data, "metal", x) == outcome(data, "reference", x) == outcome(data, "cpu", x)


def test_the_longest_sum_of_the_largest_products_is_exact(either_integers):
    weights = np.full((2, 1024, 3, 3), 65_535)
    weights[1, :5] = 0
    # Only the zero point brings the sums, of 38 bits, back within the accumulator.
    table = activation((-(2**24), 1, 17, 0))
    layer = kpu_layer(
        weights, (1024, 4, 4), weight_bytes=2, weight_zero=65_534, norm=batch_norm(2, shift=8), table=table
    )
    found = assert_same(kpu_chain([layer]), [np.full((1, 1024, 4, 4), 255, np.uint8)])
    assert len(np.unique(found)) > 3


@pytest.mark.parametrize("pool", [PoolType.NONE, PoolType.MAX_2])
def test_overflow_is_an_error_only_on_inputs_that_cause_it(pool):
    layer = kpu_layer(np.full((1, 1, 1, 1), 255), (1, 4, 4), norm=batch_norm(1, mul=2**22), pool=pool)
    simulator = Simulator(write_kmodel(kpu_chain([layer])), "metal")
    x = np.ones((2, 1, 4, 4), np.uint8)
    x[1, 0, 3, 3] = 255
    with pytest.raises(KmodelError, match=r"layer 0 .* overflows"):
        simulator.run([x])
    assert (simulator.run([x[:1]])[0] == 255).all()


def test_slack_takes_no_part():
    rng = np.random.default_rng(0)
    first = random_kpu_layer(rng, (3, 5, 13), 5, out_line=101)
    second = random_kpu_layer(rng, (5, 5, 13), 5, depthwise=True, source_line=101, out_line=7)
    for seed in (1, 2):
        assert_same(kpu_chain([first, second]), [random_codes(0, 2, 3, 5, 13)], noise_seed=seed)
