"""The rules together, on the forms that exporters write."""

import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kpuc.toolchain.board_inputs import describe_inputs, with_board_inputs
from kpuc.toolchain.importer.formulas import ERF, SOFTPLUS, TANH
from kpuc.toolchain.importer.load import import_model
from kpuc.toolchain.inputs import Preprocessing
from kpuc.toolchain.ir.expression import RELU, SIGMOID, X, apply
from kpuc.toolchain.ir.layers import (
    Binary,
    ChannelAffine,
    Constant,
    Conv,
    Curve,
    KnownRange,
    MatMul,
    Pool,
    Reduce,
)
from kpuc.toolchain.ir.moves import Concat, Gather, Nearest, Pad, Reshape, Slice, Transpose, slice_axis
from kpuc.toolchain.passes import simplify
from kpuc.toolchain.rewrites.egraph import saturate, search
from tests.support.graphs import (
    QUOTES,
    Maker,
    add,
    assert_same_values,
    channels_first,
    channels_last,
    graph_of,
    halved,
    kinds,
    layers_of,
    mul,
    scalar,
    simplified,
    source,
    square,
)
from tests.support.random_graphs import random_graph

make = Maker()
x = source(1, 8, 8, 8)


def curve(layer, function=RELU):
    return Curve(x=layer, function=function)


def divided(layer, number):
    return Binary(op="div", a=layer, b=scalar(number, layer))


def dense(layer, width):
    product = MatMul(a=layer, b=make.constant(layer.shape[-1], width))
    return add(product, make.constant(*(1,) * (len(layer.shape) - 1), width))


SPELLED_OUT = {
    "silu": lambda y: mul(y, curve(y, SIGMOID)),
    "hard_swish": lambda y: divided(mul(y, curve(add(y, scalar(3, y)), apply("min", RELU, 6))), 6),
    "gelu": lambda y: mul(mul(y, add(curve(divided(y, 2**0.5), ERF), scalar(1, y))), scalar(0.5, y)),
    "mish": lambda y: mul(y, curve(curve(y, SOFTPLUS), TANH)),
}


@pytest.mark.parametrize("name", SPELLED_OUT)
def test_a_spelled_out_activation_is_one_curve(name):
    assert kinds(simplified(SPELLED_OUT[name](make.affine(make.conv(x, 8))))) == "Conv Curve"


def test_a_network_written_channels_last_needs_no_transpose():
    def conv(layer, channels, size=1):
        return channels_last(make.conv(channels_first(layer), channels, size, padded=False))

    trunk = curve(conv(Pad(x=channels_last(x), pads=((0, 0), (1, 1), (1, 1), (0, 0))), 8, 3))
    gate = curve(conv(Reduce(x=trunk, kind="mean", axes=(1, 2)), 8), SIGMOID)
    total = curve(add(trunk, mul(conv(mul(trunk, gate), 8), make.constant(1, 1, 1, 8))))
    result = simplified(dense(Reshape(x=Concat(parts=(total, trunk), axis=3), dims=(1, 1024)), 10))
    assert (
        kinds(result) == "Conv Curve Reduce Conv Curve Binary Conv Binary Curve Concat Reshape Conv Reshape"
    )


def test_a_keras_sequence_model_stays_on_its_row():
    row = curve(make.conv(source(1, 6, 1, 20), 8))
    pooled = Pool(x=Reshape(x=row, dims=(1, 8, 20, 1)), kind="max", window=square(3, 2))
    steps = Reshape(x=channels_last(pooled), dims=(1, 10, 8))
    result = simplified(dense(Reduce(x=steps, kind="mean", axes=(1,)), 3))
    assert kinds(result) == "Conv Curve Pool Reduce Conv Reshape"
    assert layers_of(result, Reduce)[0].axes == (2, 3)


def test_a_convnext_block_stays_on_its_map():
    rows = channels_last(make.conv(x, 8, 7, groups=8))
    centred = Binary(op="sub", a=rows, b=Reduce(x=rows, kind="mean", axes=(3,)))
    spread = curve(Reduce(x=mul(centred, centred), kind="mean", axes=(3,)), apply("rsqrt", X + 1e-3))
    normal = add(mul(mul(centred, spread), make.constant(1, 1, 1, 8)), make.constant(1, 1, 1, 8))
    rows = mul(dense(SPELLED_OUT["gelu"](dense(normal, 32)), 8), make.constant(1, 1, 1, 8))
    result = simplified(add(x, channels_first(rows)))
    assert kinds(result).endswith("Binary Conv Curve Conv Binary")
    assert not layers_of(result, Transpose)


