"""Rules that turn all that is pointwise in one tensor into one Curve."""

from dataclasses import replace

import numpy as np

from kpuc.toolchain.ir.expression import MOST_OPERATIONS, Expr, X, apply, clamp
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Binary, ChannelAffine, Clipping, Constant, Curve, KnownRange
from kpuc.toolchain.rewrites.driver import REACH
from kpuc.toolchain.rewrites.formulas import composed, line, shortest
from kpuc.toolchain.rewrites.known_ranges import needed_clamp
from kpuc.toolchain.rewrites.patterns import along_channels, compact
from kpuc.toolchain.rewrites.uses import Uses


def scalar_arithmetic_to_curve(layer: Layer, uses: Uses) -> Layer | None:
    match layer:
        case Binary(a=x, b=Constant(value=value)) if x.shape == layer.shape and compact(value).size == 1:
            return Curve(x=x, function=apply(layer.op, X, float(value.flat[0])))
        case Binary(a=Constant(value=value), b=x) if x.shape == layer.shape and compact(value).size == 1:
            return Curve(x=x, function=apply(layer.op, float(value.flat[0]), X))
        case ChannelAffine(scale=scale, offset=offset) if compact(scale).size == compact(offset).size == 1:
            return Curve(x=layer.x, function=line(float(scale[0]), float(offset[0])))
    return None


def shorten_curve(layer: Layer, uses: Uses) -> Layer | None:
    if isinstance(layer, Curve) and (function := shortest(layer.function)).size < layer.function.size:
        return replace(layer, function=function)
    return None


def merge_curves(layer: Layer, uses: Uses) -> Layer | None:
    match layer:
        case Curve(x=Curve() as inner) if uses[inner] == 1:
            function = composed(layer.function, inner.function)
            return None if function is None else Curve(x=inner.x, function=function)
    return None


def fuse_branches(layer: Layer, uses: Uses) -> Layer | None:
    """Arithmetic on two functions of one tensor, as in x * sigmoid(x). Ranges within it go."""
    if not isinstance(layer, Binary):
        return None
    left, right = _curves_above(layer.a), _curves_above(layer.b)
    source = next((x for x in left if x in right), None)
    if source is None:
        return None
    a, b = (_formula(chain[: chain.index(source)]) for chain in (left, right))
    if a is None or b is None or a.size + b.size >= MOST_OPERATIONS:
        return None
    function = apply("square", a) if layer.op == "mul" and a == b else apply(layer.op, a, b)
    return Curve(x=source, function=function)


def merge_known_ranges(layer: Layer, uses: Uses) -> Layer | None:
    match layer:
        case KnownRange(x=KnownRange() as inner):
            bounds = np.broadcast_arrays(inner.low, inner.high, layer.low, layer.high)
            low, high = (np.asarray(np.clip(bound, *bounds[2:])) for bound in bounds[:2])
            is_as_binding = layer.clips != Clipping.ANYTHING or inner.clips == Clipping.ANYTHING
            if (low == inner.low).all() and (high == inner.high).all() and is_as_binding:
                return inner
            if uses[inner] == 1:
                return replace(inner, low=low, high=high, clips=max(inner.clips, layer.clips))
    return None


def known_range_to_clamp(layer: Layer, uses: Uses) -> Layer | None:
    """For a float build, which has no use for the range."""
    if not isinstance(layer, KnownRange):
        return None
    if layer.low.size == layer.high.size == 1:
        return Curve(x=layer.x, function=clamp(X, layer.low.item(), layer.high.item()))
    low, high = (Constant(value=along_channels(bound, layer.shape)) for bound in (layer.low, layer.high))
    return Binary(op="min", a=Binary(op="max", a=layer.x, b=low), b=high)


def _curves_above(x: Layer) -> list[Layer]:
    """`x`, then each tensor that it is a function of."""
    chain = [x]
    while isinstance(x, Curve | KnownRange) and len(chain) < REACH:
        chain.append(x := x.x)
    return chain


def _formula(chain: list[Layer]) -> Expr | None:
    function: Expr | None = X
    for layer in chain:
        if function is None or (isinstance(layer, KnownRange) and layer.low.size > 1):
            return None
        assert isinstance(layer, Curve | KnownRange)
        function = composed(function, layer.function if isinstance(layer, Curve) else needed_clamp(layer))
    return function
