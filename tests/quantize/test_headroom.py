from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kpuc
from kpuc.quantize.extremes import answers_are_rare
from kpuc.quantize.headroom import with_equal_room
from kpuc.toolchain.ir.parts import Part
from tests.support.onnx_nets import Net


@given(st.integers(0, 2**31), st.floats(1.15, 1.5), st.sampled_from([0.0, -np.inf]))
def test_equal_room_costs_the_noise_of_its_margin(seed, margin, least):
    high, importance = np.random.default_rng(seed).uniform(0.1, 5, (2, 12))
    evidence = SimpleNamespace(importance=importance, limits=(least, np.inf))
    lower, higher = with_equal_room(0 * high, high, evidence, margin)
    assert importance @ (higher - lower) ** 2 == pytest.approx(margin**2 * importance @ high**2)
    assert higher - high == pytest.approx(higher[0] - high[0])
    assert lower == pytest.approx(np.maximum(high - higher, least))


@pytest.mark.parametrize(("answers", "rare"), [(0, False), (2, True), (12, False)])
def test_an_answer_is_rare_whatever_shares_its_output(answers, rare):
    outputs = [[np.array([[100.0, 200.0, index < answers]])] for index in range(48)]
    assert answers_are_rare([[Part("box", np.arange(2)), Part("score", np.array([2]))]], outputs) == rare


def test_the_accuracy_goal_follows_a_rare_answer_past_the_strongest_seen():
    """The other output is the difference of nearly equal channels, so the score's rounding hardly matters."""
    net = Net()
    x = net.input(1, 3, 16, 16)
    redness = np.tile(np.float32([1, -1, 0])[:, None, None], (8, 1, 1, 1))
    score = net.Conv(net.Relu(net.Conv(x, redness)), np.full((1, 8, 1, 1), 1 / 8, np.float32))
    twins = net.Relu(net.Conv(x, np.abs(net.random(1, 3, 3, 3)) + net.random(2, 3, 3, 3, scale=0.002)))
    model = net.model(score, net.Conv(twins, np.float32([1, -1]).reshape(1, 2, 1, 1)))
    pictures = np.random.default_rng(0).integers(256, size=(49, 1, 16, 16), dtype=np.uint8).repeat(3, axis=1)
    pictures[[7, 30], :2, 5, 5] = 100, 0
    pictures[48, :2, 5, 5] = 130, 0
    found = kpuc.build(model, pictures[:48], goal="accuracy").run(pictures[48:])[0]
    assert found.max() == pytest.approx(130 / 255, abs=0.01)
