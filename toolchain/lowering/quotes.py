"""What a layer would cost on either processor, for the rewrites. Each quote is a trial lowering."""

import math
from collections.abc import Callable, Hashable

import numpy as np

from kpuc.toolchain.chip import CHANNELS, COLUMNS, KPU_LINES, ROWS
from kpuc.toolchain.ir.arrays import Shape
from kpuc.toolchain.ir.layer import Layer, ShapeError
from kpuc.toolchain.ir.layers import Input
from kpuc.toolchain.ir.moves import Reshape, Slice
from kpuc.toolchain.lowering.machinery.builder import Builder, Unavailable
from kpuc.toolchain.lowering.machinery.frames import Axis
from kpuc.toolchain.lowering.machinery.maps import Map, planes_of
from kpuc.toolchain.lowering.machinery.values import Value
from kpuc.toolchain.lowering.rules.table import kpu_rule
from kpuc.toolchain.pricing.charges import download_charge
from kpuc.toolchain.pricing.costs import step_cost
from kpuc.toolchain.program.cells import Region
from kpuc.toolchain.program.crossings import Dequantize, Quantize
from kpuc.toolchain.program.kpu_steps import KpuConv, Upload
from kpuc.toolchain.program.program import Inexpressible
from kpuc.toolchain.target import Target

_IMPOSSIBLE_US = 1e9
_STRIPE_SIDE = 128


class Quotes:
    """In the unit of `pricing.costs`. A layer's operands count as being where it needs them."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._known: dict[Hashable, float | None] = {}

    def on_kpu(self, layer: Layer) -> float | None:
        """None if the KPU cannot do it."""
        return self._once(self._on_kpu, layer) if self.target.quantized and layer.inputs else None

    def on_cpu(self, layer: Layer) -> float:
        """In floats."""
        cost = self._once(self._on_cpu, layer) if layer.inputs else 0.0
        return _IMPOSSIBLE_US if cost is None else cost

    def upload(self, x: Layer) -> float:
        """From floats."""
        codes = Quantize(x=x)
        steps = codes, Upload(x=codes, dims=(1, 1, x.size) if len(x.shape) < 3 else _planes(x.shape))
        return sum(step_cost(step, self.target, coded=True) for step in steps)

    def download(self, x: Layer) -> float:
        """To floats."""
        return download_charge(x.size, self.target).us + step_cost(Dequantize(x=x), self.target, coded=False)

    def _once(self, quote: Callable[[Layer], float | None], layer: Layer) -> float | None:
        attributes = (v.shape if isinstance(v, np.ndarray) else v for v in layer.attributes().values())
        key = quote, type(layer), *(x.shape for x in layer.inputs), *attributes
        if key not in self._known:
            self._known[key] = quote(layer)
        return self._known[key]

    def _on_cpu(self, layer: Layer) -> float | None:
        b = Builder(self.target, KPU_LINES)
        # Unlike an input, the result of a step can be written in its place in a concat.
        operands = [Dequantize(x=_stand_in(x.shape)) for x in layer.inputs]
        b.keep(operands)
        try:
            return b.cost([b.on_cpu(layer.with_inputs(operands), coded=False)])
        except Inexpressible:
            return None

    def _on_kpu(self, layer: Layer) -> float | None:
        if isinstance(layer, Reshape):
            return 0.0 if layer.x.shape[-2:] == layer.shape[-2:] else None
        rule = kpu_rule(layer)
        if rule.ways is None or not all(len(x.shape) >= 4 and x.size for x in layer.inputs):
            return None
        if any(x.shape[-2] > ROWS.most or x.shape[-1] > COLUMNS.most for x in layer.inputs):
            return self._in_stripes(layer)
        b = Builder(self.target, KPU_LINES)
        operands = [Value(x.shape, _fresh_map(x.shape)) for x in layer.inputs]
        b.keep(root for x in operands for root in x.roots)
        try:
            ways = rule.ways(b, operands)
            return b.cost(b.cheapest(ways, lambda result: result.roots).roots) if ways else None
        except (Unavailable, Inexpressible):
            return None

    def _in_stripes(self, layer: Layer) -> float | None:
        """An oversized map costs what a part of it does, in proportion."""
        parts = [
            _stand_in((*x.shape[:-2], *(min(length, _STRIPE_SIDE) for length in x.shape[-2:])))
            for x in layer.inputs
        ]
        try:
            cost = self.on_kpu(layer.with_inputs(parts))
        except ShapeError:
            return 0.0 if isinstance(layer, Slice) else None
        return cost and cost * layer.inputs[0].size / parts[0].size


def _stand_in(shape: Shape) -> Input:
    return Input(name="", dims=shape)


def _planes(shape: Shape) -> Shape:
    return math.prod(shape[:-2]), *shape[-2:]


def _fresh_map(shape: Shape) -> Map:
    """As a dense layer would leave it."""
    channels, height, width = _planes(shape)
    rows, columns = Axis.holding(height), Axis.holding(width)
    dims, cells = (1, rows.extent, columns.extent), Region(rows.valid, columns.valid)
    counts = [min(CHANNELS.most, channels - start) for start in range(0, channels, CHANNELS.most)]
    layers = (
        KpuConv(
            x=Upload(x=_stand_in(dims), dims=dims),
            depthwise=False,
            weights=np.ones((count, 1, 1, 1), np.float32),
            bias=np.zeros(count, np.float32),
            channels=np.arange(count),
            computed=cells,
            valid=cells,
        )
        for count in counts
    )
    return Map(tuple(plane for layer in layers for plane in planes_of(layer)), rows, columns)
