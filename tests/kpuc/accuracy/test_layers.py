import numpy as np
import pytest
from onnx import numpy_helper

import kpuc
from kpuc.accuracy.error import MOST_DB, ErrorMeter
from tests.support.onnx_nets import Net, random_inputs, run_onnxruntime


@pytest.fixture(scope="module", params=["v3", "v4"])
def case(request):
    net = Net()
    first = net.Relu(net.conv(net.input(1, 3, 16, 16), 8, stride=2))
    second = net.Relu(net.conv(first, 8, pads=[0] * 4, name="second"))
    model = net.model(net.conv(net.Relu(net.conv(second, 8)), 4))
    data = net.random(12, 1, 3, 16, 16)
    return kpuc.build(model, data, format=request.param), model, data, second


def test_output_figures_equal_those_against_onnxruntime(case):
    built, model, data, _ = case
    found, expected = built.run(data)[0].ravel(), run_onnxruntime(model, [data])[0].ravel()
    (output,) = built.validate(against=model, dataset=data).accuracy.outputs
    norm = np.linalg.norm
    assert output.sqnr_db == pytest.approx(20 * np.log10(norm(expected) / norm(found - expected)), abs=0.01)
    assert output.cosine == pytest.approx(found @ expected / norm(found) / norm(expected), abs=1e-5)


def test_a_planted_fault_is_blamed_on_its_layer_alone(case):
    built, model, data, second = case
    changed = type(model).FromString(model.SerializeToString())
    name = next(node.input[1] for node in changed.graph.node if node.name == "second")
    weights = next(tensor for tensor in changed.graph.initializer if tensor.name == name)
    weights.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights) * 2, name))
    accuracy = built.validate(against=changed, dataset=data).accuracy
    worst, *others = accuracy.worst_layers(99)
    assert worst.name == second and worst.added_db < 10 and worst.advice
    assert len(others) == 3 and all(layer.added_db > 25 for layer in others)
    assert accuracy.layers[-1].so_far_db < 10


@pytest.mark.parametrize(
    ("found", "expected", "decibels"),
    [([1, 2], [1, 2], MOST_DB), ([1], [0], -MOST_DB), ([np.nan], [1], -MOST_DB), ([1.1, 0], [1, np.inf], 20)],
)
def test_the_meter_always_gives_a_finite_figure(found, expected, decibels):
    meter = ErrorMeter()
    meter.add(np.array(found), np.array(expected))
    assert meter.sqnr_db == pytest.approx(decibels) and -1 <= meter.cosine <= 1


def dense_layers(net):
    return net.dense(net.Relu(net.dense(net.Relu(net.dense(net.input(1, 64), 64)), 64)), 16)


def one_dimensional(net):
    return net.Conv(net.Relu(net.Conv(net.input(1, 16, 40), net.random(32, 16, 3))), net.random(16, 32, 3))


def already_quantized(net):
    x = net.input(1, 3, 8, 8)
    for _ in range(2):
        x = net.DequantizeLinear(net.QuantizeLinear(net.conv(x, 8), 0.03), 0.03)
    return x


@pytest.mark.parametrize("network", [dense_layers, one_dimensional, already_quantized])
def test_rewritten_layers_keep_their_rows(network):
    net = Net()
    model = net.model(network(net))
    data = random_inputs(model, samples=32)
    layers = kpuc.build(model, data).validate(against=model, dataset=data).accuracy.layers
    assert len(layers) >= 2 and all(layer.added_db > 20 for layer in layers)


def test_a_planted_fault_has_nearly_all_of_the_outputs_error(case):
    built, model, data, second = case
    changed = type(model).FromString(model.SerializeToString())
    name = next(node.input[2] for node in changed.graph.node if node.name == "second")
    bias = next(tensor for tensor in changed.graph.initializer if tensor.name == name)
    bias.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(bias) + np.float32(0.5), name))
    shares = {
        layer.name: layer.share for layer in built.validate(against=changed, dataset=data).accuracy.layers
    }
    assert shares[second] == pytest.approx(1, abs=0.05) and sum(shares.values()) == pytest.approx(1)


def test_a_layer_that_undoes_error_is_not_blamed_for_it():
    """The first layer is wrong by a bias, and the second by just what makes up for it."""

    def network(shift):
        net = Net()
        x = net.Relu(
            net.Conv(net.input(1, 4, 8, 8), net.random(8, 4, 1, 1), np.full(8, 20 + shift, np.float32))
        )
        weights = net.random(4, 8, 1, 1)
        return net.model(net.Conv(x, weights, -(20 + shift) * weights.sum(axis=(1, 2, 3))))

    data = Net().random(12, 1, 4, 8, 8)
    last = kpuc.build(network(0), data).validate(against=network(5), dataset=data).accuracy.layers[-1]
    assert last.added_db >= last.so_far_db > 25


def test_samples_beyond_calibration_are_named_as_the_cause():
    net = Net()
    model = net.model(net.conv(net.Relu(net.conv(net.input(1, 3, 16, 16), 8)), 4))
    pictures = np.random.default_rng(0).integers(0, 256, (12, 3, 16, 16), np.uint8)
    (worst,) = (
        kpuc.build(model, pictures // 8).validate(against=model, dataset=pictures).accuracy.worst_layers(1)
    )
    assert "Add samples like them" in worst.advice
    (worst,) = kpuc.build(model, pictures).validate(against=model, dataset=pictures).accuracy.worst_layers(1)
    assert worst.added_db > 30 and not worst.advice
