"""Each lowering fires, keeps the float values, and survives memories full of noise."""

import numpy as np
import pytest

from kpuc.allocator.memory_map import plan_memory
from kpuc.toolchain.chip import KPU_LINES, KPU_RAM_BYTES, PoolType
from kpuc.toolchain.importer.load import import_model
from kpuc.toolchain.ir.graph import evaluate
from kpuc.toolchain.ir.layers import Conv, Softmax
from kpuc.toolchain.lowering.lower import Splitting
from kpuc.toolchain.passes import Context, lowered, simplify
from kpuc.toolchain.patterns import Pattern
from kpuc.toolchain.program.cpu_steps import Dense
from kpuc.toolchain.program.crossings import Download, Quantize
from kpuc.toolchain.program.kpu_steps import KpuConv, KpuCopy, KpuLayer, Stack, Upload, View
from kpuc.toolchain.target import Target
from tests.support.builds import checked_build, steps
from tests.support.graphs import QUOTES
from tests.support.onnx_nets import Net, assert_close, random_inputs, run_onnxruntime

TENSORFLOW = [0, 0, 1, 1]


@pytest.fixture
def net():
    return Net()


def stem(net, channels=8, height=16, width=16):
    return net.Relu(net.conv(net.input(1, 3, height, width), channels))


def on_kpu(net, x, **options):
    """Builds with a 1×1 head, and requires that only the input and the output cross."""
    built = checked_build(net.model(net.conv(x, 12, 1)), **options)
    assert len(steps(built, Upload)) == len(steps(built, Download)) == 1
    return built


def pools(built):
    return [layer.pool for layer in steps(built, KpuLayer) if layer.pool]


def test_batch_norm_curve_and_pool_fuse_into_the_convolution(net):
    x = net.Relu(net.batch_norm(net.conv(net.input(1, 3, 16, 16), 8)))
    built = on_kpu(net, net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]))
    assert [layer.pool for layer in steps(built, KpuLayer)] == [PoolType.MAX_2, PoolType.NONE]


@pytest.mark.parametrize("curve", ["Sigmoid", "Tanh", "HardSwish", "Softplus", "Elu", "Mish"])
def test_any_curve_is_the_table_of_the_layer_before(curve):
    net = Net(opset=18)
    built = on_kpu(net, net.op(curve, net.conv(net.input(1, 3, 8, 8), 4)))
    assert len(steps(built, KpuLayer)) == 2


@pytest.mark.parametrize("width", [12, 24, 40])
def test_concat_is_addresses(net, width):
    x = stem(net, 5, 8, width)
    built = on_kpu(net, net.Relu(net.conv(net.Concat(x, net.Relu(net.conv(x, 3)), axis=1), 6)), version=4)
    assert len(steps(built, KpuLayer)) == 4
    assert Pattern.NEIGHBOURS.value in built.sidecar.unprecedented


def test_split_is_addresses(net):
    x = stem(net, 16)
    first, second = net.Split(x, [8, 8], axis=1, outputs=2)
    built = on_kpu(net, net.Concat(net.conv(second, 4), net.conv(first, 4), x, axis=1))
    assert Pattern.CHANNEL_RANGE.value in built.sidecar.unprecedented
    assert not steps(built, KpuCopy)


def test_a_tensor_with_two_right_hand_neighbours_is_copied(net):
    x = stem(net)
    a, b, c = (net.conv(net.Concat(x, net.Relu(net.conv(x, 4)), axis=1), 4) for _ in range(3))
    assert steps(on_kpu(net, net.Concat(a, b, c, axis=1)), KpuCopy)


def test_channel_shuffle_permutes_weights(net):
    x = stem(net, 8)
    x = net.Reshape(net.Concat(x, net.Relu(net.conv(x, 8)), axis=1), [1, 2, 8, 16, 16])
    x = net.Reshape(net.Transpose(x, perm=[0, 2, 1, 3, 4]), [1, 16, 16, 16])
    assert not steps(on_kpu(net, net.Relu(net.conv(x, 16, group=16))), KpuCopy)


@pytest.mark.parametrize("operator", ["Add", "Sub"])
def test_add_is_a_layer_over_two_neighbours(net, operator):
    x = stem(net)
    built = on_kpu(net, net.Relu(net.op(operator, x, net.conv(x, 8))))
    adder = steps(built, KpuConv)[2]
    assert len(adder.x.parts) == 2
    assert set(np.abs(adder.weights).flat) == {0, 1}


