from dataclasses import replace

import pytest

from kpuc.quantize.calibrate import calibrate
from kpuc.toolchain.importer.load import import_model
from kpuc.toolchain.ir.graph import evaluate
from kpuc.toolchain.ir.layers import Conv
from kpuc.toolchain.lowering.quotes import Quotes
from kpuc.toolchain.rewrites.series import merged_by_noise
from tests.support.builds import checked_build
from tests.support.graphs import QUOTES
from tests.support.integer_programs import samples_of
from tests.support.onnx_nets import Net, assert_close, random_inputs, run_onnxruntime

PAIRS = {
    "padded depthwise after a bias": ({"kernel": 1}, {"group": 8}),
    "padded dense after a bias": ({"kernel": 1}, {"stride": 2}),
    "unpadded groups": ({"kernel": 1}, {"group": 2, "pads": 0}),
    "pointwise after depthwise": ({"group": 8, "stride": 2}, {"kernel": 1}),
}


def pair(first, second, *, shared=False):
    net = Net()
    middle = net.conv(net.Relu(net.conv(net.input(1, 3, 12, 12), 8)), 8, **first)
    return net.model(net.Relu(net.conv(middle, 8, **second)), *[middle] * shared)


def merges(model, price):
    """Checks that the function stays the same."""
    graph, (data,) = import_model(model), random_inputs(model, samples=4)
    quotes = Quotes(replace(QUOTES[True].target, us_per_rounding=price))
    result, statistics = merged_by_noise(graph, calibrate(graph, samples_of(graph.inputs[0], data)), quotes)
    assert_close(evaluate(result, [data]), run_onnxruntime(model, [data]))
    assert all(y in statistics for y in result.outputs)
    return not any(isinstance(x, Conv) and isinstance(x.x, Conv) for x in result.layers)


@pytest.mark.parametrize("name", PAIRS)
def test_a_dear_rounding_between_two_convolutions_goes(name):
    assert merges(pair(*PAIRS[name]), 1000)
    checked_build(pair(*PAIRS[name]), least_db=33)


def test_a_tensor_that_others_read_stays():
    assert not merges(pair(*PAIRS["pointwise after depthwise"], shared=True), 1000)


def test_a_cheap_rounding_is_not_worth_many_more_weights():
    net = Net()
    model = net.model(net.conv(net.conv(net.input(1, 64, 6, 6), 64, group=64), 64, 1))
    assert merges(model, 1000) and not merges(model, 1)
