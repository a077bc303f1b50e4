"""ONNX's own node tests, through compiled kmodel bytes."""

import warnings

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from kpuc import backend
from kpuc.toolchain.errors import DataError, OptionError, UserError
from kpuc.toolchain.importer.registry import operator_table
from tests.support.onnx_nets import Net, assert_close, random_inputs, run_onnxruntime

MOST_REFUSED_SHARE = 0.08


def is_in_scope(case):
    """Only operators that kpuc lists, on float32 data; integers and booleans may serve it."""
    graph = case.model.graph
    types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    return (
        "_expanded" not in case.name
        and all(node.op_type in operator_table() for node in graph.node)
        and types - {TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL} == {TensorProto.FLOAT}
    )


def test_each_onnx_node_test_passes_or_is_refused():
    with warnings.catch_warnings(action="ignore"):
        cases = list(filter(is_in_scope, collect_testcases(None)))
    refused, wrong = {}, []
    for case in cases:
        inputs, outputs = case.data_sets[0]
        try:
            found = backend.run_model(case.model, list(inputs))
        except UserError as error:
            refused[case.name] = error.cause
            continue
        for ours, theirs in zip(found, outputs, strict=True):
            theirs = numpy_helper.to_array(theirs) if isinstance(theirs, TensorProto) else theirs
            alike = (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            if not alike or not np.allclose(ours, theirs, case.rtol, case.atol, equal_nan=True):
                wrong.append(case.name)
    assert not wrong
    assert len(cases) - len(refused) >= 380
    assert len(refused) <= MOST_REFUSED_SHARE * len(cases), refused


@pytest.mark.parametrize("opset", [3, 6, 7])
@pytest.mark.parametrize(("swap_a", "swap_b"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_gemm_and_relu_at_old_opsets(opset, swap_a, swap_b):
    net = Net(opset)
    a, b, c = net.random(3, 4), net.random(4, 5), net.random(5)
    x, stored = (a.T if swap_a else a), (b.T if swap_b else b)
    old = {"broadcast": 1} if opset < 7 else {}
    y = net.Gemm(net.input(*x.shape), stored, c, alpha=0.5, beta=2.0, transA=swap_a, transB=swap_b, **old)
    y = net.Relu(y, **({"consumed_inputs": [0]} if opset < 6 else {}))
    assert_close(backend.run_model(net.model(y), x), [np.maximum(0.5 * a @ b + 2 * c, 0)])


@pytest.mark.parametrize("stated", ["batch", 1])
def test_any_batch_size(stated):
    net = Net()
    model = net.model(net.dense(net.Flatten(net.conv(net.input(stated, 2, 5, 5), 3)), 4, name="fc"))
    prepared = backend.prepare(model)
    for batch in (3, 1, 2):
        (x,) = random_inputs(model, samples=batch)
        assert_close([prepared.run({"input": x[:, 0]})["fc_out"]], [run_onnxruntime(model, [x])[0][:, 0]])


def test_a_bound_input_may_change_between_runs():
    net = Net()
    prepared = backend.prepare(net.model(net.Gather(net.input(4), net.input(2, dtype=np.int64))))
    x, indices = np.arange(4, dtype=np.float32), np.array([3, 0])
    assert prepared.run([x, indices])[0].tolist() == [3, 0]
    indices[0] = 2
    assert prepared.run([x, indices])[0].tolist() == [2, 0]


def test_run_node_gives_the_operator_s_own_type():
    x = np.array([1, 5], np.float32)
    (y,) = backend.run_node(helper.make_node("Less", ["a", "b"], ["y"]), [x, x[::-1]])
    assert (y.dtype, y.tolist()) == (np.bool_, [True, False])


@pytest.mark.parametrize(
    "inputs",
    [[], {"other": np.zeros((2, 3))}, np.zeros((3, 3)), np.zeros((2, 4)), np.full((2, 3), 2**24 + 1)],
)
def test_wrong_inputs_are_refused(inputs):
    net = Net()
    with pytest.raises(DataError):
        backend.run_model(net.model(net.Relu(net.input(2, 3))), inputs)


def test_only_the_cpu_is_a_device():
    assert backend.supports_device("CPU")
    assert not backend.supports_device("CUDA:0")
    net = Net()
    with pytest.raises(OptionError):
        backend.prepare(net.model(net.Relu(net.input(1))), "CUDA")
