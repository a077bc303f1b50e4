import numpy as np
import pytest

import kpuc
from kpuc.quantize.batch_norms import trained_spread
from kpuc.toolchain.importer.load import import_model
from kpuc.toolchain.rewrites.signature import signature
from tests.support.onnx_nets import Net, run_onnxruntime


def real_input(shape, axis, offset, scale):
    """Samples whose features along the axis each have their own offset and scale, near those given."""
    random = np.random.default_rng(1)
    features = [length if each == axis else 1 for each, length in enumerate(shape)]
    offsets = offset + 3 * scale * random.standard_normal(features)
    scales = scale * random.uniform(0.5, 2, features)
    return (offsets + scales * random.standard_normal((500, *shape))).astype(np.float32)


def trained_norm(net, x, *inputs):
    (seen,) = run_onnxruntime(net.model(net.Identity(x)), inputs)
    axes = (0, 1, *range(3, seen.ndim))
    mean, variance = seen.mean(axes), seen.var(axes)
    return net.BatchNormalization(x, np.ones_like(mean), np.zeros_like(mean), mean, variance, epsilon=1e-9)


def trained(shape, offset, scale):
    net, real = Net(), real_input(shape, 1, offset, scale)
    y = net.Flatten(trained_norm(net, net.input(*shape), real))
    return net.model(net.dense(net.Relu(net.dense(y, 128)), 64)), real


shapes = pytest.mark.parametrize("shape", [(1, 24), (1, 6, 20)], ids=["features", "channels"])


@shapes
@pytest.mark.parametrize(("offset", "scale"), [(300, 20), (-0.05, 0.01)])
def test_a_batch_norm_on_the_input_gives_each_features_spread(shape, offset, scale):
    model, real = trained(shape, offset, scale)
    graph = import_model(model)
    mean, deviation = trained_spread(graph, graph.inputs[0])
    assert np.abs((mean - real.mean(0)) / real.std(0)).max() < 0.2
    assert np.abs(deviation / real.std(0) - 1).max() < 0.2


@shapes
def test_a_build_without_a_dataset_suits_input_far_from_standard_normal(shape):
    model, real = trained(shape, 60, 10)
    built = kpuc.build(model)
    (expected,) = run_onnxruntime(model, [real[:40]])
    error = built.run(real[:40])[0].reshape(expected.shape) - expected
    assert 10 * np.log10(np.sum(expected**2) / np.sum(error**2)) > 25
    assert any("range of input 'input' was guessed" in warning for warning in built.warnings)


def test_a_batch_norm_further_in_says_nothing_of_an_input():
    net = Net()
    first = net.batch_norm(net.input(1, 8))
    graph = import_model(net.model(net.Add(first, net.batch_norm(net.dense(net.input(1, 4), 8)))))
    assert [trained_spread(graph, x) is None for x in graph.inputs] == [False, True]


def test_running_statistics_do_not_set_equal_operations_apart():
    net = Net()
    x = net.input(1, 1)
    norms = [net.BatchNormalization(x, [1.0], [mean], [mean], [1.0], epsilon=0.0) for mean in (2.0, 3.0)]
    first, second = import_model(net.model(*norms)).outputs
    assert (first.running.mean, second.running.mean) == (2, 3)
    assert signature(first) == signature(second)
