"""From the imported graph to the one that is calibrated and lowered."""

from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.rewrites import (
    affines,
    curves,
    dense,
    hoisting,
    identities,
    layout,
    picks,
    scores,
    sequences,
    windows,
)
from kpuc.toolchain.rewrites.driver import Rule, rewrite
from kpuc.toolchain.rewrites.egraph.explore import explore
from kpuc.toolchain.rewrites.sparsity import drop_idle_channels, zero_negligible_weights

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
    layout.work_before_reshape,
    sequences.work_on_line_map,
    sequences.turn_window,
    affines.channel_arithmetic_to_affine,
    dense.vector_product_to_conv,
    dense.permute_weights,
    windows.fold_pad_into_window,
    windows.whole_map_pool_to_reduce,
    windows.merge_reduces,
    windows.gathers_to_nearest,
    windows.narrow_before_upsampling,
    affines.fold_affine_into_next_conv,
)
_FOR_THE_KPU: tuple[Rule, ...] = (
    hoisting.hoist_curve,
    dense.matrix_product_to_conv,
    scores.softmax_of_two_to_sigmoid,
    windows.chain_max_pools,
    windows.split_conv_over_upsampling,
    affines.fold_halves_into_conv,
)
_FOR_FLOAT: tuple[Rule, ...] = (curves.known_range_to_clamp,)


def ordered_rules(*, quantized: bool) -> tuple[Rule, ...]:
    """The rules that always pay."""
    return _ALWAYS + (_FOR_THE_KPU if quantized else _FOR_FLOAT)


def simplify(graph: Graph, *, quantized: bool) -> Graph:
    """The same function, in the form that is cheapest on the KPU, or on the CPU if not `quantized`."""
    rules = ordered_rules(quantized=quantized)
    graph = rewrite(graph, rules)
    if (cheapest := explore(graph, quantized=quantized).graph) is not graph:
        graph = rewrite(cheapest, rules)
    if quantized:
        graph = rewrite(graph, [zero_negligible_weights])
    if (sparse := drop_idle_channels(graph)) is not graph:
        graph = rewrite(sparse, rules)
    return rewrite(graph, [affines.line_to_affine, affines.normalise_in_floats]) if quantized else graph
