"""Gates, means, upsampling and softmax stay on the KPU and in v3, at the edges of each line layout.

`checked_build` compares the float program with onnxruntime, and runs the file on two memories of noise.
"""

import numpy as np
import pytest

from kpuc.driver.options import BuildOptions
from kpuc.driver.planning import planned
from kpuc.emitters.kmodel.file import read_kmodel
from kpuc.emitters.kmodel.model import KpuConv
from kpuc.toolchain.firmwares import MAIXPY_MINIMUM
from kpuc.toolchain.importer.load import import_model
from kpuc.toolchain.ir.layers import Bilinear, Binary, Conv, Reduce, Softmax
from kpuc.toolchain.ir.moves import Nearest
from kpuc.toolchain.patterns import SHEET_VIEWS, Pattern
from kpuc.toolchain.program.crossings import Dequantize, Quantize
from kpuc.toolchain.program.kpu_steps import KpuLayer, Upload
from kpuc.toolchain.program.sheet_steps import KpuSum
from kpuc.validation.precedent import find_patterns
from tests.support.builds import build, checked_build, steps
from tests.support.onnx_nets import Net

CHANNELS = 16
SIZES = [(7, 7), (12, 16), (9, 17), (8, 32), (11, 33), (6, 64), (16, 65)]


def gate(net, x, channels=CHANNELS):
    return net.Sigmoid(net.conv(x, channels, 1))


def with_its_mean(operator):
    def body(net, x):
        x = net.Relu(net.conv(x, 128, 1))  # The CPU is quicker at the mean of a few channels.
        return net.op(operator, x, gate(net, net.GlobalAveragePool(x), 128))

    return body


def resized(mode, factor=2, **attributes):
    scales = np.float32([1, 1, factor, factor])
    return lambda net, x: net.Relu(net.conv(net.Resize(x, "", scales, mode=mode, **attributes), 4))


def transposed(kernel, pad):
    def body(net, x):
        weights = net.random(CHANNELS, 8, kernel, kernel, scale=0.2)
        return net.Relu(net.ConvTranspose(x, weights, strides=[2, 2], pads=[pad] * 4))

    return body


def strided(*strides):
    return lambda net, x: net.Conv(x, net.random(8, CHANNELS, 3, 3, scale=0.1), strides=strides, pads=[1] * 4)


def softmax_over_bins(net, x):
    _, _, height, width = net.shape(x)
    bins = net.Softmax(net.Reshape(net.conv(x, CHANNELS, 1), [1, 2, CHANNELS // 2, height * width]), axis=2)
    distances = net.ReduceSum(net.Mul(bins, np.arange(CHANNELS // 2, dtype=np.float32)[:, None]), [2])
    return net.Reshape(distances, [1, 2, height, width])


BODIES = {
    "sum": lambda net, x: net.Add(x, net.Relu(net.conv(x, CHANNELS))),
    "difference": lambda net, x: net.Sub(x, net.Relu(net.conv(x, CHANNELS))),
    "maximum": lambda net, x: net.Max(x, net.conv(x, CHANNELS)),
    "minimum": lambda net, x: net.Min(x, net.conv(x, CHANNELS)),
    "product": lambda net, x: net.Mul(x, gate(net, x)),
    "gate for each cell": lambda net, x: net.Mul(x, gate(net, x, 1)),
    "gate for each channel": with_its_mean("Mul"),
    "broadcast mean": with_its_mean("Add"),
    "max pool": lambda net, x: net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
    "large mean pool": lambda net, x: net.AveragePool(
        x, kernel_shape=[5, 5], pads=[2] * 4, count_include_pad=1
    ),
    "nearest": resized("nearest"),
    "nearest by four": resized("nearest", 4),
    "bilinear": resized("linear"),
    "transposed 2x2": transposed(2, 0),
    "transposed 4x4": transposed(4, 1),
    "depth to space": lambda net, x: net.DepthToSpace(net.conv(x, 32), blocksize=2),
    "depthwise 5x5": lambda net, x: net.Relu(net.conv(x, CHANNELS, 5, group=CHANNELS)),
    "dense 9x9": lambda net, x: net.Relu(net.conv(x, 3, 9)),
    "dilation": lambda net, x: net.Relu(net.conv(x, 8, dilation=4)),
    "stride in rows": strided(2, 1),
    "stride in columns": strided(1, 2),
    "softmax": lambda net, x: net.Softmax(net.conv(x, 8, 1), axis=1),
    "softmax over bins": softmax_over_bins,
}


def network(body, size):
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, *size), CHANNELS))
    return net.model(net.conv(body(net, x), 4, 1))


def assert_all_on_the_kpu(built):
    assert built.program.target.version == 3
    assert len(steps(built, Upload)) == 1
    assert not steps(built, Quantize | Conv | Binary | Reduce | Softmax)


# Each body takes three of the sizes, so that every layout meets every kind of machinery in little time.
@pytest.mark.parametrize(
    ("name", "size"),
    [(name, SIZES[(index + step) % len(SIZES)]) for index, name in enumerate(BODIES) for step in (0, 2, 5)],
    ids=str,
)
def test_a_layer_stays_on_the_kpu(name, size):
    assert_all_on_the_kpu(checked_build(network(BODIES[name], size)))


@pytest.mark.parametrize("name", ["sum", "product", "max pool"])
def test_sheets_take_few_layers_for_many_channels(name):
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 14, 14), 256, 1))
    other = net.conv(x, 256, group=256)
    y = {"sum": net.Add, "product": net.Mul}[name](x, other) if name in ("sum", "product") else None
    built = checked_build(net.model(net.conv(y or BODIES[name](net, x), 4, 1)))
    assert SHEET_VIEWS & find_patterns(read_kmodel(built.data), MAIXPY_MINIMUM, built.sidecar).keys()
    assert len(steps(built, KpuLayer)) <= 32


