import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from kpuc.quantize.quantizer import quantize
from kpuc.quantize.techniques import Techniques
from kpuc.toolchain.chip import PoolType
from kpuc.toolchain.errors import DataError
from kpuc.toolchain.ir.expression import RELU, SIGMOID, X, apply
from kpuc.toolchain.ir.graph import evaluate
from kpuc.toolchain.ir.layers import Input
from kpuc.toolchain.ir.moves import Concat, Pad, Slice
from kpuc.toolchain.program.cells import UNUSED, Region
from kpuc.toolchain.program.crossings import Dequantize, Download, Lookup, Quantize
from kpuc.toolchain.program.kpu_steps import Block, KpuCopy, Upload, View
from tests.support.integer_programs import (
    assert_within_widths,
    conv,
    floats,
    kpu_layer,
    pixels,
    program_of,
    quantized,
    run_integers,
    samples_of,
    sqnr_db,
    uploaded,
)

RELU6 = apply("min", RELU, 6)
CURVES = {
    "linear": X,
    "negated": -X,
    "relu": RELU,
    "relu6": RELU6,
    "leaky": apply("max", X, 0.1 * X),
    "negative half": apply("min", X, 0),
    "mirrored relu": apply("max", -X, 0),
    "hard tanh": apply("min", apply("max", X, -1), 1),
    "raised clamp": apply("min", apply("max", X, 0.5), 3),
    "silu": X * SIGMOID,
    "hard swish": X * apply("min", apply("max", X / 6 + 0.5, 0), 1),
    "sigmoid": SIGMOID,
    "falling sigmoid": 1 - SIGMOID,
    "abs": apply("abs", X),
    "exp": apply("exp", X / 4),
}


def weights(outputs, inputs, kernel=1, seed=0, size=1.0):
    return np.random.default_rng(seed).normal(
        0, size / (inputs**0.5 * kernel), (outputs, inputs, kernel, kernel)
    )


def first_layer(maps, outputs=8, curve=X, size=8.0, seed=0, **fields):
    w = weights(outputs, maps.shape[0], 3, seed) * np.reshape(size, (-1, 1, 1, 1))
    return conv(maps, w, -0.45 * w.sum(axis=(1, 2, 3)), curve, **fields)


def joined(*parts, gap=0):
    starts = np.cumsum([0, *(part.shape[0] + gap for part in parts)])
    blocks = tuple(
        Block(range(p.shape[0]), range(p.shape[1]), int(at)) for p, at in zip(parts, starts, strict=False)
    )
    return View(parts=parts, blocks=blocks, dims=(starts[-1], *parts[0].shape[1:]))


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("name", CURVES)
def test_every_curve_keeps_accuracy_through_a_padded_reader(name, bits):
    x, maps = uploaded()
    reader = conv(first_layer(maps, curve=CURVES[name]), weights(4, 8, 3))
    result = quantized(program_of(x, floats(reader), weights_bits=bits))
    assert sqnr_db(result) > 29
    for parameters in result.kpu.values():
        assert_within_widths(parameters)


@pytest.mark.parametrize("pool", [pool for pool in PoolType if pool.kind != "mean"])
def test_every_pool_keeps_accuracy_and_its_mean(pool):
    x, maps = uploaded(height=16, width=16)
    result = quantized(program_of(x, floats(layer := first_layer(maps, pool=pool))))
    data = pixels(x, 24, seed=0) / np.float32(255)
    error = run_integers(result, data)[0] - evaluate(result.program, [data])[0]
    assert sqnr_db(result) > 32
    assert abs(np.mean(error / result.grids[layer].scale[:, None, None])) < 0.1


@pytest.mark.parametrize("depthwise", [False, True])
@pytest.mark.parametrize(("offset", "fill"), [((0, 0), "junk"), ((1, -1), "zero"), ((0, 1), "lowest")])
def test_a_copy_passes_every_code_unchanged(depthwise, offset, fill):
    x, maps = uploaded()
    source = first_layer(maps, outputs=4)
    picks = np.arange(4) if depthwise else np.array([2, 0, 3, 1])
    copy = KpuCopy(x=source, depthwise=depthwise, picks=picks, offset=offset, fill=fill)
    result = quantized(program_of(x, floats(copy)))
    codes = np.arange(256).reshape(1, 4, 8, 8)
    pad = int(result.grids[source].zero[0]) if fill == "zero" else 0
    expected = np.maximum(copy.compute(codes - float(pad)) + pad, 0)
    assert (pad > 0) == (fill == "zero")
    assert np.array_equal(kpu_layer(copy, result.kpu[copy], codes), expected)


