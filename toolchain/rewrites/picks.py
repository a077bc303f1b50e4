"""Rules that move a Slice or Gather up to where it is free: a Concat's parts, or a Conv's filters."""

from dataclasses import replace

import numpy as np

from kpuc.toolchain.ir.arrays import Ints, as_slice
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Binary, ChannelAffine, Constant, Conv, Curve, KnownRange
from kpuc.toolchain.ir.moves import (
    Concat,
    Gather,
    Reshape,
    Slice,
    Transpose,
    as_rising_range,
    pick,
    reshape,
    with_length,
)
from kpuc.toolchain.rewrites.axes import pick_before
from kpuc.toolchain.rewrites.channels import with_channels
from kpuc.toolchain.rewrites.driver import REACH
from kpuc.toolchain.rewrites.patterns import as_affine, as_pick, is_planar
from kpuc.toolchain.rewrites.uses import Uses

_MOST_SIBLINGS = 16


def merge_picks(layer: Layer, uses: Uses) -> Layer | None:
    match layer:
        case Gather() if as_rising_range(layer.indices) is not None:
            return pick(layer.x, layer.axis, layer.indices)
        case Slice(x=Slice() as inner):
            ranges = (first[as_slice(then)] for first, then in zip(inner.ranges, layer.ranges, strict=True))
            return Slice(x=inner.x, ranges=tuple(ranges))
    if (outer := as_pick(layer)) and (first := as_pick(outer.x)) and first.axis == outer.axis:
        return pick(first.x, outer.axis, first.indices[outer.indices])
    return None


def pick_parts(layer: Layer, uses: Uses) -> Layer | None:
    """A Slice of a Concat reads the parts, so that unlike tensors need not share a range."""
    picked = as_pick(layer)
    if picked is None or not isinstance(picked.x, Concat) or picked.x.axis != picked.axis:
        return None
    parts = _picked_parts(picked.x, picked.indices)
    return None if isinstance(parts, Concat) and not is_shared_out(picked.x, uses) else parts


def pick_at_source(layer: Layer, uses: Uses) -> Layer | None:
    """Repeats the layers above for the picked part alone, provided that no work is then done twice."""
    picked = as_pick(layer)
    if picked is None or not is_shared_out(picked.x, uses):
        return None
    if np.bincount(picked.indices).max() > 1:
        return None
    is_free = is_planar(picked.x) and picked.axis == 1
    if is_free and uses[picked.x] > 1 and not any(map(_could_join_conv, uses.readers(layer))):
        return None
    return _narrowed(picked.x, picked.axis, picked.indices, uses, REACH)


def _could_join_conv(reader: Layer | None) -> bool:
    return isinstance(reader, Curve) or (reader is not None and as_affine(reader) is not None)


def is_shared_out(x: Layer, uses: Uses) -> bool:
    """Whether `x` is only picked from, and by no more in all than it holds."""
    if uses[x] > _MOST_SIBLINGS:
        return False
    readers = uses.readers(x)
    return all(map(as_pick, readers)) and sum(reader.size for reader in readers if reader) <= x.size


def _narrowed(x: Layer, axis: int, indices: Ints, uses: Uses, reach: int) -> Layer | None:
    """The pick of `x`, done above it at no cost."""

    def operand(source: Layer, axis: int = axis, indices: Ints = indices) -> Layer | None:
        if isinstance(source, Constant):
            return pick(source, axis, indices)
        deeper = _narrowed(source, axis, indices, uses, reach - 1) if reach and uses[source] == 1 else None
        spares_cpu = is_planar(source) and axis == 1 and not is_planar(x)
        return deeper or (pick(source, axis, indices) if spares_cpu else None)

    match x:
        case Conv(groups=1) if axis == 1:
            return with_channels(x, x.x, indices)
        case Concat() if x.axis == axis:
            return _picked_parts(x, indices)
        case Reshape() if before := pick_before(x, axis, indices):
            source = operand(x.x, *before)
            return source and reshape(source, with_length(x.shape, axis, len(indices)))
        case Transpose():
            source = operand(x.x, x.order[axis])
            return source and replace(x, x=source)
        case ChannelAffine() | KnownRange() if axis == 1:
            source = operand(x.x)
            return source and with_channels(x, source, indices)
        case Curve() | Concat() | Binary() | ChannelAffine() | KnownRange():
            sources = [each if each.shape[axis] < x.shape[axis] else operand(each) for each in x.inputs]
            found = [source for source in sources if source is not None]
            return x.with_inputs(found) if len(found) == len(sources) else None
    return None


def _picked_parts(joined: Concat, indices: Ints) -> Layer | None:
    """Only for a run of neighbours, or from one part: a shuffle across parts is better left whole."""
    borders = np.cumsum([0, *(part.shape[joined.axis] for part in joined.parts)])
    owners = np.searchsorted(borders, indices, side="right") - 1
    touched = np.unique(owners)
    if len(touched) > 1 and (np.diff(indices) != 1).any():
        return None
    parts = tuple(pick(joined.parts[n], joined.axis, indices[owners == n] - borders[n]) for n in touched)
    return parts[0] if len(parts) == 1 else replace(joined, parts=parts)
