"""Pools over whole maps: shrunk on the KPU, some of the way or all of it, so that less has to cross."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kpuc.toolchain.ir.layers import Reduce
from kpuc.toolchain.ir.windows import Window
from kpuc.toolchain.lowering.machinery.builder import Builder, Unavailable
from kpuc.toolchain.lowering.machinery.maps import Map
from kpuc.toolchain.lowering.machinery.reframing import compact
from kpuc.toolchain.lowering.machinery.values import Value
from kpuc.toolchain.lowering.rules.pooling import HALVING, box_filtered, pool
from kpuc.toolchain.program.program import Inexpressible

_KERNEL_SIDE = 3


def shrinking(b: Builder, reduce: Reduce, source: Value) -> Iterator[Map]:
    """The maps from which to finish: each halving that may pay, or the map itself if one kernel covers it."""
    x = source.map
    if x is None or reduce.kind == "min" or reduce.size != len(x.planes):
        return
    if max(x.shape[1:]) <= _KERNEL_SIDE:
        yield x
        return
    # A map that has crossed for another reader leaves only the CPU's sums to save.
    crossed = source.has_floats and b.cost([source.as_floats(b)]) == 0
    rate = b.target.rates.reduce if reduce.kind == "max" else b.target.rates.global_mean
    most_cost = rate.us(reduce.x.size) if crossed else np.inf
    while max(x.shape[1:]) > _KERNEL_SIDE:
        rows, columns = ((0, length % 2) for length in x.shape[1:])
        try:
            x = _pooled(b, reduce, x, replace(HALVING, pads=(rows, columns)))
            if b.cost(x.tensors) > most_cost:
                return
            x = compact(b, x)
        except (Unavailable, Inexpressible):
            return
        if b.cost(x.tensors) > most_cost:
            return
        yield x


def finished(b: Builder, reduce: Reduce, x: Map) -> Map | Value:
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
