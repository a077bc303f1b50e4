from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kpuc.data.samples import Samples
from kpuc.quantize.convolution import Convolution, run_convolution
from kpuc.quantize.copies import run_copy
from kpuc.quantize.observe import Observer
from kpuc.quantize.sharing import Sharing
from kpuc.quantize.shortcuts import Shortcuts
from kpuc.quantize.streams import run_steps
from kpuc.toolchain.chip import PoolType
from kpuc.toolchain.importer.load import import_model
from kpuc.toolchain.ir.layers import Input
from kpuc.toolchain.lowering.lower import SPLITTINGS, Splitting
from kpuc.toolchain.passes import Context, lowered, simplify
from kpuc.toolchain.program.cells import Region
from kpuc.toolchain.program.kpu_steps import KpuConv, KpuCopy, KpuCurved, Upload
from kpuc.toolchain.target import Target
from tests.support.builds import build
from tests.support.graphs import QUOTES
from tests.support.onnx_nets import assert_close, random_inputs, run_onnxruntime
from tests.support.random_networks import random_network

SEEDS = st.integers(0, 2**31)


def some_cells(random, length):
    step = int(random.choice([1, 1, 2, 3, 4]))
    start = int(random.integers(length))
    return (
        range(start, int(random.integers(start, length)) + 1, step)
        if random.random() < 0.7
        else range(length)
    )


def random_convolution(random):
    """With some channels, taps and single weights at zero, and some cells left out."""
    channels, height, width = (int(each) for each in random.integers(1, [12, 20, 20]))
    depthwise = random.random() < 0.5
    kernel = 3 if depthwise or random.random() < 0.6 else 1
    outputs = channels if depthwise else int(random.integers(1, 8))
    weights = random.normal(size=(outputs, 1 if depthwise else channels, kernel, kernel)).astype(np.float32)
    for axes in (1, 2, 3):
        weights *= random.random(weights.shape[-axes:]) < random.choice([0.4, 1, 1])
    weights *= random.random((weights.shape[1], 1, 1)) < 0.8
    cells = Region(some_cells(random, height), some_cells(random, width))
    dims = channels, height, width
    return KpuConv(
        x=Upload(x=Input(name="x", dims=dims), dims=dims),
        depthwise=depthwise,
        pool=PoolType.NONE,
        weights=weights,
        bias=np.zeros(outputs, np.float32),
        channels=np.arange(outputs),
        computed=cells,
        valid=cells,
    )


@settings(max_examples=200)
@given(SEEDS)
def test_a_convolution_of_some_cells_is_that_of_all(seed):
    random = np.random.default_rng(seed)
    step = random_convolution(random)
    codes = random.integers(256, size=(int(random.integers(1, 5)), *step.x.shape), dtype=np.uint8)
    floats = codes - np.float32(100)
    expected = step.compute(floats)
    found = run_convolution(step, floats, 0, step.weights, lambda sums, _: sums)
    np.testing.assert_allclose(found, expected, atol=0.01)

    convolution = Convolution(step, step.weights)
    found = convolution.run(convolution.read(codes), lambda sums, _: (sums / 16 + 128).clip(0, 255), zero=100)
    np.testing.assert_allclose(found, (step.valid.of(expected) / 16 + 128).clip(0, 255), atol=1.01)


@pytest.mark.parametrize("splitting", [SPLITTINGS[0], Splitting(piece_lines=32, stripe_lines=40)])
@settings(max_examples=12)
@given(SEEDS)
def test_shortcuts_give_each_step_what_the_moves_would(splitting, seed):
    model = random_network(seed)
    graph = simplify(import_model(model), QUOTES[True].target)
    program = lowered(graph, Context(target=Target(version=4), coded_inputs=[True], splitting=splitting))
    inputs, plain, short = random_inputs(model), {}, {}

    def compute(results, step, operands):
        if isinstance(step, KpuCopy):
            results[step] = run_copy(step, *operands)
        else:
            results[step] = operands[0] if isinstance(step, Input) else step.compute(*operands)
        return (
            step.valid.of(results[step])
            if results is short and isinstance(step, KpuCurved)
            else results[step]
        )

    run_steps(program, inputs, partial(compute, plain))
    Shortcuts(program, lambda _, operands: operands).run(inputs, partial(compute, short))
    for step, result in short.items():
        np.testing.assert_allclose(result, plain[step], rtol=1e-4, atol=1e-4)
    assert_close([short[y] for y in program.outputs], run_onnxruntime(model, inputs))


def test_a_run_with_known_ends_observes_what_a_whole_one_does():
    graph = simplify(import_model(random_network(1)), QUOTES[True].target)
    program = lowered(graph, Context(target=Target(version=4), coded_inputs=[True]))
    (x,) = graph.inputs
    tensors = np.random.default_rng(0).normal(size=(12, *x.shape)).astype(np.float32)
    samples = Samples.load(tensors, build(random_network(1), version=4).samples.specs)

    def observed(samples, known=None):
        observer, counts = Observer(program, Sharing(program, ()), samples, fitting=3), []
        observer.run(counts.append, known)
        return observer, sum(counts)

    ends = observed(samples)[0].ends_without([1, 7])
    (whole, all_run), (short, few_run) = (observed(samples.without([1, 7]), each) for each in (None, ends))
    assert (all_run, few_run) == (10, 3)
    for step, seen in whole.observations.items():
        for name in ("lows", "highs", "kept", "mean"):
            np.testing.assert_allclose(
                getattr(short.observations[step], name), getattr(seen, name), atol=1e-4
            )
