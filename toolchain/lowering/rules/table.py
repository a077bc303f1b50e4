"""What the KPU can do: for each of the IR's layers, its ways, or why there is none.

Lowering, its outlook, striping, the rewrites' quotes and the advice to users all ask `kpu_rule`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from kpuc.toolchain.chip import ROWS
from kpuc.toolchain.ir.arrays import Pair
from kpuc.toolchain.ir.expression import Expr, X, clamp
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
from kpuc.toolchain.ir.moves import Concat, Gather, Move, Nearest, Pad, Slice, Transpose
from kpuc.toolchain.ir.windows import Window
from kpuc.toolchain.lowering.machinery.builder import Builder, Unavailable
from kpuc.toolchain.lowering.machinery.copies import stacked
from kpuc.toolchain.lowering.machinery.frames import Axis
from kpuc.toolchain.lowering.machinery.fusing import curved
from kpuc.toolchain.lowering.machinery.linear import scaled
from kpuc.toolchain.lowering.machinery.maps import Map
from kpuc.toolchain.lowering.machinery.reframing import (
    compact,
    in_best_frame,
    joined,
    joined_rows,
    zero_padded,
)
from kpuc.toolchain.lowering.machinery.uploads import upload_rows
from kpuc.toolchain.lowering.machinery.values import Value
from kpuc.toolchain.lowering.rules.arithmetic import binary, broadcasts_over_map, has_constant_gate
from kpuc.toolchain.lowering.rules.convolutions import convolved
from kpuc.toolchain.lowering.rules.global_pools import global_pool_ways
from kpuc.toolchain.lowering.rules.pooling import pool
from kpuc.toolchain.lowering.rules.regrouping import regrouped
from kpuc.toolchain.lowering.rules.vectors import packed_dense
from kpuc.toolchain.program.program import CpuReason

Way = Callable[[], Map | Value]
"""Builds the layer's steps, or raises Unavailable."""
_Ways = Callable[[Builder, Sequence[Value]], Sequence[Way]]
_Work = Callable[[Builder, Sequence[Value]], Map | Value]

# A kernel over a whole map needs a shifted copy for every two rows and columns past the third.
_MOST_WHOLE_MAP_SIDE = 7
_LONGEST_VECTOR = 4096
_IN_MAIN_MEMORY = CpuReason("its data is in main memory", "Put it directly after a convolution.")
_AWKWARD_WINDOW = CpuReason("the KPU cannot take it", "Use one map at a time, with small square windows.")
_MOVES_CELLS = CpuReason("it moves cells within a map", "Slice, join and pad along channels only.")
_GROWS = CpuReason(
    "the KPU enlarges maps only by powers of two, alike on both axes",
    "Upsample by 2, 4 or 8; with align_corners, by 2.",
)
_NO_REDUCTION = CpuReason(
    "the KPU has no reduction along these axes", "Reduce over whole maps, or over smaller tensors."
)


@dataclass(frozen=True, kw_only=True)
class Rule:
    ways: _Ways | None = None
    """None if the KPU has no way."""
    otherwise: CpuReason = _IN_MAIN_MEMORY
    """What to tell the user if the layer runs on the CPU."""
    pull: Literal["draws", "passes", "none"] = "none"
    """Whether its operands belong in KPU RAM: always, only if its result does, or no more than they are."""
    by_cell: bool = False
    """Whether each cell of the result depends on the same cell of its operands alone."""


