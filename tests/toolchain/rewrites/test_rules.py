"""Each rule of the ordered pass alone: it fires, it keeps values, and a second reader blocks it."""

from dataclasses import dataclass

import numpy as np
import pytest

from kpuc.toolchain.ir.expression import RELU, SIGMOID, X, apply
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import (
    Bilinear,
    Binary,
    Clipping,
    Constant,
    Curve,
    KnownRange,
    MatMul,
    Pool,
    Reduce,
    Softmax,
)
from kpuc.toolchain.ir.moves import Concat, Gather, Nearest, Pad, Reshape, Transpose, slice_axis
from kpuc.toolchain.ir.windows import Window
from kpuc.toolchain.rewrites import (
    affines,
    curves,
    dense,
    hoisting,
    identities,
    known_ranges,
    layout,
    picks,
    scores,
    sequences,
    windows,
)
from kpuc.toolchain.rewrites.driver import Rule, rewrite
from kpuc.toolchain.rewrites.ordered import ordered_rules
from tests.support.graphs import (
    QUOTES,
    Maker,
    add,
    channels_first,
    channels_last,
    graph_of,
    halved,
    kinds,
    mul,
    rewritten,
    scalar,
    source,
    square,
)

make = Maker()
x = source(1, 4, 6, 6)
conv, other = make.conv(x, 4, 3), make.conv(x, 4)
relu = Curve(x=conv, function=RELU)
affine, scaled = make.affine(x), make.affine(x, offset=False)
last, flat = channels_last(conv), Reshape(x=conv, dims=(1, 4, 36))
joined = Concat(parts=(conv, other), axis=1)
upsampled = Nearest(x=x, dims=(12, 12))
border = ((0, 0), (0, 0), (0, 1), (1, 1))
row_means = Reduce(x=x, kind="mean", axes=(3,))
shifted = add(x, make.constant(1, 4, 6, 6))
prelu = add(relu, make.affine(Curve(x=conv, function=apply("min", X, 0)), offset=False))
deep = source(1, 64, 16, 16, name="deep")
pyramid = Concat(parts=(source(1, 4, 32, 32, name="skip"), Nearest(x=deep, dims=(32, 32))), axis=1)


def within(layer, low, high):
    return KnownRange(x=layer, low=np.float32(low), high=np.float32(high), clips=Clipping.OUTLIERS_OR_AS_RELU)


def wide(layer):
    """A range that clips nothing."""
    return within(layer, [-99], [99])


def sigmoid(layer):
    return Curve(x=layer, function=SIGMOID)


def spelled_softmax(peak_axis, axis):
    lowered = Binary(op="sub", a=conv, b=Reduce(x=conv, kind="max", axes=(peak_axis,)))
    powers = Curve(x=lowered, function=apply("exp", X))
    return Binary(op="div", a=powers, b=Reduce(x=powers, kind="sum", axes=(axis,)))


loose = wide(conv)
tiled = Concat(parts=(Reshape(x=conv, dims=(1, 4, 6, 1, 6)),) * 2, axis=3)


def gather(layer, axis, *indices):
    return Gather(x=layer, axis=axis, indices=np.array(indices))


