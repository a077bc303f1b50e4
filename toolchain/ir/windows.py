"""Sliding windows over the last two axes, and the float convolution and pooling built on them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from kpuc.toolchain.ir.arrays import Floats, Pair, copy_rows

_CACHED_ELEMENTS = 1 << 17


@dataclass(frozen=True)
class Window:
    """Each field has rows first. `pads` is (before, after) for each axis, and is never negative."""

    size: Pair = (1, 1)
    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)
    pads: tuple[Pair, Pair] = ((0, 0), (0, 0))

    def span(self, axis: int) -> int:
        return (self.size[axis] - 1) * self.dilations[axis] + 1

    def count(self, axis: int, length: int) -> int:
        return (length + sum(self.pads[axis]) - self.span(axis)) // self.strides[axis] + 1

    def counts(self, height: int, width: int) -> Pair:
        return self.count(0, height), self.count(1, width)

    @property
    def is_padded(self) -> bool:
        return any(map(any, self.pads))

    def padded(self, x: Floats, fill: float) -> Floats:
        if not self.is_padded:
            return x
        (top, bottom), (left, right) = self.pads
        height, width = x.shape[-2:]
        padded = np.full((*x.shape[:-2], top + height + bottom, left + width + right), fill, x.dtype)
        copy_rows(padded[..., top : top + height, left : left + width], x)
        return padded

    def taps(self, x: Floats, fill: float) -> Iterator[Floats]:
        """What each position in the window sees, row by row."""
        rows, columns = self.counts(*x.shape[-2:])
        x = self.padded(x, fill)
        for row, column in product(*map(range, self.size)):
            tap = x[..., row * self.dilations[0] :: self.strides[0], :]
            yield tap[..., :rows, column * self.dilations[1] :: self.strides[1]][..., :columns]

    def __str__(self) -> str:
        parts = ["{}x{}".format(*self.size)]
        if self.strides != (1, 1):
            parts.append("stride {},{}".format(*self.strides))
        if self.dilations != (1, 1):
            parts.append("dilation {},{}".format(*self.dilations))
        if self.is_padded:
            parts.append("pads {},{},{},{}".format(*self.pads[0], *self.pads[1]))
        return " ".join(parts)


def convolve(x: Floats, weights: Floats, bias: Floats, window: Window) -> Floats:
    """Cross-correlate maps (..., C, H, W) with weights (Co, C / groups, kh, kw), padding with zeros."""
    out_channels, group_channels = weights.shape[:2]
    groups = x.shape[-3] // group_channels
    rows, columns = window.counts(*x.shape[-2:])
    matrices = weights.reshape(groups, out_channels // groups, -1)
    if groups > 1:
        matrices = np.ascontiguousarray(matrices)  # Or else numpy does without BLAS.
    maps = x.reshape(-1, *x.shape[-3:])
    y = np.empty((len(maps), groups, out_channels // groups, rows * columns), np.result_type(x, weights))
    # One map at a time keeps the unfolded input in cache.
    for source, result in zip(maps, y, strict=True):
        if group_channels == 1 < groups and window.strides == (1, 1):
            _convolve_depthwise(source, matrices, window, result.reshape(groups, -1, rows, columns))
        else:
            np.matmul(matrices, _unfolded(source, window).reshape(groups, -1, rows * columns), out=result)
        if bias.any():
            result += bias.reshape(groups, -1, 1)
    return y.reshape(*x.shape[:-3], out_channels, rows, columns)


def _unfolded(x: Floats, window: Window) -> Floats:
    """Channels × taps × rows × columns, without the second axis if there is one tap."""
    taps = list(window.taps(x, 0))
    if len(taps) == 1:
        return taps[0]
    unfolded = np.empty((len(x), len(taps), *taps[0].shape[1:]), x.dtype)
    for index, tap in enumerate(taps):
        copy_rows(unfolded[:, index], tap)
    return unfolded


def _convolve_depthwise(x: Floats, matrices: Floats, window: Window, out: Floats) -> None:
    """Without strides a tap is one stretch of a padded plane, which is far quicker to copy than its rows."""
    padded = np.ascontiguousarray(window.padded(x, 0))
    channels, _, pitch = padded.shape
    rows, columns = out.shape[2:]
    length = (rows - 1) * pitch + columns
    steps = padded[0].size, window.dilations[0] * pitch, window.dilations[1], 1
    strides = [step * padded.itemsize for step in steps]
    stretches = np.ndarray((channels, *window.size, length), padded.dtype, padded, strides=strides)
    taps = matrices.shape[2]
    block = max(1, _CACHED_ELEMENTS // (taps * length))
    sums = np.empty((*out.shape[:2], rows * pitch), out.dtype)
    for part in (slice(first, first + block) for first in range(0, channels, block)):
        np.matmul(
            matrices[part],
            np.ascontiguousarray(stretches[part]).reshape(-1, taps, length),
            out=sums[part, :, :length],
        )
    copy_rows(out, sums.reshape(*out.shape[:3], pitch)[..., :columns])


def pool(x: Floats, kind: str, window: Window) -> Floats:
    """The "max", "sum" or "mean" of the taps that lie inside the map."""
    first, *others = window.taps(x, -np.inf if kind == "max" else 0)
    y = first.copy()
    for tap in others:
        (np.maximum if kind == "max" else np.add)(y, tap, out=y)
    if kind == "mean":
        y /= pool(np.ones(x.shape[-2:], x.dtype), "sum", window)
    return y
