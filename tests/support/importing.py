"""Checks an imported model against onnxruntime."""

import numpy as np

from kpuc.toolchain.importer.load import import_model
from kpuc.toolchain.ir.graph import evaluate
from tests.support.onnx_nets import assert_close, random_inputs, run_onnxruntime


def assert_imports_correctly(model, inputs=None, *, like=None, tolerance=1e-5, **options):
    """`like` is the model that onnxruntime runs, where it cannot run the imported one. Returns the graph."""
    like = model if like is None else like
    inputs = random_inputs(like, samples=2) if inputs is None else inputs
    graph = import_model(model, **options)
    found = evaluate(graph, [x.astype(np.float32) for x in inputs])
    assert all(y.dtype == np.float32 for y in found)
    assert_close(found, run_onnxruntime(like, inputs), tolerance)
    return graph
