"""Sums, products and maxima of whole maps, cell by cell, in a few layers over flat views."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kpuc.toolchain.chip import CHANNELS, LINE_BYTES, ROWS, round_up, tensor_lines
from kpuc.toolchain.ir.arrays import Ints, Pair, Shape
from kpuc.toolchain.ir.graph import upstream
from kpuc.toolchain.lowering.machinery.builder import Builder, Unavailable
from kpuc.toolchain.lowering.machinery.copies import plain_copy, with_rows
from kpuc.toolchain.lowering.machinery.maps import Map, Plane
from kpuc.toolchain.lowering.machinery.sheets import RECASTING, as_planes, blended, recast
from kpuc.toolchain.lowering.machinery.sources import joined_source, source_batches
from kpuc.toolchain.lowering.machinery.views import Span, group_size, side_by_side, span_over
from kpuc.toolchain.pricing.costs import layer_cost
from kpuc.toolchain.program.cells import UNUSED
from kpuc.toolchain.program.crossings import CodedInput, Lookup, Quantize
from kpuc.toolchain.program.kpu_steps import KpuConv, KpuCopy, KpuCurved, KpuStep
from kpuc.toolchain.program.sheet_steps import SQUARES, KpuProduct, KpuSum, Squares

# Shipped files have maps up to 320 wide.
_MOST_LINES_PER_ROW = 5


@dataclass(frozen=True)
class Chunk:
    """Some of a map's channels, in whole tensors that can lie one after another."""

    tensors: tuple[KpuStep, ...]
    channels: Ints
    """The map's channel in each of their slots, or UNUSED."""


Operand = Callable[[Chunk], Sequence[KpuStep]]
"""Gives tensors that hold another map's channels where the chunk has the first one's."""


def flat_sum(b: Builder, maps: Sequence[Map], factors: Sequence[float], roundings: float) -> Map:
    """The maps have one frame. The first keeps its order of channels, so it should be the hardest to move."""
    first = maps[0]
    _require_free_grids([tensor for x in maps for tensor in x.tensors])

    def total(chunk: Chunk) -> KpuStep:
        parts = [*chunk.tensors, *(t for x in maps[1:] for t in arranged(b, x, chunk.channels))]
        return KpuSum(
            x=_in_a_row(b, parts, first.extents),
            operands=len(maps),
            sheets=_flat_shape(b, chunk, first.extents, len(maps), 1),
            factors=tuple(factors),
            keeps_lanes=all(isinstance(t, KpuConv) and t.depthwise for x in maps for t in x.tensors),
            channels=chunk.channels,
            valid=first.region,
            roundings=roundings * np.mean(chunk.channels != UNUSED) * len(chunk.channels) / len(first.planes),
            origin=b.origin,
        )

    return _chunk_by_chunk(b, first, len(maps) + 1, total)


def flat_product(b: Builder, x: Map, gate: Operand) -> Map:

    def product(chunk: Chunk) -> KpuStep:
        parts = _distinct(b, [*chunk.tensors, *gate(chunk)])
        _require_free_grids(parts)
        sheets = _flat_shape(b, chunk, x.extents, SQUARES + 2, 1)
        squares = Squares(x=_in_a_row(b, parts, x.extents), sheets=sheets, origin=b.origin)
        return KpuProduct(
            x=_in_a_row(b, [squares, *parts], x.extents),
            sheets=sheets,
            channels=chunk.channels,
            valid=x.region,
            origin=b.origin,
        )

    return _chunk_by_chunk(b, x, SQUARES + 3, product)


