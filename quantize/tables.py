"""A layer's curve as straight segments that end on whole codes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kpuc.toolchain.chip import ACTIVATION_SEGMENTS
from kpuc.toolchain.ir.arrays import Array, Floats, Ints
from kpuc.toolchain.ir.expression import Expr
from kpuc.toolchain.ir.rectifiers import Rectifier

_INNER_SEGMENTS = ACTIVATION_SEGMENTS - 2  # The first and the last are constants.
_FITTED_VALUES, _MOST_PLANES = 32768, 4096
_LEAST_IMPORTANCE = 0.2
_EVEN_POINTS = 1536
_QUANTILES = 512
_MOST_CROSSINGS = 72
_BUCKETS = 1 << 15
_UNSEEN_SHARE = 0.03
# A falling segment is rounded badly by the vendor's emulators, and nobody knows how by the chip.
_FALLING_COST = 1.5
_JUMP_COST = 1.1


@dataclass(frozen=True, eq=False)
class Segments:
    """Codes as a function of a *position*."""

    knots: Floats
    first_codes: Ints
    last_codes: Ints
    """At the two ends of each segment. A flat one need not meet its neighbours."""
    below: int
    above: int
    """The constant codes before the first knot and after the last."""

    def with_at_most(self, count: int) -> "Segments":
        """Where there are too many, the two that are nearest to one straight line become one."""
        if len(self.first_codes) <= count:
            return self
        knots, first, last = self.knots, self.first_codes, self.last_codes
        straight = first[:-1] + (last[1:] - first[:-1]) * np.diff(knots[:-1]) / (knots[2:] - knots[:-2])
        at = int(np.argmin(np.abs(straight - last[:-1]) + np.abs(straight - first[1:])))
        knots, first, last = np.delete(knots, at + 1), np.delete(first, at + 1), np.delete(last, at)
        return Segments(knots, first, last, self.below, self.above).with_at_most(count)

    def codes(self, positions: Floats) -> Array:
        """As uint8. It may overwrite `positions`."""
        first, last = float(self.knots[0]), float(self.knots[-1])
        if len(self.knots) == 2 and self.last_codes[0] - self.first_codes[0] == last - first:
            np.clip(positions, first, last, out=positions)
            positions += int(self.first_codes[0]) - first + 0.5
            return positions.astype(np.uint8)
        width = (last - first) / _BUCKETS
        positions -= first - width
        positions *= 1 / width
        return np.asarray(self._buckets.take(positions.clip(0, _BUCKETS + 1, out=positions).astype(np.int32)))

    @cached_property
    def _buckets(self) -> Array:
        """With one more beyond each end."""
        middles = self.knots[0] + np.ptp(self.knots) * (np.arange(_BUCKETS + 2) - 0.5) / _BUCKETS
        ends = np.stack([self.first_codes, self.last_codes], axis=1).reshape(-1)
        exact = np.interp(middles, np.repeat(self.knots, 2)[1:-1], ends, self.below, self.above)
        return np.asarray(np.rint(exact), np.uint8)


@dataclass(frozen=True, eq=False)
class Transfer:
    """From a channel's sum to its code: position = sum * gain + offset, and then the segments."""

    gain: Floats
    offset: Floats
    segments: Segments


def joined(knots: list[float], codes: list[int]) -> Segments:
    return Segments(np.array(knots, float), np.array(codes[:-1]), np.array(codes[1:]), codes[0], codes[-1])


IDENTITY = joined([0, 255], [0, 255])


def rectifier_transfer(rectifier: Rectifier, scale: Floats, zero: Floats) -> Transfer:
    left, right = rectifier.left_slope, rectifier.right_slope
    if rectifier.is_linear:
        return Transfer(right / scale, zero, IDENTITY)
    steepest = max(left, right, key=abs)
    # A negative gain mirrors the curve, so that the table never falls.
    below, above = (slope / steepest for slope in ((left, right) if steepest > 0 else (right, left)))
    code = int(zero[0])
    points = [(0.0, code)]
    if below and code > 0:
        points.insert(0, (-code / below, 0))
    if above and code < 255:
        points.append(((255 - code) / above, 255))
    if len(points) == 1:
        points.append((1.0, code))
    segments = joined([knot for knot, _ in points], [code for _, code in points])
    return Transfer(steepest / scale, np.zeros(len(scale)), segments)


