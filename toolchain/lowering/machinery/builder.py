"""The state that lowering rules share, and the way they choose between alternatives.

Steps are immutable and a program keeps only what its outputs need, so a rule builds each alternative in
full, prices it, and forgets the losers.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar, cast

import numpy as np

from kpuc.toolchain.cpu.select import lower_on_cpu
from kpuc.toolchain.ir.graph import upstream
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.lowering.machinery.maps import Map
from kpuc.toolchain.patterns import Pattern
from kpuc.toolchain.pricing.charges import download_charge
from kpuc.toolchain.pricing.costs import step_cost
from kpuc.toolchain.program.kpu_steps import KpuConv, KpuCurved, Upload
from kpuc.toolchain.program.program import Inexpressible, holds_codes
from kpuc.toolchain.statistics import Statistics
from kpuc.toolchain.target import Target

Step = TypeVar("Step", bound=Layer)
Result = TypeVar("Result")


class Unavailable(Exception):
    """This way of lowering a layer does not apply. The message says why, in a user's terms."""


def _work_of(step: KpuCurved) -> int:
    return id(step.weights if isinstance(step, KpuConv) else step.x)


class Builder:
    def __init__(self, target: Target, piece_lines: int, statistics: Statistics | None = None) -> None:
        self.target = target
        # By name, because striping and other passes have replaced the layers that were calibrated.
        self.ranges = {layer.tensor: ranges for layer, ranges in (statistics or {}).items() if layer.tensor}
        self.piece_lines = piece_lines
        """Tensors are cut by channels into pieces of at most this size, so that less is live at once."""
        self.origin: tuple[str, ...] = ()
        """Of the layer that is being lowered."""
        self._kept: set[Layer] = set()
        self._kept_work: set[int] = set()
        self._coded: set[Layer] = set()
        self._shared: dict[tuple[object, ...], Layer] = {}
        self._ranks: dict[Layer, int] = {}
        self._costs: dict[Layer, float] = {}

    def may(self, *patterns: Pattern) -> bool:
        return self.target.patterns.issuperset(patterns)

    def require(self, *patterns: Pattern) -> None:
        for pattern in patterns:
            if not self.may(pattern):
                raise Unavailable(f"this build avoids a file that {pattern.value}")

    def shared(self, step: Step) -> Step:
        """The step, or an equal one that was made before."""
        values = (v.tobytes() if isinstance(v, np.ndarray) else v for v in step.attributes().values())
        return cast(Step, self._shared.setdefault((type(step), step.inputs, *values), step))

    def rank(self, tensor: Layer) -> int:
        """One order for all joins, so that they seldom ask for different neighbours."""
        return self._ranks.setdefault(tensor, len(self._ranks))

    def on_cpu(self, layer: Layer, *, coded: bool) -> Layer:
        layer = layer if layer.origin else replace(layer, origin=self.origin)
        return lower_on_cpu(layer, self.target, coded=coded)

    def keep(self, roots: Iterable[Layer]) -> None:
        """From now on these steps count as paid for."""
        steps = self._new_steps(roots)
        self._kept.update(steps)
        self._costs.clear()
        self._kept_work.update(_work_of(step) for step in steps if isinstance(step, KpuCurved))

    def cost(self, roots: Iterable[Layer]) -> float:
        return sum(self._costs[step] for step in self._new_steps(roots))

    def cheapest(
        self, ways: Sequence[Callable[[], Result]], roots: Callable[[Result], Iterable[Layer]]
    ) -> Result:
        """The best result among the ways that apply. If none does, raises the first one's reason."""
        if len(ways) == 1:
            return ways[0]()
        priced: list[tuple[float, Result]] = []
        reasons: list[Exception] = []
        for way in ways:
            try:
                result = way()
                priced.append((self.cost(roots(result)), result))
            except (Unavailable, Inexpressible) as reason:
                reasons.append(reason)
        if not priced:
            raise reasons[0]
        return min(priced, key=lambda pair: pair[0])[1]

    def cheapest_map(self, *ways: Callable[[], Map]) -> Map:
        return self.cheapest(ways, lambda result: result.tensors)

    def cheapest_or_crossing(self, on_kpu: Callable[[], Map], crossing: Callable[[], Map], x: Map) -> Map:
        """`crossing` takes `x` through main memory. It is not built where the bytes alone cost more."""
        try:
            result = on_kpu()
        except (Unavailable, Inexpressible):
            return crossing()
        if self.cost(result.tensors) - self.cost(x.tensors) <= self.least_download_cost(x):
            return result
        return self.cheapest_map(lambda: result, crossing)

    def least_download_cost(self, x: Map) -> float:
        if any(isinstance(tensor, Upload) for tensor in x.tensors):
            return 0.0
        # The junk in a frame crosses too, unless single cells are packed or another reader pays for it.
        framed = sum(map(len, x.tensors.values())) * x.rows.extent * x.columns.stop
        has_junk = x.exclusive and x.shape[1:] != (1, 1)
        return download_charge(max(math.prod(x.shape), framed * has_junk), self.target).us

    def _new_steps(self, roots: Iterable[Layer]) -> list[Layer]:
        steps = list(upstream(roots, self._kept))
        for step in steps:
            if step in self._costs:
                continue
            if coded := holds_codes(step, self._coded):
                self._coded.add(step)
            # A layer that has taken on a curve or a pool replaces one that is paid for.
            is_paid = isinstance(step, KpuCurved) and _work_of(step) in self._kept_work
            self._costs[step] = 0.0 if is_paid else step_cost(step, self.target, coded=coded)
        return steps
