"""The CPU's convolutions, pools and resizes. Maps are (…, C, H, W), and taps outside a map are skipped."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from kpuc.emitters.kmodel.fields import Floats, Int64s
from kpuc.emitters.kmodel.v4 import ReduceOp, Window
from kpuc.simulator.backend import Array
from kpuc.simulator.kernels.arithmetic import Arithmetic
from kpuc.toolchain.chip import ceil_div

Size = tuple[int, ...]

# The most elements that a convolution unfolds at once.
_UNFOLDED = 1 << 22

FOLDS: dict[ReduceOp, np.ufunc] = {
    ReduceOp.MEAN: np.add,
    ReduceOp.SUM: np.add,
    # The runtime compares each value with the result so far, which passes over NaN.
    ReduceOp.MIN: np.fmin,
    ReduceOp.MAX: np.fmax,
}


class Tap(NamedTuple):
    ky: int
    kx: int
    windows: tuple[Any, ...]
    """Indexes the windows in which this tap lies inside the map."""
    cells: tuple[Any, ...]
    """Indexes the cells of the map that it lies on."""


def taps(window: Window, size: Size, counts: Size, first_row: int = 0) -> Iterator[Tap]:
    """Row by row, for `counts` windows over a map of `size`, leaving out `first_row` rows of windows."""
    above = window.pad_h[0] - first_row * window.stride_h
    down = _axis_taps(size[0], counts[0], window.kh, window.stride_h, window.dilation_h, above)
    across = list(
        _axis_taps(size[1], counts[1], window.kw, window.stride_w, window.dilation_w, window.pad_w[0])
    )
    for ky, out_rows, rows in down:
        for kx, out_columns, columns in across:
            yield Tap(ky, kx, (..., out_rows, out_columns), (..., rows, columns))


def _axis_taps(
    size: int, count: int, kernel: int, stride: int, dilation: int, before: int
) -> Iterator[tuple[int, slice, slice]]:
    lowest = max(0, ceil_div(before - (count - 1) * stride, dilation))
    for k in range(lowest, min(kernel, ceil_div(size + before, dilation))):
        offset = k * dilation - before
        first, stop = max(0, ceil_div(-offset, stride)), min(count, ceil_div(size - offset, stride))
        if first < stop:
            yield (
                k,
                slice(first, stop),
                slice(first * stride + offset, (stop - 1) * stride + offset + 1, stride),
            )


def pool(x: Array, window: Window, counts: Size, op: ReduceOp, start: float) -> Array:
    out = np.full((*x.shape[:-2], *counts), start, x.dtype)
    inside = np.zeros(counts, np.float32)
    for tap in taps(window, x.shape[-2:], counts):
        FOLDS[op](out[tap.windows], x[tap.cells], out=out[tap.windows])
        inside[tap.windows] += 1
    return out / inside if op == ReduceOp.MEAN else out


def convolve(
    x: Floats, weights: Floats, bias: Floats, window: Window, counts: Size, how: Arithmetic
) -> Floats:
    if not how.in_order:
        return convolve_unfolded(x, weights, window, counts) + bias[:, None, None]
    x, weights = _in_groups(x, weights)
    groups, outputs, inputs = weights.shape[:3]
    out = np.empty((*x.shape[:-4], groups, outputs, *counts), np.float32)
    out[...] = bias.reshape(groups, outputs, 1, 1)
    every_tap = list(taps(window, x.shape[-2:], counts))
    for i in range(inputs):
        for tap in every_tap:
            weight = weights[:, :, i, tap.ky, tap.kx, None, None]
            out[tap.windows] = how.multiply_add(x[..., i : i + 1, :, :][tap.cells], weight, out[tap.windows])
    return out.reshape(*x.shape[:-4], groups * outputs, *counts)


def convolve_unfolded(x: Array, weights: Array, window: Window, counts: Size) -> Array:
    """As matrix products in the type of `x`, a band of rows at a time."""
    x, weights = _in_groups(x, weights)
    groups, outputs, inputs, kh, kw = weights.shape
    height, width = counts
    out = np.empty((*x.shape[:-3], outputs, height * width), x.dtype)
    matrix = weights.reshape(groups, outputs, inputs * kh * kw)
    band = max(1, _UNFOLDED // max(1, groups * inputs * kh * kw * width))
    for top in range(0, height, band):
        rows = min(band, height - top)
        unfolded = np.zeros((*x.shape[:-2], kh, kw, rows, width), x.dtype)
        for tap in taps(window, x.shape[-2:], (rows, width), top):
            unfolded[..., tap.ky, tap.kx, :, :][tap.windows] = x[tap.cells]
        columns = unfolded.reshape(*x.shape[:-3], inputs * kh * kw, rows * width)
        np.matmul(matrix, columns, out=out[..., top * width : (top + rows) * width])
    return out.reshape(*x.shape[:-4], groups * outputs, height, width)


def convolve_transposed(x: Floats, weights: Floats, window: Window, size: Size, how: Arithmetic) -> Floats:
    x, weights = _in_groups(x, weights)
    groups, outputs, inputs = weights.shape[:3]
    out = np.zeros((*x.shape[:-3], outputs, *size), np.float32)
    # The runtime walks the input, so an output meets its later taps first.
    every_tap = list(taps(window, size, x.shape[-2:]))[::-1]
    if how.in_order:
        for i in range(inputs):
            for tap in every_tap:
                weight = weights[:, :, i, tap.ky, tap.kx, None, None]
                out[tap.cells] = how.multiply_add(
                    x[..., i : i + 1, :, :][tap.windows], weight, out[tap.cells]
                )
    else:
        columns = x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1])
        for tap in every_tap:
            product = np.ascontiguousarray(weights[..., tap.ky, tap.kx]) @ columns
            out[tap.cells] += product.reshape(*product.shape[:-1], *x.shape[-2:])[tap.windows]
    return out.reshape(*x.shape[:-4], groups * outputs, *size)


def _in_groups(x: Array, weights: Array) -> tuple[Array, Array]:
    """Split the channel axis of both into groups and channels within a group."""
    outputs, inputs, kh, kw = weights.shape
    groups = x.shape[-3] // inputs if inputs else 1
    return (
        x.reshape(*x.shape[:-3], groups, inputs, *x.shape[-2:]),
        weights.reshape(groups, outputs // groups, inputs, kh, kw),
    )


def resize_nearest(x: Array, size: Size) -> Array:
    rows, columns = (_cells(_positions(old, new), old) for old, new in zip(x.shape[-2:], size, strict=True))
    return x.take(rows, axis=-2).take(columns, axis=-1)


def resize_bilinear(x: Array, size: Size, align_corners: bool, how: Arithmetic) -> Array:
    def neighbours(old: int, new: int) -> list[tuple[Int64s, Floats]]:
        positions = _positions(old, new, align_corners)
        first = _cells(positions, old)
        beyond = positions - first.astype(np.float32)
        return [(first, 1 - beyond), (np.minimum(first + 1, old - 1), beyond)]

    total = np.zeros((), np.float32)
    for columns, across in neighbours(x.shape[-1], size[1]):
        for rows, down in neighbours(x.shape[-2], size[0]):
            corner = x.take(rows, axis=-2).take(columns, axis=-1)
            total = how.multiply_add(corner, down[:, None] * across, total)
    return total.astype(x.dtype)


def _positions(old: int, new: int, align_corners: bool = False) -> Floats:
    ends = int(align_corners and new > 1)
    return np.arange(new, dtype=np.float32) * (np.float32(old - ends) / np.float32(new - ends))


def _cells(positions: Floats, size: int) -> Int64s:
    return np.minimum(positions.astype(np.int64), size - 1)