def kpu_rule(layer: Layer) -> Rule:
    match layer:
        case Conv():
            return _windowed(layer, lambda b, xs: _conv_ways(b, layer, xs[0]))
        case Pool():
            return _windowed(layer, _one_way(lambda b, xs: _pooled(b, layer, xs[0])))
        case Curve() | KnownRange():
            return _by_cell(lambda b, xs: curved(b, xs[0].map or xs[0].as_map(b), *_curve_of(layer)))
        case ChannelAffine():
            return _by_cell(lambda b, xs: scaled(b, _by_channel(b, xs[0]), layer.scale, layer.offset))
        case Binary():
            return _binary_rule(layer)
        case Reduce() if layer.shape[:2] == layer.x.shape[:2] == (1, layer.size):
            return Rule(ways=lambda b, xs: global_pool_ways(b, layer, xs[0]), otherwise=_NO_REDUCTION)
        case Reduce():
            return Rule(otherwise=_NO_REDUCTION)
        case Softmax():
            is_classifier = layer.size == layer.shape[layer.axis]
            need = (
                "If only the best class matters, cut"
                if is_classifier
                else "To apply it only where you need it, cut"
            )
            advice = f"{need} the model before it with --output."
            return Rule(otherwise=CpuReason("the KPU cannot divide by a sum", advice))
        case MatMul():
            why = "the KPU multiplies only by constant weights"
            return Rule(otherwise=CpuReason(why, "Use convolutions instead."))
        case Bilinear():
            return Rule(otherwise=_GROWS)
        case Move():
            return _move_rule(layer)
    return Rule()


def _binary_rule(layer: Binary) -> Rule:
    if any(isinstance(x, Constant) for x in layer.inputs) and not has_constant_gate(layer):
        advice = "Cut the model before it with --output, and apply it only to the results that you keep."
        return Rule(otherwise=CpuReason("its constant differs from cell to cell", advice))
    if layer.op == "div":
        return Rule(
            otherwise=CpuReason("the KPU cannot divide two computed tensors", "Divide small tensors only.")
        )
    if layer.a.shape != layer.b.shape and not broadcasts_over_map(layer):
        why = "the KPU broadcasts only a value for each channel, or for each cell"
        return Rule(otherwise=CpuReason(why, "Give both operands one shape."))
    by_cell = layer.a.shape[2:] == layer.b.shape[2:]
    return Rule(ways=_one_way(lambda b, xs: binary(b, layer, xs)), pull="passes", by_cell=by_cell)


def _move_rule(layer: Move) -> Rule:
    """Codes pass through a move on the CPU too, so every move passes on its readers' pull."""
    match layer:
        case Pad(value=0.0, pads=((0, 0), _, _, _)) | Pad(pads=((0, 0), _, (0, 0), (0, 0))) if math.isfinite(
            layer.value
        ):
            return _moving(lambda b, xs: _padded(b, layer, xs[0]))
        case Pad():
            return _moving(None)
        case Nearest():
            otherwise = _GROWS
        case Concat(axis=2, shape=(_, _, _, _)):
            return _moving(lambda b, xs: joined_rows(b, [part.as_map(b) for part in xs]))
        case Slice() if is_stripe(layer):
            return _moving(lambda b, xs: _stripe(b, layer.ranges[2], xs[0]))
        case Transpose() if len(layer.shape) > 4:
            why = "it trades channels for cells, as a transposed convolution or depth-to-space does"
            otherwise = CpuReason(why, "Do that on fewer channels, or on smaller maps.")
        case Transpose():
            advice = "Leave maps channels first, or cut before it with --output."
            otherwise = CpuReason("the KPU keeps channels first", advice)
        case _:
            otherwise = _MOVES_CELLS
    rule = _moving(lambda b, xs: regrouped(b, layer, _like_sized(b, xs)), otherwise)
    return replace(rule, by_cell=isinstance(layer, Concat | Gather) and layer.axis == 1)


def _one_way(work: _Work) -> _Ways:
    return lambda b, xs: [partial(work, b, xs)]


def _by_cell(work: _Work) -> Rule:
    return Rule(ways=_one_way(work), pull="passes", by_cell=True)


def _moving(work: _Work | None, otherwise: CpuReason = _MOVES_CELLS) -> Rule:
    return Rule(ways=work and _one_way(work), otherwise=otherwise, pull="passes")


