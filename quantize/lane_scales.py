"""Scales for the lanes of flat layers, which share their weights."""

import numpy as np

from kpuc.quantize.grid import Grid
from kpuc.quantize.products import PRODUCT_NOISE
from kpuc.quantize.sharing import NO_SLOT, Partition, Sharing
from kpuc.toolchain.ir.arrays import Floats, Ints
from kpuc.toolchain.program.sheet_steps import KpuProduct
from kpuc.toolchain.statistics import proportional_scales

_SHARES = 2.0 ** (-np.arange(17) / 4)


def proportional(sharing: Sharing, grids: Grid, importance: Floats) -> Floats:
    """Raises scales until those of each flat layer's operands and result are proportional, lane by lane."""
    if not sharing.lanes:
        return grids.scale
    groups, lanes, systems = (Partition(sharing.count) for _ in range(3))
    sets, members = sharing.grid_sets, np.zeros(sharing.count, bool)
    for step, slots in sharing.lanes.items():
        if step in sharing.free_products:
            continue
        # Such a product's gate has one scale, which any lane can take in.
        rows = sets[_used_lanes(slots, importance)[[0, -1] if isinstance(step, KpuProduct) else slice(None)]]
        members[rows] = True
        systems.join(rows.ravel())
        for row in rows:
            groups.join(row)
        for lane in rows.T:
            lanes.join(lane)
    weight, least = np.bincount(sets, importance, sharing.count).astype(float), np.zeros(sharing.count)
    np.maximum.at(least, sets, grids.scale)
    group, lane, system = groups.labels(), lanes.labels(), systems.labels()
    # Groups with a ceiling count as one, the first, and in units of their largest scale.
    capped = members & sharing.capped
    most = np.zeros(sharing.count)
    most[group[capped]] = sharing.ceiling / np.maximum(255 - grids.zero[capped], 1)
    units, group = np.where(most[group] > 0, most[group], 1), np.where(most[group] > 0, -1, group)
    for label in np.unique(system[members]):
        own = np.flatnonzero(members & (system == label))
        own_groups, own_lanes = (np.unique(labels[own], return_inverse=True)[1] for labels in (group, lane))
        unit, is_capped = units[own], bool(capped[own].any())
        least[own] = unit * proportional_scales(
            least[own] / unit, own_groups, own_lanes, weight[own] * unit**2, first_is_capped=is_capped
        )
    return np.where(members[sets], least[sets], grids.scale)


def scale_products(sharing: Sharing, grids: Grid, importance: Floats) -> None:
    """Sets each free product's scales to its operands' times one factor, in place.

    The lane that needs the largest factor would make all others coarse. Where the gate's scales are free too,
    such lanes get a coarser gate instead.
    """
    scale = grids.scale
    for step, slots in sharing.lanes.items():
        lanes = _used_lanes(slots, importance)
        if step not in sharing.free_products or not lanes.size:
            continue
        x, gate, own = lanes
        needed = np.minimum(scale[own] / (scale[x] * scale[gate]), _largest_factor(grids.zero[lanes[:, 0]]))
        factors = needed.max() * (_SHARES if step in sharing.free_gates else _SHARES[:1])[:, None]
        gates = scale[gate] * np.maximum(needed / factors, 1)
        own_noise = np.square(scale[x] * gates) * (np.square(factors) / 12 + PRODUCT_NOISE**2)
        best = (own_noise @ importance[own] + np.square(gates) / 12 @ importance[gate]).argmin()
        scale[gate] = gates[best]
        scale[own] = factors[best] * scale[x] * scale[gate]


def _largest_factor(zeros: Floats) -> float:
    """With it the result holds any product of codes, whatever the range of a lane that never woke."""
    corners = np.outer(*(np.array([0, 255]) - zero for zero in zeros[:2]))
    return float(max(corners.max() / max(255 - zeros[2], 1), -corners.min() / max(zeros[2], 1)))


def _used_lanes(slots: Ints, importance: Floats) -> Ints:
    return slots[:, (slots != NO_SLOT).all(axis=0) & (importance[slots[-1]] > 0)]
