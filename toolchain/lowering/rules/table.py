"""The ways in which the KPU can do each of the IR's primitives. A way that does not apply is Unavailable."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from kpuc.toolchain.chip import ROWS
from kpuc.toolchain.ir.arrays import Pair
from kpuc.toolchain.ir.expression import Expr, X, clamp
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Binary, ChannelAffine, Conv, Curve, KnownRange, Pool, Reduce
from kpuc.toolchain.ir.moves import Concat, Move, Nearest, Pad, Slice
from kpuc.toolchain.ir.windows import Window
from kpuc.toolchain.lowering.machinery.builder import Builder, Unavailable
from kpuc.toolchain.lowering.machinery.copies import stacked
from kpuc.toolchain.lowering.machinery.frames import Axis
from kpuc.toolchain.lowering.machinery.fusing import curved
from kpuc.toolchain.lowering.machinery.linear import scaled, summed
from kpuc.toolchain.lowering.machinery.maps import Map
from kpuc.toolchain.lowering.machinery.reframing import in_best_frame, joined, joined_rows, zero_padded
from kpuc.toolchain.lowering.machinery.uploads import upload_rows
from kpuc.toolchain.lowering.machinery.values import Value, map_shape
from kpuc.toolchain.lowering.rules.convolutions import convolved
from kpuc.toolchain.lowering.rules.global_pools import finished, shrinking
from kpuc.toolchain.lowering.rules.pooling import pool
from kpuc.toolchain.lowering.rules.regrouping import regrouped
from kpuc.toolchain.lowering.rules.vectors import packed_dense

Way = Callable[[], Map | Value]

# A kernel over a whole map needs a shifted copy for every two rows and columns past the third.
_MOST_WHOLE_MAP_SIDE = 7


def kpu_ways(b: Builder, layer: Layer, operands: Sequence[Value]) -> list[Way]:
    x = operands[0]
    match layer:
        case Conv():
            return _conv_ways(b, layer, x)
        case Pool():
            return [
                lambda: in_best_frame(b, x.as_map(b), lambda maps: pool(b, maps, layer.kind, layer.window))
            ]
        case Curve() | KnownRange():
            return [lambda: curved(b, x.map or x.as_map(b), *_curve_of(layer))]
        case ChannelAffine():
            return [lambda: scaled(b, _by_channel(b, x), layer.scale, layer.offset)]
        case Binary() if is_sum(layer):
            return [partial(_sum, b, operands, 1 if layer.op == "add" else -1)]
        case Reduce() if layer.shape[:2] == layer.x.shape[:2] == (1, layer.size):
            return [partial(finished, b, layer, stage) for stage in shrinking(b, layer, x)]
        case Pad(value=0.0, pads=((0, 0), channels, rows, columns)):
            return [lambda: _with_zero_channels(b, zero_padded(b, x.as_map(b), (rows, columns)), channels)]
        case Pad() | Nearest():
            return []
        case Concat(axis=2, shape=(_, _, _, _)):
            return [lambda: joined_rows(b, [part.as_map(b) for part in operands])]
        case Slice() if is_stripe(layer):
            return [partial(_stripe, b, layer.ranges[2], x)]
        case Move():
            return [lambda: regrouped(b, layer, _like_sized(b, operands))]
    return []


def is_sum(layer: Layer) -> bool:
    """Whether it is the only arithmetic of two tensors that the KPU can do."""
    return isinstance(layer, Binary) and layer.op in ("add", "sub") and layer.a.shape == layer.b.shape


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
    return [x.as_map(b) for x in operands]


def _sum(b: Builder, operands: Sequence[Value], sign: int) -> Map:
    shape = next((x.map.shape for x in operands if x.map), None) or map_shape(operands[0].shape)
    both = joined(b, [x.as_map(b, shape) for x in operands])
    factors = np.tile(np.array([1, sign], np.float32), (shape[0], 1))
    return summed(b, both, factors, np.zeros(shape[0], np.float32))


def _with_zero_channels(b: Builder, x: Map, pad: Pair) -> Map:
    if not any(pad):
        return x
    nothing = np.zeros(1, np.float32)
    count = len(x.planes)
    both = joined(b, [x, scaled(b, x.with_channels([count - 1]), nothing, nothing)])
    return both.with_channels([count] * pad[0] + list(range(count)) + [count] * pad[1])


def _stripe(b: Builder, rows: range, x: Value) -> Map:
    if x.map is None:
        return upload_rows(b, x.as_codes(b), rows)
    return stacked(b, [(x.map, rows, 0)], Axis.holding(len(rows)))
