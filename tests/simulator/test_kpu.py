"""KPU layers against values worked out by hand, and the fast kernels against the reference."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kpuc.emitters.kmodel import v3
from kpuc.emitters.kmodel.file import write_kmodel
from kpuc.emitters.kmodel.kpu import Activation
from kpuc.emitters.kmodel.ranges import Memory
from kpuc.emitters.kmodel.regions import Region
from kpuc.simulator.backend import Probe
from kpuc.simulator.kernels.buckets import staircase
from kpuc.simulator.kernels.reference_kpu import activate
from kpuc.simulator.simulate import Simulator
from kpuc.toolchain.chip import PoolType
from kpuc.toolchain.errors import KmodelError
from tests.support.kmodels import (
    activation,
    batch_norm,
    identity_layer,
    kpu_chain,
    kpu_layer,
    random_kpu_layer,
    v3_model,
)

both_kernel_sets = pytest.mark.parametrize("backend", ["cpu", "reference"])
seeds = st.integers(0, 2**32)


def run(layers, x, backend, version=3):
    simulator = Simulator(write_kmodel(kpu_chain(layers, version)), backend, threads=1, noise_seed=0)
    return simulator.run([np.asarray(x, np.uint8)])[0].reshape(-1, *layers[-1].descriptor.out_shape)


@both_kernel_sets
@pytest.mark.parametrize(("version", "weight_bytes"), [(3, 1), (3, 2), (4, 1)])
@pytest.mark.parametrize(("kernel", "depthwise"), [(1, False), (3, False), (1, True), (3, True)])
def test_convolution_subtracts_both_zero_points(backend, version, weight_bytes, kernel, depthwise):
    rng = np.random.default_rng(0)
    zero = 256**weight_bytes - 100
    x, w = rng.integers(-3, 4, (3, 5, 7)), rng.integers(-3, 4, (3, 1 if depthwise else 3, kernel, kernel))
    options = {"input_zero": 9, "weight_zero": zero, "depthwise": depthwise, "weight_bytes": weight_bytes}
    layer = kpu_layer(w + zero, x.shape, norm=batch_norm(3, add=128), **options)
    padded = np.pad(x, ((0, 0), (kernel // 2,) * 2, (kernel // 2,) * 2))
    expected = np.zeros(x.shape, int)
    for o, y, column in np.ndindex(x.shape):
        window = padded[slice(o, o + 1) if depthwise else ..., y : y + kernel, column : column + kernel]
        expected[o, y, column] = (window * w[o]).sum() + 128
    np.testing.assert_array_equal(run([layer], x + 9, backend, version)[0], expected)


@both_kernel_sets
@pytest.mark.parametrize(
    ("norm", "segments", "expected"),
    [
        ({}, [(0, 1, 1, 0)], [0, 0, 1, 2, 2, 2, 3, 4]),
        ({}, [(0, -1, 2, 50)], [0, 48, 48, 49, 49, 47, 48, 48]),
        ({}, [(-1, 0, 0, 10), (3, 0, 0, 20)], [10, 10, 10, 10, 20, 20, 20, 20]),
        ({}, [(5, 0, 0, 10), (2, 0, 0, 20)], [0, 0, 0, 20, 20, 20, 20, 20]),
        ({}, [(0, 50, 0, 0)], [0, 50, 100, 150, 200, 250, 255, 255]),
        ({"mul": -1, "shift": 1, "add": 10}, [(0, 1, 0, 0)], [10, 9, 9, 8, 8, 7, 7, 6]),
        ({"mul": 2**22}, [(0, 2**14, 36, 0)], [0, 1, 2, 3, 4, 5, 6, 7]),
    ],
    ids=["ties", "negative slope", "start is excluded", "unsorted", "clamp", "floor", "long shift"],
)
def test_batch_norm_and_activation(backend, norm, segments, expected):
    layer = identity_layer((1, 4, 8), norm=batch_norm(1, **norm), table=activation(*segments))
    assert run([layer], np.tile(np.arange(8), 4), backend)[0, 0, 0].tolist() == expected


POOLED = {
    PoolType.MAX_2: [[6, 8], [16, 18]],
    PoolType.MEAN_2: [[3, 5], [13, 15]],
    PoolType.MAX_4: [[18]],
    PoolType.MEAN_4: [[9]],
    PoolType.PICK_LEFT_2: [[0, 2], [10, 12]],
    PoolType.PICK_RIGHT_2: [[1, 3], [11, 13]],
    PoolType.PICK_LEFT_4: [[0]],
    PoolType.MEAN_2_STRIDE_1: [[15, 16], [20, 21], [22, 23], [23, 24]],
    PoolType.MAX_2_STRIDE_1: [[18, 19], [23, 24], [23, 24], [24, 24]],
}


@both_kernel_sets
@pytest.mark.parametrize("pool", POOLED)
def test_pools_on_an_odd_map(backend, pool):
    pooled = run([identity_layer((1, 5, 5), pool=pool)], np.arange(25), backend)[0, 0]
    if pool.stride == 1:
        pooled = [pooled[2, 2:4], pooled[3, 2:4], pooled[4, 2:4], pooled[4, 3:]]
    np.testing.assert_array_equal(pooled, POOLED[pool])


@pytest.mark.parametrize(
    ("width", "byte"), [(16, 64 * 6 + 16 + 7), (20, 64 * 10 + 32 + 7), (65, 64 * 44 + 7)]
)
def test_where_an_element_lies_in_kpu_ram(width, byte):
    x = np.zeros((6, 4, width), np.uint8)
    x[5, 2, 7] = 1
    simulator = Simulator(write_kmodel(kpu_chain([identity_layer(x.shape, source_line=100)])))
    everything = Region(Memory.KPU, 0, x.dtype, (64 * 200,))
    assert np.flatnonzero(simulator.probe([Probe(0, everything)], [x]).tensors[0]).tolist() == [6400 + byte]


@both_kernel_sets
def test_layers_read_neighbours_as_one_input_and_a_row_later(backend):
    x = np.random.default_rng(0).integers(0, 100, (2, 5, 20), np.uint8)
    layers = [
        identity_layer((2, 5, 20), norm=batch_norm(2, mul=2)),
        identity_layer((4, 5, 20), out_line=100),
        identity_layer((2, 4, 18), source_line=106, out_line=200),
    ]
    np.testing.assert_array_equal(run(layers, x, backend)[0], 2 * x[:, 1:, :18])


def test_noise_shows_a_file_that_depends_on_slack():
    layers = [identity_layer((1, 4, 8), out_line=10), identity_layer((1, 4, 16), source_line=10)]
    data, x = write_kmodel(kpu_chain(layers)), [np.ones(32, np.uint8)]
    clean, noisy, other = (Simulator(data, noise_seed=seed).run(x)[0] for seed in (None, 1, 2))
    assert clean.sum() == 32
    assert not np.array_equal(noisy, other)
    np.testing.assert_array_equal(noisy.reshape(4, 16)[:, :8], 1)


@both_kernel_sets
def test_overflow_is_refused_only_when_it_happens(backend):
    layer = kpu_layer([[[[255]]]], (1, 4, 4), norm=batch_norm(1, mul=2**22))
    assert run([layer], np.full(16, 32), backend).max() == 255
    with pytest.raises(KmodelError, match=r"layer 0 \(K210_CONV\) overflows the KPU's 36 bits"):
        run([layer], np.full(16, 33), backend)


def with_fields(layer, **fields):
    return replace(layer, descriptor=replace(layer.descriptor, **fields))


PLAIN = identity_layer((4, 4, 20))


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (kpu_chain([identity_layer((4, 4, 20), out_line=7)]), r"lines 0 to 7.*overlaps.*lines 7 to 14"),
        (kpu_chain([identity_layer((4, 4, 20), out_line=32761)], 4), "the output .* out of range: KPU RAM"),
        (kpu_chain([with_fields(PLAIN, row_switch_addr=2)]), "row_switch_addr is 2 where the shapes give 1"),
        (kpu_chain([with_fields(PLAIN, wb_group=4)], 4), "wb_group is 4"),
        (kpu_chain([with_fields(PLAIN, para_size=1)]), "para_size is 1"),
        (kpu_chain([with_fields(PLAIN, first_stride=1)]), "first_stride is 1"),
        (replace(kpu_chain([PLAIN]), main_memory_bytes=319), "the output .* out of range: working memory"),
        (replace(kpu_chain([PLAIN]), outputs=((316, 8),)), "output 0 .* out of range: working memory"),
        (replace(kpu_chain([PLAIN]), outputs=((1 << 31, 0),)), "output 0 .* out of range: working memory"),
        (v3_model([v3.KpuConv(kpu=PLAIN)], [(0, 0)]), "without MAIN_MEM_OUT"),
        (v3_model([v3.Softmax(source=0, out=8, channels=2)]), "starts with SOFTMAX"),
        (v3_model([*kpu_chain([PLAIN]).layers, v3.Logistic(source=2, out=8, channels=1)]), "multiple of 4"),
    ],
)
def test_what_would_fail_on_the_chip_is_refused(model, words):
    with pytest.raises(KmodelError, match=words):
        Simulator(write_kmodel(model))


def any_size(rng, bits, count):
    """Signed values whose lengths are spread evenly, with the field's two ends among them."""
    values = rng.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), count) >> rng.integers(0, bits, count)
    return np.where(
        rng.random(count) < 0.1, rng.choice([-(2 ** (bits - 1)), 2 ** (bits - 1) - 1], count), values
    )


