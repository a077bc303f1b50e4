"""Carries a tensor's most harmful channels as several planes of 8 bits, which its readers add up again.

A plane holds one stretch of a channel's range: `min(y, T)` and `relu(y − T)` sum to y, and each has far finer
steps. A convolution adds them for nothing, by repeating its weights.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from kpuc.toolchain.ir.arrays import Array, Floats, Ints
from kpuc.toolchain.ir.expression import RELU, Expr, X, clamp
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Binary, Constant, Conv, Curve, KnownRange, Pool, Reduce
from kpuc.toolchain.ir.moves import Concat, Gather, Nearest, Slice
from kpuc.toolchain.ir.rectifiers import as_rectifier
from kpuc.toolchain.ir.windows import Window


@dataclass(frozen=True)
class Group:
    """Channels of one tensor that are made by KPU layers of their own, in this order."""

    channels: Ints
    cuts: Floats | None = None
    """Channels × cuts: the rising values at which one plane ends and the next begins.

    Under a rectifier that has negative values, 0 is one of them. Under any other curve all rows are equal.
    """


@dataclass(frozen=True)
class _Planes:
    """Each channel of a tensor is the sum of the channels of `x` that it owns, each times its gain."""

    x: Layer
    owners: Ints
    gains: Floats


class _Stretch(NamedTuple):
    """A plane is curve(sums × scale + offset), and counts `gain` times. The numbers are by channel."""

    curve: Expr
    scale: Floats
    offset: Floats
    gain: Floats
    is_filled: bool = False
    """Whether it runs from 0 to 1, and all greater values need its last code."""


def maker_of(graph: Graph, layer: Layer) -> Layer | None:
    """The convolution or sum that would make the tensor's codes, with the tensor's curve as its table."""
    x = layer.x if isinstance(layer, Curve) and graph.uses[layer.x] == 1 else layer
    return x if adds_planes(x) else None


def adds_planes(layer: Layer) -> bool:
    if len(layer.shape) != 4 or layer.shape[0] != 1:
        return False
    if isinstance(layer, Conv):
        return layer.groups == 1 or layer.groups == layer.shape[1] == layer.x.shape[1]
    is_sum = isinstance(layer, Binary) and layer.op in ("add", "sub")
    return is_sum and all(x.shape == layer.shape and not isinstance(x, Constant) for x in layer.inputs)


def passes_planes(layer: Layer, x: Layer) -> bool:
    """Whether it can be done to each plane of `x` instead. For a maximum, all must rise with their sum."""
    match layer:
        case Concat() | Gather():
            return layer.axis == 1
        case Slice():
            return layer.cut_axes == [1]
        case Reduce():
            return layer.kind == "mean" and layer.axes == (2, 3)
        case Binary(op="mul"):
            gate = layer.b if layer.a is x else layer.a
            return gate.shape == (*x.shape[:2], 1, 1) != x.shape and not isinstance(gate, Constant)
    return isinstance(layer, Nearest | Pool)


def curve_of(layer: Layer) -> Expr:
    return layer.function if isinstance(layer, Curve) else X


def in_groups(graph: Graph, groups: Mapping[Layer, Sequence[Group]]) -> Graph:
    """The same function. Each reader of a tensor with cuts must add planes, or pass them to some that do."""
    split: dict[Layer, _Planes] = {}
    rebuilt: dict[Layer, Layer] = {x: x for x in graph.inputs}

    def operands(layer: Layer) -> list[_Planes]:
        return [split.get(x) or _plain(rebuilt[x]) for x in layer.inputs]

    def change(old: Layer, new: Layer) -> Layer:
        maker, found = maker_of(graph, old), None
        if maker and (old in groups or any(x in split for x in maker.inputs)):
            found = _made(old, maker, operands(maker), groups.get(old) or [Group(np.arange(old.shape[1]))])
        elif any(x in split for x in old.inputs):
            found = _passed(old, operands(old))
        if found and len(found.owners) == old.shape[1]:
            new = _picked(found.x, np.argsort(found.owners), old)
            new = replace(new, tensor=old.tensor) if new is not found.x else new
        elif found:
            split[old] = found
        rebuilt[old] = new
        return new

    return graph.rebuilt(change)


def _plain(x: Layer) -> _Planes:
    return _Planes(x, np.arange(x.shape[1]), np.ones(x.shape[1]))


def _joined(parts: Sequence[_Planes], origin: tuple[str, ...]) -> _Planes:
    x = parts[0].x if len(parts) == 1 else Concat(parts=tuple(p.x for p in parts), axis=1, origin=origin)
    return _Planes(x, np.concatenate([p.owners for p in parts]), np.concatenate([p.gains for p in parts]))


def _in_a_row(layer: Layer, operands: Sequence[_Planes]) -> _Planes:
    """The operands' channels, one tensor after another."""
    starts = accumulate((x.shape[1] for x in layer.inputs), initial=0)
    return _joined(
        [replace(x, owners=x.owners + at) for x, at in zip(operands, starts, strict=False)], layer.origin
    )


