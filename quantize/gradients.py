"""Reverse-mode differentiation of a graph: how a small change in any tensor would move its outputs."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from kpuc.toolchain.ir.arrays import Array, Floats, as_slice
from kpuc.toolchain.ir.expression import Expr
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import (
    Bilinear,
    Binary,
    ChannelAffine,
    Constant,
    Conv,
    Curve,
    KnownRange,
    MatMul,
    Pool,
    Reduce,
    Softmax,
)
from kpuc.toolchain.ir.moves import Concat, Move, Pad, Reshape, Slice, Transpose
from kpuc.toolchain.ir.parts import Part
from kpuc.toolchain.ir.windows import Window, convolve, pool

_NUDGE = np.float32(2**-9)
_LEAST_ENERGY = 1e-24


def gradients(
    graph: Graph, values: Mapping[Layer, Array], seeds: Sequence[Floats], *, consistent: bool = True
) -> Iterator[tuple[Layer, Floats]]:
    """Last layer first, the gradient of the sum of the outputs times their `seeds`.

    `values` are the layers' own, for one sample. The seeds' first axis, of any length, is the gradients' too.
    They are `consistent` if each is just what its layer makes of its operands'.
    """
    waiting: dict[Layer, Floats] = {}

    def add(x: Layer, gradient: Floats) -> None:
        if not isinstance(x, Constant):
            waiting[x] = waiting[x] + gradient if x in waiting else gradient

    for output, seed in zip(graph.outputs, seeds, strict=True):
        add(output, seed)
    for layer in reversed(graph.layers):
        if (gradient := waiting.pop(layer, None)) is None:
            continue
        yield layer, gradient
        operands = [values[x] for x in layer.inputs]
        is_linear = isinstance(layer, Conv | MatMul | Move | Bilinear) or not operands
        y = values[layer] if consistent or is_linear else layer.compute(*operands)
        for x, passed in zip(layer.inputs, _passed_back(layer, operands, y, gradient), strict=True):
            add(x, passed)


def _passed_back(layer: Layer, operands: Sequence[Array], y: Array, g: Floats) -> Sequence[Floats]:
    if not operands:
        return []
    x = operands[0]
    match layer:
        case Conv():
            return [_through_conv(layer, g)]
        case Curve():
            return [g * _slope(layer.function, x, y)]
        case KnownRange():
            return [g * (x == y)]
        case ChannelAffine():
            return [g * layer.scale.reshape(-1, *(1,) * (len(layer.shape) - 2))]
        case Binary():
            slopes = _binary_slopes(layer.op, x, operands[1], y)
            return [_summed_to(g * slope, each.shape) for slope, each in zip(slopes, operands, strict=True)]
        case Pool():
            return [_through_pool(layer, x, y, g)]
        case Reduce(kind="mean" | "sum"):
            share = layer.size / layer.x.size if layer.kind == "mean" else 1
            return [np.broadcast_to(g * np.float32(share), (len(g), *layer.x.shape))]
        case Reduce():
            winners = (x == y).astype(np.float32)
            return [g * winners / np.maximum(_summed_to(winners, y.shape), 1)]
        case Softmax():
            return [y * (g - (g * y).sum(layer.axis + 1, keepdims=True))]
        case MatMul():
            right = operands[1].reshape(*(1,) * (x.ndim - operands[1].ndim), *operands[1].shape)
            return [g @ right.mT, _summed_to(x.mT @ g, right.shape).reshape(-1, *layer.b.shape)]
        case Bilinear():
            for axis in (-2, -1):
                g = np.moveaxis(np.moveaxis(g, axis, -1) @ _resizing(layer, axis), -1, axis)
            return [g]
        case Move():
            return _through_move(layer, g)
    raise AssertionError(f"{type(layer).__name__} has no gradient")


def _slope(function: Expr, x: Floats, y: Floats) -> Array:
    if function.clamp_bounds() is not None:
        return np.asarray(x == y)
    nudge = _NUDGE * (np.abs(x) + _NUDGE * max(float(np.abs(x).max(initial=0)), 1e-20))
    return np.nan_to_num((function(x + nudge) - y) / nudge, copy=False, posinf=0, neginf=0)


def _binary_slopes(op: str, a: Floats, b: Floats, y: Floats) -> tuple[Array | float, Array | float]:
    match op:
        case "add" | "sub":
            return 1.0, 1.0 if op == "add" else -1.0
        case "mul":
            return b, a
        case "div":
            return 1 / b, -y / b
    return a == y, a != y


def _summed_to(g: Floats, shape: tuple[int, ...]) -> Floats:
    """Undoes a broadcast, along any axis but the first."""
    axes = tuple(axis for axis in range(1, g.ndim) if shape[axis] == 1 != g.shape[axis])
    return np.asarray(g.sum(axes, keepdims=True)) if axes else g


def _through_conv(conv: Conv, g: Floats) -> Floats:
    window, groups = conv.window, conv.groups
    weights = conv.weights.reshape(groups, -1, *conv.weights.shape[1:])
    margins = [[window.span(axis) - 1 - pad for pad in window.pads[axis]] for axis in (0, 1)]
    if window.strides == (1, 1) and min(map(min, margins)) >= 0:
        (top, bottom), (left, right) = margins
        mirrored = weights.swapaxes(1, 2)[..., ::-1, ::-1].reshape(conv.x.shape[1], -1, *window.size)
        back = Window(window.size, (1, 1), window.dilations, ((top, bottom), (left, right)))
        return convolve(g, mirrored, np.zeros(len(mirrored), np.float32), back)
    cells = g.reshape(-1, groups, weights.shape[1], g.shape[-2] * g.shape[-1])
    by_tap = weights.reshape(groups, weights.shape[1], -1, window.size[0] * window.size[1]).transpose(
        3, 0, 2, 1
    )
    shape = (*g.shape[:2], -1, *g.shape[-2:])
    parts = ((tap * cells if weights.shape[1] == 1 else tap @ cells).reshape(shape) for tap in by_tap)
    return _scattered(window, (len(g), *conv.x.shape), parts)


def _through_pool(layer: Pool, x: Floats, y: Floats, g: Floats) -> Floats:
    window, shape = layer.window, (len(g), *layer.x.shape)
    if layer.kind == "max":
        wins = [tap == y for tap in window.taps(x, -np.inf)]
        share = g / np.maximum(np.sum(wins, axis=0, dtype=np.float32), 1)
        return _scattered(window, shape, (share * each for each in wins))
    if layer.kind == "mean":
        g = g / pool(np.ones(x.shape[-2:], np.float32), "sum", window)
    return _scattered(window, shape, (g for _ in np.ndindex(*window.size)))


def _scattered(window: Window, shape: tuple[int, ...], by_tap: Iterator[Floats]) -> Floats:
    """Adds up, in the input's cells, what each tap of the window sends back."""
    (top, bottom), (left, right) = window.pads
    padded = np.zeros((*shape[:-2], top + shape[-2] + bottom, left + shape[-1] + right), np.float32)
    unpadded = Window(window.size, window.strides, window.dilations)
    for cells, part in zip(unpadded.taps(padded, 0), by_tap, strict=True):
        cells += part
    return padded[..., top : top + shape[-2], left : left + shape[-1]]