def test_dense_layers_chain_without_reshapes():
    hidden = curve(dense(curve(source(1, 12), X * 2 - 1), 16))
    hidden = add(hidden, curve(dense(make.affine(hidden), 16), TANH))
    assert kinds(simplified(dense(hidden, 4))) == "Reshape Conv Curve Conv Curve Binary Conv Reshape"


@pytest.mark.parametrize("dims", [(1, 12), (1, 3, 20), (1, 3, 1, 20)])
def test_readings_are_normalised_before_they_meet_a_conv(dims):
    """Folded into the weights, readings of 0.01 and of 300 would share one 8-bit grid."""
    scale = np.geomspace(100, 1 / 300, dims[1], dtype=np.float32)
    normal = ChannelAffine(x=source(*dims), scale=scale, offset=make.normal(dims[1]))
    line = Reshape(x=normal, dims=(*dims[:2], 1, normal.size // dims[1]))
    assert kinds(simplified(make.conv(line, 8))).startswith("Binary Binary")


def test_a_curve_becomes_the_table_of_its_conv_only_for_the_kpu():
    pooled = curve(halved(make.conv(x, 8)))
    assert kinds(simplified(pooled)) == "Conv Curve Pool"
    assert kinds(simplified(pooled, quantized=False)) == "Conv Pool Curve"


def test_the_pools_of_a_pyramid_share_their_steps():
    pools = Concat(parts=tuple(Pool(x=x, kind="max", window=square(size)) for size in (5, 9, 13)), axis=1)
    assert [pool.window for pool in layers_of(simplified(pools), Pool)] == [square(3)] * 6
    assert kinds(simplified(pools, quantized=False)) == "Pool Pool Pool Concat"


def test_a_known_range_stays_on_its_tensor():
    ranged = KnownRange(x=channels_last(make.conv(x, 8)), low=np.float32([0]), high=np.float32([2]))
    scaled = make.affine(channels_first(ranged))
    assert kinds(simplified(scaled)) == "Conv KnownRange ChannelAffine"
    assert kinds(simplified(scaled, quantized=False)) == "Conv Curve ChannelAffine"


def test_a_channel_shuffle_is_left_for_the_lowering():
    groups = Transpose(x=Reshape(x=x, dims=(1, 2, 4, 8, 8)), order=(0, 2, 1, 3, 4))
    graph = graph_of(make.conv(Reshape(x=groups, dims=x.shape), 8, 3, groups=8))
    assert simplify(graph, QUOTES[True].target) is graph


def test_only_the_narrow_map_is_upsampled():
    assert kinds(simplified(curve(make.conv(Nearest(x=x, dims=(16, 16)), 2)))) == "Conv Curve Nearest"


def test_ssd_decoding_folds_into_the_heads():
    maps = x, halved(x)
    heads = [Reshape(x=channels_last(make.conv(m, 8, 3)), dims=(1, m.size // 4, 4)) for m in maps]
    rows = Concat(parts=tuple(heads), axis=1)
    sides = [np.tile(abs(make.normal(1, 2, 2)), (1, head.shape[1] // 2, 1)) for head in heads]
    anchors, centres = Constant(value=np.concatenate(sides, 1)), make.constant(1, 160, 2)
    middle = add(mul(mul(slice_axis(rows, 2, range(2)), scalar(0.1, rows)), anchors), centres)
    size = mul(curve(mul(slice_axis(rows, 2, range(2, 4)), scalar(0.2, rows)), apply("exp", X)), anchors)
    boxes = Concat(parts=(middle, size), axis=2)
    low, high = (
        Binary(op=op, a=slice_axis(boxes, 2, range(2)), b=divided(slice_axis(boxes, 2, range(2, 4)), 2))
        for op in ("sub", "add")
    )
    result = simplified(Concat(parts=(low, high), axis=2))
    assert [conv.shape[1] for conv in layers_of(result, Conv)] == [4] * 4
    assert [layer.a.shape == layer.b.shape for layer in layers_of(result, Binary)] == [True] * 3
    assert all(isinstance(layer.x, Conv) for layer in layers_of(result, Curve))
    assert not layers_of(result, Slice | Gather)


def test_yolo_decoding_folds_into_the_head():
    by_anchor = Reshape(x=make.conv(x, 21), dims=(1, 3, 7, 8, 8))
    cells = curve(Transpose(x=by_anchor, order=(0, 1, 3, 4, 2)), SIGMOID)
    xy, wh, scores = (slice_axis(cells, 4, kept) for kept in (range(2), range(2, 4), range(4, 7)))
    xy = mul(add(curve(xy, X * 2 - 0.5), make.constant(1, 1, 8, 8, 2)), scalar(8, xy))
    wh = mul(curve(wh, apply("square", X * 2)), make.constant(1, 3, 1, 1, 2))
    result = simplified(Reshape(x=Concat(parts=(xy, wh, scores), axis=4), dims=(1, 192, 7)))
    assert [conv.shape[1] for conv in layers_of(result, Conv)] == [6, 6, 9]
    assert all(isinstance(layer.x, Conv) for layer in layers_of(result, Curve))
    assert [layer.op for layer in layers_of(result, Binary)] == ["add"]
    assert not layers_of(result, Slice | Gather)


def test_slices_of_a_joined_head_get_a_conv_each():
    rows = Reshape(x=Concat(parts=(make.conv(x, 4), make.conv(x, 3)), axis=1), dims=(1, 7, 64))
    centres = mul(slice_axis(rows, 1, range(2)), scalar(8, rows))
    sizes = curve(slice_axis(rows, 1, range(2, 4)), apply("exp", X))
    assert kinds(simplified(centres, sizes)) == "Conv Reshape Conv Curve Reshape"


def test_scores_and_boxes_that_are_split_again_never_meet():
    parts = make.conv(x, 4), curve(make.conv(x, 3), SIGMOID)
    joined = Reshape(x=Concat(parts=parts, axis=1), dims=(1, 7, 64))
    result = simplified(slice_axis(joined, 1, range(4)), slice_axis(joined, 1, range(4, 7)))
    assert kinds(result) == "Conv Reshape Conv Curve Reshape"


@settings(max_examples=300)
@given(st.integers(0, 2**32), st.booleans())
def test_random_graphs_keep_their_values(seed, quantized):
    graph = random_graph(seed)
    assert_same_values(graph, simplify(graph, QUOTES[quantized].target))


@settings(max_examples=30)
@given(st.integers(0, 2**32))
def test_equal_graphs_give_equal_results(seed):
    assert len({str(simplify(random_graph(seed), QUOTES[True].target)) for _ in range(2)}) == 1


CHAIN_LINKS = {
    "curves": lambda layer: curve(layer, X * SIGMOID),
    "affines": make.affine,
    "convs": lambda layer: make.conv(layer, 8),
    "residuals": lambda layer: add(layer, curve(make.conv(layer, 8))),
    "transposes": lambda layer: add(Transpose(x=curve(layer), order=(0, 1, 3, 2)), layer),
    "concats": lambda layer: slice_axis(Concat(parts=(curve(layer), x), axis=1), 1, range(1, 9)),
}


@pytest.mark.parametrize("name", CHAIN_LINKS)
def test_work_grows_linearly_with_a_chain(name, monkeypatch):
    # The allowances for small graphs would hide the growth.
    monkeypatch.setattr(saturate, "SPARE_FORMS", 0)
    monkeypatch.setattr(search, "SPARE_TRIALS", 0)

    def calls(links):
        layer, count = x, 0
        for _ in range(links):
            layer = CHAIN_LINKS[name](layer)

        def tick(frame, event, argument):
            nonlocal count
            count += 1

        before = sys.gettrace()
        sys.settrace(tick)
        try:
            simplify(graph_of(layer), QUOTES[True].target)
        finally:
            sys.settrace(before)
        return count

    assert calls(100) < 6 * calls(25)


def test_a_long_chain_needs_no_recursion():
    layer = x
    for _ in range(sys.getrecursionlimit() // 2):
        layer = curve(make.affine(make.conv(layer, 8)))
    assert len(simplify(graph_of(layer), QUOTES[True].target).layers) > sys.getrecursionlimit()


@pytest.mark.parametrize(
    ("name", "leftovers"),
    [
        ("mobilenet_v2_128", "Reduce Reshape"),
        ("vww_96", "Reduce Reshape Softmax"),
        ("kws_dscnn", "Reduce Reshape Softmax"),
        ("toycar_autoencoder", "Reshape"),
        ("yolox_nano_224", "Concat Nearest Pool Reshape Slice Transpose"),
        ("ultraface_slim_320", "ChannelAffine Concat Reshape Transpose"),
        ("fastestdet", "Concat Nearest Pool Slice"),
    ],
)
def test_corpus_models_keep_their_values(corpus, name, leftovers):
    graph = import_model(corpus / "models" / f"{name}.onnx")
    graph = with_board_inputs(graph, describe_inputs(graph, Preprocessing(), quantized=True))
    result = simplify(graph, QUOTES[True].target)
    assert_same_values(graph, result, samples=1)
    assert set(kinds(result).split()) - {"Conv", "Curve", "Binary"} == set(leftovers.split())
    assert all(isinstance(layer.x, Conv | Binary) for layer in layers_of(result, Curve))
