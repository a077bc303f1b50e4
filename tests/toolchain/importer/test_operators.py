"""Operators against onnxruntime, in the forms that ONNX's node tests leave out."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from onnx import TensorProto
from onnxruntime import quantization

from kpuc.toolchain.importer.load import import_model
from kpuc.toolchain.importer.operators.activations import CURVES
from kpuc.toolchain.ir.graph import evaluate
from kpuc.toolchain.ir.layers import Bilinear, Conv, Curve, KnownRange
from kpuc.toolchain.ir.moves import Nearest, Slice
from tests.support.importing import assert_imports_correctly
from tests.support.onnx_nets import Net, assert_close, random_inputs, run_onnxruntime

MAP = (1, 4, 5, 6)

# Each case has an opset, the input's shape, and the nodes.
CASES = {
    "softmax over flattened axes": (11, MAP, lambda n, x: n.Softmax(x, axis=1)),
    "log softmax over flattened axes": (9, MAP, lambda n, x: n.LogSoftmax(x, axis=2)),
    "log softmax with ties": (13, MAP, lambda n, x: n.LogSoftmax(n.Floor(x))),
    "clip by attributes": (9, MAP, lambda n, x: n.Clip(x, min=-0.5)),
    "clip to infinity": (13, MAP, lambda n, x: n.Clip(x, 0.1, math.inf)),
    "slice by attributes": (9, MAP, lambda n, x: n.Slice(x, starts=[1, -4], ends=[99, -1], axes=[1, 3])),
    "slice backwards": (13, MAP, lambda n, x: n.Slice(x, [-1, -99], [-(2**63), -99], [3, 1], [-2, -1])),
    "pad by attributes": (9, MAP, lambda n, x: n.Pad(x, pads=[0, 1, 2, 0, 0, 0, 1, 3], value=2.0)),
    "pad that crops": (13, MAP, lambda n, x: n.Pad(x, [0, 0, -1, 2, 0, -1, 1, -2], mode="edge")),
    "split by attribute": (11, MAP, lambda n, x: n.Split(x, axis=1, split=[1, 3], outputs=2)[1]),
    "squeeze by attribute": (11, MAP, lambda n, x: n.Unsqueeze(n.Squeeze(x, axes=[0]), axes=[-1, 1])),
    "upsample by attribute": (7, MAP, lambda n, x: n.Upsample(x, scales=[1.0, 1.0, 2.0, 3.0])),
    "upsample, linear": (9, MAP, lambda n, x: n.Upsample(x, [1.0, 1.0, 2.0, 1.5], mode="linear")),
    "resize of opset 10, shrinking": (10, MAP, lambda n, x: n.Resize(x, [1.0, 1.0, 0.6, 0.4])),
    "resize, channels last": (13, MAP, lambda n, x: n.Resize(x, None, [1.0, 2.0, 2.0, 1.0], mode="linear")),
    "resize, 1-D": (13, (1, 3, 7), lambda n, x: n.Resize(x, None, [1.0, 1.0, 2.0])),
    "many tiles": (13, MAP, lambda n, x: n.Tile(x, [1, 2, 1, 6])),
    "prelu by channel": (13, MAP, lambda n, x: n.PRelu(x, n.random(4, 1, 1))),
    "prelu by column": (13, (1, 4, 4, 4), lambda n, x: n.PRelu(x, n.random(4))),
    "whole powers": (13, MAP, lambda n, x: n.Add(n.Pow(x, 3.0), n.Pow(n.Add(x, 9.0), -2.0))),
    "power of zero": (13, MAP, lambda n, x: n.Pow(x, 0.0)),
    "high odd power": (13, MAP, lambda n, x: n.Pow(n.Tanh(x), 17.0)),
    "negative base": (13, MAP, lambda n, x: n.Pow(x, np.arange(6, dtype=np.float32))),
    "constant base": (13, MAP, lambda n, x: n.Pow(2.0, x)),
    "where guards a root": (13, MAP, lambda n, x: n.Where(n.Greater(x, 0.0), n.Mul(n.Sqrt(x), 2.0), x)),
    "where guards a division": (13, MAP, lambda n, x: n.Where(n.Less(x, 0.0), x, n.Div(x, n.Relu(x)))),
    "where guards an overflow": (13, MAP, lambda n, x: n.Where(n.Less(x, 0.0), n.Exp(n.Mul(x, 200.0)), x)),
    "masked softmax": (13, MAP, lambda n, x: n.Softmax(n.Where(np.arange(6) < 4, x, -math.inf))),
    "softmax after an added mask": (13, MAP, lambda n, x: n.Softmax(n.Add(x, [0, 0, 1, 0, -math.inf, 0]))),
    "cast to integers": (13, MAP, lambda n, x: n.Cast(n.Mul(x, 3.0), to=TensorProto.INT64)),
    "zero vector's norm": (13, MAP, lambda n, x: n.LpNormalization(n.Relu(x), axis=1)),
    "product of an odd count": (13, MAP, lambda n, x: n.ReduceProd(x, axes=[2], keepdims=0)),
    "1-D grouped conv": (13, (2, 4, 9), lambda n, x: n.Conv(x, n.random(6, 2, 3), group=2, strides=[2])),
    "1-D transposed conv": (13, (1, 4, 5), lambda n, x: n.ConvTranspose(x, n.random(4, 2, 3), strides=[2])),
    "weights on the left": (13, (2, 5, 3), lambda n, x: n.MatMul(n.random(4, 5), x)),
    "einsum of three": (
        13,
        (2, 3, 4),
        lambda n, x: n.Einsum(x, n.random(4, 5), x, equation="bij,jk,bil->lk"),
    ),
    "slices assigned": (
        13,
        (2, 5),
        lambda n, x: n.ScatterND(
            x, np.stack(np.meshgrid([0, 1], [1, 2, 4], indexing="ij"), -1), n.random(2, 3)
        ),
    ),
    "rows assigned out of order": (
        13,
        (4, 3),
        lambda n, x: n.ScatterND(n.random(5, 3), [[3], [0], [-1], [1]], x),
    ),
    "piece of a sequence": (13, MAP, lambda n, x: n.SequenceAt(n.SplitToSequence(x, 4, axis=3), -1)),
    "unbound axis": (13, MAP, lambda n, x: n.SequenceAt(n.SplitToSequence(x, axis=1, keepdims=0), 2)),
    "exact constant sizes": (
        13,
        (1, 49),
        lambda n, x: n.Reshape(x, n.Tile(n.Cast(n.Sqrt([49.0]), to=TensorProto.INT64), [2])),
    ),
    "clipped sizes stay whole": (13, (2, 6), lambda n, x: n.Mul(x, n.Cast(n.Div(n.Clip(9, 0, 7), 2), to=1))),
    "remainder": (13, MAP, lambda n, x: n.Mod(x, [0.3, -0.7, 1.0, 2.0, -0.1, 0.25], fmod=1)),
    "batch norm with computed statistics": (
        13,
        MAP,
        lambda n, x: n.BatchNormalization(
            x, *n.random(2, 4), *(n.ReduceMean(each, axes=[0, 2, 3], keepdims=0) for each in (x, n.Abs(x)))
        ),
    ),
    "image scaler": (8, MAP, lambda n, x: n.ImageScaler(x, scale=0.5, bias=[1.0, 2.0, 3.0, 4.0])),
    "constant without an entry": (14, (3, 3), lambda n, x: n.Mul(x, n.Trilu(n.random(3, 3)))),
    "constant through layers": (13, MAP, lambda n, x: n.Mul(x, n.Softmax(n.Transpose(n.random(6, 5))))),
}


@pytest.mark.parametrize("name", CASES)
def test_operator_matches_onnxruntime(name):
    opset, shape, nodes = CASES[name]
    net = Net(opset)
    assert_imports_correctly(net.model(nodes(net, net.input(*shape))))


@pytest.mark.parametrize("operator", [*sorted(CURVES.keys() - {"Swish", "Tan"}), "Gelu"])
def test_a_curve_is_one_layer_and_survives_extreme_values(operator):
    sizes = np.concatenate([[0, 0.5, 1, 1.5, 2.5], np.geomspace(1e-6, 80, 60), [1e3, 1e10, 1e30]])
    x = np.concatenate([sizes, -sizes[1:]]).astype(np.float32)[None]
    retired = (
        {"alpha": 0.5, "beta": 1.5} if operator in ("Affine", "ParametricSoftplus", "ScaledTanh") else {}
    )
    net = Net(8 if retired else 20)
    model = net.model(net.op(operator, net.input(x.size), **retired))
    graph = import_model(model)
    assert [type(layer) for layer in graph.layers[1:]] == [Curve]
    np.testing.assert_allclose(evaluate(graph, [x])[0], run_onnxruntime(model, [x])[0], rtol=1e-5, atol=1e-6)


def test_old_broadcasting_follows_the_axis():
    net = Net(6)
    bias = net.random(4)
    model = net.model(net.Add(net.input(1, 4, 4, 4), bias, broadcast=1, axis=1))
    (x,) = random_inputs(model)
    assert_close(evaluate(import_model(model), [x]), [x + bias[:, None, None]])


def pairs(low, high):
    return st.lists(st.integers(low, high), min_size=2, max_size=2)


@given(pairs(1, 4), pairs(1, 3), pairs(1, 2), pairs(0, 2), pairs(0, 2), pairs(0, 1), st.integers(1, 2))
def test_transposed_convolution(kernel, strides, dilations, before, after, extra, group):
    net = Net()
    y = net.ConvTranspose(
        net.input(1, 4, 5, 6),
        net.random(4, 3, *kernel),
        net.random(3 * group),
        strides=strides,
        dilations=dilations,
        pads=before + after,
        output_padding=[cells % stride for cells, stride in zip(extra, strides, strict=True)],
        group=group,
    )
    assert_imports_correctly(net.model(y))


def test_the_usual_doubling_needs_one_convolution_and_no_crop():
    net = Net()
    y = net.ConvTranspose(net.input(*MAP), net.random(4, 3, 4, 4), strides=[2, 2], pads=[1] * 4)
    layers = assert_imports_correctly(net.model(y)).layers
    assert [layer.weights.shape for layer in layers if isinstance(layer, Conv)] == [(12, 4, 3, 3)]
    assert not any(isinstance(layer, Slice) for layer in layers)


@given(st.booleans(), pairs(1, 4), pairs(1, 3), pairs(0, 2), st.booleans(), st.booleans(), pairs(4, 9))
def test_pools(average, kernel, strides, pads, ceil_mode, count_padding, size):
    assume(all(pad < length for pad, length in zip(pads, kernel, strict=True)))
    net = Net(22)
    operator, more = ("AveragePool", {"count_include_pad": count_padding}) if average else ("MaxPool", {})
    x = net.input(1, 2, *size)
    y = net.op(operator, x, kernel_shape=kernel, strides=strides, pads=pads * 2, ceil_mode=ceil_mode, **more)
    assert_imports_correctly(net.model(y))


@given(
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]),
    st.sampled_from(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    pairs(1, 30),
    pairs(2, 40),
)
def test_resize_on_every_grid(mode, grid, rounding, size, new_size):
    net = Net(19)
    attributes = {"mode": mode, "coordinate_transformation_mode": grid, "nearest_mode": rounding}
    y = net.Resize(net.input(1, 2, *size), None, None, [1, 2, *new_size], **attributes)
    assert_imports_correctly(net.model(y), tolerance=1e-4)


@pytest.mark.parametrize(
    ("mode", "grid", "kind"),
    [
        ("nearest", "half_pixel", Nearest),
        ("linear", "asymmetric", Bilinear),
        ("linear", "align_corners", Bilinear),
    ],
)
def test_resize_uses_the_runtime_layer_where_the_grids_agree(mode, grid, kind):
    net = Net()
    y = net.Resize(
        net.input(*MAP), None, [1.0, 1.0, 2.0, 2.0], mode=mode, coordinate_transformation_mode=grid
    )
    assert [type(layer) for layer in assert_imports_correctly(net.model(y)).layers[1:]] == [kind]


@pytest.mark.parametrize("factors", [(2.0, 2.0), (3.0, 4.0), (1.0, 2.0)])
def test_bilinear_by_whole_factors_ends_in_a_convolution(factors):
    net = Net()
    y = net.Resize(net.input(*MAP), None, [1.0, 1.0, *factors], mode="linear")
    assert assert_imports_correctly(net.model(y)).outputs[0].is_depthwise


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("operator", "gates", "attributes"),
    [
        ("RNN", 1, {}),
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {}),
        ("LSTM", 4, {"input_forget": 1, "clip": 0.7}),
    ],
)
@pytest.mark.parametrize("initial", ["none", "constant", "input"])
def test_recurrent_layers(operator, gates, attributes, direction, initial):
    net = Net(14)
    ways, size, states = 1 + (direction == "bidirectional"), 5, 1 + (operator == "LSTM")
    inputs = [net.input(4, 2, 3), net.random(ways, gates * size, 3), net.random(ways, gates * size, size)]
    inputs += [net.random(ways, 2 * gates * size), None]
    make = {"none": lambda *_: None, "constant": net.random, "input": net.input}[initial]
    inputs += [make(ways, 2, size) for _ in range(states)]
    inputs += [net.random(ways, 3 * size)] if operator == "LSTM" else []
    outputs = net.op(
        operator, *inputs, outputs=1 + states, hidden_size=size, direction=direction, **attributes
    )
    assert_imports_correctly(net.model(*outputs))


def test_a_quantize_pair_leaves_only_its_range():
    net = Net()
    grid = (0.02, np.uint8(100))
    model = net.model(net.DequantizeLinear(net.QuantizeLinear(net.input(*MAP), *grid), *grid))
    _, known = assert_imports_correctly(model, tolerance=0.006).layers
    assert isinstance(known, KnownRange)
    np.testing.assert_allclose([known.low, known.high], [[-2], [3.1]], rtol=1e-6)


def test_quantized_operators_and_moves_between_them():
    net = Net()
    before, after = (0.02, np.uint8(128)), (0.05, np.uint8(120))
    weights = (net.rng.integers(-99, 99, (3, 4, 3, 3), np.int8), [0.002, 0.003, 0.001], np.zeros(3, np.int8))
    x = net.QuantizeLinear(net.input(*MAP), *before)
    y = net.QLinearConv(x, *before, *weights, *after, np.array([9000, -9000, 0], np.int32))
    y = net.DequantizeLinear(net.Flatten(net.MaxPool(y, kernel_shape=[2, 2])), *after)
    assert_imports_correctly(net.model(y), tolerance=0.03)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_what_onnxruntime_quantizes(tmp_path, form):
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 8, 8), 4))
    x = net.Concat(net.Add(net.conv(x, 4), x), net.Mul(x, x), axis=1)
    model = net.model(net.dense(net.Flatten(net.GlobalAveragePool(x)), 5))
    inputs = random_inputs(model, samples=8)
    feeds = ({"input": x} for x in inputs[0])
    quantization.quantize_static(
        net.save(tmp_path / "float.onnx", model.graph.output[0].name),
        tmp_path / "int8.onnx",
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType.QUInt8,
        per_channel=True,
    )
    assert_imports_correctly(tmp_path / "int8.onnx", inputs, like=model, tolerance=0.03)
