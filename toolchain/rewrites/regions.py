"""Finds the layers that must run in stripes, and where to cut them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import NamedTuple

from kpuc.toolchain.chip import ROWS, ceil_div, round_up, tensor_lines
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Conv, Curve, KnownRange, Pool
from kpuc.toolchain.ir.moves import Nearest, Reshape, Slice, Transpose, with_length
from kpuc.toolchain.lowering.rules.convolutions import lines_read_at_once
from kpuc.toolchain.lowering.rules.table import kpu_rule

ROWS_AXIS, COLUMNS_AXIS = 2, 3


class Limits(NamedTuple):
    axis: int
    most_length: int
    most_lines: float

    def excess(self, layer: Layer) -> float:
        """How many times too large the layer's maps are."""
        maps = [x.shape[1:] for x in (layer, *operands_of(layer))]
        lines = max(lines_read_at_once(layer), *(tensor_lines(*m) for m in maps))
        return max(lines / self.most_lines, *(m[self.axis - 1] / self.most_length for m in maps))


class Reach(NamedTuple):
    """In cells of the maps where striping starts. An upsampling has a stride below 1."""

    stride: Fraction
    halo: Fraction


@dataclass(eq=False)
class Region:
    """Layers that follow one another on the same stripes."""

    axis: int
    length: int
    reaches: dict[Layer, Reach] = field(default_factory=dict)
    input_strides: dict[Layer, Fraction] = field(default_factory=dict)
    stripes: list[tuple[range, range]] = field(default_factory=list)
    """The cells that each stripe answers for, and those that it takes in."""

    @property
    def unit(self) -> int:
        """Every cut falls on a multiple of it."""
        return math.lcm(*(reach.stride.numerator for reach in self.reaches.values()))

    @property
    def halo(self) -> int:
        return round_up(math.ceil(max(reach.halo for reach in self.reaches.values())), self.unit)


def find_regions(graph: Graph, limits: Limits) -> list[Region]:
    """The local layers that touch an oversized map, by the length of the maps that they start from."""
    by_start: dict[tuple[int, int], Region] = {}
    home: dict[Layer, Region] = {}
    # A region that read its own result again, once joined, could not run stripe by stripe.
    rounds: dict[Layer, int] = {}
    for layer in graph.layers:
        operands = operands_of(layer)
        rounds[layer] = max((rounds[x] + (x in home) for x in operands), default=0)
        step = _step(layer, limits.axis)
        # Once the stripes are joined, a curve would need a layer, and a rounding, of its own.
        fuses = isinstance(layer, Curve | KnownRange) and layer.x in home and graph.uses[layer.x] == 1
        if step is None or (limits.excess(layer) <= 1 and not fuses):
            continue
        inside = [x for x in operands if x in home]
        if inside:
            latest = max(inside, key=rounds.__getitem__)
            region, stride = home[latest], home[latest].reaches[latest].stride
            inside = [x for x in inside if home[x] is region]
            if any(region.reaches[x].stride != stride for x in inside):
                continue
            rounds[layer] = rounds[latest]
        else:
            length, stride = operands[0].shape[limits.axis], Fraction(1)
            region = by_start.setdefault((length, rounds[layer]), Region(limits.axis, length))
        halo = max((region.reaches[x].halo for x in inside), default=Fraction(0))
        region.reaches[layer] = Reach(stride * step.stride, halo + stride * step.halo)
        region.input_strides[layer], home[layer] = stride, region
    return [region for region in by_start.values() if _cut(region, limits)]


def operands_of(layer: Layer) -> tuple[Layer, ...]:
    """A depth-to-space, which is three layers, counts as one."""
    match layer:
        case Reshape(x=Transpose(x=Reshape(x=maps) as split) as turned) if len(split.shape) == 6:
            keeps_cells = split.shape[4:] == maps.shape[2:] and turned.order[2::2] == (4, 5)
            sides = math.prod(turned.shape[2:4]), math.prod(turned.shape[4:])
            if keeps_cells and len(maps.shape) == 4 and layer.shape[2:] == sides:
                return (maps,)
    return layer.inputs


def on_stripe(layer: Layer, operands: Sequence[Layer], axis: int) -> Layer:
    """The layer for these stripes of `operands_of` it."""
    length = operands[0].shape[axis]
    if isinstance(layer, Slice):
        ranges, kept = list(layer.ranges), layer.ranges[axis]
        ranges[axis] = range(kept.start, length, kept.step)
        return replace(layer, x=operands[0], ranges=tuple(ranges), tensor="")
    if not isinstance(layer, Nearest | Reshape):
        return replace(layer.with_inputs(operands), tensor="")
    dims = with_length(layer.shape, axis, length * layer.shape[axis] // operands_of(layer)[0].shape[axis])
    if isinstance(layer, Nearest):
        return replace(layer, x=operands[0], dims=(dims[2], dims[3]), tensor="")
    split = Reshape(x=operands[0], dims=with_length(layer.x.inputs[0].shape, axis + 2, length))
    return replace(layer, x=replace(layer.x.with_inputs([split]), tensor=""), dims=dims, tensor="")


def _cut(region: Region, limits: Limits) -> bool:
    """Into the fewest stripes that fit, if the map is long enough and any layer needs the KPU."""
    if not any(kpu_rule(layer).pull == "draws" for layer in region.reaches):
        return False
    unit, halo, excess = region.unit, region.halo, max(map(limits.excess, region.reaches))
    # Thinner stripes than this would be mostly overlap, so they may have to exceed the limit.
    height = max(int(region.length / excess - 2 * halo) // unit * unit, 2 * halo, ROWS.least * unit)
    if height >= region.length:
        return False
    height = round_up(ceil_div(region.length, ceil_div(region.length, height)), unit)
    starts = list(range(0, region.length, height))
    if len(starts) > 1 and region.length - starts[-1] <= halo + unit:
        starts[-1] -= round_up(height // 2, unit)
    for start, stop in zip(starts, [*starts[1:], region.length], strict=True):
        region.stripes.append(
            (range(start, stop), range(max(start - halo, 0), min(stop + halo, region.length)))
        )
    return True


def _step(layer: Layer, axis: int) -> Reach | None:
    """For a layer whose cells depend only on nearby ones."""
    if len(layer.shape) != 4 or layer.shape[0] != 1:
        return None
    match layer:
        case Conv() | Pool():
            index = axis - ROWS_AXIS
            before, stride = layer.window.pads[index][0], layer.window.strides[index]
            return Reach(Fraction(stride), Fraction(max(before, layer.window.span(index) - before - 1)))
        case Slice():
            kept, length = layer.ranges[axis], layer.x.shape[axis]
            is_regular = 0 <= kept.start < kept.step and kept == range(kept.start, length, kept.step)
            return Reach(Fraction(kept.step), Fraction(0)) if is_regular else None
        case Nearest() | Reshape() if isinstance(layer, Nearest) or operands_of(layer) != layer.inputs:
            share = Fraction(operands_of(layer)[0].shape[axis], layer.shape[axis])
            # Only at a power of two is the runtimes' float32 grid the same in every stripe.
            is_even = share.numerator == share.denominator.bit_count() == 1
            return Reach(share, Fraction(0)) if is_even else None
    return Reach(Fraction(1), Fraction(0)) if kpu_rule(layer).by_cell else None
