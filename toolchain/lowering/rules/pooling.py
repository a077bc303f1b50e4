"""Pools of any size as chains of the KPU's 2×2 pools, or as depthwise convolutions."""

from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from kpuc.toolchain.chip import PoolType
from kpuc.toolchain.ir.windows import Window
from kpuc.toolchain.lowering.machinery.builder import Builder, Unavailable
from kpuc.toolchain.lowering.machinery.copies import pooled, slid
from kpuc.toolchain.lowering.machinery.frames import Axis
from kpuc.toolchain.lowering.machinery.lanes import arranged_like, flat_extreme
from kpuc.toolchain.lowering.machinery.linear import summed
from kpuc.toolchain.lowering.machinery.maps import Map
from kpuc.toolchain.lowering.machinery.reframing import compact, joined, reframed
from kpuc.toolchain.lowering.machinery.tall import halved_by_mean
from kpuc.toolchain.lowering.rules.convolutions import convolved

_MOST_UNFACTORED = 4
HALVING = Window(size=(2, 2), strides=(2, 2))


class _Chain(NamedTuple):
    """One axis of a chain of pools that each widen the window by a cell, downwards or to the right."""

    source: Axis
    result: Axis
    """Before the last pool's stride."""
    slides: int
    """How many of the pools first slide the map, and so widen the window the other way."""


