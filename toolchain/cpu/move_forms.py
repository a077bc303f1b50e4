"""The forms of the layers that only move elements."""

import math
from collections.abc import Mapping

import numpy as np

from kpuc.toolchain.cpu.forms import V4_RANK, Cpu, around, rank_4, viewed
from kpuc.toolchain.ir.arrays import Ints
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Constant
from kpuc.toolchain.ir.moves import (
    Concat,
    Gather,
    Move,
    Nearest,
    Pad,
    Slice,
    Transpose,
    nearest_sources,
    slice_axis,
)
from kpuc.toolchain.program.cpu_steps import (
    CORNER_STRIDE,
    Border,
    Corners,
    Dense,
    Runs,
    Trim,
    is_alias,
    joins_blocks,
)

# These bound what one move may add to the file, and the time spent on finding its runs.
_MOST_RUNS = 32_768
_MOST_TRACED = 1 << 22
# Past this many, runs of a few codes cost more than going through floats.
_MOST_SHORT_RUNS = 1024
_MOST_PIECES = 16


def as_it_is(layer: Layer, cpu: Cpu) -> Layer:
    return layer


def by_runs(layer: Move, cpu: Cpu) -> Layer | None:
    """Any move is a list of copies. Passing element numbers through it tells which."""
    parts = tuple(dict.fromkeys(layer.inputs))
    if max(layer.size, sum(x.size for x in parts)) > _MOST_TRACED or _least_runs(layer) > _MOST_RUNS:
        return None
    # A number is left out between parts, so that no run spans two.
    starts = np.cumsum([0, *(x.size + 1 for x in parts)])
    sources, block = _traced(layer, dict(zip(parts, starts.tolist(), strict=False)))
    edges = np.ones(len(sources) + 1, bool)
    edges[1:-1] = sources[1:] != sources[:-1] + block
    ends = edges.nonzero()[0]
    breaks, counts = ends[:-1], (ends[1:] - ends[:-1]) * block
    short = len(breaks) > max(_MOST_SHORT_RUNS, layer.size // 4)
    if len(breaks) > _MOST_RUNS or (cpu.coded and short):
        return None
    part = np.searchsorted(starts, sources[breaks], side="right") - 1
    runs = np.column_stack([part, sources[breaks] - starts[part], counts])
    if len(runs) == 1:
        index, first, count = runs[0].tolist()
        return slice_axis(viewed(parts[index], (parts[index].size,)), 0, range(first, first + count))
    return Runs(parts=parts, runs=runs, dims=layer.shape)


def _traced(layer: Move, firsts: Mapping[Layer, int]) -> tuple[Ints, int]:
    """The result in equal blocks of consecutive elements: the number of each one's first, and their size."""
    if isinstance(layer, Slice) and layer.ranges and layer.ranges[-1].step == 1:
        *outer, last = layer.ranges
        return np.ravel(np.ravel_multi_index(np.ix_(*outer, last[:1]), layer.x.shape)), len(last)
    numbers = {x: np.arange(n, n + x.size, dtype=np.int32).reshape(1, *x.shape) for x, n in firsts.items()}
    return layer.compute(*(numbers[x] for x in layer.inputs)).ravel(), 1


def _least_runs(layer: Move) -> int:
    """Known without tracing, which takes long for a large map."""
    if isinstance(layer, Gather):
        jumps = np.count_nonzero(np.diff(layer.indices.astype(np.int64)) != 1)
        return math.prod(layer.shape[: layer.axis]) * int(jumps)
    if isinstance(layer, Slice) and layer.ranges and layer.ranges[-1].step != 1:
        return layer.size - math.prod(layer.shape[:-1])
    return 1


def join(layer: Concat, cpu: Cpu) -> Layer | None:
    """Drops empty parts, makes v3's constants, and leaves the rest to placement, a node or runs."""
    parts = tuple(x for x in layer.parts if x.size)
    if len(parts) == 1:
        return parts[0]
    if cpu.coded and any(isinstance(x, Constant) for x in parts):
        return None
    seed = next(x for x in parts if not isinstance(x, Constant))
    step = Concat(parts=tuple(in_memory(x, seed, cpu) for x in parts), axis=layer.axis)
    return by_runs(step, cpu) if cpu.v3 and not joins_blocks(step) else step


def in_memory(x: Layer, seed: Layer, cpu: Cpu) -> Layer:
    """v3 has no constants. A dense layer makes one as its bias, with zero weights on any float."""
    if not (cpu.v3 and isinstance(x, Constant)):
        return x
    first = slice_axis(viewed(seed, (1, seed.size)), 1, range(1))
    return viewed(Dense(x=first, weights=np.zeros((x.size, 1), x.value.dtype), bias=x.value.ravel()), x.shape)


def slice_in_one(layer: Slice, cpu: Cpu) -> Layer | None:
    if is_alias(layer):
        return layer
    lengths, ranges = _merged_slice(layer)
    if not cpu.v3:
        return _slice_of_rank(Slice, layer.x, lengths, ranges, V4_RANK)
    if not cpu.coded or any(kept.step < 0 for kept in ranges):
        return None
    crop = _slice_of_rank(Slice, layer.x, lengths, ranges, 3)
    if crop is None or crop.ranges[0].step != 1:
        return None
    return Slice(x=slice_axis(crop.x, 0, crop.ranges[0]), ranges=(range(crop.shape[0]), *crop.ranges[1:]))


def slice_by_trim(layer: Slice, cpu: Cpu) -> Layer | None:
    lengths, ranges = _merged_slice(layer)
    if cpu.v3 or any(kept.step != 1 for kept in ranges):
        return None
    return _slice_of_rank(Trim, layer.x, lengths, ranges, V4_RANK)


def slice_corners(layer: Slice, cpu: Cpu) -> Layer | None:
    if not (cpu.v3 and cpu.coded and layer.x.size % CORNER_STRIDE == 0):
        return None
    if layer.size * CORNER_STRIDE > layer.x.size:
        return None
    sources = np.ravel_multi_index(np.ix_(*layer.ranges), layer.x.shape).ravel()
    if np.any(np.diff(sources) != CORNER_STRIDE):
        return None
    first, cell = divmod(int(sources[0]), CORNER_STRIDE)
    maps = viewed(layer.x, (layer.x.size // CORNER_STRIDE, CORNER_STRIDE))
    kept = slice_axis(maps, 0, range(first, first + layer.size))
    return Corners(x=kept, ranges=(range(layer.size), range(cell, cell + 1)))


def slice_by_axis(layer: Slice, cpu: Cpu) -> Layer | None:
    cut = layer.cut_axes
    if len(cut) == 1 and cpu.v3 and not cpu.coded:
        return gather_transposed(Gather(x=layer.x, axis=cut[0], indices=np.array(layer.ranges[cut[0]])), cpu)
    if len(cut) < 2:
        return None
    y = layer.x
    for axis in cut:
        y = cpu.lower(slice_axis(y, axis, layer.ranges[axis]))
    return y


def _merged_slice(layer: Slice) -> tuple[list[int], list[range]]:
    """An axis that is kept whole joins the one before, if that goes in steps of one."""
    lengths: list[int] = []
    ranges: list[range] = []
    for length, kept in zip(layer.x.shape, layer.ranges, strict=True):
        if ranges and kept == range(length) and ranges[-1].step == 1:
            lengths[-1] *= length
            ranges[-1] = range(ranges[-1].start * length, ranges[-1].stop * length)
        elif length > 1:
            lengths.append(length)
            ranges.append(kept if len(kept) > 1 else range(kept.start, kept.start + 1))
    return lengths, ranges


def _slice_of_rank(
    kind: type[Slice], x: Layer, lengths: list[int], ranges: list[range], rank: int
) -> Slice | None:
    extra = rank - len(lengths)
    if extra < 0:
        return None
    return kind(x=viewed(x, [1] * extra + lengths), ranges=(*[range(1)] * extra, *ranges))


def gather_as_slice(layer: Gather, cpu: Cpu) -> Layer | None:
    first, last = int(layer.indices[0]), int(layer.indices[-1])
    steps = np.unique(np.diff(layer.indices.astype(np.int64))).tolist() or [1]
    if len(steps) > 1 or steps == [0]:
        return None
    kept = slice_axis(layer.x, layer.axis, range(first, last + (1 if steps[0] > 0 else -1), steps[0]))
    return kept if kept is layer.x else cpu.lower(kept)


def gather_in_pieces(layer: Gather, cpu: Cpu) -> Layer | None:
    """A few slices joined, as in a mirrored border."""
    indices, pieces = layer.indices.astype(np.int64), list[range]()
    while len(indices) and len(pieces) < _MOST_PIECES:
        steps = np.diff(indices)
        step = int(steps[0]) if len(steps) else 0
        count = 1 + int(np.append(steps != step, True).argmax()) if step else 1
        # Where the direction turns, the forward piece takes the turning point, and may then be whole.
        count -= step < 0 and count < len(indices) and int(steps[count - 1]) == 1
        pieces.append(range(int(indices[0]), int(indices[count - 1]) + (-1 if step < 0 else 1), step or 1))
        indices = indices[count:]
    if len(indices) or len(pieces) == 1:
        return None
    slices = {kept: slice_axis(layer.x, layer.axis, kept) for kept in pieces}
    steps_for = {kept: x if x is layer.x else cpu.lower(x) for kept, x in slices.items()}
    return join(Concat(parts=tuple(steps_for[kept] for kept in pieces), axis=layer.axis), cpu)


def gather_transposed(layer: Gather, cpu: Cpu) -> Layer | None:
    """With the axis in front, each index is one run."""
    outer, length, inner = around(layer.x.shape, layer.axis)
    front = cpu.lower(Transpose(x=viewed(layer.x, (outer, length * inner)), order=(1, 0)))
    indices = layer.indices.astype(np.int64)
    breaks = np.flatnonzero(np.diff(indices, prepend=-2) != 1)
    counts = np.diff(breaks, append=len(indices))
    runs = np.column_stack([0 * breaks, indices[breaks], counts]) * inner * outer
    picked = Runs(parts=(front,), runs=runs, dims=(len(indices) * inner, outer))
    return cpu.lower(Transpose(x=picked, order=(1, 0)))


def gather_as_concat(layer: Gather, cpu: Cpu) -> Layer | None:
    """Repeating every index alike is joining the tensor to itself, just inside that axis."""
    outer, length, inner = around(layer.x.shape, layer.axis)
    times = len(layer.indices) // length
    if not 1 < times <= _MOST_RUNS or not np.array_equal(layer.indices, np.arange(length).repeat(times)):
        return None
    return join(Concat(parts=(viewed(layer.x, (outer * length, inner)),) * times, axis=1), cpu)


def nearest_by_rows(layer: Nearest, cpu: Cpu) -> Layer | None:
    """Only the columns need a resize. Whole rows can then be copied, which is several times faster."""
    height = layer.x.shape[2]
    if layer.dims[0] <= height:
        return None
    wide = layer.x if layer.dims[1] == layer.x.shape[3] else Nearest(x=layer.x, dims=(height, layer.dims[1]))
    return cpu.lower(Gather(x=wide, axis=2, indices=nearest_sources(height, layer.dims[0])))


def gather_as_resize(layer: Gather, cpu: Cpu) -> Layer | None:
    outer, length, inner = around(layer.x.shape, layer.axis)
    if not np.array_equal(layer.indices, nearest_sources(length, len(layer.indices))):
        return None
    if not np.array_equal(nearest_sources(inner, inner), np.arange(inner)):
        return None
    return Nearest(x=viewed(layer.x, (1, outer, length, inner)), dims=(len(layer.indices), inner))


def pad_in_one(layer: Pad, cpu: Cpu) -> Layer | None:
    lengths: list[int] = []
    pads: list[tuple[int, int]] = []
    for length, pad in zip(layer.x.shape, layer.pads, strict=True):
        if lengths and not any(pad):
            lengths[-1] *= length
            pads[-1] = pads[-1][0] * length, pads[-1][1] * length
        else:
            lengths.append(length)
            pads.append(pad)
    if cpu.v3 or len(pads) > V4_RANK:
        return None
    extra = [(0, 0)] * (V4_RANK - len(pads))
    return Pad(x=viewed(layer.x, rank_4(lengths)), pads=(*extra, *pads), value=layer.value)


def pad_by_borders(layer: Pad, cpu: Cpu) -> Layer | None:
    y, shape = layer.x, list(layer.x.shape)
    for axis in reversed(range(len(shape))):
        if any(pad := layer.pads[axis]):
            blocks = around(tuple(shape), axis)
            if cpu.v3 and 2 * blocks[0] > _MOST_RUNS:
                return None
            y = Border(x=viewed(y, blocks), pads=((0, 0), pad, (0, 0)), value=layer.value)
            shape[axis] += sum(pad)
    return y