def _passed(layer: Layer, operands: Sequence[_Planes]) -> _Planes:
    if isinstance(layer, Concat):
        return _in_a_row(layer, operands)
    x, *gate = sorted(operands, key=lambda each: -each.x.size // each.x.shape[1])
    if isinstance(layer, Gather | Slice):
        kept = layer.indices if isinstance(layer, Gather) else np.array(layer.ranges[1])
        owners, places = np.nonzero(kept[:, None] == x.owners)
        return _Planes(_picked(x.x, places, layer), owners, x.gains[places])
    inputs = [x.x, *(_picked(each.x, x.owners, layer) for each in gate)]
    return replace(x, x=replace(layer.with_inputs(inputs), tensor=""))


def _picked(x: Layer, channels: Ints, reader: Layer) -> Layer:
    if np.array_equal(channels, np.arange(x.shape[1])):
        return x
    return Gather(x=x, axis=1, indices=channels, origin=reader.origin)


def _made(tensor: Layer, maker: Layer, operands: Sequence[_Planes], groups: Sequence[Group]) -> _Planes:
    source, parts = _in_a_row(maker, operands), []
    for group in groups:
        for rows, conv in _convolutions(maker, source, group.channels):
            channels = group.channels[rows]
            if group.cuts is None:
                part = (
                    Curve(x=conv, function=curve_of(tensor), origin=tensor.origin)
                    if tensor is not maker
                    else conv
                )
                part = replace(part, tensor=tensor.tensor, tensor_channels=channels)
                parts.append(_Planes(part, channels, np.ones(len(channels))))
                continue
            for curve, scale, offset, gain, is_filled in _stretches(curve_of(tensor), group.cuts[rows]):
                weights, bias = conv.weights * scale[:, None, None, None], conv.bias * scale + offset
                sums = replace(conv, weights=weights.astype(np.float32), bias=bias.astype(np.float32))
                plane: Layer = Curve(x=sums, function=curve, origin=tensor.origin)
                if is_filled:
                    plane = KnownRange(
                        x=plane,
                        low=np.zeros(1, np.float32),
                        high=np.ones(1, np.float32),
                        origin=tensor.origin,
                    )
                parts.append(_Planes(plane, channels, gain))
    return _joined(parts, tensor.origin)


def _convolutions(maker: Layer, source: _Planes, channels: Ints) -> Iterator[tuple[Array, Conv]]:
    """The maker's sums for these channels, each with a mask of those that it gives."""
    gains = source.gains.astype(np.float32)
    if isinstance(maker, Conv) and maker.groups == 1:
        weights = maker.weights[channels][:, source.owners] * gains[:, None, None]
        yield (
            np.ones(len(channels), bool),
            replace(maker, x=source.x, weights=weights, bias=maker.bias[channels], tensor=""),
        )
        return
    count = maker.shape[1]
    reads = channels[:, None] == source.owners % count
    if isinstance(maker, Conv):
        kernels, bias, window = maker.weights[channels], maker.bias[channels], maker.window
    else:
        assert isinstance(maker, Binary)
        kernels, bias = np.ones((len(channels), 1, 1, 1), np.float32), np.zeros(len(channels), np.float32)
        window, gains = Window(), np.where((source.owners >= count) & (maker.op == "sub"), -gains, gains)
    # A channel with one term stays depthwise, which is far faster.
    alone = reads.sum(axis=1) == 1
    for rows in filter(np.any, (alone, ~alone)):
        terms = np.argsort(~reads[rows], axis=1, kind="stable")[:, : reads[rows].sum(axis=1).max()]
        real = np.take_along_axis(reads[rows], terms, axis=1)
        x = _picked(source.x, np.where(real, terms, terms[:, :1]).ravel(), maker)
        weights = kernels[rows] * (gains[terms] * real)[:, :, None, None]
        yield rows, Conv(x=x, weights=weights, bias=bias[rows], window=window, origin=maker.origin)


def _stretches(curve: Expr, cuts: Floats) -> Iterator[_Stretch]:
    ones = np.ones(len(cuts))
    if (rectifier := as_rectifier(curve)) is None:
        for low, high in pairwise([-math.inf, *cuts[0].tolist(), math.inf]):
            start = min(max(0.0, low), high)
            yield _Stretch(
                clamp(curve, low, high) - start if start else clamp(curve, low, high), ones, 0 * ones, ones
            )
        return
    # Each stretch is scaled to a ReLU of its own, outwards from zero, so that one table serves all channels.
    first = -math.inf if rectifier.left_slope else 0.0
    for low, high in pairwise([first * ones, *cuts.T, rectifier.ceiling * ones]):
        is_left = bool((high <= 0).all())
        sign, slope = (-1, rectifier.left_slope) if is_left else (1, rectifier.right_slope)
        start, is_open = np.minimum(abs(low), abs(high)), bool(np.isinf(high - low).all())
        length = ones if is_open else high - low
        yield _Stretch(
            RELU if is_open else clamp(X, 0, 1),
            sign * slope / length,
            -start / length,
            sign * length,
            not is_open and not (high == rectifier.ceiling).all(),
        )
