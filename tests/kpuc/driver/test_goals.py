from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kpuc
from kpuc.quantize.calibrate import calibrate
from kpuc.toolchain.importer.load import import_model
from kpuc.toolchain.ir.graph import evaluate
from kpuc.toolchain.lowering.quotes import Quotes
from kpuc.toolchain.passes import simplify
from kpuc.toolchain.pricing.costs import program_us
from kpuc.toolchain.rewrites.ranges import split_by_range
from kpuc.toolchain.statistics import ROUNDINGS_IN_ALL
from tests.support.builds import build, checked_build, decibels
from tests.support.graphs import QUOTES
from tests.support.integer_programs import samples_of
from tests.support.onnx_nets import Net, random_inputs, run_onnxruntime
from tests.support.random_networks import random_network

PICTURES = np.random.default_rng(0).integers(256, size=(40, 3, 24, 24), dtype=np.uint8)
CURVES = {
    "relu": lambda net, x: net.Relu(x),
    "relu6": lambda net, x: net.Clip(x, 0.0, 6.0),
    "leaky": lambda net, x: net.LeakyRelu(x, alpha=0.1),
    "silu": lambda net, x: net.Mul(x, net.Sigmoid(x)),
}


def fragile(curve="relu"):
    """The second layer takes the difference of nearly equal channels, which magnifies their rounding."""
    net = Net()
    weights = np.tile(net.random(4, 3, 3, 3, scale=0.4), (2, 1, 1, 1)) + net.random(8, 3, 3, 3, scale=0.02)
    x = CURVES[curve](net, net.Conv(net.input(1, 3, 24, 24), weights))
    x = net.Conv(x, 10 * np.hstack([np.eye(4), -np.eye(4)]).astype(np.float32)[:, :, None, None])
    return net.model(net.conv(net.Relu(net.conv(net.Relu(x), 32)), 8))


def sqnr_db(built, model):
    (exact,) = run_onnxruntime(model, [PICTURES[32:, None] / np.float32(255)])
    return decibels(exact, built.run(PICTURES[32:])[0].reshape(exact.shape))


@pytest.mark.parametrize("curve", CURVES)
def test_the_accuracy_goal_gains_in_at_most_twice_the_time(curve):
    model = fragile(curve)
    fast, fine = (kpuc.build(model, PICTURES[:32], goal=goal) for goal in ("speed", "accuracy"))
    assert fast.estimated_ms < fine.estimated_ms <= 2 * fast.estimated_ms
    assert sqnr_db(fine, model) > sqnr_db(fast, model) + 2


def test_it_is_advised_only_where_it_has_not_been_tried():
    model = fragile()
    fast, fine = (
        kpuc.build(model, PICTURES[:32], goal=goal).validate(against=model, dataset=PICTURES).accuracy
        for goal in ("speed", "accuracy")
    )
    assert "--goal accuracy" in fast.advice and not fine.advice


def test_it_builds_in_the_least_memory_that_the_fast_goal_needs():
    ram = kpuc.build(fragile(), PICTURES).validate().verdict.heap_bytes
    assert kpuc.build(fragile(), PICTURES, goal="accuracy", ram=ram).validate(ram=ram).ok


def test_an_unknown_goal_is_refused():
    with pytest.raises(kpuc.OptionError, match="speed, accuracy"):
        kpuc.build(fragile(), goal="size")


@settings(max_examples=15, derandomize=True)
@given(st.integers(0, 2**31))
def test_planes_keep_the_function(seed):
    model = random_network(seed, length=5)
    graph, (data,) = simplify(import_model(model), QUOTES[True].target), random_inputs(model, samples=4)
    statistics = calibrate(graph, samples_of(graph.inputs[0], data))
    quotes = Quotes(replace(QUOTES[True].target, us_per_rounding=1e5))
    finer = split_by_range(graph, statistics, quotes, planes=True)
    for found, exact in zip(evaluate(finer, [3 * data]), run_onnxruntime(model, [3 * data]), strict=True):
        np.testing.assert_allclose(found, exact, atol=2e-4 * np.abs(exact).max(initial=0.1))


@pytest.mark.parametrize("seed", range(6))
def test_random_networks_build_for_accuracy(seed):
    checked_build(random_network(seed, length=4), goal="accuracy", least_db=18)


def test_a_sample_is_not_extreme_for_reaching_the_upper_planes():
    pictures = PICTURES[:32] // 2
    pictures[5] = PICTURES[5]
    fast, fine = (
        build(fragile(), [pictures[:, None] / np.float32(255)], goal=goal) for goal in ("speed", "accuracy")
    )
    assert len(fine.program.layers) > len(fast.program.layers)
    assert fine.discounted == fast.discounted == ()


@pytest.mark.parametrize("on_cpu", [False, True])
def test_only_a_plan_that_is_slow_on_the_kpu_raises_the_price_of_noise(on_cpu):
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 64, 64), 32, 1))
    for _ in range(1 if on_cpu else 36):
        x = (
            net.Transpose(x, perm=[0, 3, 2, 1])
            if on_cpu
            else net.Mul(net.Tanh(x), net.Sigmoid(net.conv(x, 1, 1)))
        )
    program = build(net.model(net.conv(x, 2))).program
    assert program_us(program) > 12_500
    priced_us = program.target.us_per_rounding * ROUNDINGS_IN_ALL
    assert priced_us == pytest.approx(2500 if on_cpu else program_us(program), rel=0.25)


def test_a_norm_over_few_values_takes_its_variance_in_floats():
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 8, 8), 16, 1))
    centred = net.Sub(x, net.GlobalAveragePool(x))
    variance = net.GlobalAveragePool(net.Mul(centred, centred))
    normed = net.Mul(centred, net.Reciprocal(net.Sqrt(net.Add(variance, np.float32(1e-3)))))
    model = net.model(net.conv(normed, 8, 1))
    contrasts = np.geomspace(0.2, 1, 32).reshape(-1, 1, 1, 1, 1)
    data = (np.random.default_rng(0).normal(size=(32, 1, 3, 8, 8)) * contrasts).astype(np.float32)
    (exact,), (found,) = run_onnxruntime(model, [data]), kpuc.build(model, data[:, 0]).run(data[:, 0])
    assert decibels(exact, found.reshape(exact.shape)) > 20
