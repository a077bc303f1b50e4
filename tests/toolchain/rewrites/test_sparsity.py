from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from kpuc.toolchain.ir.expression import RELU, SIGMOID
from kpuc.toolchain.ir.layers import Conv, Curve, Softmax
from kpuc.toolchain.ir.moves import Concat, slice_axis
from kpuc.toolchain.rewrites.sparsity import drop_idle_channels
from tests.support.graphs import (
    Maker,
    add,
    assert_same_values,
    graph_of,
    halved,
    kinds,
    layers_of,
    simplified,
    source,
)
from tests.support.random_graphs import random_graph

make = Maker()
x = source(1, 4, 6, 6)


def idle(conv, *, filters=(), inputs=(), bias=None, factor=0):
    weights, biases = conv.weights.copy(), conv.bias.copy()
    weights[list(filters)] *= factor
    weights[:, list(inputs)] *= factor
    if bias is not None:
        biases[list(filters)] = bias
    return replace(conv, weights=weights, bias=biases)


def relu(layer):
    return Curve(x=layer, function=RELU)


def sizes(graph):
    return [conv.weights.shape[:2] for conv in layers_of(graph, Conv)]


def test_a_constant_channel_goes_into_the_next_bias():
    gate = Curve(x=idle(make.conv(x, 6, 3), filters=[1, 4]), function=SIGMOID)
    assert sizes(simplified(make.conv(halved(gate), 3))) == [(4, 4), (3, 4)]


def test_padding_keeps_a_constant_channel_unless_it_is_zero():
    first = idle(make.conv(x, 6), filters=[1, 4], bias=[2, -2])
    assert sizes(simplified(make.conv(relu(first), 3, 3))) == [(5, 4), (3, 5)]


def test_unread_channels_go_with_all_that_feeds_only_them():
    first = make.conv(x, 6)
    second = make.conv(relu(make.conv(relu(first), 6, 3, groups=6)), 5)
    weights = second.weights.copy()
    weights[1:, :2] = 0  # Only filter 0 reads the first two channels.
    last = idle(make.conv(relu(replace(second, weights=weights)), 2), inputs=[0])
    assert sizes(simplified(last)) == [(4, 4), (4, 1), (4, 4), (2, 4)]


def test_a_second_reader_keeps_what_it_reads():
    shared = relu(make.conv(x, 6))
    readers = idle(make.conv(shared, 2), inputs=[0, 1]), idle(make.conv(shared, 3), inputs=[1, 2])
    assert sizes(simplified(*readers)) == [(5, 4), (2, 5), (3, 5)]
    assert sizes(simplified(readers[0], shared)) == [(6, 4), (2, 6)]


def test_both_sides_of_a_residual_shrink():
    trunk = relu(make.conv(x, 6))
    total = relu(add(trunk, idle(make.conv(trunk, 6, 3), inputs=[3])))
    assert sizes(simplified(idle(make.conv(total, 2), inputs=[3]))) == [(5, 4), (5, 5), (2, 5)]


def test_an_unread_part_of_a_concat_is_not_computed():
    joined = Concat(parts=(relu(make.conv(x, 2, 3)), x, relu(make.conv(x, 3))), axis=1)
    result = simplified(idle(make.conv(joined, 2), inputs=[0, 1, 2, 7]))
    assert kinds(result) == "Conv Curve Concat Conv"
    assert sizes(result) == [(2, 4), (2, 6)]


def test_channels_that_no_slice_takes_are_dropped():
    shared = relu(make.conv(x, 8))
    result = simplified(*(make.conv(slice_axis(shared, 1, kept), 2) for kept in (range(2), range(5, 8))))
    assert sizes(result)[0] == (5, 4)


def test_nothing_is_picked_from_an_input_or_from_the_cpu():
    for whole in (x, relu(Softmax(x=make.conv(x, 4), axis=1))):
        graph = graph_of(idle(make.conv(whole, 2), inputs=[1]))
        assert drop_idle_channels(graph) is graph


def test_a_conv_that_reads_nothing_keeps_one_channel():
    assert sizes(simplified(idle(make.conv(relu(make.conv(x, 3)), 2), filters=[0, 1]))) == [(1, 4), (2, 1)]


def test_decayed_weights_count_as_zero_but_small_ones_do_not():
    for factor, channels in ((1e-25, 4), (1e-6, 6)):
        last = make.conv(relu(idle(make.conv(x, 6), filters=[1, 4], factor=factor)), 3)
        assert sizes(simplified(last))[0] == (channels, 4)
        assert sizes(simplified(last, quantized=False))[0] == (6, 4)


def test_a_narrowed_layer_keeps_its_origin_but_not_its_name():
    first = replace(make.conv(x, 6), origin=("first",), tensor="first_out")
    last = replace(idle(make.conv(relu(first), 2), inputs=[0]), origin=("last",), tensor="last_out")
    labels = [(conv.origin, conv.tensor) for conv in layers_of(simplified(last), Conv)]
    assert labels == [(("first",), ""), (("last",), "last_out")]


@settings(max_examples=150)
@given(st.integers(0, 2**32))
def test_random_graphs_keep_their_values_and_gain_no_weights(seed):
    graph = random_graph(seed)
    result = drop_idle_channels(graph)
    assert_same_values(graph, result)
    assert sum(map(np.prod, sizes(result))) <= sum(map(np.prod, sizes(graph)))