def _windowed(layer: Conv | Pool, ways: _Ways) -> Rule:
    return Rule(ways=ways, otherwise=_AWKWARD_WINDOW, pull="draws" if layer.shape[0] == 1 else "none")


def _pooled(b: Builder, layer: Pool, x: Value) -> Map:
    return in_best_frame(b, x.as_map(b), lambda maps: pool(b, maps, layer.kind, layer.window))


def _padded(b: Builder, layer: Pad, x: Value) -> Map:
    return _with_even_channels(b, zero_padded(b, x.as_map(b), layer.pads[2:]), layer.pads[1], layer.value)


def is_stripe(layer: Layer) -> bool:
    """Whether it takes as many whole rows as the KPU can from a map that has too many."""
    if not isinstance(layer, Slice) or len(layer.shape) != 4:
        return False
    (_, channels, height, width), rows = layer.x.shape, layer.ranges[2]
    is_whole = layer.ranges == (range(1), range(channels), range(rows.start, rows.stop), range(width))
    return is_whole and layer.x.shape[0] == 1 and height > ROWS.most and ROWS.allows(len(rows))


def _curve_of(layer: Curve | KnownRange) -> tuple[Expr, tuple[float, float] | None]:
    if isinstance(layer, Curve):
        return layer.function, None
    if np.ptp(layer.low) or np.ptp(layer.high):
        raise Unavailable("it clamps each channel to a range of its own")
    low, high = float(layer.low.flat[0]), float(layer.high.flat[0])
    return clamp(X, low, high), (low, high)


def _conv_ways(b: Builder, conv: Conv, x: Value) -> list[Way]:
    work = partial(convolved, b, weights=conv.weights, bias=conv.bias, window=conv.window)
    ways: list[Way] = [lambda: in_best_frame(b, x.as_map(b), work)]
    if conv.size != len(conv.bias) or conv.weights.size != conv.size * conv.x.size or conv.window.is_padded:
        return ways
    # A dense layer: every output is a weighted sum of all the inputs, whatever their shape.
    matrix = conv.weights.reshape(conv.size, -1)
    if max(conv.window.size) > _MOST_WHOLE_MAP_SIDE:
        ways = []
    if (home := x.map) and home.shape != conv.x.shape[1:] and max(home.shape[1:]) <= _MOST_WHOLE_MAP_SIDE:
        kernels = matrix.reshape(conv.size, *home.shape)
        ways.append(lambda: convolved(b, home, kernels, conv.bias, Window(size=home.shape[1:])))
    return [*ways, lambda: packed_dense(b, x.as_codes(b), matrix, conv.bias)]


def _by_channel(b: Builder, x: Value) -> Map:
    return x.map if x.map and x.shape[:2] == (1, len(x.map.planes)) else x.as_map(b)


def _like_sized(b: Builder, operands: Sequence[Value]) -> list[Map]:
    if len({x.map.shape[1:] if x.map else None for x in operands}) == 1:
        return [x.map or x.as_map(b) for x in operands]
    if any(len(x.shape) == 2 and x.shape[1] > _LONGEST_VECTOR for x in operands):
        raise Unavailable("it joins vectors too long to lie in KPU RAM, one element to a map")
    return [x.as_map(b) for x in operands]


def _with_even_channels(b: Builder, x: Map, pad: Pair, value: float) -> Map:
    if not any(pad):
        return x
    nothing = np.zeros(1, np.float32)
    count = len(x.planes)
    both = joined(b, [x, scaled(b, x.with_channels([count - 1]), nothing, nothing + value)])
    return both.with_channels([count] * pad[0] + list(range(count)) + [count] * pad[1])


def _stripe(b: Builder, rows: range, x: Value) -> Map:
    if x.map is None or x.map.shape != x.shape[1:]:
        return upload_rows(b, x.as_codes(b), rows)
    whole = compact(b, x.map)
    return stacked(b, [(whole, whole.rows.valid[rows.start : rows.stop], 0)], Axis.holding(len(rows)))
