"""Chooses how to do one layer: by the cheapest of the KPU's ways, or on the CPU."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter

from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Conv
from kpuc.toolchain.ir.moves import Move
from kpuc.toolchain.lowering.fallback import on_cpu
from kpuc.toolchain.lowering.machinery.builder import Builder, Unavailable
from kpuc.toolchain.lowering.machinery.fusing import labelled, with_roundings
from kpuc.toolchain.lowering.machinery.maps import Map
from kpuc.toolchain.lowering.machinery.values import Value
from kpuc.toolchain.lowering.outlook import Outlook
from kpuc.toolchain.lowering.rules.table import kpu_rule
from kpuc.toolchain.program.program import CpuReason, Inexpressible

_CPU_IS_CHEAPER = CpuReason(
    "the KPU could do it, but its layers and transfers would cost more in time and memory",
    "No change to the model is needed.",
)


@dataclass(frozen=True)
class Choice:
    b: Builder
    outlook: Outlook
    layer: Layer
    operands: Sequence[Value]

    def best(self) -> tuple[Value, CpuReason | None]:
        """The layer's value and, if the CPU does work that a KPU might, the reason."""
        if not self.b.target.quantized:
            return self._on_cpu(), None
        options, obstacle = self._kpu_options()
        if not options:
            rule = kpu_rule(self.layer)
            explains = obstacle and rule.pull == "draws"
            return self._on_cpu(), replace(rule.otherwise, why=obstacle) if explains else rule.otherwise
        kpu_cost, on_kpu = min(options, key=itemgetter(0))
        if self._is_plainly_best(on_kpu, kpu_cost):
            return on_kpu, None
        try:
            value = self._on_cpu()
        except Inexpressible:
            return on_kpu, None
        return (on_kpu, None) if kpu_cost <= self._cost(value) else (value, _CPU_IS_CHEAPER)

    def _on_cpu(self) -> Value:
        roundings = self.outlook.roundings_in_codes(self.layer)
        prefer_codes = not roundings and self.outlook.prefers_codes(self.layer, self.operands)
        return on_cpu(self.b, self.layer, self.operands, prefer_codes=prefer_codes, roundings=roundings)

    def _kpu_options(self) -> tuple[list[tuple[float, Value]], str]:
        """The ways that apply, with their costs, and why another did not."""
        layer, rule = self.layer, kpu_rule(self.layer)
        in_kpu_ram = all(x.map for x in self.operands)
        if rule.ways is None or not (in_kpu_ram or rule.pull == "draws" or self.outlook.wants_kpu(layer)):
            return [], ""
        options, obstacle = [], ""
        for way in rule.ways(self.b, self.operands):
            try:
                result = way()
            except (Unavailable, Inexpressible) as error:
                obstacle = obstacle or (error.reason if isinstance(error, Inexpressible) else str(error))
                continue
            if isinstance(result, Map):
                result = with_roundings(result, self.outlook.roundings_in_codes(layer))
                result = Value(layer.shape, result if isinstance(layer, Move) else labelled(result, layer))
            options.append((self._cost(result), result))
        return options, obstacle

    def _cost(self, value: Value) -> float:
        """With the crossing that the layer's readers will need."""
        layer = self.layer
        if self.outlook.is_shared(layer):
            value = value.shared()
        value = Value(value.shape, value.home, value.coded)  # Only to price the forms, not to keep them.
        try:
            if not self.outlook.wants_kpu(layer):
                return self.b.cost([value.as_floats(self.b)])
            # Small dense layers often follow one another on the CPU, with no upload between.
            if value.map is None and not (isinstance(layer, Conv) and layer.size == len(layer.bias)):
                return self.b.cost(value.as_map(self.b).tensors)
        except (Unavailable, Inexpressible):
            pass  # The reader may find another way.
        return self.b.cost(value.roots)

    def _is_plainly_best(self, value: Value, cost: float) -> bool:
        """Saves building the CPU's way where that cannot win."""
        layer = self.layer
        if isinstance(layer, Conv):
            return cost <= self.b.target.rates.dense_product.us(layer.size * layer.weights[0].size)
        crossing = (self.b.least_download_cost(x.map) for x in self.operands if x.map and not x.has_codes)
        return cost <= max(crossing, default=0) or self.b.cost(value.roots) == 0