def test_parts_of_a_padded_input_share_a_zero_but_not_a_scale_and_gaps_cannot_leak():
    x, maps = uploaded()
    parts = first_layer(maps, 3, RELU6, size=30), first_layer(maps, 3, X, size=0.5, seed=1)
    w = weights(4, 8, 3) * np.array([0.02, 0.02, 0.02, 0, 1, 1, 1, 0])[:, None, None]
    reader = conv(joined(*parts, gap=1), w)
    result = quantized(program_of(x, floats(reader)))
    parameters, (wide, narrow) = result.kpu[reader], (result.grids[part] for part in parts)
    assert {*wide.zero, *narrow.zero} == {parameters.input_zero}
    assert narrow.scale.max() < wide.scale.min() / 2
    assert (parameters.weights[:, [3, 7]] == parameters.weight_zero).all()
    assert sqnr_db(result) > 30


def test_relu6_still_clips_when_it_shares_a_run_with_wider_values():
    x, maps = uploaded()
    parts = first_layer(maps, 4, RELU6, size=60), first_layer(maps, 4, RELU, size=60, seed=1)
    output = Dequantize(x=Concat(parts=tuple(Download(x=part) for part in parts), axis=0))
    result = quantized(program_of(x, output, version=4))
    (values,) = run_integers(result, pixels(x, 8, seed=1) / 255)
    assert values[:, 4:].max() > 20
    assert values[:, :4].max() == pytest.approx(6, abs=result.grids[output].scale[0])


def test_junk_cells_and_unused_channels_do_not_widen_a_range():
    x, maps = uploaded()
    inner = Region(range(1, 7), range(1, 7))
    source = first_layer(maps, 4, channels=np.array([0, 1, UNUSED, 2]), computed=inner, valid=inner)
    w = weights(4, 4, 3) * np.array([1, 1, 0, 1])[:, None, None]
    core = Region(range(2, 6), range(2, 6))
    codes = Download(x=conv(source, w, computed=core, valid=core))
    looked_up = Lookup(x=codes, function=X * 2)
    output = Dequantize(x=Slice(x=looked_up, ranges=(range(4), core.rows, core.columns)))
    assert sqnr_db(quantized(program_of(x, output))) > 33


@pytest.mark.parametrize("value", [0.0, 9.0])
def test_a_pad_of_codes_can_hold_its_value(value):
    x, maps = uploaded()
    padded = Pad(x=Download(x=first_layer(maps, 4)), pads=((0, 1), (1, 1), (0, 2)), value=value)
    reader = conv(Upload(x=padded, dims=padded.shape), weights(4, 5))
    assert sqnr_db(quantized(program_of(x, floats(reader), version=4))) > 33


def test_outputs_of_different_size_each_keep_their_resolution():
    x, maps = uploaded()
    result = quantized(program_of(x, floats(first_layer(maps, 4, size=[300, 300, 1, 1]))))
    data = pixels(x, 8, seed=1) / np.float32(255)
    exact, found = evaluate(result.program, [data])[0][:, 2:], run_integers(result, data)[0][:, 2:]
    assert np.sum((exact - found) ** 2) < 1e-3 * np.sum(exact**2)


def test_channel_scales_rescue_narrow_channels():
    x, maps = uploaded()
    sizes = np.logspace(0, 2, 8)
    source = first_layer(maps, 8, RELU, size=sizes)
    program = program_of(
        x, floats(conv(source, weights(8, 1, 3) / sizes[:, None, None, None], depthwise=True))
    )
    plain = quantized(program, techniques=Techniques(channel_scales=False))
    assert sqnr_db(quantized(program)) > sqnr_db(plain) + 10


def test_logits_that_calibration_never_saw_high_are_not_clipped():
    x = Input(name="x", dims=(1, 64))
    corner = Region(range(1), range(1))
    maps = Upload(x=Quantize(x=x), dims=(64, 4, 4), corner=True)
    logits = conv(maps, np.eye(64)[:, :, None, None], computed=corner, valid=corner)
    output = Dequantize(x=Slice(x=Download(x=logits), ranges=(range(64), range(1), range(1))), runs=64)
    data = (10 * np.eye(64) + np.random.default_rng(0).normal(0, 0.3, (64, 64))).astype(np.float32)[:, None]
    result = quantize(program_of(x, output), samples_of(x, data[:24]), {})
    assert sqnr_db(result, data[24:]) > 25


