"""Pools over whole maps: shrunk on the KPU, some of the way or all of it, so that less has to cross."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from kpuc.toolchain.chip import ROWS
from kpuc.toolchain.ir.layers import Reduce
from kpuc.toolchain.ir.windows import Window
from kpuc.toolchain.lowering.machinery.builder import Builder, Unavailable
from kpuc.toolchain.lowering.machinery.frames import Axis
from kpuc.toolchain.lowering.machinery.fusing import with_roundings
from kpuc.toolchain.lowering.machinery.maps import Map
from kpuc.toolchain.lowering.machinery.reframing import compact, reframed
from kpuc.toolchain.lowering.machinery.tall import halved_by_mean
from kpuc.toolchain.lowering.machinery.thinning import with_halved_columns
from kpuc.toolchain.lowering.machinery.values import Value
from kpuc.toolchain.lowering.rules.means import (
    MeanNoise,
    line_means,
    mean_noise,
    whole_means,
)
from kpuc.toolchain.lowering.rules.pooling import HALVING, box_filtered, pool
from kpuc.toolchain.program.program import Inexpressible

_KERNEL_SIDE = 3
_FEW_CHANNELS = 32


def global_pool_ways(b: Builder, reduce: Reduce, source: Value) -> list[Callable[[], Map | Value]]:
    ways: list[Callable[[], Map | Value]] = []
    noise = mean_noise(b, reduce, source.map)
    maps = list(_shrinking(b, reduce, source, noise))
    for x in maps:
        if max(x.shape[1:]) <= _KERNEL_SIDE:
            ways.append(partial(_finished, b, reduce, x, noise))
        elif x is maps[-1] or x.rows.length > _KERNEL_SIDE or len(x.planes) < _FEW_CHANNELS:
            # A strip crosses with all the junk of its frame, and finding out how is slow.
            ways.append(partial(_on_cpu, b, reduce, x))
        if reduce.kind == "mean" and max(x.shape[1:]) > _KERNEL_SIDE:
            ways.append(partial(whole_means, b, x, noise))
        if reduce.kind == "mean" and max(x.shape[1:]) == _KERNEL_SIDE + 1:
            ways.append(partial(_by_two_kernels, b, x, noise))
        if noise.of_result > 1 and min(x.shape[1:]) > _KERNEL_SIDE:
            ways.append(partial(_lines_on_cpu, b, reduce, x, noise))
    return ways


def _shrinking(b: Builder, reduce: Reduce, source: Value, noise: MeanNoise) -> Iterator[Map]:
    """The maps from which to finish: the one given, and each halving that may pay."""
    x = source.map
    if x is None or reduce.kind == "min" or reduce.size != len(x.planes):
        return
    # A map that has crossed for another reader leaves only the CPU's sums to save.
    crossed = source.has_floats and b.cost([source.as_floats(b)]) == 0
    rate = b.target.rates.reduce if reduce.kind == "max" else b.target.rates.global_mean
    most_cost = rate.us(reduce.x.size) if crossed else np.inf
    try:
        yield (x := _compact(b, reduce, x))
        halvings = 0
        while max(x.shape[1:]) > _KERNEL_SIDE:
            roundings = noise.on_map_grids * 4 / math.prod(x.shape[1:]) * (reduce.kind == "mean")
            ways = [partial(_halved, b, reduce, x, roundings)]
            if reduce.kind == "mean":
                ways.append(partial(halved_by_mean, b, x, ties_up=halvings % 2 == 0, roundings=roundings))
            x, halvings = b.cheapest_map(*ways), halvings + 1
            if b.cost(x.tensors) > most_cost:
                return
            yield x
    except (Unavailable, Inexpressible):
        return


def _by_two_kernels(b: Builder, x: Map, noise: MeanNoise) -> Map:
    """A side of four is two pairs, two cells apart."""
    sides = x.shape[1:]
    firsts, seconds = zip(*((2, 2) if side > _KERNEL_SIDE else (side, 1) for side in sides), strict=True)
    pairs = box_filtered(b, x, Window(size=firsts), 1 / math.prod(firsts))
    means = box_filtered(b, pairs, Window(size=seconds, dilations=(2, 2)), 1 / math.prod(seconds))
    return with_roundings(means, noise.of_result)


def _compact(b: Builder, reduce: Reduce, x: Map) -> Map:
    """A kernel can take the mean of two rows whose stride is pending, which saves applying it."""
    if reduce.kind != "mean" or x.columns.step > 1 or not x.rows.length < x.rows.span <= _KERNEL_SIDE:
        return compact(b, x)
    rows = Axis(x.rows.extent, range(x.rows.first, x.rows.stop))
    return box_filtered(b, x.framed(rows, x.columns), Window(size=(2, 1), dilations=(2, 1)), 1 / 2)


def _halved(b: Builder, reduce: Reduce, x: Map, roundings: float) -> Map:
    height, width = x.shape[1:]
    window = replace(HALVING, pads=((0, height % 2), (0, width % 2)))
    if height <= _KERNEL_SIDE:
        window = Window(size=(height, 2), strides=(1, 2), pads=((0, 0), (0, width % 2)))
    pooled = with_roundings(_pooled(b, reduce, x, window), roundings)
    if height > _KERNEL_SIDE or pooled.rows.extent >= 2 * ROWS.least:
        return compact(b, pooled)
    # Halving both axes of a strip would first need a taller map.
    columns = pooled.columns.filled("junk").ready_to_halve(even=True)
    return (
        pooled
        if pooled.is_compact
        else with_halved_columns(b, reframed(b, pooled, pooled.rows.filled("junk"), columns))
    )


def _finished(b: Builder, reduce: Reduce, x: Map, noise: MeanNoise) -> Map:
    means = x if x.shape[1:] == (1, 1) else _pooled(b, reduce, x, Window(size=x.shape[1:]))
    return with_roundings(means, noise.of_result) if reduce.kind == "mean" else means


def _lines_on_cpu(b: Builder, reduce: Reduce, x: Map, noise: MeanNoise) -> Value:
    return _on_cpu(b, reduce, line_means(b, x, noise))


def _on_cpu(b: Builder, reduce: Reduce, x: Map) -> Value:
    floats = Value((1, *x.shape), x).as_floats(b)
    return Value(reduce.shape, b.on_cpu(replace(reduce, x=floats, axes=(2, 3)), coded=False), coded=False)


def _pooled(b: Builder, reduce: Reduce, x: Map, window: Window) -> Map:
    """A smaller map with the same maximum, sum or mean."""
    if reduce.kind == "max":
        return pool(b, x, "max", window)
    kept = np.prod(window.counts(*x.shape[1:])) / np.prod(x.shape[1:])
    return box_filtered(b, x, window, kept if reduce.kind == "mean" else 1.0)