ranged = within(conv, [-1], [2])
row = make.conv(source(1, 4, 1, 12), 4)
sequence, column = Reshape(x=row, dims=(1, 4, 12)), Reshape(x=row, dims=(1, 4, 12, 1))
causal = Pad(x=sequence, pads=((0, 0), (0, 0), (2, 0)))
doubled_rows = gather(x, 2, *np.arange(12) // 2)
heads = [make.conv(deep, 6, stride=stride) for stride in (1, 2)]
pairs = Concat(parts=tuple(Reshape(x=channels_last(h), dims=(1, h.size // 2, 2)) for h in heads), axis=1)


@dataclass
class Case:
    rule: Rule
    layer: Layer
    becomes: str | None
    """None where the rule must not fire."""
    blocked_by: Layer | None = None


CASES = [
    Case(identities.fold_constants, add(x, sigmoid(make.constant(1, 4, 1, 1))), "Binary"),
    Case(identities.fold_constants, Concat(parts=(x, slice_axis(x, 1, range(0))), axis=1), "Concat"),
    Case(identities.remove_identity, Reshape(x=Curve(x=conv, function=X), dims=conv.shape), "Conv"),
    Case(
        identities.remove_identity,
        Pool(x=Concat(parts=(conv,), axis=1), kind="max", window=square(1)),
        "Conv",
    ),
    Case(identities.remove_identity, slice_axis(x, 1, range(3, -1, -1)), None),
    Case(identities.remove_neutral_affine, mul(conv, scalar(1, conv)), "Conv"),
    Case(identities.flatten_concat, Concat(parts=(joined, x), axis=1), "Conv Conv Concat", joined),
    Case(identities.drop_expand, mul(x, gather(row_means, 3, *[0] * 6)), "Reduce Binary"),
    Case(identities.drop_expand, mul(row_means, gather(row_means, 3, 0, 0)), None),
    Case(curves.scalar_arithmetic_to_curve, Binary(op="sub", a=scalar(2, x), b=x), "Curve"),
    Case(curves.scalar_arithmetic_to_curve, add(row_means, Constant(value=np.ones(x.shape, "f4"))), None),
    Case(curves.shorten_curve, Curve(x=x, function=RELU.after(apply("max", X, -1))), "Curve"),
    Case(curves.shorten_curve, Curve(x=x, function=(X + 1) * 3 - X / 2), "Curve"),
    Case(curves.merge_curves, sigmoid(relu), "Conv Curve", relu),
    Case(curves.fuse_branches, mul(conv, sigmoid(relu)), "Conv Curve"),
    Case(curves.fuse_branches, mul(other, relu), None),
    Case(curves.merge_known_ranges, within(ranged, [0, -2, 3, 0], [1, 0, 4, 5]), "Conv KnownRange", ranged),
    Case(curves.known_range_to_clamp, ranged, "Conv Curve"),
    Case(curves.known_range_to_clamp, within(x, [0, -2, 3, 0], [1, 0, 4, 5]), "Binary Binary"),
    Case(
        affines.channel_arithmetic_to_affine,
        Binary(op="div", a=x, b=make.constant(1, 4, 1, 1)),
        "ChannelAffine",
    ),
    Case(affines.channel_arithmetic_to_affine, mul(x, make.constant(1, 1, 6, 1)), None),
    Case(affines.line_to_affine, Curve(x=x, function=1 - X), "ChannelAffine"),
    Case(affines.merge_affines, make.affine(affine), "ChannelAffine", affine),
    Case(affines.merge_affines, add(mul(shifted, scalar(8, x)), scalar(1, x)), "Binary Binary"),
    Case(affines.merge_affines, add(shifted, make.constant(1, 1, 6, 6)), "Binary", shifted),
    Case(affines.fold_affine_into_conv, make.affine(conv), "Conv", conv),
    Case(affines.fold_affine_into_conv, add(make.constant(1, 4, 1, 1), conv), "Conv", conv),
    Case(affines.fold_affine_into_conv, make.affine(relu, positive=True, offset=False), "Conv Curve", relu),
    Case(affines.fold_affine_into_conv, make.affine(relu, positive=True), None),
    Case(affines.fold_affine_into_conv, make.affine(ranged), None),
    Case(affines.fold_affine_into_conv, add(conv, x), None),
    Case(affines.fold_affine_into_next_conv, make.conv(affine, 6, 3, groups=2, padded=False), "Conv", affine),
    Case(affines.fold_affine_into_next_conv, make.conv(scaled, 4, 3, groups=4), "Conv", scaled),
    Case(affines.fold_affine_into_next_conv, make.conv(affine, 4, 3), None),
    Case(affines.fold_affine_into_next_conv, make.conv(halved(affine, "mean"), 4), "Pool Conv", affine),
    Case(affines.fold_affine_into_next_conv, make.conv(halved(Curve(x=x, function=-X)), 4), None),
    Case(
        affines.fold_affine_into_next_conv,
        make.conv(Reshape(x=affine, dims=(1, 144, 1, 1)), 3),
        "Reshape Conv",
        affine,
    ),
    Case(affines.fold_halves_into_conv, make.conv(prelu, 5, 3), "Conv Curve Curve Concat Conv", prelu),
    Case(affines.fold_halves_into_conv, make.conv(prelu, 4, 3, groups=4), None),
    Case(hoisting.hoist_affine, add(last, make.constant(1, 1, 1, 4)), "Conv ChannelAffine Transpose", last),
    Case(hoisting.hoist_affine, add(last, make.constant(1, 6, 1, 1)), None),
    Case(hoisting.hoist_affine, make.affine(halved(conv), positive=True), "Conv ChannelAffine Pool", conv),
    Case(hoisting.hoist_affine, Curve(x=halved(conv), function=-X), None),
    Case(hoisting.hoist_affine, make.affine(joined), "Conv ChannelAffine Conv ChannelAffine Concat", other),
    Case(hoisting.hoist_curve, sigmoid(halved(conv)), "Conv Curve Pool", conv),
    Case(hoisting.hoist_curve, sigmoid(halved(conv, "mean")), None),
    Case(hoisting.hoist_curve, Curve(x=halved(conv), function=X * SIGMOID), None),
    Case(
        hoisting.hoist_curve,
        sigmoid(Transpose(x=flat, order=(0, 2, 1))),
        "Conv Curve Reshape Transpose",
        flat,
    ),
    Case(hoisting.hoist_curve, sigmoid(upsampled), "Curve Nearest", upsampled),
    Case(hoisting.hoist_curve, within(last, [0], [1]), "Conv KnownRange Transpose", last),
    Case(layout.merge_rearrangements, channels_first(last), "Conv"),
    Case(layout.merge_rearrangements, Reshape(x=flat, dims=(1, 144)), "Conv Reshape"),
    Case(layout.merge_rearrangements, channels_last(source(1, 1, 5, 5)), "Reshape"),
    Case(
        layout.merge_rearrangements, Transpose(x=Reshape(x=last, dims=(36, 4)), order=(1, 0)), "Conv Reshape"
    ),
    Case(layout.merge_rearrangements, Transpose(x=Reshape(x=last, dims=(16, 9)), order=(1, 0)), None),
    Case(layout.work_on_planes, add(last, channels_last(other)), "Conv Conv Binary Transpose"),
    Case(layout.work_on_planes, Pad(x=last, pads=border[::-1]), "Conv Pad Transpose", last),
    Case(layout.work_on_planes, Reduce(x=last, kind="mean", axes=(1, 2)), "Conv Reduce Reshape"),
    Case(layout.work_on_planes, Concat(parts=(last, channels_last(x)), axis=3), "Conv Concat Transpose"),
    Case(layout.work_before_reshape, add(flat, Reshape(x=x, dims=flat.shape)), "Conv Binary Reshape"),
    Case(layout.work_before_reshape, Reduce(x=flat, kind="max", axes=(2,)), "Conv Reduce Reshape"),
    Case(
        layout.work_before_reshape,
        Reshape(x=Concat(parts=(flat, Reshape(x=x, dims=flat.shape)), axis=1), dims=(1, 8, 6, 6)),
        "Conv Concat Reshape Reshape",
    ),
    Case(picks.merge_picks, gather(gather(x, 1, 3, 2, 1, 0), 1, 3, 1), "Slice"),
    Case(picks.merge_picks, slice_axis(slice_axis(x, 2, range(5, -1, -2)), 3, range(1, 6, 2)), "Slice"),
    Case(picks.pick_parts, slice_axis(joined, 1, range(4, 8)), "Conv"),
    Case(picks.pick_parts, slice_axis(joined, 1, range(2, 8)), "Conv Slice Conv Concat", joined),
    Case(picks.pick_parts, slice_axis(joined, 1, range(0, 8, 2)), None),
    Case(picks.pick_at_source, gather(relu, 1, 3, 0), "Conv Curve", relu),
    Case(picks.pick_at_source, slice_axis(last, 3, range(2)), "Conv Transpose", last),
    Case(picks.pick_at_source, slice_axis(last, 1, range(2)), None),
    Case(
        dense.vector_product_to_conv, MatMul(a=source(1, 1, 7), b=make.constant(7, 3)), "Reshape Conv Reshape"
    ),
    Case(dense.vector_product_to_conv, MatMul(a=make.constant(3, 7), b=source(7, 1)), "Reshape Conv Reshape"),
    Case(
        dense.matrix_product_to_conv,
        MatMul(a=source(12, 32), b=make.constant(32, 32)),
        "Reshape Transpose Conv Transpose Reshape",
    ),
    Case(dense.matrix_product_to_conv, MatMul(a=make.constant(1, 5, 4), b=flat), "Conv Conv Reshape"),
    Case(dense.matrix_product_to_conv, MatMul(a=source(12, 4), b=make.constant(4, 4)), None),
    Case(dense.permute_weights, make.conv(gather(x, 1, 2, 0, 3, 1), 5, 3), "Conv"),
    Case(dense.permute_weights, make.conv(gather(x, 1, 2, 2, 3, 1), 5, 3), None),
    Case(dense.permute_weights, make.conv(Reshape(x=last, dims=(1, 144, 1, 1)), 5), "Conv Reshape Conv"),
    Case(windows.fold_pad_into_window, make.conv(Pad(x=x, pads=border), 4, 3, stride=2), "Conv"),
    Case(windows.fold_pad_into_window, make.conv(Pad(x=x, pads=border, value=1), 4, 3), None),
    Case(windows.fold_pad_into_window, halved(Pad(x=x, pads=border), "mean"), "Conv"),
    Case(windows.fold_pad_into_window, halved(Pad(x=relu, pads=border)), "Conv Curve Pool"),
    Case(windows.fold_pad_into_window, halved(Pad(x=conv, pads=border)), None),
    Case(windows.whole_map_pool_to_reduce, Pool(x=x, kind="mean", window=square(6, padded=False)), "Reduce"),
    Case(windows.whole_map_pool_to_reduce, Pool(x=x, kind="mean", window=square(5, 2, padded=False)), None),
    Case(
        scores.softmax_of_two_to_sigmoid,
        Softmax(x=pairs, axis=2),
        "Conv Transpose Reshape Conv Transpose Reshape Concat Curve",
        heads[1],
    ),
    Case(scores.softmax_of_two_to_sigmoid, Softmax(x=make.conv(deep, 3), axis=1), None),
    Case(scores.softmax_of_two_to_sigmoid, Softmax(x=make.conv(source(1, 8, 1, 1), 2), axis=1), None),
    Case(scores.softmax_of_two_to_sigmoid, Softmax(x=wide(make.conv(x, 2)), axis=1), "Conv Curve"),
    Case(scores.softmax_of_two_to_sigmoid, Softmax(x=within(make.conv(x, 2), [0], [9]), axis=1), None),
    Case(scores.spelled_softmax, spelled_softmax(1, 1), "Conv Softmax"),
    Case(scores.spelled_softmax, spelled_softmax(2, 1), "Conv Reduce Binary Softmax"),
    Case(known_ranges.drop_inner_range, wide(sigmoid(loose)), "Conv Curve KnownRange", loose),
    Case(known_ranges.drop_inner_range, wide(make.affine(loose)), "Conv ChannelAffine KnownRange", loose),
    Case(known_ranges.drop_inner_range, wide(sigmoid(within(conv, [0], [6]))), "Conv Curve Curve KnownRange"),
    Case(known_ranges.drop_inner_range, wide(make.affine(wide(relu))), None),
    Case(known_ranges.drop_stray_range, wide(Pad(x=loose, pads=border)), "Conv KnownRange Pad"),
    Case(known_ranges.drop_stray_range, within(halved(relu), [0], [99]), "Conv Curve Pool"),
    Case(known_ranges.drop_stray_range, within(halved(loose), [0], [6]), "Conv KnownRange Pool Curve"),
    Case(known_ranges.drop_stray_range, within(mul(conv, other), [-1], [1]), "Conv Conv Binary Curve"),
    Case(known_ranges.drop_stray_range, wide(relu), None),
    Case(known_ranges.drop_stray_range, wide(add(conv, other)), None),
    Case(known_ranges.spell_out_relu, within(conv, [0], [6]), "Conv Curve KnownRange"),
    Case(known_ranges.spell_out_relu, within(relu, [0], [99]), "Conv Curve KnownRange"),
    Case(known_ranges.fold_past_range, make.conv(wide(affine), 4), "Conv", affine),
    Case(known_ranges.fold_past_range, make.conv(within(affine, [0], [6]), 4), None),
    Case(curves.fuse_branches, mul(loose, within(sigmoid(loose), [0], [0.997])), "Conv KnownRange Curve"),
    Case(layout.stay_on_planes, channels_first(mul(sigmoid(last), last)), "Conv Curve Binary"),
    Case(
        windows.repeat_to_gather, Reshape(x=tiled, dims=(1, 4, 12, 6)), "Conv Gather Reshape Reshape", tiled
    ),
    Case(sequences.work_on_line_map, Reshape(x=causal, dims=(1, 4, 1, 14)), "Conv Pad", causal),
    Case(
        sequences.work_on_line_map,
        Reshape(
            x=Concat(parts=(sigmoid(sequence), slice_axis(causal, 2, range(9))), axis=2), dims=(1, 4, 1, 21)
        ),
        "Conv Curve Pad Slice Concat",
    ),
    Case(sequences.work_on_line_map, Reshape(x=sigmoid(source(1, 4, 12)), dims=row.shape), None),
    Case(sequences.turn_window, Pool(x=column, kind="max", window=square(3, 2)), "Conv Pool Reshape"),
    Case(sequences.turn_window, make.conv(column, 2, 3), "Conv Conv Reshape"),
    Case(windows.gathers_to_nearest, gather(doubled_rows, 3, *np.arange(18) // 3), "Nearest", doubled_rows),
    Case(windows.gathers_to_nearest, gather(doubled_rows, 3, 1, 0, 1, 2, 3, 4, 5, 4), None),
    Case(
        affines.fold_affine_into_next_conv,
        make.conv(Reduce(x=affine, kind="mean", axes=(2, 3)), 4),
        "Reduce Conv",
        affine,
    ),
    Case(windows.whole_map_pool_to_reduce, Reduce(x=row, kind="mean", axes=(3,)), "Conv Reduce"),
    Case(windows.merge_reduces, Reduce(x=row_means, kind="mean", axes=(2,)), "Reduce", row_means),
    Case(windows.picking_pool_to_slice, Pool(x=x, kind="max", window=Window(strides=(1, 2))), "Slice"),
    Case(windows.short_reduce_to_pool, Reduce(x=make.conv(x, 4), kind="mean", axes=(2,)), "Conv Pool"),
    Case(windows.short_reduce_to_pool, Reduce(x=x, kind="mean", axes=(3,)), None),
    Case(windows.chain_max_pools, Pool(x=x, kind="max", window=square(7)), "Pool Pool Pool"),
    Case(windows.chain_max_pools, Pool(x=x, kind="max", window=square(5, 2)), None),
    Case(windows.narrow_before_upsampling, make.conv(upsampled, 2), "Conv Nearest", upsampled),
    Case(
        windows.narrow_before_upsampling,
        make.conv(Bilinear(x=x, dims=(9, 9), align_corners=False), 2),
        "Conv Bilinear",
    ),
    Case(windows.narrow_before_upsampling, make.conv(upsampled, 8), None),
    Case(
        windows.split_conv_over_upsampling, make.conv(pyramid, 8), "Nearest Conv Concat Conv Binary", pyramid
    ),
    Case(windows.split_conv_over_upsampling, make.conv(pyramid, 48), None),
]


def cases(wanted):
    return pytest.mark.parametrize("case", list(filter(wanted, CASES)), ids=lambda case: case.rule.__name__)


def bound(rule):
    return next((each for each in ordered_rules(QUOTES[True]) if getattr(each, "func", None) is rule), rule)


@cases(lambda case: case.becomes is not None)
def test_fires_and_keeps_values(case):
    result = rewritten([bound(case.rule)], case.layer)
    assert result.outputs[0] is not case.layer
    assert kinds(result) == case.becomes


@cases(lambda case: case.becomes is None)
def test_does_not_fire_where_it_is_wrong_or_gains_nothing(case):
    graph = graph_of(case.layer)
    assert rewrite(graph, [bound(case.rule)]) is graph


@cases(lambda case: case.blocked_by)
def test_a_shared_producer_blocks_it(case):
    graph = graph_of(case.layer, case.blocked_by)
    assert rewrite(graph, [bound(case.rule)]) is graph


@pytest.mark.parametrize("quantized", [True, False])
def test_every_rule_has_a_case(quantized):
    assert {getattr(rule, "func", rule) for rule in ordered_rules(QUOTES[quantized])} <= {
        case.rule for case in CASES if case.becomes
    }


def test_the_steps_of_a_recurrent_layer_keep_sharing_a_large_matrix():
    state, matrix = source(1, 256), make.constant(256, 256)
    for _ in range(6):
        state = sigmoid(MatMul(a=state, b=matrix))
    graph = graph_of(state)
    assert rewrite(graph, [dense.vector_product_to_conv]) is graph


def test_an_infinite_constant_stays_out_of_weights():
    mask = Constant(value=np.float32([0, -np.inf, 0, 0]).reshape(1, 4, 1, 1))
    graph = graph_of(mul(conv, mask))
    assert rewrite(graph, ordered_rules(QUOTES[True])) is graph
