import numpy as np
import pytest

from kpuc.driver import candidates
from kpuc.driver.compile import compile_graph
from kpuc.driver.options import BuildOptions
from kpuc.emitters.kmodel.file import read_kmodel
from kpuc.toolchain.chip import DMA_BYTES, DMA_COLUMNS
from kpuc.toolchain.errors import FitError, ModelError, OptionError
from kpuc.toolchain.firmwares import MAIXPY, MAIXPY_MINIMUM
from kpuc.toolchain.importer.load import import_model
from kpuc.toolchain.inputs import Preprocessing
from kpuc.toolchain.program.crossings import Download
from kpuc.toolchain.program.kpu_steps import KpuConv, KpuLayer
from tests.support.builds import build, checked_build, steps
from tests.support.onnx_nets import Net, upsampler


def cnn(height=16, width=16, channels=8, group=1):
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, height, width), channels))
    return net.model(net.conv(x, channels, group=group))


def divided():
    net = Net()
    x = net.conv(net.input(1, 3, 8, 8), 4)
    return net.model(net.Div(x, net.Add(net.Sigmoid(net.conv(x, 4)), 1.0), name="ratio"))


def pictures(height, width):
    return [np.random.default_rng(0).integers(256, size=(6, 3, height, width), dtype=np.uint8)]


def test_a_repeated_build_gives_the_same_bytes():
    assert build(cnn()).data == build(cnn()).data


@pytest.mark.parametrize(
    "shape",
    [(4, 4, 2, 1), (16, 16, 8, 8), (32, 32, 80, 1), (30, 40, 3, 1), (64, 130, 2, 1)],
    ids=["tiny", "depthwise", "large", "wide", "wider"],
)
def test_v3_downloads_are_like_those_of_shipped_files(shape):
    built = checked_build(cnn(*shape), version=3)
    assert not built.warnings
    for download in steps(built, Download):
        assert not download.x.depthwise
        assert DMA_BYTES.allows(download.size)
        assert DMA_COLUMNS.allows(download.shape[2])


def test_maixpy_gets_a_spare_channel_where_its_copy_is_short():
    built = checked_build(cnn(8, 64), firmware=MAIXPY, version=3)
    assert [download.shape for download in steps(built, Download)] == [(9, 8, 64)]


def test_auto_takes_v4_for_what_v3_lacks():
    assert checked_build(divided()).program.target.version == 4


def sensor_model():
    net = Net()
    x = net.Relu(net.Conv(net.input(1, 3, 64), net.random(8, 3, 3, scale=0.3), pads=[1, 1]))
    return net.model(net.dense(net.Flatten(x), 4))


@pytest.mark.parametrize("options", [{"version": 3}, {"weights_bits": 16}, {"firmware": MAIXPY_MINIMUM}])
def test_a_dummy_dense_layer_takes_a_float_input_where_only_v3_will_do(options):
    built = checked_build(sensor_model(), **options)
    first = read_kmodel(built.data).layers[0]
    assert (first.NAME, first.in_channels, first.out_channels) == ("FULLY_CONNECTED", 3 * 64, 1)
    assert len(built.data) <= built.memory.file_bytes
    if built.program.target.firmware.copies_dense_weights:
        assert built.memory.temporary_bytes >= 4 * (3 * 64 + 1)


def test_v4_is_kept_rather_than_a_dummy_dense_layer():
    assert checked_build(sensor_model()).program.target.version == 4


@pytest.mark.parametrize("options", [{"version": 3}, {"weights_bits": 16}, {"firmware": MAIXPY_MINIMUM}])
def test_a_forced_format_names_the_layer(options):
    with pytest.raises(ModelError, match="'ratio'"):
        build(divided(), **options)


@pytest.mark.parametrize(
    "options",
    [
        {"weights_bits": 16, "version": 4},
        {"weights_bits": 16, "quantized": False},
        {"weights_bits": 16, "conservative": True},
        {"version": 4, "firmware": MAIXPY_MINIMUM},
    ],
)
def test_options_that_contradict_are_refused(options):
    with pytest.raises(OptionError):
        BuildOptions(**options)


