"""The rules that always pay, in the order in which they are tried."""

from functools import partial

from kpuc.toolchain.lowering.quotes import Quotes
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
from kpuc.toolchain.rewrites.driver import Rule

_ALWAYS: tuple[Rule, ...] = (
    identities.fold_constants,
    identities.remove_identity,
    identities.remove_neutral_affine,
    identities.flatten_concat,
    identities.drop_expand,
    layout.merge_rearrangements,
    picks.merge_picks,
    picks.pick_parts,
    picks.pick_at_source,
    curves.scalar_arithmetic_to_curve,
    curves.shorten_curve,
    curves.fuse_branches,
    curves.merge_known_ranges,
    affines.fold_affine_into_conv,
    curves.merge_curves,
    affines.merge_affines,
    hoisting.hoist_affine,
    layout.work_on_planes,
    layout.stay_on_planes,
    layout.work_before_reshape,
    sequences.work_on_line_map,
    sequences.turn_window,
    affines.channel_arithmetic_to_affine,
    dense.vector_product_to_conv,
    dense.permute_weights,
    windows.fold_pad_into_window,
    windows.whole_map_pool_to_reduce,
    windows.picking_pool_to_slice,
    windows.merge_reduces,
    scores.spelled_softmax,
    windows.repeat_to_gather,
    windows.gathers_to_nearest,
    windows.narrow_before_upsampling,
    affines.fold_affine_into_next_conv,
)


def ordered_rules(quotes: Quotes) -> tuple[Rule, ...]:
    if not quotes.target.quantized:
        return *_ALWAYS, curves.known_range_to_clamp
    return (
        *_ALWAYS,
        hoisting.hoist_curve,
        known_ranges.drop_inner_range,
        known_ranges.drop_stray_range,
        known_ranges.spell_out_relu,
        known_ranges.fold_past_range,
        partial(dense.matrix_product_to_conv, quotes=quotes),
        scores.softmax_of_two_to_sigmoid,
        windows.chain_max_pools,
        windows.short_reduce_to_pool,
        partial(windows.split_conv_over_upsampling, quotes=quotes),
        affines.fold_halves_into_conv,
    )