@pytest.mark.parametrize("size", SIZES[::3], ids=str)
def test_bilinear_upsampling_from_the_corners(size):
    body = resized("linear", coordinate_transformation_mode="align_corners")
    assert not steps(checked_build(network(body, size)), Bilinear | Nearest | Binary)


def test_a_dense_layer_on_each_cell_of_a_turned_map_keeps_its_bias_on_the_kpu():
    net = Net()
    x = net.Transpose(net.Relu(net.conv(net.input(1, 3, 12, 12), 16)), perm=[0, 2, 3, 1])
    assert_all_on_the_kpu(checked_build(net.model(net.Add(net.MatMul(x, net.random(16, 4)), net.random(4)))))


def test_a_global_mean_is_finished_on_the_kpu():
    net = Net()
    x = net.GlobalAveragePool(net.Relu(net.conv(net.input(1, 3, 14, 14), 256)))
    built = checked_build(net.model(net.dense(net.Flatten(x), 10)))
    assert_all_on_the_kpu(built)
    assert sum(step.size for step in steps(built, Dequantize)) == 10


def test_constants_that_differ_by_cell_are_added_in_v3():
    net = Net()
    cells = net.Reshape(net.Sigmoid(net.conv(net.input(1, 3, 8, 12), 4)), [1, 4, 96])
    boxes = net.Mul(net.Add(cells, net.random(1, 4, 96, scale=4)), 8.0)
    built = checked_build(net.model(boxes), firmware=MAIXPY_MINIMUM)
    assert len(steps(built, Upload)) == 1


def test_an_input_of_over_256_rows_is_declared_as_fewer():
    built = checked_build(network(strided(2, 2), (320, 64)))
    first = read_kmodel(built.data).layers[0]
    assert isinstance(first, KpuConv)
    assert first.kpu.descriptor.in_shape[1] <= 256
    assert Pattern.OTHER_INPUT_SHAPE.value in built.sidecar.unprecedented


@pytest.mark.parametrize("width", [1, 2, 3])
def test_the_narrowest_maps(width):
    checked_build(network(lambda net, x: net.conv(x, 8, stride=2), (9, width)))


def test_a_file_does_not_grow_far_past_its_weights_for_a_little_time():
    net = Net()
    model = net.model(net.conv(net.input(1, 4, 150, 203), 4))
    assert len(build(model).data) < 4096 < len(build(model, version=3).data) / 4


def test_a_qvga_unet_of_16_channels_fits():
    net = Net()

    def block(x, channels):
        return net.Relu(net.conv(net.Relu(net.conv(x, channels)), channels))

    x, skips = net.input(1, 3, 240, 320), []
    for channels in (16, 32, 64):
        skips.append(block(x, channels))
        x = net.MaxPool(skips[-1], kernel_shape=[2, 2], strides=[2, 2])
    x = block(x, 128)
    for channels in (64, 32, 16):
        x = net.ConvTranspose(x, net.random(2 * channels, channels, 2, 2, scale=0.1), strides=[2, 2])
        x = block(net.Concat(x, skips.pop(), axis=1), channels)
    plan = planned(import_model(net.model(net.conv(x, 2, 1))), BuildOptions(), None, blind=True)
    assert not [step for step in plan.candidate.program.layers if isinstance(step, Conv)]


def test_a_mean_of_more_channels_than_a_layer_takes_is_read_in_parts(monkeypatch):
    # At the highest price on memory, the means are left in one tensor.
    monkeypatch.setattr("kpuc.driver.planning.THRIFTS", (512,))
    net = Net()
    x = net.GlobalAveragePool(net.Relu(net.conv(net.input(1, 3, 4, 4), 1280, 1)))
    built = checked_build(net.model(net.conv(x, 40, 1)), version=3)
    assert any(step.shape[0] == 1280 for step in steps(built, KpuSum))
