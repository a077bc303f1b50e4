from dataclasses import replace

import pytest

from kpuc.toolchain.ir.expression import RELU, SIGMOID, X
from kpuc.toolchain.ir.layer import MOST_ORIGINS
from kpuc.toolchain.ir.layers import Conv, Curve
from kpuc.toolchain.ir.moves import Reshape, slice_axis
from kpuc.toolchain.rewrites.driver import REWRITES_PER_LAYER, rewrite
from tests.support.graphs import Maker, add, channels_last, graph_of, kinds, layers_of, simplified, source

make = Maker()
x = source(1, 4, 6, 6)


def named(layer, name):
    return replace(layer, origin=(name,), tensor=f"{name}_out")


def test_equal_layers_become_one():
    conv = make.conv(x, 4)
    twin = replace(conv, weights=conv.weights.copy())
    result = rewrite(graph_of(Curve(x=conv, function=RELU), Curve(x=twin, function=RELU)), [])
    assert result.outputs[0] is result.outputs[1]


def test_weights_that_differ_in_one_place_are_not_equal():
    conv = make.conv(x, 64, 3)
    weights = conv.weights.copy()
    weights.flat[1] += 1
    assert kinds(rewrite(graph_of(conv, replace(conv, weights=weights)), [])) == "Conv Conv"


def test_a_fold_merges_origins_and_takes_the_name_of_its_value():
    norm = named(make.affine(named(make.conv(x, 4), "conv")), "norm")
    conv, relu = simplified(named(Curve(x=norm, function=RELU), "relu")).layers[1:]
    assert (conv.origin, conv.tensor) == (("conv", "norm"), "norm_out")
    assert (relu.origin, relu.tensor) == (("relu",), "relu_out")


def test_a_layer_whose_value_changed_loses_its_name():
    turned = named(channels_last(named(make.conv(x, 4), "conv")), "turn")
    result = simplified(named(Curve(x=turned, function=SIGMOID), "gate"))
    assert [(layer.origin, layer.tensor) for layer in result.layers[1:]] == [
        (("conv",), "conv_out"),
        (("gate",), ""),
        (("turn",), "gate_out"),
    ]


def test_each_part_of_a_split_conv_names_the_conv():
    conv = named(make.conv(x, 4), "conv")
    halves = [Curve(x=slice_axis(conv, 1, range(n, n + 2)), function=f) for n, f in ((0, RELU), (2, SIGMOID))]
    assert [(c.origin, c.tensor) for c in layers_of(simplified(*halves), Conv)] == [(("conv",), "")] * 2


def test_origins_stay_few_along_a_chain():
    layer = named(make.conv(x, 4), "conv")
    for index in range(100):
        layer = named(Curve(x=layer, function=X + 0.25), f"shift{index}")
    (conv,) = simplified(layer).layers[1:]
    assert conv.origin[0] == "conv"
    assert len(conv.origin) == MOST_ORIGINS


def test_a_producer_freed_later_is_folded_in_the_next_sweep():
    conv = make.conv(x, 4)
    affine = make.affine(conv)
    assert kinds(simplified(add(Curve(x=affine, function=RELU), replace(affine)))) == "Conv Curve"


def test_a_rule_that_never_ends_is_stopped():
    calls = []

    def renew(layer, uses):
        calls.append(layer)
        return replace(layer)

    assert kinds(rewrite(graph_of(Curve(x=x, function=RELU)), [renew])) == "Curve"
    assert len(calls) == 2 * REWRITES_PER_LAYER


def test_a_rule_that_changes_a_shape_is_named():
    def flatten(layer, uses):
        return Reshape(x=layer.x, dims=(layer.size,))

    with pytest.raises(AssertionError, match="flatten changed the shape"):
        rewrite(graph_of(Curve(x=x, function=RELU)), [flatten])
