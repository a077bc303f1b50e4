"""Where each output of a resize lies in its input, and which inputs it is made of."""

import math
from dataclasses import dataclass

import numpy as np

from kpuc.toolchain.importer.limits import check_shape
from kpuc.toolchain.ir.arrays import Array

GRIDS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
)
ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")


@dataclass(frozen=True)
class Stretch:
    """One axis, from `length` cells to `count`. The scale may differ from their ratio."""

    length: int
    count: int
    scale: float = 1.0
    region: tuple[float, float] = (0.0, 1.0)


@dataclass(frozen=True)
class Taps:
    """Both are taps × outputs."""

    indices: Array
    weights: Array


def positions(grid: str, stretch: Stretch) -> Array:
    """In float32 like onnxruntime, because the rounding decides which neighbour is nearest."""
    cells, scale = np.arange(stretch.count, dtype=np.float32), np.float32(stretch.scale)
    last, steps = stretch.length - 1, max(1, stretch.count - 1)
    if grid == "tf_crop_and_resize":
        start, stop = stretch.region
        if stretch.count == 1:
            return cells + (start + stop) / 2 * last
        return start * last + cells * (stop - start) * last / steps
    if scale == 1 or (grid == "pytorch_half_pixel" and stretch.count == 1):
        return cells
    if grid == "asymmetric":
        return cells / scale
    if grid == "align_corners":
        return cells * last / steps
    centres = (cells + 0.5) / scale
    if grid == "half_pixel_symmetric":
        centres += stretch.length / 2 * (1 - stretch.count / (stretch.scale * stretch.length))
    return centres if grid == "tf_half_pixel_for_nn" else centres - 0.5


def nearest(at: Array, stretch: Stretch, rounding: str) -> Array:
    shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0)
    whole = np.ceil if rounding in ("ceil", "round_prefer_floor") else np.floor
    return np.asarray(whole(at.astype(np.float64) + shift).clip(0, stretch.length - 1), np.int64)


@dataclass(frozen=True, kw_only=True)
class Filter:
    is_cubic: bool
    cubic_a: float
    antialias: bool
    exclude_outside: bool

    def taps(self, at: Array, stretch: Stretch) -> Taps:
        # Antialiasing widens the filter by as much as the axis shrinks.
        width = max(1.0, 1 / stretch.scale) if self.antialias else 1.0
        reach = math.ceil(width * (2 if self.is_cubic else 1))
        check_shape((2 * reach, len(at)), "its filter")
        indices = np.floor(at).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
        weights = self._weights(np.abs(indices - at) / width)
        if self.exclude_outside:
            weights[(indices < 0) | (indices >= stretch.length)] = 0
        totals = weights.sum(0)
        return Taps(indices.clip(0, stretch.length - 1), weights / np.where(totals == 0, 1, totals))

    def _weights(self, distance: Array) -> Array:
        if not self.is_cubic:
            return np.asarray(np.maximum(0, 1 - distance))
        a = self.cubic_a
        near, far = np.polyval([a + 2, -a - 3, 0, 1], distance), a * np.polyval([1, -5, 8, -4], distance)
        return np.select([distance <= 1, distance < 2], [near, far])