def test_no_dataset_warns():
    built = compile_graph(import_model(cnn()), BuildOptions())
    assert built.generated
    assert any("--dataset" in warning for warning in built.warnings)


def test_a_tight_budget_trades_time_for_memory():
    model = upsampler()
    roomy = build(model)
    budget = len(roomy.data) + roomy.memory.main_bytes - 1
    tight = checked_build(model, ram_bytes=budget)
    assert len(tight.data) + tight.memory.main_bytes <= budget
    assert len(steps(tight, KpuLayer)) < len(steps(roomy, KpuLayer))


def test_weights_beyond_the_budget_are_refused():
    with pytest.raises(FitError, match="weights alone"):
        build(cnn(4, 4, channels=64), ram_bytes=30_000)


@pytest.mark.parametrize(("mean", "layers"), [((127.5,), 2), ((104, 117, 180), 3)])
def test_unequal_means_get_a_layer_where_the_padding_would_be_wrong(mean, layers):
    preprocessing = Preprocessing(mean=mean, std=(58, 57, 60))
    built = checked_build(cnn(), inputs=pictures(16, 16), preprocessing=preprocessing, least_db=30)
    assert len(steps(built, KpuConv)) == layers


def test_pixels_joined_to_signed_maps_keep_the_negatives():
    net = Net()
    x = net.input(1, 3, 8, 8)
    checked_build(net.model(net.conv(net.Concat(x, net.conv(x, 4), axis=1), 12)), inputs=pictures(8, 8))


def test_a_maximum_over_channels_and_rows_is_no_global_pool():
    net = Net()
    checked_build(net.model(net.ReduceMax(net.conv(net.input(1, 3, 4, 4), 4), axes=[1, 2])))


def test_a_long_chain_builds_without_recursion():
    net = Net()
    x = net.input(1, 2, 16, 16)
    turn = np.array([[0.6, -0.8], [0.8, 0.6]], np.float32).reshape(2, 2, 1, 1)
    for _ in range(400):
        x = net.LeakyRelu(net.Conv(x, turn), alpha=0.999)
    assert len(steps(build(net.model(x)), KpuLayer)) == 400


@pytest.mark.parametrize(("kernel", "size"), [(1, 32), (3, 32), (1, 4)])
def test_a_branch_whose_weights_are_all_zero(kernel, size):
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, size, size), 4))
    idle = net.Conv(x, np.zeros((4, 4, kernel, kernel), np.float32), net.random(4), pads=[kernel // 2] * 4)
    checked_build(net.model(net.conv(net.Concat(x, net.Sigmoid(idle), axis=1), 4), idle))


def test_a_float_input_may_be_an_output_in_v3():
    net = Net()
    x = net.input(1, 8)
    checked_build(net.model(net.dense(x, 4), net.Identity(x)), version=3)


def test_a_curve_of_unevenly_normalised_pixels():
    net = Net()
    model = net.model(net.Transpose(net.conv(net.Abs(net.input(1, 3, 4, 4)), 3, 1), perm=[0, 1, 3, 2]))
    preprocessing = Preprocessing(mean=(90, 120, 150), std=(30, 50, 70))
    checked_build(model, inputs=pictures(4, 4), preprocessing=preprocessing, version=4, least_db=30)


def test_a_model_far_over_the_budget_is_not_split_ever_finer(monkeypatch):
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 128, 128), 160, 1))
    model = net.model(net.GlobalAveragePool(net.conv(net.Mul(x, net.Softmax(x, axis=3)), 2)))
    splittings, lowered = set(), candidates.lowered
    monkeypatch.setattr(candidates, "lowered", lambda g, c: splittings.add(c.splitting) or lowered(g, c))
    with pytest.raises(FitError, match=r"needs at least [\d,]+ bytes .* of main memory"):
        build(model, ram_bytes=1 << 20)
    assert len(splittings) == 1
