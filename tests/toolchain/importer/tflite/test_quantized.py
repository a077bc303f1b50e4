"""Quantized and hybrid TFLite files, from the file to the kmodel."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import kpuc
from kpuc.toolchain.importer.load import import_model
from kpuc.toolchain.importer.tflite.file import tflite_as_onnx
from kpuc.toolchain.ir.graph import evaluate
from kpuc.toolchain.ir.layers import KnownRange
from kpuc.toolchain.passes import simplify
from tests.support.builds import decibels
from tests.support.graphs import QUOTES, kinds
from tests.support.onnx_nets import Net
from tests.support.tflite_nets import RELU6, VALID, TfliteNet, run_litert
from tests.support.tflite_nets import options as o

PICTURES = np.random.default_rng(0).integers(0, 256, (4, 3, 16, 16), np.uint8)


def grid(low, high, dtype):
    scale = (high - low) / 255
    return {"dtype": dtype, "grid": (scale, round(-low / scale) + np.iinfo(dtype).min)}


def detector(dtype, *, float_ends=False):
    """A range on every tensor, as converters write it. Its input runs from -1 to 1."""
    net, wide = TfliteNet(), grid(-4, 4.4, dtype)
    x = net.input(1, 16, 16, 3, **{} if float_ends else grid(-1, 1, dtype))
    x = net.QUANTIZE(x, **grid(-1, 1, dtype)) if float_ends else x
    x = net.conv(net.PAD(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), 3, 8, stride=2, padding=VALID, **wide)
    x = net.MUL(x, net.LOGISTIC(x, **grid(0, 255 / 256, dtype)), **grid(-0.3, 3.2, dtype))
    a, b = (
        net.STRIDED_SLICE(x, [0, 0, 0, at], [1, 8, 8, at + 4], [1] * 4, o("StridedSlice")) for at in (0, 4)
    )
    a = net.ADD(net.conv(a, 4, 4, **grid(-2, 2, dtype)), a, o("Add"), **wide)
    x = net.CONCATENATION(a, net.QUANTIZE(b, **wide), o("Concatenation", axis=3))
    # The converter of uint8 files leaves ReLU6 to the range.
    x = net.conv(x, 8, 8, activation=RELU6 * (dtype == np.int8), **grid(0, 6, dtype))
    x = net.conv(net.RESIZE_NEAREST_NEIGHBOR(x, [16, 16]), 8, 4, **grid(-2.2, 2, dtype))
    return net, net.DEQUANTIZE(x, dtype=np.float32, grid=None) if float_ends else x


@pytest.mark.parametrize(("dtype", "float_ends"), [(np.int8, False), (np.uint8, False), (np.int8, True)])
def test_a_quantized_file_needs_no_flags(tmp_path, dtype, float_ends):
    net, y = detector(dtype, float_ends=float_ends)
    path = net.save(tmp_path / "net.tflite", y)
    built = kpuc.build(path)
    assert (built.format, built.warnings) == (3, [])
    codes = np.moveaxis(PICTURES, 1, -1).astype(int) + np.iinfo(dtype).min
    scale, zero = grid(-1, 1, dtype)["grid"]
    expected = [
        run_litert(path.read_bytes(), [x[None]])[0] for x in ((codes - zero) * scale if float_ends else codes)
    ]
    assert decibels(np.stack(expected), np.reshape(built.run(PICTURES)[0], (4, 1, 16, 16, 4))) > 22

    steps = [layer.grid.scale for layer in built.sidecar.layers if layer.grid is not None]
    for width in (6, 4.2):
        assert any(np.allclose(step, width / 255, rtol=0.005) for step in steps)


def test_ranges_stay_only_where_a_layer_of_the_kpu_ends():
    net, y = detector(np.int8)
    graph = simplify(import_model(tflite_as_onnx(net.file(y))), QUOTES[True].target)
    assert kinds(graph) == (
        "Transpose Conv Curve KnownRange Slice Conv KnownRange Binary KnownRange Slice Concat "
        "Conv Curve KnownRange Nearest Conv KnownRange Transpose"
    )
    silu = next(layer for layer in graph.layers if isinstance(layer, KnownRange))
    np.testing.assert_allclose([silu.low, silu.high], [[-0.3], [3.2]], atol=0.01)


@pytest.mark.parametrize(
    ("flags", "mean", "std"),
    [
        ({}, 127.5, 127.5),
        ({"mean": 128, "std": 1}, 127.5, 127.5),
        ({"mean": 120, "std": 140}, 120, 140),
    ],
)
def test_flags_speak_of_real_values_unless_they_spell_the_codes(tmp_path, flags, mean, std):
    net = TfliteNet()
    x = net.input(1, 4, 4, 3, **grid(-1, 1, np.int8))
    path = net.save(tmp_path / "net.tflite", net.conv(x, 3, 2, **grid(-4, 4, np.int8)))
    steps = kpuc.build(path, **flags).sidecar.inputs[0].spec.preprocessing
    assert [*steps.mean, *steps.std] == pytest.approx([mean, std], abs=0.5)


def test_a_signed_onnx_input_takes_the_cameras_levels_too():
    net = Net()
    x = net.DequantizeLinear(net.input(1, 3, 16, 16, dtype=np.int8), 0.01, np.int8(-3))
    built = kpuc.build(model := net.model(net.conv(x, 4)))
    expected = evaluate(import_model(model), [PICTURES[:, None].astype(np.float32) - 128])[0]
    assert built.format == 3
    assert decibels(expected, built.run(PICTURES)[0].reshape(expected.shape)) > 25


@pytest.mark.parametrize("float_ends", [False, True])
def test_a_quantized_vector_is_calibrated_within_its_range(tmp_path, float_ends):
    net, readings = TfliteNet(), grid(-300, 500, np.int8)
    x = net.QUANTIZE(net.input(1, 256), **readings) if float_ends else net.input(1, 256, **readings)
    y = net.FULLY_CONNECTED(x, *net.weights(x, 256, 256), o("FullyConnected"), **grid(-700, 700, np.int8))
    path, codes = net.save(tmp_path / "net.tflite", y), net.rng.integers(-128, 128, (1, 256))
    given = (
        np.float32((codes - readings["grid"][1]) * readings["grid"][0])
        if float_ends
        else codes.astype(np.int8)
    )
    (expected,) = run_litert(path.read_bytes(), [given])
    assert decibels(expected, kpuc.build(path).run(given)[0].reshape(1, 256)) > 28


@pytest.mark.parametrize("kind", ["int8", "int8 under the unsigned type", "int4"])
def test_hybrid_weights(kind):
    net = TfliteNet()
    codes = net.rng.integers(-7, 8, (6, 32), np.int8)
    weights = net.constant(codes.view(np.uint8) if "unsigned" in kind else codes, grid=(0.1, 0))
    if kind == "int4":
        net.graph.tensors[-1].type = schema.TensorType.INT4
        nibbles = codes.view(np.uint8).ravel() & 15
        net.model.buffers[-1].data = nibbles[::2] | nibbles[1::2] << 4
    y = net.FULLY_CONNECTED(net.input(1, 32), weights, net.random(6), o("FullyConnected"))
    data, inputs = net.file(y), net.random_inputs()
    found = evaluate(import_model(tflite_as_onnx(data)), [inputs[0][None]])[0][0]
    assert decibels(run_litert(data, inputs)[0], found) > 35