def pool(b: Builder, x: Map, kind: str, window: Window) -> Map:
    if window.size == (1, 1) and not window.is_padded:
        return x.strided(window.strides)
    size = max(window.size)
    if size > 2 and size % 2 == 0 and kind != "sum" and window == Window((size, size), (size, size)):
        return pool(b, pool(b, x, kind, HALVING), kind, Window((size // 2,) * 2, (size // 2,) * 2))
    if kind == "max":
        x = compact(b, x)
        ways = [lambda: _chained(b, x, window)]
        if window != HALVING:
            ways.append(lambda: _by_maxima(b, x, window))
        return b.cheapest(ways, lambda result: compact(b, result).roots)
    if kind == "mean" and window.is_padded:
        return _mean_of_inside(b, x, window)
    ways = [lambda: compact(b, box_filtered(b, x, window, 1 / np.prod(window.size) if kind == "mean" else 1))]
    if kind == "mean" and window == HALVING:
        ways.append(lambda: halved_by_mean(b, compact(b, x)))
    return b.cheapest_map(*ways)


def box_filtered(b: Builder, x: Map, window: Window, factor: float) -> Map:
    weights = np.full((len(x.planes), 1, *window.size), factor, np.float32)
    if min(window.span(0), window.span(1)) <= _MOST_UNFACTORED:
        return convolved(b, x, weights, np.zeros(len(x.planes), np.float32), window)
    # A box is a row of cells and then a column. The stride waits for the second, to be applied to both axes.
    (rows, columns), (down, across), pads = window.size, window.dilations, window.pads
    x = box_filtered(b, x, Window((1, columns), (1, 1), (1, across), ((0, 0), pads[1])), 1 / columns)
    return box_filtered(
        b, x, Window((rows, 1), window.strides, (down, 1), (pads[0], (0, 0))), factor * columns
    )


def _by_maxima(b: Builder, x: Map, window: Window) -> Map:
    """Any window, one axis at a time, as the maximum of a map and its slides. The stride stays pending."""
    for index in (0, 1):
        axis, size, before = (x.rows, x.columns)[index], window.size[index], window.pads[index][0]
        count, stride = window.count(index, axis.length), window.strides[index]
        if window.dilations[index] > 1 or before >= size or (count - 1) * stride >= axis.length:
            raise Unavailable(f"the KPU has no pool of {window}")
        if before or (count - 1) * stride + size - before > axis.length:
            axis = axis.filled("lowest")
        frame = [x.rows.filled("junk"), x.columns.filled("junk")]
        frame[index] = axis
        result = x = reframed(b, x, *frame)
        for step, reach in ((-1, before), (1, size - 1 - before)):
            moved = x
            for _ in range(reach):
                moved = slid(b, moved, (step * (index == 0), step * (index == 1)), "lowest")
                result = flat_extreme(b, result, partial(arranged_like, b, moved), 1)
        cells = [slice(None), slice(None)]
        cells[index] = slice(0, (count - 1) * stride + 1, stride)
        x = result.picked(*cells)
    return x


def _mean_of_inside(b: Builder, x: Map, window: Window) -> Map:
    """Edge windows hold fewer cells. Copies of the sums with their edges zeroed let them weigh more."""
    sums = compact(b, box_filtered(b, x, window, 1))
    terms = []
    for index, length in enumerate(x.shape[1:]):
        starts = np.arange(window.count(index, length)) * window.strides[index] - window.pads[index][0]
        cells = starts[:, None] + np.arange(window.size[index]) * window.dilations[index]
        counts = ((cells >= 0) & (cells < length)).sum(axis=1)
        least, most = counts.min(), counts.max()
        full = np.flatnonzero(counts == most)
        if not least or len(full) != np.ptp(full) + 1 or len(set(counts.tolist())) > 2:
            raise Unavailable("it averages many different numbers of cells at the edges of the map")
        inner = [(slice(full[0], full[-1] + 1), 1 / most - 1 / least)] if least < most else []
        terms.append([(slice(None), 1 / least), *inner])
    parts, factors = [], []
    for (rows, row_factor), (columns, column_factor) in product(*terms):
        part = sums.picked(rows, columns)
        fills = (
            a.filled("junk" if a == whole else "zero")
            for a, whole in ((part.rows, sums.rows), (part.columns, sums.columns))
        )
        parts.append(reframed(b, part, *fills).framed(sums.rows.filled("junk"), sums.columns.filled("junk")))
        factors.append(row_factor * column_factor)
    weights = np.tile(np.array(factors, np.float32), (len(x.planes), 1))
    return summed(b, joined(b, parts), weights, np.zeros(len(x.planes), np.float32))


def _chained(b: Builder, x: Map, window: Window) -> Map:
    size, stride = max(window.size), max(window.strides)
    axes = x.rows, x.columns
    if window.dilations != (1, 1) or any(
        window.size[index] != size and axis.length > 1 for index, axis in enumerate(axes)
    ):
        raise Unavailable(f"the KPU pools over square windows only, and this is {window}")
    halve = stride % 2 == 0 and all(
        window.strides[index] % 2 == 0 or window.count(index, axis.length) == 1
        for index, axis in enumerate(axes)
    )
    rows, columns = (_chain(axis, window, index, size, halve=halve) for index, axis in enumerate(axes))
    x = reframed(b, x, rows.source, columns.source)
    for remaining in range(size - 1, 0, -1):
        offset = (-(remaining <= rows.slides), -(remaining <= columns.slides))
        if remaining > 1:
            x = pooled(b, x, PoolType.MAX_2_STRIDE_1, _unspoilt(x.rows), _unspoilt(x.columns), offset)
        elif halve:
            x = pooled(b, x, PoolType.MAX_2, rows.result.halved(), columns.result.halved(), offset)
        else:
            x = pooled(b, x, PoolType.MAX_2_STRIDE_1, rows.result, columns.result, offset)
    return x


def _chain(axis: Axis, window: Window, index: int, size: int, *, halve: bool) -> _Chain:
    count, stride, before = window.count(index, axis.length), window.strides[index], window.pads[index][0]
    options = []
    for first in range(max(axis.first - 1, 0), axis.first + size + 1):
        # The first pool may not slide: that would push out a row before any neighbour has seen it.
        for slides in range(size - 1):
            start = first - before + slides
            if start < 0 or (halve and start % 2):
                continue
            source = axis.moved_to(first)
            result = Axis(axis.extent, range(start, start + (count - 1) * stride + 1, stride))
            result = result.resized(max(axis.extent, result.stop, source.stop))
            result = result.ready_to_halve(even=index == 1) if halve else result
            low, high = first - before, first - before + (count - 1) * stride + size
            reads_margin = max(low, 0) < first or min(high, result.extent) > source.stop
            source = Axis(result.extent, source.valid, "lowest" if reads_margin else "junk")
            options.append(_Chain(source, result, slides))
    return min(
        options,
        key=lambda chain: (
            index == 0 and chain.source.extent != axis.extent,
            abs(chain.source.first - axis.first),
            abs(chain.result.first - axis.first),
        ),
    )


def _unspoilt(axis: Axis) -> Axis:
    """The cells after a pool of stride 1 whose windows held no junk."""
    is_clean = axis.stop == axis.extent or axis.holds("lowest") or axis.length == 1
    return axis if is_clean else axis.picked(slice(-1))