def curve_transfer(
    curve: Expr, scale: float, zero: float, sums: Floats, importance: Floats, *, fitted: bool
) -> tuple[float, float, Segments]:
    """The gain, offset and segments of a layer with one grid. `sums` are channels × samples × some cells."""
    if (bounds := curve.clamp_bounds()) is not None:
        low, high = (int(code) for code in np.rint(np.clip(np.array(bounds) / scale + zero, 0, 255)))
        return 1 / scale, zero, joined([low, max(high, low + 1)], [low, high])
    typical = _typical_sums(sums, importance)
    points, weights, span = _points(typical, float(sums.min()), float(sums.max()), fitted=fitted)
    codes = _ideal_codes(curve, points, scale, zero)
    sign = -1 if codes[-1] - codes[0] < -0.5 * np.abs(np.diff(codes)).sum() else 1
    gain, middle = sign * 255 / span, float(points[len(points) // 2])
    segments = fit_segments(((points - middle) * gain)[::sign], codes[::sign], weights[::sign])
    return gain, -middle * gain, segments


def _typical_sums(sums: Floats, importance: Floats) -> Floats:
    """Sorted. Each channel is drawn about as often as it matters."""
    _, samples, cells = sums.shape
    count = min(max(_FITTED_VALUES // cells, 1), _MOST_PLANES)
    shares = (importance + _LEAST_IMPORTANCE * importance.mean()).cumsum()
    channels = np.searchsorted(shares, (np.arange(count) + 0.5) / count * shares[-1])
    return np.sort(sums[channels, np.arange(count) % samples], axis=None).astype(float)


def fit_segments(points: Floats, codes: Floats, weights: Floats) -> Segments:
    """The segments with the least weighted squared error from `codes`, by dynamic programming over knots."""
    knots = _candidate_knots(points, codes, weights)
    levels = np.rint(np.interp(knots, points, codes))
    moments = np.array([np.ones_like(points), points, points**2, codes, points * codes, codes**2]) * weights
    totals = np.pad(moments.cumsum(axis=1), ((0, 0), (1, 0)))[:, np.searchsorted(points, knots)]
    mass, x, xx, y, xy, yy = totals[:, None, :] - totals[:, :, None]
    width, rise = knots - knots[:, None], levels - levels[:, None]
    slope = rise / np.where(width > 0, width, 1)
    base = levels[:, None] - slope * knots[:, None]
    sloped = base**2 * mass + slope**2 * xx + yy + 2 * (base * slope * x - base * y - slope * xy)
    sloped += mass * np.where(rise < 0, _FALLING_COST, np.where(rise > 0, 1 / 12, 0))
    flat_level = np.clip(np.rint(y / np.maximum(mass, 1e-30)), 0, 255)
    flat = _JUMP_COST * (flat_level**2 * mass - 2 * flat_level * y + yy) + 1e-9
    costs = np.where(width > 0, np.minimum(sloped, flat), np.inf)
    # What lies outside the outer knots is constant.
    before, after = (
        levels**2 * m - 2 * levels * s + ss
        for m, s, ss in ((mass[0], y[0], yy[0]), (mass[:, -1], y[:, -1], yy[:, -1]))
    )
    path = _cheapest_path(costs, before, after)
    starts, ends = path[:-1], path[1:]
    is_flat = flat[starts, ends] < sloped[starts, ends]
    first, last = (
        np.where(is_flat, flat_level[starts, ends], levels[at]).astype(int) for at in (starts, ends)
    )
    return Segments(knots[path], first, last, int(levels[path[0]]), int(levels[path[-1]]))


def _cheapest_path(costs: Floats, before: Floats, after: Floats) -> Ints:
    reached, origins, totals = before, [], []
    for _ in range(_INNER_SEGMENTS):
        options = reached[:, None] + costs
        origins.append(options.argmin(axis=0))
        reached = options.min(axis=0)
        totals.append(reached + after)
    count, end = np.unravel_index(np.argmin(totals), (len(totals), len(after)))
    path = [int(end)]
    for origin in origins[count::-1]:
        path.append(int(origin[path[-1]]))
    return np.array(path[::-1])


def _points(seen: Floats, low: float, high: float, *, fitted: bool) -> tuple[Floats, Floats, float]:
    """Sums at which to compare a table with its curve, how much each counts, and the span of those seen."""
    span = max(high - low, 1e-4 * abs(high), 1e-9)
    quantiles = seen[np.linspace(0, len(seen) - 1, _QUANTILES).astype(int)]
    wide = np.linspace(low - 4 * span, high + 4 * span, _EVEN_POINTS // 2)
    points = np.unique([*np.linspace(low - span / 4, high + span / 4, _EVEN_POINTS), *wide, *quantiles])
    borders = np.concatenate([points[:1], (points[1:] + points[:-1]) / 2, points[-1:]])
    outside = np.maximum(np.maximum(low - points, points - high), 0) / span
    prior = np.diff(borders) * np.exp(-2 * outside)
    occurring = np.diff(np.searchsorted(seen, borders)) / len(seen)
    return points, _UNSEEN_SHARE * prior / prior.sum() + occurring * fitted, span


def _ideal_codes(curve: Expr, points: Floats, scale: float, zero: float) -> Floats:
    values = curve(points)
    known = ~np.isnan(values)
    return np.interp(
        points, points[known], np.clip(values[known], -zero * scale, (255 - zero) * scale) / scale + zero
    )


def _candidate_knots(points: Floats, codes: Floats, weights: Floats) -> Floats:
    """Where the curve meets whole codes or, while it falls, half ones; where it turns; and a spread."""
    halves = np.floor(2 * np.clip(codes, 1e-9, 255 - 1e-9))
    at = np.flatnonzero(np.diff(halves))
    level = np.maximum(halves[at], halves[at + 1]) / 2
    rise = codes[at + 1] - codes[at]
    crossings = points[at] + (points[at + 1] - points[at]) * (level - codes[at]) / rise
    share = weights.cumsum()
    chosen = [
        points[np.array([0, -1, codes.argmin(), codes.argmax()])],
        points[np.searchsorted(share, np.linspace(0, share[-1], 24)[1:-1])],
    ]
    for kind in ((rise > 0) & (level % 1 == 0), rise < 0):
        found = crossings[kind]
        if len(found) > _MOST_CROSSINGS:
            # Evenly in code, and more densely where the values are.
            progress = np.linspace(0, 1, len(found)) + np.interp(found, points, share)
            found = found[
                np.minimum(
                    np.searchsorted(progress, np.linspace(progress[0], progress[-1], _MOST_CROSSINGS)),
                    len(found) - 1,
                )
            ]
        chosen.append(found)
    saturated = (codes <= 1e-6) | (codes >= 255 - 1e-6)
    edges = np.flatnonzero(np.diff(saturated))[:8]
    chosen.append(points[edges + saturated[edges + 1]])
    return np.unique(np.concatenate(chosen))