def _resizing(layer: Bilinear, axis: int) -> Floats:
    """The resize along one axis, as a matrix of results × inputs."""
    length = layer.x.shape[axis]
    shape = (1, length, length, 1) if axis == -2 else (1, length, 1, length)
    probe = np.eye(length, dtype=np.float32).reshape(1, *shape)
    return np.asarray(np.take(layer.compute(probe)[0, 0], 0, axis=-3 - axis).T)


def _through_move(layer: Move, g: Floats) -> list[Floats]:
    match layer:
        case Reshape():
            return [g.reshape(len(g), *layer.x.shape)]
        case Transpose():
            return [g.transpose(0, *(np.argsort(layer.order) + 1))]
        case Concat():
            ends = np.cumsum([part.shape[layer.axis] for part in layer.parts])
            return np.split(g, ends[:-1], layer.axis + 1)
        case Pad():
            kept = (
                slice(before, before + n) for (before, _), n in zip(layer.pads, layer.x.shape, strict=True)
            )
            return [g[:, *kept]]
        case Slice():
            whole = np.zeros((len(g), *layer.x.shape), np.float32)
            whole[:, *map(as_slice, layer.ranges)] = g
            return [whole]
    (x,) = layer.inputs
    sources = layer.compute(np.arange(x.size).reshape(1, *x.shape)).ravel()
    return [
        np.array([np.bincount(sources, each.ravel(), x.size) for each in g], np.float32).reshape(-1, *x.shape)
    ]


def output_seeds(
    parts: Sequence[Sequence[Part]], outputs: Sequence[Sequence[Array]], count: int = 1
) -> Iterator[list[Floats]]:
    """Endless random signs for each output, `count` at a time. `outputs` are those of some samples.

    Each part is scaled by its own size. So the mean square of the seeds times an error is that error's
    noise-to-signal ratio, summed over the parts.
    """
    weights = []
    for index, own in enumerate(parts):
        shape = outputs[0][index].shape[1:]
        squares = np.nan_to_num(np.square([each[index].ravel() for each in outputs], dtype=float), posinf=0)
        weight = np.zeros(squares.shape[1], np.float32)
        for cells in [part.cells for part in own] or [np.arange(len(weight))]:
            energy = squares[:, cells].sum(axis=1).mean()
            weight[cells] = max(energy, _LEAST_ENERGY) ** -0.5 if energy else 0
        weights.append(weight.reshape(shape))
    random = np.random.default_rng(0)
    while True:
        yield [
            weight * random.choice(np.array([-1, 1], np.float32), (count, *weight.shape))
            for weight in weights
        ]
