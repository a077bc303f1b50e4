"""Weighted sums of channels as KPU layers, split to fit the chip's limits."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kpuc.toolchain.chip import CHANNELS, WEIGHT_LOADS, PoolType, channels_per_load, load_channels, round_up
from kpuc.toolchain.ir.arrays import Floats, Ints
from kpuc.toolchain.lowering.machinery.builder import Builder
from kpuc.toolchain.lowering.machinery.copies import depthwise_batches
from kpuc.toolchain.lowering.machinery.frames import narrowest
from kpuc.toolchain.lowering.machinery.maps import Map, Plane, planes_of
from kpuc.toolchain.lowering.machinery.sources import joined_source, source_batches, without_gaps
from kpuc.toolchain.lowering.machinery.uploads import piece_channels
from kpuc.toolchain.lowering.machinery.views import block_size, for_depthwise, side_by_side
from kpuc.toolchain.patterns import Pattern
from kpuc.toolchain.program.cells import UNUSED, Region
from kpuc.toolchain.program.kpu_steps import KpuConv, KpuStep


@dataclass(frozen=True)
class Linear:
    """output[o] = bias[o] + the sum over t of weights[o, t] convolved with channel reads[o, t]"""

    weights: Floats
    """Co×T×k×k, where k is 1 or 3."""
    bias: Floats
    reads: Ints
    """Co×T, or 1×T where all outputs read the same channels."""


def dense(b: Builder, x: Map, linear: Linear, pool: PoolType = PoolType.NONE, row_offset: int = 0) -> Map:
    """Compute the sums at the cells that `x`'s frame names, and pick them with `pool`."""
    if linear.weights.shape[-1] == 1 and not pool and b.may(Pattern.OTHER_WIDTH):
        x = x.framed(x.rows, narrowest(x.columns))
    rows, columns = x.rows.moved_to(x.rows.first - row_offset), x.columns.filled("junk")
    result = Map((), rows.halved(), columns.halved()) if pool else Map((), rows, columns)
    site = _Site(b, x, Region(rows.valid, columns.valid), result, pool, row_offset)
    planes: dict[int, Plane] = {}
    for outputs in _blocks(b, x, linear):
        reads = linear.reads if len(linear.reads) == 1 else linear.reads[outputs]
        block = Linear(linear.weights[outputs], linear.bias[outputs], reads)
        planes.update(zip(outputs.tolist(), site.block(block), strict=True))
    return replace(result, planes=tuple(planes[index] for index in range(len(planes))))


def summed(b: Builder, x: Map, factors: Floats, bias: Floats) -> Map:
    """The weighted sum of T maps whose channels follow one another in `x`. Factors are C×T."""
    reads = np.arange(factors.size).reshape(factors.shape[::-1]).T
    return dense(b, x, Linear(factors[:, :, None, None], bias, reads))


def depthwise(b: Builder, x: Map, weights: Floats, bias: Floats) -> Map:
    """One 3×3 kernel of C×3×3 for each channel, at the cells that `x`'s frame names."""
    planes: dict[int, Plane] = {}
    for indices in _rounds(x):
        for spans in depthwise_batches(b, x if len(indices) == len(x.planes) else x.with_channels(indices)):
            source = side_by_side(b, spans, x.extents)
            members = np.array([index for index in indices if x.planes[index].tensor in source.bases])
            positions = np.array(source.positions(map(x.planes.__getitem__, members.tolist())))
            step = for_depthwise(b, source.step)
            count = step.shape[0]
            layer = KpuConv(
                x=step,
                depthwise=count > 1,
                weights=_scattered(weights[members, None], positions, count, 0),
                bias=_scattered(bias[members], positions, count, 0),
                channels=_scattered(members, positions, count, UNUSED),
                computed=x.region,
                valid=x.region,
                origin=b.origin,
            )
            planes.update(zip(members.tolist(), planes_of(layer, positions.tolist()), strict=True))
    ordered = tuple(map(planes.__getitem__, range(len(planes))))
    return Map(ordered, x.rows.filled("junk"), x.columns.filled("junk"))


def _rounds(x: Map) -> list[Sequence[int]]:
    """The channels in sets without repeats, since a depthwise layer reads each plane once."""
    if sum(map(len, x.tensors.values())) == len(x.planes):
        return [range(len(x.planes))]
    seen: Counter[Plane] = Counter()
    rounds: dict[int, list[int]] = {}
    for index, plane in enumerate(x.planes):
        rounds.setdefault(seen[plane], []).append(index)
        seen[plane] += 1
    return list(rounds.values())


def scaled(b: Builder, x: Map, scale: Floats, offset: Floats) -> Map:
    weights = np.zeros((len(scale), 3, 3), np.float32)
    weights[:, 1, 1] = scale
    return depthwise(b, x, weights, offset)


