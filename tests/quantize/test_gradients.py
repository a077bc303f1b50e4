from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from kpuc.quantize.calibrate import calibrate
from kpuc.quantize.gradients import gradients
from kpuc.toolchain.importer.load import import_model
from kpuc.toolchain.ir.graph import evaluate, values
from tests.support.graphs import Maker, graph_of, source
from tests.support.integer_programs import samples_of
from tests.support.random_networks import random_network


@settings(max_examples=30, derandomize=True)
@given(st.integers(0, 2**31))
def test_gradients_agree_with_finite_differences(seed):
    graph, make = import_model(random_network(seed, length=3)), Maker(seed)
    (x,) = graph.inputs
    point, direction = (make.normal(1, *x.shape).astype(float) for _ in range(2))
    seeds = [make.normal(1, *y.shape) for y in graph.outputs]
    gradient = dict(gradients(graph, dict(values(graph, [point])), seeds))[x]
    above, below = (evaluate(graph, [point + step * direction]) for step in (1e-3, -1e-3))
    slope = sum(((a - b) * each).sum() for a, b, each in zip(above, below, seeds, strict=True)) / 2e-3
    assert abs((gradient * direction).sum() - slope) <= 0.15 * np.linalg.norm(gradient) + 1e-3


def test_a_channel_is_as_sensitive_as_the_square_of_its_readers_weights():
    make, x = Maker(), source(1, 4, 16, 16)
    hidden = make.conv(x, 2)
    y = replace(make.conv(hidden, 1), weights=np.float32([1, 10]).reshape(1, 2, 1, 1))
    quiet, loud = calibrate(graph_of(y), samples_of(x, make.normal(4, *x.shape)))[hidden].sensitivity
    np.testing.assert_allclose(loud / quiet, 100, rtol=1e-4)
