"""Rules that leave a quantized model's ranges only where a KPU layer can take them as its grid.

These rules alone do not keep values exactly. A range that they drop only clipped what calibration never saw.
"""

import math
from dataclasses import replace

import numpy as np

from kpuc.toolchain.ir.expression import BINARY, Expr, X, clamp
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import (
    Bilinear,
    Binary,
    ChannelAffine,
    Clipping,
    Constant,
    Conv,
    Curve,
    Input,
    KnownRange,
    Pool,
    Reduce,
    Softmax,
)
from kpuc.toolchain.ir.moves import Move, Pad
from kpuc.toolchain.rewrites.affines import fold_affine_into_next_conv, fold_halves_into_conv
from kpuc.toolchain.rewrites.driver import REACH
from kpuc.toolchain.rewrites.patterns import as_affine, is_planar
from kpuc.toolchain.rewrites.uses import Uses

_ACTIVATION_ENDS = ((0, -1), (0, 1, 6))
"""Where ReLU and its bounded kin end, below and above. Converters drop one if the range does its work."""
_UNBOUNDED = -math.inf, math.inf
_PROBES = np.sinh(np.linspace(-20, 20, 401))


def drop_inner_range(layer: Layer, uses: Uses) -> Layer | None:
    """Of two ranges within the work of one KPU layer, only the last is its grid."""
    if not _is_one_range(layer):
        return None
    chain, x = [layer], layer.inputs[0]
    while isinstance(x, Curve | ChannelAffine) and uses[x] == 1 and len(chain) < REACH:
        chain.append(x)
        x = x.x
    if not isinstance(x, KnownRange) or not _is_one_range(x) or uses[x] > 1:
        return None
    # After a curve, scaling by channel is a layer of its own.
    is_linear = isinstance(x.x, Conv | ChannelAffine | Binary) and needed_clamp(x) == X
    if not is_linear and any(isinstance(each, ChannelAffine) for each in chain):
        return None
    result = _without_range(x)
    for each in reversed(chain):
        result = each.with_inputs([result])
    return result


def drop_stray_range(layer: Layer, uses: Uses) -> Layer | None:
    """On a move, a pool, an input or the CPU's work, a range would cost a layer and give no grid."""
    if not isinstance(layer, KnownRange) or not _is_one_range(layer):
        return None
    is_sole_reader = all(isinstance(reader, KnownRange) for reader in uses.readers(layer.x))
    return None if is_sole_reader and _ends_kpu_layer(layer.x) else _without_range(layer)


def spell_out_relu(layer: Layer, uses: Uses) -> Layer | None:
    """A range that stays is then only a grid, which lowering may leave out where it has no use for one."""
    if (
        not isinstance(layer, KnownRange)
        or layer.clips != Clipping.OUTLIERS_OR_AS_RELU
        or not _is_one_range(layer)
    ):
        return None
    return replace(layer, x=_without_range(layer), clips=Clipping.OUTLIERS)


def fold_past_range(layer: Layer, uses: Uses) -> Layer | None:
    """What the next Conv can take into its weights needs no grid."""
    match layer:
        case Conv(x=KnownRange(x=x) as ranged) if uses[ranged] == 1 and _is_one_range(ranged):
            bare = replace(layer, x=x)
            folded = fold_affine_into_next_conv(bare, uses) or fold_halves_into_conv(bare, uses)
            return folded if folded and needed_clamp(ranged) == X else None
    return None


def needed_clamp(layer: KnownRange) -> Expr:
    """What has to take the range's place if it goes: the activation that it may stand for, or X."""
    low, high = float(layer.low.min()), float(layer.high.max())
    if layer.clips != Clipping.OUTLIERS_OR_AS_RELU:
        return X if layer.clips == Clipping.OUTLIERS else clamp(X, low, high)
    least, most = _bounds(layer.x, REACH)
    step, excesses = (high - low) / 255, (low - least, most - high)
    rectifies = any(
        excess > 1.5 * step and any(abs(end - each) < 0.6 * step for each in usual)
        for end, usual, excess in zip((low, high), _ACTIVATION_ENDS, excesses, strict=True)
    )
    return clamp(X, low, high) if rectifies and not _is_input(layer.x) else X


def _is_one_range(layer: Layer) -> bool:
    return isinstance(layer, KnownRange) and layer.low.size == layer.high.size == 1


def _without_range(layer: KnownRange) -> Layer:
    function = needed_clamp(layer)
    return layer.x if function == X else Curve(x=layer.x, function=function)


def _ends_kpu_layer(x: Layer) -> bool:
    if isinstance(x, Curve | ChannelAffine):
        for _ in range(REACH):
            if isinstance(x, Curve | ChannelAffine | KnownRange):
                x = x.x
        if isinstance(x, Move | Pool):
            return is_planar(x) and not _is_input(x)
    if isinstance(x, Binary):
        is_computed = not any(isinstance(each, Constant) for each in x.inputs)
        return x.op in ("add", "sub") and is_planar(x) and x.a.shape == x.b.shape and is_computed
    return isinstance(x, Conv)


def _is_input(x: Layer) -> bool:
    """Whether it only moves or scales an input, whose values calibration saw as they are."""
    for _ in range(REACH):
        scales = (affine := as_affine(x)) and (affine.scale > 0).all() and not affine.offset.any()
        if len(x.inputs) == 1 and (isinstance(x, Move) or scales):
            (x,) = x.inputs
    return isinstance(x, Input)


def _bounds(x: Layer, reach: int) -> tuple[float, float]:
    """What the values lie between, as far as the nearest ranges above tell."""
    if isinstance(x, KnownRange):
        return float(x.low.min()), float(x.high.max())
    if isinstance(x, Constant):
        return float(x.value.min()), float(x.value.max())
    if isinstance(x, Input):
        return x.span or _UNBOUNDED
    if isinstance(x, Softmax):
        return 0, 1
    stays_within = isinstance(x, Move | Bilinear) or (isinstance(x, Pool | Reduce) and x.kind != "sum")
    if not reach or not (stays_within or isinstance(x, Curve | ChannelAffine | Binary)):
        return _UNBOUNDED
    ends = np.array([_bounds(each, reach - 1) for each in x.inputs])
    with np.errstate(all="ignore"):
        match x:
            case Curve():
                values = x.function(_PROBES.clip(*ends[0]))
            case ChannelAffine():
                values = ends.T * x.scale + x.offset
            case Binary() if x.op != "div":
                values = BINARY[x.op](ends[0][:, None], ends[1])
            case Binary():
                return _UNBOUNDED
            case _:
                values = np.append(ends, [x.value] if isinstance(x, Pad) else [])
    return _UNBOUNDED if np.isnan(values).any() else (float(values.min()), float(values.max()))
