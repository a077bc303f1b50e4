"""Pools over whole maps: shrunk on the KPU, some of the way or all of it, so that less has to cross."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from kpuc.toolchain.ir.layers import Reduce
from kpuc.toolchain.ir.windows import Window
from kpuc.toolchain.lowering.machinery.builder import Builder, Unavailable
from kpuc.toolchain.lowering.machinery.maps import Map
from kpuc.toolchain.lowering.machinery.reframing import compact
from kpuc.toolchain.lowering.machinery.tall import halved_by_mean
from kpuc.toolchain.lowering.machinery.values import Value
from kpuc.toolchain.lowering.rules.means import whole_means
from kpuc.toolchain.lowering.rules.pooling import HALVING, box_filtered, pool
from kpuc.toolchain.program.program import Inexpressible

_KERNEL_SIDE = 3
# A few samples show little of a mean's range, so the measured figure is believed only so far.
_USUAL_COARSENESS, _MOST_COARSENESS = 4.0, 8.0


def global_pool_ways(b: Builder, reduce: Reduce, source: Value) -> list[Callable[[], Map | Value]]:
    ways: list[Callable[[], Map | Value]] = []
    for x in _shrinking(b, reduce, source):
        ways.append(partial(_finished, b, reduce, x))
        if reduce.kind == "mean" and max(x.shape[1:]) > _KERNEL_SIDE:
            ways.append(partial(whole_means, b, x, _coarseness(b, reduce)))
        if reduce.kind == "mean" and max(x.shape[1:]) == _KERNEL_SIDE + 1:
            ways.append(partial(_by_two_kernels, b, x))
    return ways


def _shrinking(b: Builder, reduce: Reduce, source: Value) -> Iterator[Map]:
    """The maps from which to finish: the one given, and each halving that may pay."""
    x = source.map
    if x is None or reduce.kind == "min" or reduce.size != len(x.planes):
        return
    # A map that has crossed for another reader leaves only the CPU's sums to save.
    crossed = source.has_floats and b.cost([source.as_floats(b)]) == 0
    rate = b.target.rates.reduce if reduce.kind == "max" else b.target.rates.global_mean
    most_cost = rate.us(reduce.x.size) if crossed else np.inf
    try:
        yield (x := compact(b, x))
        halvings = 0
        while max(x.shape[1:]) > _KERNEL_SIDE:
            ways = [partial(_halved, b, reduce, x, window) for window in _halvings(x)]
            if reduce.kind == "mean":
                ways.append(
                    partial(
                        halved_by_mean,
                        b,
                        x,
                        ties_up=halvings % 2 == 0,
                        roundings=4 * _coarseness(b, reduce) / math.prod(x.shape[1:]),
                    )
                )
            x, halvings = b.cheapest_map(*ways), halvings + 1
            if b.cost(x.tensors) > most_cost:
                return
            yield x
    except (Unavailable, Inexpressible):
        return


def _coarseness(b: Builder, mean: Reduce) -> float:
    """The noise of rounding the mean on the map's grids, by the ranges that calibration measured for both."""
    ranges = [b.ranges.get(x.tensor) for x in (mean.x, mean)]
    squares = [np.square(each.high - each.low, dtype=float).sum() for each in ranges if each]
    ratio = squares[0] / squares[1] if len(squares) == 2 and squares[1] > 0 else _USUAL_COARSENESS
    return float(min(_MOST_COARSENESS, ratio)) if np.isfinite(ratio) else _USUAL_COARSENESS


def _by_two_kernels(b: Builder, x: Map) -> Map:
    """A side of four is two pairs, two cells apart."""
    sides = x.shape[1:]
    firsts, seconds = zip(*((2, 2) if side > _KERNEL_SIDE else (side, 1) for side in sides), strict=True)
    pairs = box_filtered(b, x, Window(size=firsts), 1 / math.prod(firsts))
    return box_filtered(b, pairs, Window(size=seconds, dilations=(2, 2)), 1 / math.prod(seconds))


def _halvings(x: Map) -> list[Window]:
    """Halving both axes of a strip would first need a taller map, so its few rows may be pooled at once."""
    height, width = x.shape[1:]
    both = replace(HALVING, pads=((0, height % 2), (0, width % 2)))
    if height > _KERNEL_SIDE:
        return [both]
    return [both, Window(size=(height, 2), strides=(1, 2), pads=((0, 0), (0, width % 2)))]


def _halved(b: Builder, reduce: Reduce, x: Map, window: Window) -> Map:
    return compact(b, _pooled(b, reduce, x, window))


def _finished(b: Builder, reduce: Reduce, x: Map) -> Map | Value:
    if x.shape[1:] == (1, 1):
        return x
    if max(x.shape[1:]) <= _KERNEL_SIDE:
        return _pooled(b, reduce, x, Window(size=x.shape[1:]))
    floats = Value((1, *x.shape), x).as_floats(b)
    return Value(reduce.shape, b.on_cpu(replace(reduce, x=floats, axes=(2, 3)), coded=False), coded=False)


def _pooled(b: Builder, reduce: Reduce, x: Map, window: Window) -> Map:
    """A smaller map with the same maximum, sum or mean."""
    if reduce.kind == "max":
        return pool(b, x, "max", window)
    kept = np.prod(window.counts(*x.shape[1:])) / np.prod(x.shape[1:])
    return box_filtered(b, x, window, kept if reduce.kind == "mean" else 1.0)
