"""Rules that cancel transposes and reshapes, and move work on channels-last tensors back to the map."""

from dataclasses import replace

from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Binary, Constant, MatMul, Reduce, Softmax
from kpuc.toolchain.ir.moves import Concat, Reshape, Transpose, reshape
from kpuc.toolchain.rewrites.axes import (
    TO_CHANNELS_FIRST,
    TO_CHANNELS_LAST,
    axes_before,
    moves_nothing,
    transpose,
    transposed,
    transposed_once,
)
from kpuc.toolchain.rewrites.driver import REACH
from kpuc.toolchain.rewrites.patterns import is_map, is_planar, is_turned
from kpuc.toolchain.rewrites.picks import is_shared_out
from kpuc.toolchain.rewrites.uses import Uses


def merge_rearrangements(layer: Layer, uses: Uses) -> Layer | None:
    match layer:
        case Reshape(x=Reshape()):
            return reshape(layer.x.inputs[0], layer.shape)
        case Transpose(x=x) if isinstance(x, Transpose) or moves_nothing(x.shape, layer.order):
            return transpose(x, layer.order)
        case Transpose(x=Reshape(x=Transpose() as inner) as middle):
            return transposed_once(inner, middle.shape, layer.order)
    return None


def work_on_planes(layer: Layer, uses: Uses) -> Layer | None:
    """Moves a transpose to channels-last below its reader, where it may meet the one that undoes it."""
    if isinstance(layer, Concat) and layer.axis != 3:
        return None
    shrinks = isinstance(layer, Reduce)
    if not shrinks and all(
        uses[x] > 1 and not is_shared_out(x, uses) for x in filter(is_turned, layer.inputs)
    ):
        return None
    planar = on_planes(layer)
    return None if planar is None else transpose(planar, TO_CHANNELS_LAST)


def stay_on_planes(layer: Layer, uses: Uses) -> Layer | None:
    """Work between a transpose to channels-last and its inverse needs neither, even if one is shared."""
    if isinstance(layer, Transpose) and layer.order == TO_CHANNELS_FIRST:
        return _planes_of(layer.x, uses, REACH)
    return None


def _planes_of(x: Layer, uses: Uses, reach: int) -> Layer | None:
    if is_turned(x) or isinstance(x, Constant):
        return transpose(x, TO_CHANNELS_FIRST)
    if not reach or uses[x] > 1 or not x.inputs or isinstance(x, Softmax):
        return None
    operands = [_planes_of(each, uses, reach - 1) if len(each.shape) == 4 else None for each in x.inputs]
    found = [each for each in operands if each is not None]
    return transposed(x, TO_CHANNELS_FIRST, found) if len(found) == len(operands) else None


def on_planes(layer: Layer) -> Layer | None:
    """The layer's result with channels first, if its operands are to be had so without a transpose."""
    if not any(map(is_turned, layer.inputs)) or isinstance(layer, Softmax | MatMul | Reshape):
        return None
    back = TO_CHANNELS_FIRST
    if not all(is_turned(x) or isinstance(x, Constant) or moves_nothing(x.shape, back) for x in layer.inputs):
        return None
    return transposed(layer, back, [transpose(x, back) for x in layer.inputs])


def work_before_reshape(layer: Layer, uses: Uses) -> Layer | None:
    """Sums, joins and reductions of reshaped maps become those of the maps."""
    match layer:
        case Binary(a=Reshape(x=a), b=Reshape(x=b)) if a.shape == b.shape and layer.a.shape == layer.b.shape:
            if is_planar(a) and is_planar(b):
                return reshape(replace(layer, a=a, b=b), layer.shape)
        case Reduce(x=Reshape(x=x) as reshaped) if layer.axes and is_map(x):
            is_nearer = is_planar(x) or not is_map(reshaped)
            if is_nearer and (axes := axes_before(reshaped, layer.axes)) is not None:
                return reshape(replace(layer, x=x, axes=axes), layer.shape)
        case Concat(parts=parts) if all(length == 1 for length in layer.shape[: layer.axis]):
            maps = tuple(part.x for part in parts if isinstance(part, Reshape) and is_planar(part.x))
            # Parts that leave the KPU anyway are better joined afterwards, each with its own range.
            if len(maps) == len(parts) and len({x.shape[2:] for x in maps}) == 1 and _returns(layer, uses):
                return reshape(Concat(parts=maps, axis=1), layer.shape)
    return None


def _returns(layer: Layer, uses: Uses) -> bool:
    return all(isinstance(reader, Reshape) and is_map(reader) for reader in uses.readers(layer))
