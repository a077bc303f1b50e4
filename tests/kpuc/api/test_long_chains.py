"""benchmarks/chains.py has the times. These chains are longer than the stack is deep."""

import inspect
import sys

import pytest

from benchmarks.chains import build, chain, convolution, pointwise
from tests.support.builds import decibels
from tests.support.onnx_nets import random_inputs, run_onnxruntime

FRAMES = 150


@pytest.mark.parametrize(("link", "quantized"), [(convolution, True), (pointwise, False)])
def test_a_build_does_not_recurse_along_the_chain(link, quantized):
    build(chain(link, 6), quantized=quantized)  # Imports go deep.
    model, limit = chain(link, 2 * FRAMES), sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + FRAMES)
    try:
        built = build(model, quantized=quantized)
    finally:
        sys.setrecursionlimit(limit)
    inputs = [abs(x) % 1 for x in random_inputs(model)]
    (expected,), (found,) = run_onnxruntime(model, inputs), built.run(inputs[0][0])
    assert decibels(expected, found.reshape(expected.shape)) > (15 if quantized else 80)
