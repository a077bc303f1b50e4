"""From each slot's range to grids that meet every tie between slots."""

from collections.abc import Mapping

import numpy as np

from kpuc.quantize.grid import Grid
from kpuc.quantize.lane_scales import proportional, scale_products
from kpuc.quantize.observe import Observation
from kpuc.quantize.planning import SlotRanges
from kpuc.quantize.sharing import Sharing
from kpuc.toolchain.ir.arrays import Array, Floats, Ints
from kpuc.toolchain.ir.layer import Layer

_CODES = np.arange(256)
_LEAST_LEVELS = 32


def solve_grids(sharing: Sharing, plan: SlotRanges, fixed: Mapping[Layer, Grid]) -> Grid:
    """The grid of every slot. Those of the `fixed` steps stay as given."""
    used = plan.importance > 0
    low, high = _tied_ranges(sharing, plan, used)
    width = high - low
    scale, zero = width / 255, -low * 255 / width
    given_scale, given_zero = np.full((2, sharing.count), np.nan)
    for step, grid in fixed.items():
        sets = sharing.grid_sets[sharing.made[step]]
        given_scale[sets], given_zero[sets] = grid.scale, grid.zero
    given_scale, given_zero = given_scale[sharing.grid_sets], given_zero[sharing.grid_sets]
    given = ~np.isnan(given_scale)
    for slots in _sets_with_whole_zero(sharing):
        if not sharing.zero_is_code[slots].any() and (low[slots].min() > 0 or high[slots].max() < 0):
            # Only a set with a single grid can do without a code for zero.
            scale[slots] = width[slots] / 254
            zero[slots] = np.ceil(-low[slots] / scale[slots])
            continue
        below, above = np.maximum(-low[slots], 0), np.maximum(high[slots], 0)
        if given[slots].any():
            shared = pad_code(given_zero[slots][given[slots]])
        else:
            shared = _best_zero(below, above, plan.importance[slots])
        zero[slots] = shared
        scale[slots] = np.maximum(below / max(shared, 1), above / max(255 - shared, 1))
    scale, zero = np.where(given, given_scale, scale), np.where(given, given_zero, zero)
    scale[:] = proportional(sharing, Grid(scale, zero), plan.importance)
    for step, grid in fixed.items():
        scale[sharing.made[step]], zero[sharing.made[step]] = grid.scale, grid.zero
    scale_products(sharing, Grid(scale, zero), plan.importance)
    return Grid(scale, zero)


def pad_code(zeros: Floats) -> int:
    """The one code that comes nearest to meaning zero on all of these grids."""
    return int(np.clip(np.rint(zeros.mean()), 0, 255))


def find_input_grid(seen: Observation) -> Grid | None:
    """The 256 levels that float samples lie on, as they do if they were once bytes."""
    levels = np.unique(np.concatenate([seen.kept, seen.lows, seen.highs], axis=None)).astype(float)
    if not _LEAST_LEVELS <= len(levels) <= 256 or not np.isfinite(levels).all():
        return None
    count = round(np.ptp(levels) / np.diff(levels).min())
    scale = np.ptp(levels) / count
    places = (levels - levels[0]) / scale
    if count > 255 or np.abs(places - np.rint(places)).max() > 0.01:
        return None
    # Where the samples leave codes unused, take the placing that is likeliest to be the original.
    zeros = np.arange(256 - count) - levels[0] / scale
    usual = [np.abs(zeros - zero) < 0.01 for zero in (0, 127.5, 128)]
    zero = zeros[next((match.argmax() for match in usual if match.any()), len(zeros) // 2)]
    channels = len(seen.mean)
    return Grid(
        np.full(channels, scale),
        np.full(channels, round(2 * zero) / 2 if abs(2 * zero - round(2 * zero)) < 0.02 else zero),
    )


def _tied_ranges(sharing: Sharing, plan: SlotRanges, used: Array) -> tuple[Floats, Floats]:
    low, high = np.full(sharing.count, np.inf), np.full(sharing.count, -np.inf)
    np.minimum.at(low, sharing.grid_sets[used], plan.low[used])
    np.maximum.at(high, sharing.grid_sets[used], plan.high[used])
    for slot, value in sharing.pad_values:
        tied = sharing.grid_sets[slot]
        low[tied], high[tied] = min(low[tied], value), max(high[tied], value)
    low, high = low[sharing.grid_sets], high[sharing.grid_sets]
    unread = low > high
    low[unread] = high[unread] = 0
    # A constant still needs a scale, and a small one harms no reader.
    least = np.maximum(np.maximum(np.abs(low), np.abs(high)) * 1e-4, 1e-9)
    return low, np.maximum(high, low + least)


def _sets_with_whole_zero(sharing: Sharing) -> list[Ints]:
    slots = np.flatnonzero(np.isin(sharing.zero_sets, sharing.zero_sets[sharing.zero_is_whole]))
    slots = slots[np.argsort(sharing.zero_sets[slots], kind="stable")]
    return np.split(slots, np.flatnonzero(np.diff(sharing.zero_sets[slots])) + 1) if len(slots) else []


def _best_zero(below: Floats, above: Floats, importance: Floats) -> int:
    if not below.any():
        return 0
    zeros = _CODES[1 : 255 if (above > 1e-6 * below.max()).any() else 256, None]
    scales = np.maximum(below / zeros, above / np.maximum(255 - zeros, 1e-3))
    return int(zeros[(scales**2 @ importance).argmin(), 0])
