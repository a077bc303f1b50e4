"""Floats that can decide a code equal the reference to the bit; the rest are close."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from kpuc.emitters.kmodel import v3, v4
from kpuc.emitters.kmodel.file import write_kmodel
from kpuc.emitters.kmodel.ranges import Memory
from kpuc.emitters.kmodel.regions import input_regions, output_regions
from kpuc.simulator.backend import Job, Probe
from kpuc.simulator.metal.runner import GpuRunner
from kpuc.simulator.simulate import Simulator
from tests.support.kmodels import codes, floats, small_kmodel, v3_model, v4_model
from tests.support.metal import assert_same, normal, on_both

SPECIAL = np.array([0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 1e-45, -3e-39, 3.4e38], np.float32)


def any_floats(seed, count):
    return np.random.default_rng(seed).integers(0, 2**32, count, np.uint32).view(np.float32)


def matmul(rows, inner, columns):
    a, b = floats(0, rows * inner), floats(4 * rows * inner, inner * columns)
    out = floats(b.start + b.size, rows * columns)
    layer = v4.MatMul(a=a, b=b, out=out, a_rows=rows, a_cols=inner, b_cols=columns, bias=normal(9, columns))
    return layer, [(a, (rows, inner)), (b, (inner, columns))]


def before_a_quantize(layer, inputs, **fields):
    """The output is still the layer's own floats."""
    out = layer.out
    quantize = v4.Quantize(source=out, out=codes(out.start + out.size, out.count), zero_point=128, scale=20)
    return v4_model([layer, quantize], inputs, [out], **fields)


@pytest.mark.parametrize("op", [v4.BinaryOp.ADD, v4.BinaryOp.SUB, v4.BinaryOp.DIV])
def test_sums_and_quotients_are_correctly_rounded(op):
    a = np.concatenate([np.repeat(SPECIAL, len(SPECIAL)), any_floats(0, 4000), normal(1, 4000)])
    b = np.concatenate([np.tile(SPECIAL, len(SPECIAL)), any_floats(2, 4000), normal(3, 4000)])
    places = [floats(a.nbytes * slot, a.size) for slot in range(3)]
    shapes = dict.fromkeys(("a_shape", "b_shape", "out_shape"), (1, 1, 1, a.size))
    layer = v4.Binary(op=op, a=places[0], b=places[1], out=places[2], act=(-np.inf, np.inf), **shapes)
    assert_same(v4_model([layer], [(place, a.shape) for place in places[:2]]), [a, b])


def test_the_fused_multiply_add_rounds_once(either_integers):
    count = 1500
    a = np.float32(1 + 2**-23)
    b = np.concatenate([normal(0, count) * 1e-38, normal(1, count), normal(2, count), [1 - 2**-23]]).astype(
        "f4"
    )
    # Subnormal results, cancellation, far-apart terms, and a sum that float64 would round to a tie.
    c = np.concatenate(
        [normal(3, count) * 1e-39, -b[count:][:count], normal(4, count) * 1e7, [2**24 + 2]]
    ).astype("f4")
    layer, inputs = matmul(1, 1, b.size)
    model = before_a_quantize(replace(layer, bias=c), inputs)
    (found,) = Simulator(write_kmodel(model), "metal").run([a[None], b])
    for result, factor, addend in zip(found[0], b, c, strict=True):
        exact = Fraction(float(a)) * Fraction(float(factor)) + Fraction(float(addend))
        below, error, above = (
            abs(Fraction(float(near)) - exact)
            for near in (np.nextafter(result, -np.inf), result, np.nextafter(result, np.inf))
        )
        assert error < min(below, above) or (error == min(below, above) and result.view(np.uint32) % 2 == 0)


@pytest.mark.parametrize("variant", ["device", "pc"])
def test_conversions_round_as_the_reference_does_at_every_boundary(variant):
    scale, zero_point = np.float32(37.3), 91
    ties = ((np.arange(-2, 258, 0.5) - zero_point) / scale).astype(np.float32)
    near = (ties.view(np.int32)[:, None] + np.arange(-3, 4, dtype=np.int32)).view(np.float32).ravel()
    x = np.concatenate([near, SPECIAL, any_floats(0, 501)])
    source, coded, back = floats(0, x.size), codes(x.nbytes, x.size), floats(2 * x.nbytes, x.size)
    layers = [
        v4.Quantize(source=source, out=coded, zero_point=zero_point, scale=scale),
        v4.Dequantize(source=coded, out=back, zero_point=zero_point, scale=scale),
    ]
    found = assert_same(v4_model(layers, [(source, x.shape)]), [x], variant=variant)
    assert len(np.unique(found)) == 256


