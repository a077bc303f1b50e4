import numpy as np
import pytest

import kpuc
from tests.support.builds import decibels
from tests.support.onnx_nets import Net, run_onnxruntime


def noise(count, seed):
    return np.random.default_rng(seed).normal(size=(count, 1, 4, 12, 12)).astype(np.float32)


def results(model, dataset, samples):
    """The float outputs, and those of a build on the dataset."""
    (exact,) = run_onnxruntime(model, [samples])
    (found,) = kpuc.build(model, dataset[:, 0]).run(samples[:, 0])
    return exact, found.reshape(exact.shape)


@pytest.mark.parametrize("seed", range(3))
def test_a_few_extreme_samples_cost_the_typical_one_under_a_decibel(seed):
    net = Net(seed=seed)
    hidden = net.Relu(net.conv(net.Relu(net.conv(net.input(1, 4, 12, 12), 16)), 16))
    model = net.model(net.conv(hidden, 6))
    usual, fresh = noise(48, seed), noise(16, seed + 100)
    extreme = noise(3, seed + 200) * np.float32([8, 16, 40]).reshape(-1, 1, 1, 1, 1)
    clean, spoilt = (results(model, data, fresh) for data in (usual, np.concatenate([extreme, usual])))
    medians = [np.median(list(map(decibels, *pair))) for pair in (clean, spoilt)]
    assert medians[1] > medians[0] - 1 > 25


@pytest.mark.filterwarnings("ignore:the data saturates")  # In planes that nothing reads.
@pytest.mark.parametrize("kind", ["one feature", "score"])
def test_a_rare_true_peak_keeps_its_room(kind):
    """One sample in a hundred has a spot, for which one channel looks, or to which all respond."""
    net = Net()
    weights = net.random(8, 4, 1, 1)
    if kind == "one feature":
        weights[:, 0], weights[0] = 0, np.eye(4, dtype=np.float32)[0, :, None, None]
    else:
        weights[:, 0] = 1
    hidden = net.Relu(net.Conv(net.input(1, 4, 12, 12), weights))
    pick = np.full((1, 8, 1, 1), 1 / 8, np.float32) if kind == "score" else np.eye(8, dtype=np.float32)[:1]
    y = net.Conv(hidden, pick.reshape(1, 8, 1, 1), np.float32([-20 * (kind == "score")]))
    model = net.model(net.Sigmoid(y) if kind == "score" else y)
    data = noise(100, 0)
    data[37, 0, 0, 5, 5] = 30
    exact, found = results(model, data, data[37:38])
    assert exact.max() > 0.9
    assert found.max() == pytest.approx(exact.max(), rel=0.05)
