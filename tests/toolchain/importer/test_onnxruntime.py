"""Files as onnxruntime's optimizer and its quantizer save them."""

from types import SimpleNamespace

import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

from kpuc.toolchain.importer.load import import_model
from kpuc.toolchain.importer.registry import operator_table
from kpuc.toolchain.ir.graph import evaluate
from kpuc.toolchain.ir.layers import KnownRange
from kpuc.toolchain.passes import simplify
from tests.support.graphs import QUOTES, kinds
from tests.support.importing import assert_imports_correctly
from tests.support.onnx_nets import Net, assert_close, random_inputs, run_onnxruntime

MICROSOFT = {"domain": "com.microsoft"}

CASES = {
    "FusedConv": lambda n, x: n.FusedConv(
        x,
        n.random(4, 4, 1, 1),
        n.random(4),
        x,
        activation="HardSigmoid",
        activation_params=[0.3, 0.4],
        **MICROSOFT,
    ),
    "FusedGemm": lambda n, x: n.FusedGemm(
        n.Flatten(x),
        n.random(3, 120),
        n.random(3),
        transB=1,
        activation="LeakyRelu",
        activation_alpha=0.3,
        **MICROSOFT,
    ),
    "FusedMatMul": lambda n, x: n.FusedMatMul(
        x, n.random(1, 4, 2, 5), transA=1, transB=1, alpha=0.5, **MICROSOFT
    ),
    "FusedMatMul across batches": lambda n, x: n.FusedMatMul(
        x, n.random(4, 5, 6, 2), transBatchA=1, **MICROSOFT
    ),
    "TransposeMatMul": lambda n, x: n.TransposeMatMul(x, x, transB=1, **MICROSOFT),
    "Gelu": lambda n, x: n.Gelu(x, **MICROSOFT),
    "BiasGelu": lambda n, x: n.BiasGelu(x, n.random(6), **MICROSOFT),
    "FastGelu": lambda n, x: n.FastGelu(x, n.random(6), **MICROSOFT),
    "QuickGelu": lambda n, x: n.QuickGelu(x, **MICROSOFT),
    "SkipLayerNormalization": lambda n, x: n.SkipLayerNormalization(
        n.Reshape(x, [1, 20, 6]), n.random(1, 20, 6), *n.random(3, 6), **MICROSOFT
    ),
    "SimplifiedLayerNormalization": lambda n, x: n.SimplifiedLayerNormalization(x, n.random(6), epsilon=0.1),
}


@pytest.mark.parametrize("name", CASES)
def test_fused_operators(name):
    net = Net()
    assert_imports_correctly(net.model(CASES[name](net, net.input(1, 4, 5, 6))))


def test_every_fused_operator_has_a_case():
    fused = (name for name, each in operator_table().items() if each.entry.__module__.endswith("onnxruntime"))
    assert {name.removeprefix("com.microsoft.") for name in fused} <= set(CASES)


def network():
    net = Net()
    x = net.conv(net.Pad(net.input(1, 3, 8, 8), [0, 0, 1, 1, 0, 0, 1, 1]), 8, pads=0)
    x = net.Mul(x, net.Sigmoid(x))
    a, b = net.Split(net.Clip(net.conv(x, 8), 0.0, 6.0), axis=1, outputs=2)
    x = net.Concat(net.Relu(net.Add(net.conv(a, 4), a)), b, axis=1)
    x = net.LeakyRelu(net.conv(net.MaxPool(x, kernel_shape=[2, 2]), 8), alpha=0.1)
    x = net.AveragePool(x, kernel_shape=[2, 2], strides=[2, 2])
    return net, net.Softmax(net.dense(net.Relu(net.dense(net.Flatten(x), 8)), 5))


def test_what_the_optimizer_saves(tmp_path):
    net, y = network()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(
        net.model(y).SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    saved = onnx.load(tmp_path / "fused.onnx")
    assert {"FusedConv", "FusedGemm"} <= {node.op_type for node in saved.graph.node}
    assert_imports_correctly(saved, like=net.model(y))


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_quantized_graph_is_its_float_twin_with_a_range_on_each_layer(tmp_path, form):
    net, y = network()
    inputs = random_inputs(net.model(y), samples=8)
    feeds = ({"input": x} for x in inputs[0])
    quantization.quantize_static(
        net.save(tmp_path / "float.onnx", y),
        path := tmp_path / "int8.onnx",
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType.QUInt8,
    )
    graph = simplify(import_model(path), QUOTES[True].target)
    assert_close(evaluate(graph, inputs), run_onnxruntime(net.model(y), inputs), 0.05)
    assert kinds(graph).replace(" KnownRange", "") == kinds(
        simplify(import_model(net.model(y)), QUOTES[True].target)
    )
    assert kinds(graph).count("KnownRange") == kinds(graph).count("Conv") + 1
    name = next(
        x.tensor for x in reversed(import_model(path).layers) if isinstance(x, KnownRange) and x.size == 8
    )
    assert isinstance(import_model(path, outputs=[name]).outputs[0], KnownRange)