def test_a_wide_add_is_split_into_blocks(net):
    x = net.Relu(net.conv(net.input(1, 3, 4, 4), 520, 1))
    built = on_kpu(net, net.Relu(net.Add(x, net.conv(x, 520, group=520))))
    assert max(layer.weights.size for layer in steps(built, KpuConv)) < 520 * 520 // 4


def test_zero_channels_pad_a_shortcut(net):
    x = stem(net)
    on_kpu(net, net.Relu(net.Add(net.Pad(x, [0, 0, 0, 0, 0, 4, 0, 0]), net.conv(x, 12))))


def test_stride_two_is_a_pool(net):
    built = on_kpu(net, net.Relu(net.conv(stem(net), 8, stride=2)))
    assert pools(built) == [PoolType.PICK_LEFT_2]
    assert len(steps(built, KpuLayer)) == 3


@pytest.mark.parametrize("stride", [1, 2])
def test_a_layer_with_many_weights_still_takes_its_pool(net, stride):
    x = net.Relu(net.conv(stem(net, 128, 8, 8), 128, stride=stride))
    if stride == 1:
        x = net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    built = on_kpu(net, net.Relu(net.conv(x, 4)))
    assert len(steps(built, KpuLayer)) == 4


def test_a_depthwise_stride_moves_to_the_next_layer(net):
    built = on_kpu(net, net.Relu(net.conv(stem(net), 8, stride=2, group=8)))
    assert [layer.pool for layer in steps(built, KpuLayer)] == [0, 0, PoolType.PICK_LEFT_2]


def test_tensorflow_stride_reads_from_one_row_later(net):
    built = on_kpu(net, net.Relu(net.conv(stem(net), 8, stride=2, pads=TENSORFLOW, group=8)))
    last = steps(built, KpuLayer)[-1]
    assert (last.pool, last.x.blocks[0].rows.start) == (PoolType.PICK_RIGHT_2, 1)
    assert len(steps(built, KpuLayer)) == 3


def test_tensorflow_stride_in_a_first_layer_uses_a_shifted_copy(net):
    built = on_kpu(net, net.Relu(net.conv(net.input(1, 3, 64, 64), 32, stride=2, pads=TENSORFLOW)))
    assert [copy.x for copy in steps(built, KpuCopy)] == steps(built, Upload)


def test_a_curve_is_fused_before_the_stride_is_applied(net):
    x = net.Relu(net.conv(stem(net, 32), 64, stride=2, pads=TENSORFLOW))
    built = on_kpu(net, net.Relu(net.conv(x, 8)))
    assert any(step.pool for step in steps(built, KpuLayer) if not isinstance(step, KpuConv))
    assert len(steps(built, KpuConv)) == 4


def test_unpadded_convolutions_track_the_valid_region(net):
    x = net.Relu(net.conv(net.Relu(net.conv(stem(net), 8, pads=0)), 8, pads=0))
    built = on_kpu(net, x)
    assert steps(built, KpuConv)[-1].valid.rows == range(2, 14)
    assert not steps(built, KpuCopy)


def test_junk_is_replaced_before_a_padded_layer_reads_it(net):
    built = on_kpu(net, net.Relu(net.conv(net.Relu(net.conv(stem(net), 8, pads=0)), 8)))
    assert {copy.fill for copy in steps(built, KpuCopy)} == {"zero"}


def test_a_small_crop_of_a_large_map_gets_a_frame_of_its_own(net):
    built = on_kpu(net, net.Relu(net.conv(net.Slice(stem(net, 4, 100, 24), [70], [80], [2]), 8)))
    assert steps(built, KpuConv)[1].x.shape == (4, 10, 24)
    assert len(steps(built, KpuCopy)) == 2


def test_an_odd_height_grows_in_kpu_ram(net):
    built = on_kpu(net, net.Relu(net.conv(stem(net, 8, 15, 19), 8, stride=2, group=8)))
    assert [stack.shape[1] for stack in steps(built, Stack)] == [16]


def test_maps_under_four_by_four(net):
    x = net.Relu(net.conv(stem(net, 8, 6, 6), 32, stride=2))
    built = on_kpu(net, net.Relu(net.conv(x, 32)))
    assert min(min(layer.shape[1:]) for layer in steps(built, KpuLayer)) == 4