def _scattered(values: np.ndarray, positions: Ints, count: int, rest: int) -> np.ndarray:
    result = np.full((count, *values.shape[1:]), rest, values.dtype)
    result[positions] = values
    return result


def _blocks(b: Builder, x: Map, linear: Linear) -> list[Ints]:
    """The output channels in sets that read the same few inputs."""
    outputs, terms, kernel, _ = linear.weights.shape
    if len(linear.reads) == 1:
        return [np.arange(outputs)]
    firsts = [x.planes[channel] for channel in linear.reads[:, 0]]
    order = np.lexsort(([plane.channel for plane in firsts], [b.rank(plane.tensor) for plane in firsts]))
    size = block_size(
        b,
        x.extents,
        outputs,
        inputs=len(np.unique(linear.reads)),
        least_inputs=terms,
        kernel=kernel,
        tensors=len({x.planes[channel].tensor for channel in linear.reads[0]}),
    )
    return [order[start : start + size] for start in range(0, outputs, size)]


@dataclass(frozen=True)
class _Site:
    """What all the dense layers of one sum have in common."""

    b: Builder
    x: Map
    computed: Region
    result: Map
    pool: PoolType
    row_offset: int

    def block(self, linear: Linear) -> Sequence[Plane]:
        outputs = len(linear.bias)
        matters = linear.weights.any(axis=(2, 3))
        matters = matters.any(axis=0, keepdims=True) if len(linear.reads) == 1 else matters
        # A layer of nothing but biases still has to read something.
        channels = np.unique(linear.reads[matters]) if matters.any() else linear.reads[0, :1]
        needed = {channel: self.x.planes[channel] for channel in channels.tolist()}
        partial_sums: list[Plane] = []
        batches = list(source_batches(self.b, list(needed.values())))
        for spans in batches:
            joined = joined_source(self.b, spans, self.x.extents, outputs, self.row_offset)
            positions = np.full(len(self.x.planes), UNUSED)
            read = dict(spans)
            here = {at: plane for at, plane in needed.items() if plane.channel in read.get(plane.tensor, ())}
            positions[list(here)] = joined.positions(here.values())
            source, positions = without_gaps(
                self.b, joined.step, positions, outputs, linear.weights.shape[-1]
            )
            weights = _matrix(linear.weights, positions[linear.reads], source.shape[0])
            partial_sums += self._layers(source, weights, linear.bias * (len(batches) == 1))
        if len(batches) == 1:
            return partial_sums
        ones = np.ones((outputs, len(batches)), np.float32)
        return summed(self.b, replace(self.result, planes=tuple(partial_sums)), ones, linear.bias).planes

    def _layers(self, source: KpuStep, weights: Floats, bias: Floats) -> list[Plane]:
        sizes = {"kernel": weights.shape[-1], "weight_bytes": self.b.target.weight_bytes}
        # A later pass pads the input to whole words, where several loads need that and views are allowed.
        per_load = channels_per_load(in_channels=round_up(source.shape[0], 8), **sizes)
        most = min(CHANNELS.most, WEIGHT_LOADS.most * per_load)
        size = piece_channels(self.b, len(bias), *self.result.extents, most)
        is_even = load_channels(in_channels=source.shape[0], out_channels=size, **sizes)
        if not (is_even or self.b.may(Pattern.CHANNEL_RANGE)):
            most = per_load
        if (most_bytes := self.b.target.most_weight_bytes) is not None:
            most = min(most, max(most_bytes // (weights[0].size * self.b.target.weight_bytes), 4))
        size = piece_channels(self.b, len(bias), *self.result.extents, most)
        planes: list[Plane] = []
        for start in range(0, len(bias), size):
            kept = slice(start, start + size)
            layer = KpuConv(
                x=source,
                depthwise=False,
                pool=self.pool,
                weights=weights[kept],
                bias=bias[kept],
                channels=np.arange(len(bias))[kept],
                computed=self.computed,
                valid=self.result.region,
                origin=self.b.origin,
            )
            planes += planes_of(layer)
        return planes


def _matrix(weights: Floats, positions: Ints, channels: int) -> Floats:
    """The weights spread over a layer's input channels. Terms that read the same channel add up."""
    if len(positions) == 1 and np.array_equal(positions[0], np.arange(channels)):
        return weights
    matrix = np.zeros((len(weights), channels, *weights.shape[2:]), np.float32)
    if len(positions) > 1:
        outputs, terms = np.nonzero(positions != UNUSED)
        np.add.at(matrix, (outputs, positions[outputs, terms]), weights[outputs, terms])
        return matrix
    terms = np.flatnonzero(positions[0] != UNUSED)
    while len(terms):
        places, firsts = np.unique(positions[0, terms], return_index=True)
        matrix[:, places] += weights[:, terms[firsts]]
        terms = np.delete(terms, firsts)
    return matrix
