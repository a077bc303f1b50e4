"""Forms that the ordered pass misses, because the first step towards them gains nothing or loses."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kpuc.toolchain.ir.expression import RELU, SIGMOID
from kpuc.toolchain.ir.layers import Conv, Curve, MatMul, Reduce, Softmax
from kpuc.toolchain.ir.moves import Concat, Gather, Reshape, Transpose
from kpuc.toolchain.rewrites.driver import rewrite
from kpuc.toolchain.rewrites.egraph import saturate
from kpuc.toolchain.rewrites.egraph.explore import explore
from kpuc.toolchain.rewrites.egraph.saturate import Stop
from kpuc.toolchain.rewrites.ordered import ordered_rules
from tests.support.graphs import (
    QUOTES,
    Maker,
    add,
    assert_same_values,
    graph_of,
    kinds,
    layers_of,
    mul,
    simplified,
    source,
)
from tests.support.random_graphs import random_graph

make = Maker()
x = source(1, 16, 16, 16)
a, b = (source(40, 30, name=name) for name in "ab")


def flipped(layer):
    return Transpose(x=layer, order=(1, 0))


def before_and_after(*outputs, quantized=True):
    """What the ordered pass leaves, and what the e-graph makes of that."""
    ordered = rewrite(graph_of(*outputs), ordered_rules(QUOTES[quantized]))
    return ordered, simplified(*outputs, quantized=quantized)


def transposes(*outputs):
    return [len(layers_of(graph, Transpose)) for graph in before_and_after(*outputs)]


def test_transposes_cancel_across_other_layers():
    inner = Softmax(x=Curve(x=add(flipped(a), flipped(b)), function=SIGMOID), axis=0)
    assert transposes(flipped(mul(inner, make.constant(30, 40)))) == [3, 0]


def test_a_transpose_moves_down_to_where_the_data_is_small():
    sums = Reduce(x=Transpose(x=x, order=(0, 3, 2, 1)), kind="sum", axes=(2,))
    assert [layers_of(graph, Transpose)[0].size for graph in before_and_after(sums)] == [4096, 256]


def test_a_transpose_moves_up_to_where_the_data_is_small():
    outer = mul(source(40, 1, name="column"), source(1, 30, name="row"))
    assert transposes(flipped(outer)) == [1, 0]


def test_a_shared_transpose_is_paid_for_once():
    """Both outputs would need one of their own, which looks no dearer to a cost summed over trees."""
    shared = flipped(a)
    graph = graph_of(Curve(x=shared, function=RELU), Curve(x=shared, function=SIGMOID))
    assert explore(graph, QUOTES[True]).graph is graph


def test_a_shared_transpose_goes_when_all_its_readers_can_do_without():
    """Moving it past either reader alone adds a transpose."""
    shared = flipped(a)
    total = mul(Softmax(x=shared, axis=0), Curve(x=shared, function=RELU))
    assert transposes(Reduce(x=total, kind="max", axes=(1,))) == [1, 0]


def test_a_product_of_transposes_is_turned_round():
    assert transposes(flipped(MatMul(a=flipped(a), b=flipped(source(20, 40, name="d"))))) == [3, 0]


def test_reshapes_move_so_that_a_sum_reaches_the_kpu():
    rows = add(Reshape(x=make.conv(x, 16), dims=(16, 256)), source(16, 256, name="rows"))
    back = make.conv(Reshape(x=Curve(x=rows, function=SIGMOID), dims=x.shape), 4)
    ordered, best = before_and_after(back)
    assert kinds(ordered) == "Conv Reshape Binary Curve Reshape Conv"
    assert kinds(best) == "Conv Reshape Binary Curve Conv"


def test_scales_are_transposed_before_they_are_joined():
    """The join is then along the outermost axis, which copies nothing."""
    scales = [Reshape(x=make.conv(x, 6, stride=stride), dims=(1, 6, 256 // stride**2)) for stride in (1, 2)]
    rows = Transpose(x=Concat(parts=tuple(scales), axis=2), order=(0, 2, 1))
    assert [layers_of(graph, Concat)[0].axis for graph in before_and_after(rows)] == [2, 1]


@pytest.mark.parametrize("kind", ["sum", "mean"])
@pytest.mark.parametrize(
    ("left", "right", "axes"),
    [
        ((12, 20, 1), (1, 20, 9), (1,)),
        ((12, 1, 20), (1, 9, 20), (2,)),
        ((3, 1, 20, 8), (3, 9, 20, 1), (2,)),
        ((4, 6, 5, 1), (4, 1, 5, 7), (0, 2)),
    ],
)
def test_expand_mul_and_sum_are_a_matrix_product(kind, left, right, axes):
    expanded = source(*left, name="left")
    axis = left.index(1)
    expanded = Gather(x=expanded, axis=axis, indices=np.zeros(right[axis], int))
    ordered, best = before_and_after(Reduce(x=mul(expanded, source(*right)), kind=kind, axes=axes))
    assert kinds(ordered) == "Binary Reduce"
    assert len(layers_of(best, MatMul)) == 1
    assert not layers_of(best, Reduce)


def test_a_product_that_is_needed_anyway_is_still_kept():
    product = mul(a, b)
    assert "Binary" in kinds(simplified(Reduce(x=product, kind="sum", axes=(1,)), product))


def test_a_spelled_out_dense_layer_reaches_the_kpu():
    product = mul(source(1, 64, 1), make.constant(1, 64, 32))
    assert kinds(simplified(Reduce(x=product, kind="sum", axes=(1,)))) == "Reshape Conv Reshape"


@pytest.mark.parametrize(
    ("first", "second"),
    [({"size": 3, "stride": 2}, {}), ({}, {"size": 3, "padded": False}), ({"groups": 2}, {})],
)
def test_linear_layers_merge_across_a_wide_middle(first, second):
    ordered, best = before_and_after(make.conv(make.conv(x, 64, **first), 8, **second))
    assert (kinds(ordered), kinds(best)) == ("Conv Conv", "Conv")


def test_a_bottleneck_is_not_merged():
    assert kinds(simplified(make.conv(make.conv(source(1, 64, 16, 16), 8), 64))) == "Conv Conv"


def test_a_bias_does_not_merge_into_padding():
    assert kinds(simplified(make.conv(make.conv(x, 64), 8, 3))) == "Conv Conv"


def test_a_shared_layer_merges_only_if_it_then_disappears():
    narrow, wide = make.conv(x, 12), make.conv(x, 256)
    assert kinds(simplified(make.conv(narrow, 16), narrow)) == "Conv Conv"
    assert layers_of(simplified(make.conv(narrow, 16), narrow), Conv)[1].x.shape[1] == 12
    assert [conv.x for conv in layers_of(simplified(make.conv(wide, 4), make.conv(wide, 5)), Conv)] == [x, x]


def test_of_three_linear_layers_the_right_two_merge():
    """Merging the first two, as they come, would lose the bottleneck."""
    deep = source(1, 128, 16, 16)
    best = simplified(make.conv(make.conv(make.conv(deep, 4), 128), 128))
    assert [conv.shape[1] for conv in layers_of(best, Conv)] == [4, 128]


def test_parallel_branches_merge_but_a_residual_does_not():
    wide = replace(make.conv(x, 16, 3), origin=("wide",))
    best = simplified(add(add(replace(make.conv(x, 16), origin=("point",)), wide), x))
    assert kinds(best) == "Conv Binary"
    assert best.layers[1].origin == ("point", "wide")


def test_constant_matrices_merge_on_the_cpu():
    product = MatMul(a=MatMul(a=a, b=make.constant(30, 50)), b=make.constant(50, 4))
    ordered, best = before_and_after(product, quantized=False)
    assert (kinds(ordered), kinds(best)) == ("MatMul MatMul", "MatMul")


def test_it_says_why_it_stopped(monkeypatch):
    chain = flipped(a)
    for _ in range(2 * saturate.MOST_ROUNDS):
        chain = Softmax(x=chain, axis=0)
    graph = graph_of(chain)
    assert explore(graph_of(flipped(a)), QUOTES[True]).stop is Stop.SATURATED
    assert explore(graph, QUOTES[True]).stop is Stop.ROUNDS
    monkeypatch.setattr(saturate, "FORMS_PER_LAYER", 1)
    monkeypatch.setattr(saturate, "SPARE_FORMS", 4)
    stopped = explore(graph, QUOTES[True])
    assert stopped.stop is Stop.FORMS
    assert_same_values(graph, stopped.graph)


@settings(max_examples=150)
@given(st.integers(0, 2**32), st.booleans())
def test_random_graphs_keep_their_values(seed, quantized):
    graph = random_graph(seed)
    assert_same_values(graph, explore(graph, QUOTES[quantized]).graph)