@pytest.mark.parametrize(
    "window",
    [
        {"kernel": 5},
        {"kernel": 7, "stride": 2},
        {"kernel": (1, 7)},
        {"kernel": (7, 1)},
        {"kernel": 3, "dilation": 2},
        {"kernel": 3, "dilation": 5},
        {"kernel": 4, "stride": 4, "pads": 0},
        {"kernel": 5, "group": 8},
        {"kernel": 5, "group": 8, "stride": 2, "pads": [1, 1, 2, 2]},
    ],
    ids=str,
)
def test_large_and_dilated_kernels_use_shifted_copies(net, window):
    built = on_kpu(net, net.Relu(net.conv(stem(net, 8, 24, 24), 8, **window)))
    assert any(any(copy.offset) for copy in steps(built, KpuCopy))


@pytest.mark.parametrize(("kernel", "stride", "pads"), [(7, 2, 3), (11, 4, 0), (8, 8, 0), (7, 3, 2)])
def test_large_strided_kernels_run_on_the_phases(net, kernel, stride, pads):
    x = net.Relu(net.conv(net.input(1, 2, 66, 67), 12, kernel, stride, pads))
    built = checked_build(net.model(x))
    assert not steps(built, Conv)
    assert max(layer.x.shape[1] for layer in steps(built, KpuConv)) < 40


def test_space_to_depth(net):
    built = on_kpu(net, net.Relu(net.conv(net.SpaceToDepth(stem(net, 4, 32, 32), blocksize=2), 8)))
    assert sorted(pools(built)) == [PoolType.PICK_LEFT_2] * 2 + [PoolType.PICK_RIGHT_2] * 2


