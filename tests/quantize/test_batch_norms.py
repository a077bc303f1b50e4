import numpy as np
import pytest

import kpuc
from kpuc.quantize.batch_norms import fit_inputs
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


def line_conv(net, x):
    return net.Conv(x, net.random(16, 6, 3, scale=0.3))


def rectified(net, x):
    """As after training on input near 60, every unit is sometimes active."""
    weights = net.random(24, 64, scale=0.3)
    return net.Relu(net.Gemm(x, weights, -real_input((1, 24), 1, 60, 10).mean(0) @ weights))


# The input's shape, its axis of features, and the layers before the batch norm.
FRONTS = {
    "none": ((1, 24), 1, lambda net, x: x),
    "dense": ((1, 24), 1, lambda net, x: net.dense(x, 64)),
    "narrow dense": ((1, 64), 1, lambda net, x: net.dense(x, 24)),
    "dense and relu": ((1, 24), 1, rectified),
    "conv": ((1, 6, 20), 1, line_conv),
    "channels last": ((1, 20, 6), 2, lambda net, x: line_conv(net, net.Transpose(x, perm=(0, 2, 1)))),
}


def trained(front, offset, scale):
    shape, axis, layers = FRONTS[front]
    net, real = Net(), real_input(shape, axis, offset, scale)
    y = net.Flatten(trained_norm(net, layers(net, net.input(*shape)), real))
    return net.model(net.dense(net.Relu(net.dense(y, 128)), 64)), real


@pytest.mark.parametrize(("offset", "scale"), [(300, 20), (-0.05, 0.01)])
@pytest.mark.parametrize("front", ["none", "dense", "conv", "channels last"])
def test_each_feature_is_found_where_the_batch_norm_determines_it(front, offset, scale):
    model, real = trained(front, offset, scale)
    graph = import_model(model)
    ((offsets, scales),) = fit_inputs(graph, graph.inputs).values()
    assert np.abs((offsets - real.mean(0)) / real.std(0)).max() < 0.5
    assert np.abs(np.log2(scales / real.std(0))).mean() < 0.4


@pytest.mark.parametrize("front", FRONTS)
def test_a_build_without_a_dataset_suits_input_far_from_standard_normal(front):
    model, real = trained(front, 60, 10)
    built = kpuc.build(model)
    (expected,) = run_onnxruntime(model, [real[:40]])
    error = built.run(real[:40])[0].reshape(expected.shape) - expected
    # A narrow layer hides part of each feature's offset.
    assert 10 * np.log10(np.sum(expected**2) / np.sum(error**2)) > (12 if front == "narrow dense" else 25)
    assert any("range of input 'input' was guessed" in warning for warning in built.warnings)


def test_joined_inputs_are_fitted_together_and_others_left_alone():
    net = Net()
    real = [real_input((1, 4), 1, offset, scale) for offset, scale in ((90, 5), (-20, 2))]
    y = trained_norm(net, net.dense(net.Concat(net.input(1, 4), net.input(1, 4), axis=1), 32), *real)
    graph = import_model(net.model(net.batch_norm(net.Add(y, net.input(1, 32)))))
    fitted = fit_inputs(graph, graph.inputs)
    assert list(fitted) == list(graph.inputs[:2])
    for (offsets, _), samples in zip(fitted.values(), real, strict=True):
        np.testing.assert_allclose(offsets, samples.mean(0), atol=1)
    assert not fit_inputs(graph, graph.inputs[1:])


def test_input_stays_standard_normal_if_it_cannot_be_fitted():
    net = Net()
    graph = import_model(net.model(net.batch_norm(net.dense(net.Log(net.input(1, 4)), 8))))
    ((offsets, scales),) = fit_inputs(graph, graph.inputs).values()
    assert (offsets == 0).all()
    assert (scales == 1).all()


def test_running_statistics_do_not_set_equal_operations_apart():
    net = Net()
    x = net.input(1, 1)
    norms = [net.BatchNormalization(x, [1.0], [mean], [mean], [1.0], epsilon=0.0) for mean in (2.0, 3.0)]
    first, second = import_model(net.model(*norms)).outputs
    assert (first.running.mean, second.running.mean) == (2, 3)
    assert signature(first) == signature(second)