@pytest.mark.parametrize("variant", ["device", "pc"])
def test_products_before_a_quantize_are_exact(variant):
    model = before_a_quantize(*matmul(3, 49, 5))
    assert_same(model, [normal(0, 2, 3, 49), normal(1, 2, 49, 5)], variant=variant)


def test_a_tiled_convolution_before_a_quantize_is_exact():
    source, shape = floats(0, 6 * 9 * 11), (1, 6, 9, 11)
    layer = v4.Conv2D(
        source=source,
        out=floats(source.size, 70 * 9 * 5),
        in_shape=shape,
        groups=2,
        out_channels=70,
        kh=3,
        kw=2,
        pad_h=(1, 1),
        stride_w=2,
        weights=normal(0, 70, 3, 3, 2),
        bias=normal(1, 70),
    )
    assert_same(before_a_quantize(layer, [(source, shape)]), [normal(2, 2, *shape)])


@pytest.mark.parametrize("op", v4.UnaryOp)
def test_functions_are_within_a_few_last_bits(op):
    x = np.concatenate([normal(0, 500) * 30, 1 + normal(1, 500) * 1e-3, SPECIAL[:7]])
    source = floats(0, x.size)
    found, expected = on_both(
        v4_model([v4.Unary(source=source, out=source, op=op)], [(source, x.shape)]), [x]
    )
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-44)


def test_v3_softmax_divides_subnormals_and_then_gives_nan():
    through = v3.FullyConnected(
        source=0, out=16, in_channels=3, out_channels=3, weights=np.eye(3, dtype="f4"), bias=np.zeros(3, "f4")
    )
    x = np.array([[-90, -91, -93], [-110, -120, -130]], np.float32)
    found, expected = on_both(v3_model([through, v3.Softmax(source=16, out=32, channels=3)]), [x])
    assert np.isnan(expected[1]).all()
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_half_is_coarser_but_close(gpu):
    if not gpu.has_half:
        pytest.skip(f"{gpu.name} has no shader-f16")
    layer, inputs = matmul(33, 300, 40)
    data, x = write_kmodel(v4_model([layer], inputs)), [normal(0, 33, 300), normal(1, 300, 40)]
    simulator = Simulator(data, "metal", half=True)
    error = np.abs(simulator.run(x)[0] - Simulator(data, "reference").run(x)[0]).max()
    assert 1e-3 < error < 0.1
    assert "products in 16-bit floats" in simulator.description
    assert "changes nothing" in Simulator(small_kmodel(), "metal", half=True).description


def test_half_leaves_a_variance_in_range():
    layer, inputs = matmul(16, 4000, 1)
    x = [np.square(300 * normal(0, 16, 4000)), np.full(4000, 1 / 4000, np.float32)]
    found, expected = on_both(v4_model([layer], inputs), x)
    halved = Simulator(write_kmodel(v4_model([layer], inputs)), "metal", half=True).run(x)[0]
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    np.testing.assert_array_equal(halved, found)


def test_half_says_so_where_the_adapter_lacks_it(gpu):
    layer, inputs = matmul(8, 30, 8)
    b = normal(1, 30, 8)
    model = v4_model(
        [replace(layer, b=floats(0, b.size, Memory.CONSTANTS))], inputs[:1], constants=b.tobytes()
    )
    job = Job(model=model, inputs=input_regions(model), probes=(Probe(1, *output_regions(model)),), half=True)
    runner, a = GpuRunner(replace(gpu, has_half=False), job), normal(0, 1, 1, 1, 8, 30)
    np.testing.assert_allclose(runner.run([a])[0][0], (a @ b + layer.bias).ravel(), atol=1e-5)
    assert "the adapter has no 16-bit ones" in runner.description
