"""The step of each output channel's weights, and the zero point that a layer's channels share."""

import numpy as np

from kpuc.toolchain.chip import ACCUMULATOR_LIMIT
from kpuc.toolchain.ir.arrays import Floats, Ints

_LEVELS = np.arange(1, 256, dtype=np.float32)
_PROBED_WEIGHTS = 12
_PROBED_ROWS = 8
_OFF_GRID = 2e-3
_SHORT_ROW = 32
_SHORT_ROW_TRIES = 48
_CLIPPINGS = (1.0, 0.92, 0.82, 0.7, 0.55, 0.4)


def natural_levels(rows: Floats) -> Ints:
    """For rows that are whole multiples of some step, the fewest steps in the largest weight. Else 0."""
    if len(rows) > 4 * _PROBED_ROWS and rows.shape[1] > _SHORT_ROW:
        probed = rows[:: len(rows) // _PROBED_ROWS]
        if not natural_levels(probed).any():
            return np.zeros(len(rows), np.int64)
    largest = np.abs(rows).max(axis=1, keepdims=True, initial=0)
    ratios = (rows / np.where(largest > 0, largest, 1)).astype(np.float32)
    columns = np.argsort(np.abs(ratios) < _OFF_GRID, axis=1, kind="stable")[:, :_PROBED_WEIGHTS]
    probes = np.take_along_axis(ratios, columns, axis=1)
    levels = _fewest_levels(probes)
    exact = _distance_from_whole(ratios * _LEVELS[levels - 1, None]).max(axis=1, initial=0) < _OFF_GRID
    return np.asarray(np.where(exact & (largest[:, 0] > 0), levels, 0))


def _fewest_levels(ratios: Floats) -> Ints:
    """For each row, the least factor that makes it whole, or else 1. One ratio rules out nearly all."""
    distances = _distance_from_whole(ratios)
    broken = np.flatnonzero(distances.max(axis=1, initial=0) >= _OFF_GRID)
    levels = np.ones(len(ratios), np.int64)
    if len(broken):
        furthest = ratios[broken, distances[broken].argmax(axis=1), None]
        places, tried = np.nonzero(_distance_from_whole(furthest * _LEVELS) < _OFF_GRID)
        fits = _distance_from_whole(ratios[broken[places]] * _LEVELS[tried, None]).max(axis=1) < _OFF_GRID
        fitted, firsts = np.unique(places[fits], return_index=True)
        levels[broken[fitted]] += tried[fits][firsts]
    return levels


def choose_weight_grid(
    rows: Floats,
    variance: Floats,
    importance: Floats,
    levels: Ints,
    *,
    bits: int,
    search: bool,
    clip: bool = True,
) -> tuple[Floats, int]:
    """Each row's step, and the zero. `variance` is that of the input which each weight multiplies."""
    top = (1 << bits) - 1
    above, below = rows.max(axis=1, initial=0)[:, None], -rows.min(axis=1, initial=0)[:, None]
    largest = np.maximum(above, below)
    natural = largest / np.maximum(levels, 1)[:, None]
    zeros = np.array([top // 2 + 1])
    if search and bits == 8:
        zeros = np.argsort(np.abs(np.arange(256) - 128), kind="stable")[:-1]
    steps = np.maximum(above / np.maximum(top - zeros, 1e-3), below / zeros)
    kept = (levels > 0)[:, None] & (steps <= natural * (1 + 1e-4))
    best = int((importance * variance.sum(axis=1) @ np.where(kept, 0, steps**2)).argmin())
    zero, step = int(zeros[best]), np.where(largest[:, 0] > 0, steps[:, best], 1.0)
    free = ~kept[:, best] & (largest[:, 0] > 0)
    if search and bits == 8 and free.any() and (clip or rows.shape[1] <= _SHORT_ROW):
        step[free] = _best_steps(rows[free], variance[free], step[free], zero)
    step = np.where(kept[:, best], natural[:, 0], step)
    # The sum must fit the accumulator whatever bytes it reads. Rounding may add a step to each weight.
    room = ACCUMULATOR_LIMIT / 255 * 0.9 - rows.shape[1]
    return np.maximum(step, np.abs(rows).sum(axis=1) / room), zero


def _best_steps(rows: Floats, variance: Floats, widest: Floats, zero: int) -> Floats:
    """Long rows may gain by clipping. Short ones gain more from a step that happens to suit every weight."""
    units = (rows / widest[:, None]).astype(np.float32)
    if rows.shape[1] <= _SHORT_ROW:
        most = np.abs(units).max(axis=1)
        factors = most / np.maximum(np.floor(most + 1e-3) - np.arange(_SHORT_ROW_TRIES)[:, None], 1)
    else:
        factors = np.repeat(np.array(_CLIPPINGS)[:, None], len(rows), axis=1)
    errors = np.empty(factors.shape)
    weight = variance.astype(np.float32)
    for error, factor in zip(errors, factors.astype(np.float32), strict=True):
        exact = units / factor[:, None]
        exact -= np.clip(np.rint(exact), -zero, 255 - zero)
        error[...] = np.einsum("rk,rk,rk->r", exact, exact, weight) * factor**2
    return np.asarray(widest * factors[errors.argmin(axis=0), np.arange(len(rows))])


def _distance_from_whole(values: Floats) -> Floats:
    return np.abs(values - np.rint(values))