@pytest.mark.parametrize(("channels", "group"), [(8, 2), (128, 4), (16, 8)])
def test_grouped_convolution(net, channels, group):
    built = on_kpu(net, net.Relu(net.conv(stem(net, max(8, channels // 2), 24, 24), channels, group=group)))
    assert not steps(built, Conv)


@pytest.mark.parametrize(
    ("size", "stride", "pad", "chain"),
    [(3, 2, 0, [9, 1]), (3, 2, 1, [9, 1]), (3, 1, 1, [9, 9]), (5, 1, 2, [9] * 4), (4, 4, 0, [1, 1])],
)
def test_max_pools_are_chains_of_two_by_two(net, size, stride, pad, chain):
    signed = net.conv(net.input(1, 3, 16, 16), 4)
    x = net.MaxPool(signed, kernel_shape=[size] * 2, strides=[stride] * 2, pads=[pad] * 4)
    assert pools(on_kpu(net, x)) == chain


def test_average_pools(net):
    x = net.AveragePool(stem(net), kernel_shape=[2, 2], strides=[2, 2])
    x = net.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1)
    assert pools(on_kpu(net, x)) == [PoolType.PICK_LEFT_2]


@pytest.mark.parametrize("stride", [1, 2])
def test_a_mean_that_leaves_out_the_padding(net, stride):
    x = net.AveragePool(stem(net, 8, 24, 24), kernel_shape=[3, 3], strides=[stride] * 2, pads=[1] * 4)
    on_kpu(net, net.Relu(x))


def test_prelu_halves_join_in_the_next_weights(net):
    x = net.PRelu(net.conv(net.input(1, 3, 16, 16), 8), net.random(8, 1, 1, scale=0.4))
    assert steps(on_kpu(net, x), KpuConv)[-1].weights.shape[1] == 16


def test_a_global_pool_shrinks_before_it_crosses(net):
    built = checked_build(net.model(net.GlobalAveragePool(stem(net, 16, 32, 32))))
    assert sum(step.size for step in steps(built, Download)) <= 16 * 8 * 8


def test_dense_layers_pack_nine_features_to_a_channel(net):
    built = checked_build(net.model(net.dense(net.Relu(net.dense(net.input(1, 900), 200)), 100)))
    assert steps(built, KpuConv)[0].weights.shape == (200, 100, 3, 3)
    assert len(steps(built, Quantize)) == 1


def test_a_small_flattened_map_stays_in_kpu_ram(net):
    x = net.Relu(net.conv(stem(net, 8, 6, 6), 64, pads=0))
    built = checked_build(net.model(net.dense(net.Flatten(net.Relu(net.conv(x, 64, 2, pads=0))), 16)))
    assert len(steps(built, Download)) == 1


def test_a_large_flattened_map_is_summed_in_parts(net):
    built = checked_build(net.model(net.dense(net.Flatten(stem(net, 12, 32, 32)), 64)))
    assert sum(layer.weights.size > 10_000 for layer in steps(built, KpuConv)) > 1
    assert not steps(built, Dense)


def test_over_1024_channels(net):
    x = net.Relu(net.conv(net.input(1, 4, 6, 6), 1100, 1))
    built = on_kpu(net, net.Relu(net.conv(x, 16, 1)))
    wide = [layer.shape[0] for layer in steps(built, KpuConv) if layer.shape[0] > 16]
    assert len(wide) > 1 and sum(wide) == 1100


def test_over_64_weight_loads(net):
    built = on_kpu(net, net.Relu(net.conv(net.Relu(net.conv(net.input(1, 4, 4, 4), 600, 1)), 340)))
    parts = [layer.shape[0] for layer in steps(built, KpuConv) if layer.x.shape[0] == 600]
    assert len(parts) > 1 and sum(parts) == 340


def test_maps_beyond_kpu_ram_run_channel_by_channel(net):
    x = net.Relu(net.conv(net.input(1, 3, 128, 128), 96, 1))
    x = net.Relu(net.conv(x, 96, stride=2, group=96))
    model = net.model(net.conv(x, 2, 1))
    built = checked_build(model, inputs=random_inputs(model, 2), version=4)
    assert 2 * 96 * 128 * 128 > KPU_RAM_BYTES >= built.memory.kpu_bytes
    assert len(steps(built, Download)) == 1


def test_maps_beyond_kpu_ram_run_in_stripes(net):
    x = net.Relu(net.conv(net.input(1, 1, 200, 256), 48))
    x = net.MaxPool(net.conv(x, 2), kernel_shape=[2, 2], strides=[2, 2])
    model = net.model(x)
    built = checked_build(model, inputs=random_inputs(model, 2))
    assert max(layer.x.shape[1] for layer in steps(built, KpuConv)) < 200
    assert not steps(built, Conv)


def test_a_long_skip_connection_waits_in_main_memory(net):
    skip = net.Relu(net.conv(net.input(1, 1, 128, 256), 24))
    x = skip
    for _ in range(6):
        x = net.Relu(net.conv(x, 24))
    model = net.model(net.conv(net.Add(x, skip), 1))
    graph = simplify(import_model(model), QUOTES[True].target)
    sizes = []
    for spills in (False, True):
        splitting = Splitting(KPU_LINES // 8, KPU_LINES, spills=spills)
        program = lowered(graph, Context(target=Target(version=4), coded_inputs=[True], splitting=splitting))
        sizes.append(plan_memory(program).kpu_lines)
    assert sizes[0] > KPU_LINES >= sizes[1]
    inputs = random_inputs(model)
    assert_close(evaluate(program, inputs), run_onnxruntime(model, inputs))


@pytest.mark.parametrize(("height", "width", "version"), [(300, 40, 3), (301, 12, 4), (8, 600, 4)])
def test_inputs_beyond_the_limits_run_in_stripes(net, height, width, version):
    x = net.Relu(net.conv(net.Relu(net.conv(net.input(1, 3, height, width), 4)), 4, stride=2))
    built = checked_build(net.model(net.conv(x, 4)))
    assert built.program.target.version == version
    assert not steps(built, Conv)


def test_cpu_layers_say_why(net):
    built = checked_build(net.model(net.Softmax(net.dense(net.input(1, 20), 10), name="scores")))
    assert steps(built, Softmax)
    assert "--output" in built.program.cpu_reasons["scores"].advice


@pytest.mark.parametrize("version", [3, 4])
def test_conservative_reads_only_whole_tensors(net, version):
    x = stem(net, 8, 15, 15)
    x = net.Relu(net.conv(net.Add(x, net.conv(x, 8)), 8, stride=2, pads=TENSORFLOW, group=8))
    x = net.Concat(net.Slice(x, [4], [8], [1]), net.conv(x, 4, 5), axis=1)
    model = net.model(net.conv(net.AveragePool(x, kernel_shape=[2, 2], strides=[2, 2]), 12, 1))
    built = checked_build(model, conservative=True, version=version)
    assert not steps(built, View)
    # The format that the flag forces cannot join tensors with fewer.
    assert built.sidecar.unprecedented == (Pattern.MANY_DOWNLOADS.value,) * (version == 3)


def test_a_layer_in_stripes_takes_its_curve():
    net = Net()
    model = net.model(net.conv(net.Relu(net.conv(net.input(1, 1, 280, 40), 4, stride=2)), 2))
    built = checked_build(model, inputs=[np.abs(x) for x in random_inputs(model, samples=4)])
    stripes = [step for step in steps(built, KpuConv) if step.weights.shape[:2] == (4, 1)]
    assert len(stripes) == 2 and all(step.curve.clamp_bounds() == (0, np.inf) for step in stripes)
    assert len(steps(built, KpuConv)) == 3
