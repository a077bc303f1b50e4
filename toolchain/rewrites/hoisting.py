"""Rules that lift pointwise work above moves and pools, to the map where the KPU does it for nothing."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kpuc.toolchain.ir.arrays import Array
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Binary, ChannelAffine, Conv, Curve, KnownRange, Pool, Reduce
from kpuc.toolchain.ir.moves import Concat, Gather, Nearest, Reshape, Slice, Transpose
from kpuc.toolchain.rewrites.driver import REACH
from kpuc.toolchain.rewrites.formulas import never_falls
from kpuc.toolchain.rewrites.patterns import along_channels, as_affine, compact, is_planar, per_channel
from kpuc.toolchain.rewrites.uses import Uses

_TAKE_A_CURVE = (Conv, Binary, Curve, ChannelAffine, KnownRange)


@dataclass(frozen=True)
class _Work:
    """Pointwise work whose constants travel with it."""

    constants: tuple[Array, ...]
    """They have the rank of the tensor that the work is now applied to, and broadcast to it."""
    build: Callable[..., Layer]
    """Takes a map, and each constant by channel."""
    hosts: tuple[type[Layer], ...]
    """The layers that can do this work along with their own."""
    pools: tuple[str, ...]
    """The kinds of pool that it commutes with."""

    def moved(self, move: Callable[[Array], Array]) -> "_Work":
        return replace(self, constants=tuple(compact(move(array)) for array in self.constants))


def hoist_affine(layer: Layer, uses: Uses) -> Layer | None:
    if (affine := as_affine(layer)) is None:
        return None
    work = _Work(
        (affine.scale, affine.offset),
        lambda x, scale, offset: ChannelAffine(x=x, scale=scale, offset=offset),
        (Conv, ChannelAffine),
        ("mean", "max") if (affine.scale > 0).all() else ("mean",),
    )
    return _above(affine.x, work, uses, REACH, leaves_kpu=False)


def hoist_curve(layer: Layer, uses: Uses) -> Layer | None:
    match layer:
        case Curve(x=x) if not isinstance(x, _TAKE_A_CURVE):
            pools = ("max",) if never_falls(layer.function) else ()
            work = _Work((), lambda x: replace(layer, x=x), _TAKE_A_CURVE, pools)
        case KnownRange(x=x):
            bounds = tuple(along_channels(compact(bound), x.shape) for bound in (layer.low, layer.high))
            work = _Work(bounds, partial(_known_range, layer), _TAKE_A_CURVE, ("max",))
        case _:
            return None
    return _above(x, work, uses, REACH, leaves_kpu=False)


def _known_range(like: KnownRange, x: Layer, low: Array, high: Array) -> Layer:
    low, high = np.broadcast_arrays(compact(low), compact(high))
    return KnownRange(x=x, low=low.copy(), high=high.copy(), clips=like.clips)


def _above(x: Layer, work: _Work, uses: Uses, reach: int, *, leaves_kpu: bool) -> Layer | None:
    """The move or pool `x`, with the work done on its operands."""
    if not reach or uses[x] > 1 or (works := _work_on_operands(x, work)) is None:
        return None
    leaves_kpu = isinstance(x, Reshape | Transpose | Nearest) or (leaves_kpu and not is_planar(x))
    operands = []
    for operand, its_work in zip(x.inputs, works, strict=True):
        done = _above(operand, its_work, uses, reach - 1, leaves_kpu=leaves_kpu)
        done = done or _here(operand, its_work, uses, leaves_kpu=leaves_kpu)
        if done is None:
            return None
        operands.append(done)
    return x.with_inputs(operands)


def _here(x: Layer, work: _Work, uses: Uses, *, leaves_kpu: bool) -> Layer | None:
    """Work that would run on the CPU is better off on any map. Other work moves only to a host."""
    if not is_planar(x) or not (leaves_kpu or (isinstance(x, work.hosts) and uses[x] == 1)):
        return None
    vectors = [per_channel(array, x.shape) for array in work.constants]
    return None if any(vector is None for vector in vectors) else work.build(x, *vectors)


def _work_on_operands(x: Layer, work: _Work) -> list[_Work] | None:
    def is_even_along(*axes: int) -> bool:
        return all(compact(array).shape[axis] == 1 for array in work.constants for axis in axes)

    match x:
        case Reshape(x=source) if is_even_along(*range(len(x.shape))):
            return [work.moved(lambda array: compact(array).reshape((1,) * len(source.shape)))]
        case Reshape(x=source):
            return [work.moved(lambda array: np.broadcast_to(array, x.shape).reshape(source.shape))]
        case Transpose(order=order):
            return [work.moved(lambda array: array.transpose(np.argsort(order)))]
        case Concat(axis=axis):
            borders = np.cumsum([part.shape[axis] for part in x.parts[:-1]])
            pieces = [np.split(np.broadcast_to(array, x.shape), borders, axis) for array in work.constants]
            return [
                replace(work, constants=tuple(compact(each[index]) for each in pieces))
                for index in range(len(x.parts))
            ]
        case Slice():
            axes = x.cut_axes
        case Gather():
            axes = [x.axis]
        case Nearest():
            axes = [2, 3]
        case Pool() if x.kind in work.pools:
            axes = [2, 3]
        case Reduce() if x.kind in work.pools:
            axes = list(x.axes)
        case _:
            return None
    return [work.moved(compact)] if is_even_along(*axes) else None