def wild_table(rng):
    bits = int(rng.integers(4, 37))
    start = any_size(rng, bits, 16)
    shift = rng.choice([0, 1, 255, *rng.integers(max(0, bits - 8), bits + 8, 8)], 16)
    start = np.sort(start) if rng.random() < 0.7 else start
    return Activation(start=start, mul=any_size(rng, 16, 16), shift=shift, bias=rng.integers(0, 256, 16))


@settings(max_examples=100)
@given(seeds)
def test_the_staircase_is_the_activation(seed):
    rng = np.random.default_rng(seed)
    table = wild_table(rng)
    stairs = staircase(table)
    near = np.concatenate([stairs.steps, table.start])[:, None] + np.arange(-3, 4)
    v = np.concatenate([near.ravel(), any_size(rng, 36, 5000), np.arange(-600, 600)]).clip(
        -(2**35), 2**35 - 1
    )
    np.testing.assert_array_equal(stairs(v), activate(table, v))


def wild_layer(rng):
    shape = (
        int(rng.choice([1, 2, 5, 40])),
        int(rng.integers(4, 10)),
        int(rng.choice([4, 15, 17, 33, 65, 200])),
    )
    depthwise = bool(rng.random() < 0.4)
    layer = random_kpu_layer(
        rng,
        shape,
        shape[0] if depthwise else int(rng.integers(1, 9)),
        kernel=int(rng.choice([1, 3])),
        depthwise=depthwise,
        weight_bytes=int(rng.choice([1, 1, 2])),
        pool=PoolType(rng.integers(0, 10) * (rng.random() < 0.5)),
    )
    channels, zero = len(layer.weights), -layer.descriptor.arg_x
    if rng.random() < 0.4:
        kept = rng.random(layer.weights.shape) < 1 / layer.weights[0].size
        layer = replace(layer, weights=np.where(kept, layer.weights, zero).astype(layer.weights.dtype))
    if rng.random() < 0.6:
        mul, add = (
            any_size(rng, int(rng.integers(2, 25)), channels),
            any_size(rng, int(rng.integers(2, 33)), channels),
        )
        layer = replace(layer, batch_norm=batch_norm(channels, mul, add, rng.integers(0, 16, channels)))
    if rng.random() < 0.6:
        layer = replace(layer, activation=wild_table(rng))
    if rng.random() < 0.15:
        arg_x, arg_w = any_size(rng, 24, 2)
        layer = with_fields(layer, arg_x=arg_x, arg_w=arg_w, shr_x=rng.integers(16), shr_w=rng.integers(16))
    return layer


@settings(max_examples=400)
@given(seeds)
def test_fast_kernels_equal_the_reference(seed):
    rng = np.random.default_rng(seed)
    layer = wild_layer(rng)
    x = rng.integers(0, 256, (4, *layer.descriptor.in_shape))
    x[1], x[2] = x[1] // 128 * 255, x[2] // 64 + layer.descriptor.pad_value

    def outcome(backend):
        try:
            return run([layer], x, backend).tobytes()
        except KmodelError as error:
            assert "overflows" in error.cause
            return None

    assert outcome("cpu") == outcome("reference")


def test_sums_too_large_for_float32_stay_exact():
    rng = np.random.default_rng(0)
    weights, x = rng.integers(250, 256, (2, 1024, 1, 1)), np.full((1024, 4, 4), 255)
    x[0] = np.arange(16).reshape(4, 4)
    weights[:, 0] = 1
    layer = kpu_layer(weights, x.shape, norm=batch_norm(2, add=-255 * weights[:, 1:].sum(axis=(1, 2, 3))))
    np.testing.assert_array_equal(run([layer], x, "cpu")[0], [x[0], x[0]])