def flat_extreme(b: Builder, x: Map, other: Operand, sign: int) -> Map:
    """The maximum for a sign of 1, exactly, as x + relu(other - x); and the minimum for -1."""

    def extreme(chunk: Chunk) -> KpuStep:
        used = np.flatnonzero(chunk.channels != UNUSED).tolist()
        count, rows, width = _flat_shape(b, chunk, x.extents, 2, 1)

        def pair(parts: Sequence[KpuStep], weights: Pair, *, rectified: bool) -> KpuStep:
            source = recast(b, _in_a_row(b, parts, x.extents), (2 * count, rows, width))
            taps = [(n, index * count + n, 0, 0, w) for n in range(count) for index, w in enumerate(weights)]
            return blended(b, source, np.array(taps), np.ones(count, np.int64), rectified=rectified)

        excess = pair([*chunk.tensors, *other(chunk)], (-sign, sign), rectified=True)
        planes = as_planes(b, excess, [*used, len(chunk.channels) - 1], x.rows, x.columns)
        return as_planes(
            b, pair([planes, *chunk.tensors], (sign, 1), rectified=False), used, x.rows, x.columns
        )

    return _chunk_by_chunk(b, x, 4, extreme)


def laid_out(b: Builder, like: Map, operand: Operand) -> Map:
    """An operand as a map of its own."""

    def tensor(chunk: Chunk) -> KpuStep:
        (result,) = operand(chunk)
        return result

    return _chunk_by_chunk(b, like, 3, tensor)


def arranged_like(b: Builder, x: Map, chunk: Chunk) -> Sequence[KpuStep]:
    return arranged(b, x, chunk.channels)


def arranged(b: Builder, x: Map, channels: Ints) -> Sequence[KpuStep]:
    """Whole tensors that hold these channels of the map in their slots, one after another."""
    wanted = {slot: x.planes[channel] for slot, channel in enumerate(channels.tolist()) if channel != UNUSED}
    bases = {plane.tensor: slot - plane.channel for slot, plane in wanted.items()}
    if all(bases[plane.tensor] + plane.channel == slot for slot, plane in wanted.items()):
        tensors = sorted(bases, key=bases.__getitem__)
        ends = np.cumsum([0, *(round_up(t.shape[0], group_size(t)) for t in tensors)]).tolist()
        if ends == [*(bases[t] for t in tensors), len(channels)]:
            return tensors
        if len(tensors) == 1 and (span := _aligned_span(tensors[0], -bases[tensors[0]], len(channels))):
            return [b.shared(plain_copy(b, side_by_side(b, [span], x.extents).step))]
    return [
        _gathered(
            b, x, [wanted.get(slot) for slot in range(start, min(start + CHANNELS.most, len(channels)))]
        )
        for start in range(0, len(channels), CHANNELS.most)
    ]


def _aligned_span(tensor: KpuStep, start: int, slots: int) -> Span | None:
    span = Span(tensor, range(start, min(start + slots, tensor.shape[0])))
    return span if start >= 0 and start % group_size(tensor) == 0 and span.slots == slots else None


def _gathered(b: Builder, x: Map, planes: Sequence[Plane | None]) -> KpuStep:
    """A dense layer can write its channels in any order. Other planes need one to copy them."""
    real = [plane for plane in planes if plane] or [x.planes[0]]
    tensor = real[0].tensor
    is_own_layer = x.exclusive and isinstance(tensor, KpuConv) and not tensor.depthwise
    if is_own_layer and all(plane.tensor is tensor for plane in real) and tensor.shape[1:] == x.extents:
        assert isinstance(tensor, KpuConv)
        return with_rows(tensor, [plane.channel if plane else UNUSED for plane in planes])
    spans, *others = source_batches(b, real)
    if others:
        raise Unavailable("its operands have too many channels, in different orders")
    source = joined_source(b, spans, x.extents, len(planes), 0)
    picks = np.array([source.position(plane) if plane else UNUSED for plane in planes])
    return b.shared(KpuCopy(x=source.step, depthwise=False, picks=picks, origin=b.origin))


