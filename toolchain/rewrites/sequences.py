"""Rules that keep a one-dimensional network on maps of one row or column, from layer to layer."""

from dataclasses import replace
from typing import TypeVar

from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Binary, ChannelAffine, Conv, Curve, KnownRange, Pool
from kpuc.toolchain.ir.moves import Concat, Gather, Pad, Reshape, Slice, reshape
from kpuc.toolchain.ir.windows import Window
from kpuc.toolchain.rewrites.driver import REACH
from kpuc.toolchain.rewrites.patterns import is_map, is_planar, is_turned
from kpuc.toolchain.rewrites.uses import Uses

_Item = TypeVar("_Item")


def work_on_line_map(layer: Layer, uses: Uses) -> Layer | None:
    """Work on 1×C×L or 1×L×C, whose result becomes a map of one line, is done on such maps."""
    if not isinstance(layer, Reshape) or not is_map(layer) or uses[work := layer.x] > 1:
        return None
    new_axis = next((axis for axis in (2, 3, 1) if _inserted(work.shape, axis, 1) == layer.shape), None)
    if new_axis is None or (not isinstance(work, Pad) and not _comes_from_map(work)):
        return None
    if new_axis == 1 and (
        isinstance(work, ChannelAffine) or (isinstance(work, KnownRange) and work.low.size > 1)
    ):
        return None
    operands = [reshape(x, _inserted(x.shape, new_axis, 1)) for x in work.inputs]
    match work:
        case Curve() | Binary() | ChannelAffine() | KnownRange():
            return work.with_inputs(operands)
        case Pad():
            return replace(work, x=operands[0], pads=_inserted(work.pads, new_axis, (0, 0)))
        case Slice():
            return replace(work, x=operands[0], ranges=_inserted(work.ranges, new_axis, range(1)))
        case Gather():
            return replace(work, x=operands[0], axis=work.axis + (work.axis >= new_axis))
        case Concat():
            return replace(work, parts=tuple(operands), axis=work.axis + (work.axis >= new_axis))
    return None


def turn_window(layer: Layer, uses: Uses) -> Layer | None:
    """Keras convolves a sequence as a row, and pools it as a column. Turn the window, not the map."""
    if (
        not isinstance(layer, Conv | Pool)
        or not isinstance(layer.x, Reshape)
        or not is_planar(x := layer.x.x)
    ):
        return None
    if layer.x.shape != (*x.shape[:2], *x.shape[:1:-1]) or 1 not in x.shape[2:] or 1 not in layer.shape[2:]:
        return None
    old = layer.window
    window = Window(old.size[::-1], old.strides[::-1], old.dilations[::-1], old.pads[::-1])
    if isinstance(layer, Conv):
        return reshape(replace(layer, x=x, window=window, weights=layer.weights.swapaxes(2, 3)), layer.shape)
    return reshape(replace(layer, x=x, window=window), layer.shape)


def _comes_from_map(x: Layer) -> bool:
    for _ in range(REACH):
        if isinstance(x, Reshape):
            return is_planar(x.x) or is_turned(x.x)
        if not x.inputs:
            break
        x = x.inputs[0]
    return False


def _inserted(items: tuple[_Item, ...], index: int, item: _Item) -> tuple[_Item, ...]:
    return *items[:index], item, *items[index:]
