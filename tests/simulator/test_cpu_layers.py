"""The firmware's CPU layers, faults included, against values worked out by hand or by onnxruntime."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from kpuc.emitters.kmodel import v3, v4
from kpuc.emitters.kmodel.file import write_kmodel
from kpuc.emitters.kmodel.nnil import Control, assemble
from kpuc.emitters.kmodel.ranges import Memory
from kpuc.emitters.kmodel.regions import access
from kpuc.simulator.simulate import Simulator
from tests.support.kmodels import codes, floats, identity_layer, v3_model, v4_model

OUT = 4096
NAN, INF = float("nan"), float("inf")
IO = {"source": 0, "out": OUT}


@pytest.fixture(params=["cpu", "reference"])
def backend(request):
    return request.param


def u8(*values):
    return np.array(values, np.uint8)


def f32(*values):
    return np.array(values, np.float32)


def run_v3(layers, x, backend):
    """A v3 file must start with a KPU or a dense layer. This one copies `x` to address 0."""
    if x.dtype == np.uint8:
        first, x = v3.KpuConv(flags=v3.MAIN_MEM_OUT, kpu=identity_layer((1, 8, 8))), np.resize(x, 64)
    else:
        sizes = {"in_channels": x.size, "out_channels": x.size}
        first = v3.FullyConnected(source=2048, out=0, **sizes, weights=np.eye(x.size), bias=np.zeros(x.size))
    return Simulator(write_kmodel(v3_model([first, *layers])), backend, noise_seed=0).run([x])[0][0]


def run_v4(layer, x, backend, variant="device", **fields):
    place = (codes if x.dtype == np.uint8 else floats)(0, x.size)
    data = write_kmodel(v4_model([layer], [(place, (x.size,))], **fields))
    twice = Simulator(data, backend, variant=variant, noise_seed=0).run([np.stack([x, x])])[0]
    np.testing.assert_array_equal(twice[0], twice[1])
    return twice[0]


def v3_pool(kind, **fields):
    sizes = {
        "in_w": 3,
        "in_h": 2,
        "in_c": 1,
        "out_w": 2,
        "out_h": 1,
        "out_c": 1,
        "kernel_w": 2,
        "kernel_h": 2,
    }
    return kind(**IO, **sizes, stride_w=2, stride_h=1, pad_w=1, pad_h=0, **fields)


def quantized_add(**fields):
    plain = {"a_offset": 0, "a_mul": 1, "a_shift": 0, "b_offset": 0, "b_mul": 1, "b_shift": 0}
    return v3.QuantizedAdd(a=0, b=3, out=OUT, count=3, out_mul=1, out_offset=100, **plain | fields)


RESIZE = {"in_w": 3, "in_h": 1, "c": 1, "out_w": 5, "out_h": 1, "align_corners": 1}
DENSE = {"in_channels": 2, "out_channels": 3, "weights": f32(1, 1, -1, 0, 4, 2), "bias": f32(0.5, 0, 0)}
V3_CASES = [
    (v3.Add(a=0, b=8, out=OUT, count=2), f32(1, 2, 3, 5), [4, 7]),
    # -5 / 4 gives -3, and 6 / 4 gives 2.
    (quantized_add(a_offset=-10, out_shift=2), u8(5, 16, 3, 0, 0, 0), [97, 102, 98]),
    (quantized_add(a_shift=1, b_shift=1, out_shift=0), u8(1, 3, 255, 1, 0, 255), [101, 101, 255]),
    (quantized_add(a_shift=1, b_shift=2, out_shift=0), u8(1, 3, 0, 3, 4, 0), [100, 102, 100]),
    (v3.GlobalAveragePool2D(**IO, kernel_size=3, channels=2), f32(1e8, 1, -1e8, 1, 2, 6), [0, 3]),
    (v3_pool(v3.QuantizedMaxPool2D), u8(1, 2, 9, 4, 5, 6), [4, 9]),
    (v3_pool(v3.AveragePool2D, act=1), f32(-1, 2, 9, -4, 5, 6), [-2.5, 5.5]),
    (v3.Quantize(**IO, count=4, scale=0.5, bias=-1), f32(-0.75, 0.25, -9, 900), [1, 3, 0, 255]),
    (v3.Dequantize(**IO, count=2, scale=0.5, bias=-1), u8(0, 5), [-1, 1.5]),
    (v3.Requantize(**IO, count=2, table=np.arange(256)[::-1]), u8(0, 5), [255, 250]),
    (v3.L2Normalization(**IO, channels=2), f32(3, -4), [0.6, -0.8]),
    (v3.L2Normalization(**IO, channels=1), f32(1e-7), [0.01]),
    (v3.Softmax(**IO, channels=2), f32(500, 500), [0.5, 0.5]),
    (v3.Softmax(**IO, channels=2), f32(-200, -200), [NAN, NAN]),
    (v3.Logistic(**IO, channels=3), f32(0, -200, np.log(3)), [0.5, 0, 0.75]),
    (v3.Concat(out=OUT, parts=((8, 4), (0, 8))), f32(1, 2, 3), [3, 1, 2]),
    (v3.QuantizedConcat(out=OUT, parts=((2, 1), (0, 2)) * 20), u8(1, 2, 3), [3, 1, 2] * 20),
    (v3.FullyConnected(**IO, **DENSE), f32(1, 2), [3.5, -1, 8]),
    (v3.FullyConnected(**IO, **DENSE, act=v3.Act.RELU6), f32(1, 2), [3.5, 0, 6]),
    (v3.TensorflowFlatten(**IO, w=3, h=1, c=2), f32(1, 2, 3, 4, 5, 6), [1, 4, 2, 5, 3, 6]),
    (v3.ResizeNearest(**IO, **RESIZE), f32(1, 2, 3), [1, 1, 2, 2, 3]),
    (v3.QuantizedResizeNearest(**IO, **RESIZE), u8(1, 2, 3), [1, 1, 2, 2, 3]),
    (
        v3.ChannelwiseDequantize(**IO, channels=2, channel_size=1, scale_bias=f32(2, 1, 3, 0)),
        u8(1, 2),
        [3, 6],
    ),
    (v3.KpuRemovePadding(**IO, channels=3), np.arange(64, dtype=np.uint8), [0, 16, 32]),
]


@pytest.mark.parametrize(("layer", "x", "expected"), V3_CASES, ids=[case[0].NAME for case in V3_CASES])
def test_v3(backend, layer, x, expected):
    np.testing.assert_allclose(run_v3([layer], x, backend), expected, rtol=1e-6)


def test_v3_add_padding_keeps_the_other_pixels(backend):
    layers = [
        v3.KpuUpload(source=0, kpu_out=50, w=4, h=4, c=2),
        v3.KpuAddPadding(source=40, kpu_out=50, channels=2),
        v3.KpuConv(flags=v3.MAIN_MEM_OUT, out=OUT, kpu=identity_layer((2, 4, 4), source_line=50)),
    ]
    expected = [40, *range(1, 16), 41, *range(17, 32)]
    assert run_v3(layers, np.arange(64, dtype=np.uint8), backend).tolist() == expected


def io(source, out, in_count, out_count=None):
    return {"source": source(0, in_count), "out": out(OUT, out_count or in_count)}


def row(kind, width, out_width, **fields):
    return io(kind, kind, width, out_width) | {"in_shape": (1, 1, 1, width)} | fields


def binary(kind, place, op, **fields):
    a, b = place(0, 2), place(place(0, 2).size, 2)
    shapes = {"a_shape": (1, 1, 2, 1), "b_shape": (1, 1, 1, 2), "out_shape": (1, 1, 2, 2)}
    return kind(a=a, b=b, out=place(OUT, 4), op=op, **shapes, **fields)


def quantized_binary(op, out_shift):
    scales = {"a_offset": -10, "a_mul": 2, "a_shift": 1, "b_offset": 0, "b_mul": 1, "b_shift": 0}
    return binary(v4.QuantizedBinary, codes, op, **scales, out_offset=100, out_mul=1, out_shift=out_shift)


def product(place):
    return {"a": place(0, 2), "b": place(place(0, 2).size, 4), "out": place(OUT, 2)} | {
        "a_rows": 1,
        "a_cols": 2,
        "b_cols": 2,
    }


def bilinear(kind, align_corners):
    mode = v4.ResizeMode.BILINEAR
    return v4.ResizeImage(**row(kind, 2, 4), out_h=1, out_w=4, mode=mode, align_corners=align_corners)


HALVED = {"out_mul": 1, "out_shift": 1, "out_offset": 10}
PAIRS = {"kh": 1, "kw": 2}
LAST = {"in_shape": (1, 1, 2, 2)} | PAIRS
NO_PAD = ((0, 0),) * 3
CLIPPED_SQUARE = [
    Control.INPUT,
    Control.DUP,
    v4.BinaryOp.MUL,
    Control.ONE,
    5.0,
    Control.CLAMP,
    Control.RETURN,
]
V4_CASES = [
    (binary(v4.Binary, floats, v4.BinaryOp.SUB, act=(-9, 8)), f32(1, 12, 3, 5), [-2, -4, 8, 7]),
    (binary(v4.Binary, floats, v4.BinaryOp.DIV, act=(-INF, INF)), f32(0, 1, 0, 2), [NAN, 0, INF, 0.5]),
    (quantized_binary(v4.BinaryOp.ADD, 1), u8(5, 11, 0, 2), [98, 99, 101, 102]),
    (quantized_binary(v4.BinaryOp.DIV, 0), u8(3, 17, 2, 4), [97, 99, 104, 102]),
    (v4.Unary(**io(floats, floats, 3), op=v4.UnaryOp.RSQRT), f32(4, 0, -1), [0.5, INF, NAN]),
    (v4.NnilUnaryMethod(**io(floats, floats, 3), code=assemble(CLIPPED_SQUARE)), f32(0, 2, 3), [1, 4, 5]),
    (v4.Dequantize(**io(codes, floats, 2), zero_point=3, scale=4), u8(1, 7), [-0.5, 1]),
    (v4.MatMul(**product(floats), bias=f32(1, 0), act=(0, 15)), f32(1, 2, 3, 4, 5, 6), [14, 15]),
    (
        v4.QuantizedMatMul(**product(codes), a_offset=-2, b_offset=-1, **HALVED, bias=np.array([1, 0])),
        u8(1, 2, 3, 4, 5, 6),
        [10, 9],
    ),
    (
        v4.QuantizedConv2D(
            **row(codes, 2, 2, pad_w=(1, 0), out_channels=1, in_offset=-1, w_offset=-2),
            **PAIRS | HALVED | {"bias": np.array([1]), "weights": u8(9, 1)},
        ),
        u8(3, 5),
        [10, 16],
    ),
    (
        v4.Conv2DTranspose(
            **row(floats, 2, 3, out_shape=(1, 1, 1, 3)), **PAIRS, weights=f32(1, 10), bias=f32(1000)
        ),
        f32(1, 2),
        [1, 12, 20],
    ),
    (v4.Reduce(**row(floats, 2, 1), op=v4.ReduceOp.MEAN, out_shape=(1,) * 4, init=1), f32(2, 4), [3.5]),
    (v4.Reduce(**row(floats, 2, 1), op=v4.ReduceOp.MIN, out_shape=(1,) * 4, init=9), f32(2, 4), [2]),
    (
        v4.ReduceWindow2D(**row(floats, 2, 2, pad_w=(0, 1)), **PAIRS, op=v4.ReduceOp.MEAN, init=0),
        f32(2, 4),
        [3, 4],
    ),
    (
        v4.Softmax(**io(floats, floats, 4), inner_size=2, outer_size=2, beta=2),
        f32(-200, -200, 0, np.log(3)),
        [0.5, 0.5, 0.1, 0.9],
    ),
    (
        v4.Concat(
            out=codes(OUT, 6), inner_size=1, outer_size=2, sources=(codes(4, 2), codes(0, 4)), dims=(1, 2)
        ),
        u8(1, 2, 3, 4, 5, 6),
        [5, 1, 2, 6, 3, 4],
    ),
    (v4.Pad(**row(codes, 3, 4), pads=(*NO_PAD, (-1, 2)), value=b"\7abc"), u8(1, 2, 3), [2, 3, 7, 7]),
    (
        v4.Transpose(**io(codes, codes, 6), in_shape=(1, 2, 3, 1), perm=(0, 2, 3, 1)),
        u8(1, 2, 3, 4, 5, 6),
        [1, 4, 2, 5, 3, 6],
    ),
    (
        v4.StridedSlice(**row(codes, 5, 3), begin=(0, 0, 0, 4), end=(1, 1, 1, -1), strides=(1, 1, 1, -2)),
        u8(1, 2, 3, 4, 5),
        [5, 3, 1],
    ),
    (v4.MemoryCopy(**io(codes, codes, 7)), u8(1, 2, 3, 4, 5, 6, 7), [1, 2, 3, 4]),
    (v4.ResizeImage(**row(codes, 2, 3), out_h=1, out_w=3, mode=v4.ResizeMode.NEAREST), u8(1, 2), [1, 1, 2]),
    (bilinear(codes, 0), u8(0, 3), [0, 1, 3, 3]),
    (bilinear(floats, 1), f32(0, 3), [0, 1, 2, 3]),
    (
        v4.CpuConv2D(
            **io(floats, floats, 4, 1), **LAST, out_channels=1, weights=f32(1, 10, 100, 1000), bias=f32(1)
        ),
        f32(1, 2, 3, 4),
        [4322],
    ),
    (
        v4.CpuDepthwiseConv2D(
            **io(floats, floats, 4, 2), **LAST, weights=f32(1, 10, 100, 1000), bias=f32(0, 1)
        ),
        f32(1, 2, 3, 4),
        [31, 4201],
    ),
    (
        v4.CpuReduceWindow2D(**io(floats, floats, 4, 2), **LAST, op=v4.ReduceOp.MAX, init=0),
        f32(5, 2, 3, 4),
        [5, 4],
    ),
    (
        v4.CpuQuantizedConv2D(
            **io(codes, codes, 4, 1) | LAST | HALVED | {"in_offset": 1, "w_offset": 2, "out_channels": 1},
            weights=u8(3, 4, 5, 6),
            bias=np.array([0]),
        ),
        u8(1, 2, 3, 4),
        [20],
    ),
    (
        v4.CpuQuantizedDepthwiseConv2D(
            **io(codes, codes, 4, 2) | LAST | HALVED | {"in_offset": 1, "w_offset": 2},
            weights=u8(3, 4, 5, 6),
            bias=np.array([0, 0]),
        ),
        u8(1, 2, 3, 4),
        [12, 18],
    ),
]


@pytest.mark.parametrize(("layer", "x", "expected"), V4_CASES, ids=[case[0].NAME for case in V4_CASES])
def test_v4(backend, layer, x, expected):
    np.testing.assert_allclose(run_v4(layer, x, backend), expected, rtol=1e-6)


def test_v4_reads_its_constant_pool(backend):
    layer = v4.TableLookup1D(**io(codes, codes, 2), table=codes(8, 256, Memory.CONSTANTS))
    assert run_v4(layer, u8(0, 5), backend, constants=bytes(8) + bytes(range(255, -1, -1))).tolist() == [
        255,
        250,
    ]


@pytest.mark.parametrize(("variant", "expected"), [("device", [0, 2, 2, 4, 5]), ("pc", [1, 2, 3, 4, 5])])
def test_v4_quantize_ties(backend, variant, expected):
    layer = v4.Quantize(**io(floats, codes, 5), zero_point=0, scale=0.5)
    assert run_v4(layer, f32(1, 3, 5, 7, 9), backend, variant).tolist() == expected


def test_only_the_pc_dequantizes_the_zero_point_to_zero(backend):
    layer = v4.Dequantize(**io(codes, floats, 1), zero_point=77, scale=3)
    assert run_v4(layer, u8(77), backend, "pc") == 0
    assert 0 < abs(run_v4(layer, u8(77), backend)) < 1e-6


@pytest.mark.parametrize("transposed", [False, True])
def test_v4_convolutions_equal_onnxruntime(backend, transposed):
    rng = np.random.default_rng(0)
    x, weights = (rng.normal(size=shape).astype(np.float32) for shape in ((2, 4, 7, 9), (6, 2, 3, 2)))
    stored = weights.reshape(2, 3, 2, 3, 2).swapaxes(1, 2).reshape(4, 3, 3, 2) if transposed else weights
    attributes = {"group": 2, "strides": (2, 3), "dilations": (1, 2), "pads": (1, 0, 2, 1)}
    node = helper.make_node("ConvTranspose" if transposed else "Conv", ["x", "w"], ["y"], **attributes)
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy"]
    graph = helper.make_graph([node], "conv", *ports, [numpy_helper.from_array(stored, "w")])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})

    fields = io(floats, floats, x.size, expected.size) | {"in_shape": x.shape, "groups": 2, "kh": 3, "kw": 2}
    fields |= {"stride_h": 2, "stride_w": 3, "dilation_w": 2, "pad_h": (1, 2), "pad_w": (0, 1)}
    fields |= {"weights": weights, "bias": np.zeros(6)}
    layer = (
        v4.Conv2DTranspose(**fields, out_shape=expected.shape)
        if transposed
        else v4.Conv2D(**fields, out_channels=6)
    )
    assert access(layer).writes[0].shape == expected.shape
    np.testing.assert_allclose(run_v4(layer, x.ravel(), backend), expected.ravel(), atol=1e-5)