def _chunk_by_chunk(b: Builder, x: Map, copies: int, work: Callable[[Chunk], KpuStep]) -> Map:
    """`copies` is how many tensors of a chunk's size the work holds at once."""
    b.require(*RECASTING)
    planes: dict[int, Plane] = {}
    for chunk in _chunks(b, x, b.piece_lines // copies):
        result = work(chunk)
        planes |= {c: Plane(result, slot) for slot, c in enumerate(chunk.channels.tolist()) if c != UNUSED}
    ordered = tuple(planes[index] for index in range(len(planes)))
    return Map(ordered, x.rows.filled("junk"), x.columns.filled("junk"))


def _chunks(b: Builder, x: Map, most_lines: int) -> Iterator[Chunk]:
    numbers = {plane: index for index, plane in enumerate(x.planes)}
    if len(numbers) < len(x.planes):
        raise Unavailable("it reads a channel twice")
    tensors: list[KpuStep] = []
    channels: list[int] = []
    for span in spans_of(b, x, most_lines):
        if tensors and tensor_lines(len(channels) + span.slots, *x.extents) > most_lines:
            yield Chunk(tuple(tensors), np.array(channels))
            tensors, channels = [], []
        is_whole = span.has_head and span.has_tail
        tensors.append(
            span.tensor if is_whole else b.shared(plain_copy(b, side_by_side(b, [span], x.extents).step))
        )
        slots = range(span.channels.start, span.channels.start + span.slots)
        channels += [numbers.get(Plane(span.tensor, slot), UNUSED) for slot in slots]
    yield Chunk(tuple(tensors), np.array(channels))


def spans_of(b: Builder, x: Map, most_lines: int) -> Iterator[Span]:
    """Even spans that cover a map, each of at most so many lines or else one group."""
    for tensor in sorted(x.tensors, key=b.rank):
        whole, group = span_over(b, tensor, x.tensors[tensor]), group_size(tensor)
        most = min(max(most_lines // tensor_lines(group, *x.extents), 1) * group, CHANNELS.most)
        size = round_up(-(-whole.slots // -(-whole.slots // most)), group)
        for start in range(whole.channels.start, whole.channels.stop, size):
            span = Span(tensor, range(start, min(start + size, whole.channels.stop)))
            if any(channel in span.channels for channel in x.tensors[tensor]):
                yield span


def _distinct(b: Builder, parts: Sequence[KpuStep]) -> list[KpuStep]:
    """A tensor can lie in only one place of a view, so one that is read twice is copied."""
    distinct: list[KpuStep] = []
    for part in parts:
        while part in distinct:
            part = b.shared(plain_copy(b, part))
        distinct.append(part)
    return distinct


def _in_a_row(b: Builder, parts: Sequence[KpuStep], extents: Pair) -> KpuStep:
    spans = [Span(part, range(part.shape[0])) for part in _distinct(b, parts)]
    return side_by_side(b, spans, extents, whole_groups=True).step


def _flat_shape(b: Builder, chunk: Chunk, extents: Pair, operands: int, results: int) -> Shape:
    """The cheapest way to read a chunk's lines, exactly, as sheets."""
    lines = tensor_lines(len(chunk.channels), *extents)
    shapes = [
        (lines // (rows * row_lines), rows, row_lines * LINE_BYTES)
        for row_lines in range(1, _MOST_LINES_PER_ROW + 1)
        for rows in range(ROWS.least, min(ROWS.most, lines // row_lines) + 1)
        if lines % (rows * row_lines) == 0 and lines // (rows * row_lines) * operands <= CHANNELS.most
    ]
    if not shapes:
        raise Unavailable("its maps cannot be read flat")
    fewest = sorted(shapes)[:3]
    return min(fewest, key=lambda s: layer_cost(b.target, (operands * s[0], s[1], s[2]), results * s[0], 1))


def _require_free_grids(tensors: Sequence[KpuStep]) -> None:
    """The quantizer cannot make the grids of a picture proportional to anything."""
    if any(isinstance(step, CodedInput) for step in upstream(tensors, _Makers())):
        raise Unavailable("it works on the picture's own codes")


class _Makers:
    """Holds every step that gives its codes grids of their own."""

    def __contains__(self, step: object) -> bool:
        return isinstance(step, KpuCurved | Quantize | Lookup)
