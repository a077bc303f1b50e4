"""Builds small ONNX models, and checks every stage against something independent."""

import numpy as np

from kpuc.data.samples import Samples
from kpuc.driver.compile import compile_graph
from kpuc.driver.options import BuildOptions
from kpuc.emitters.kmodel.regions import input_regions
from kpuc.simulator.simulate import Simulator
from kpuc.toolchain.importer.load import import_model
from kpuc.toolchain.ir.graph import evaluate
from tests.support.onnx_nets import assert_close, random_inputs, run_onnxruntime


def build(model, inputs=None, **options):
    inputs = inputs or random_inputs(model, samples=4)
    return compile_graph(
        import_model(model), BuildOptions(**options), lambda specs: Samples.load(inputs, specs)
    )


def checked_build(model, *, inputs=None, least_db=22, **options):
    """The program equals onnxruntime, and the file equals the program whatever the memories held."""
    built = build(model, inputs or random_inputs(model, samples=6), **options)
    board = built.samples.batch(range(2))
    notes = built.sidecar.inputs
    tensors = [n.spec.from_planar(x) if n.spec.coded else x for n, x in zip(notes, board, strict=True)]
    expected = evaluate(built.program, board)
    theirs = run_onnxruntime(model, [np.ascontiguousarray(x) for x in tensors])
    if built.sidecar.joined:
        theirs = [np.hstack([y.reshape(len(y), -1) for y in theirs]).reshape(expected[0].shape)]
    assert_close(expected, theirs)
    found, again = (simulate(built, board, noise_seed=seed) for seed in (1, 2))
    for ours, other, exact in zip(found, again, expected, strict=True):
        np.testing.assert_array_equal(ours, other)
        assert decibels(exact, ours.reshape(exact.shape)) >= least_db
    return built


def simulate(built, board, **options):
    arrays = []
    for note, x in zip(built.sidecar.inputs, board, strict=True):
        if note.grid is not None:
            scale, zero = (np.reshape(part, (-1, 1, 1)) for part in (note.grid.scale, note.grid.zero))
            x = np.rint(x / scale + zero).clip(0, 255).astype(np.uint8)
        arrays.append(x)
    simulator = Simulator(built.data, **options)
    shapes = [region.shape for region in input_regions(simulator.model)]
    return simulator.run([x.reshape(len(x), *shape) for x, shape in zip(arrays, shapes, strict=True)])


def decibels(exact, found):
    noise = np.square(exact - found, dtype=float).sum()
    return 10 * np.log10((np.square(exact, dtype=float).sum() + 1e-12) / (noise + 1e-20))


def steps(built, kind):
    return [step for step in built.program.layers if isinstance(step, kind)]