@pytest.mark.parametrize(("least", "most"), [(-127, 127), (-90, 165), (-7, 7)])
def test_weights_on_a_grid_keep_it(least, most):
    x, maps = uploaded(channels=16)
    codes = np.random.default_rng(0).integers(least, most + 1, (40, 16, 3, 3))
    layer = conv(maps, codes * np.linspace(0.001, 0.004, 40)[:, None, None, None])
    parameters = quantized(program_of(x, floats(layer))).kpu[layer]
    assert np.array_equal(parameters.weights.astype(int) - parameters.weight_zero, codes)


def test_a_known_range_is_the_grid():
    x, maps = uploaded()
    low, high = -40 * 0.05, 215 * 0.05
    layer = first_layer(maps, curve=apply("min", apply("max", X, low), high), known_range=(low, high))
    result = quantized(program_of(x, floats(layer)), generated=True)
    assert result.grids[layer].scale == pytest.approx(0.05)
    assert (result.grids[layer].zero == 40).all()


@pytest.mark.parametrize(("mean", "std"), [(0, 255), (127.5, 127.5), (211, 1.71)])
def test_float_samples_that_were_bytes_get_their_grid_back(mean, std):
    x, maps = uploaded(height=16, width=16)
    data = ((pixels(x, 24, seed=0) - float(mean)) / std).astype(np.float32)
    grid = quantize(program_of(x, floats(first_layer(maps))), samples_of(x, data), {}).grids[x]
    assert grid.scale == pytest.approx(1 / std, rel=1e-4)
    assert grid.zero == pytest.approx(mean, abs=0.01)


def test_the_widest_16_bit_layer_cannot_overflow():
    x, maps = uploaded(1024, 4, 4)
    layer = conv(maps, 1 + weights(2, 1024, 3))
    result = quantized(program_of(x, floats(layer), weights_bits=16), count=4)
    assert_within_widths(result.kpu[layer])
    assert sqnr_db(result) > 30


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    curve=st.sampled_from([curve for name, curve in CURVES.items() if name != "exp"]),
    sizes=st.lists(st.sampled_from([0, 1e-12, 1e-4, 1, 1e5]), min_size=4, max_size=4),
    bias=st.sampled_from([0, -1e6, 1e-3, 50]),
    count=st.sampled_from([1, 2, 9]),
    bits=st.sampled_from([8, 16]),
)
def test_extreme_layers_stay_within_the_chips_widths(curve, sizes, bias, count, bits):
    x, maps = uploaded()
    source = conv(maps, weights(4, 3, 3) * np.array(sizes)[:, None, None, None], bias, curve)
    result = quantized(program_of(x, floats(conv(source, weights(4, 4, 3))), weights_bits=bits), count)
    for parameters in result.kpu.values():
        assert_within_widths(parameters)
    assert all(np.isfinite(grid.zero).all() and (grid.scale > 0).all() for grid in result.grids.values())


def test_values_without_a_range_are_refused_by_layer_name():
    x, maps = uploaded()
    layer = first_layer(maps, curve=apply("log", X), origin=("logarithm",))
    with pytest.raises(DataError, match="'logarithm' gives NaN"):
        quantized(program_of(x, floats(layer)))


def test_the_integers_do_not_depend_on_the_thread_count_and_progress_ends_at_its_total():
    x, maps = uploaded(height=16, width=16)
    layer = conv(first_layer(maps, 64, RELU), weights(64, 64, 3))
    found, reports = [], []
    for threads in (1, 2):
        with threadpool_limits(threads):
            result = quantized(program_of(x, floats(layer)), progress=lambda *report: reports.append(report))
        found.append(result.kpu[layer].weights.tobytes() + result.kpu[layer].norm_add.tobytes())
    assert found[0] == found[1]
    assert reports[-1][0] == reports[-1][1]


def test_scores_can_reach_one_though_generated_samples_never_raise_them():
    x, maps = uploaded()
    scores = conv(maps, weights(4, 3), bias=-6, curve=SIGMOID)
    grid = quantized(program_of(x, floats(scores)), generated=True).grids[scores]
    assert (255 - grid.zero) * grid.scale == pytest.approx(1)


@pytest.mark.parametrize(("units", "grids"), [([1, 1.5, 1], 1), ([0.01, 1, 300], 3)])
@pytest.mark.parametrize("kernel", [1, 3])
def test_float_planes_share_a_grid_unless_their_units_differ(units, grids, kernel):
    x, maps = uploaded()
    units = np.reshape(units, (3, 1, 1))
    data = (np.random.default_rng(0).normal(size=(48, *x.shape)) * units).astype(np.float32)
    program = program_of(x, floats(conv(maps, weights(4, 3, kernel) / units)))
    result = quantize(program, samples_of(x, data[:32]), {})
    assert len(set(result.grids[x].scale)) == grids
    assert sqnr_db(result, data[32:]) > 30
