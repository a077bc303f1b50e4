"""Applies rules to a graph until none fires, in time linear in its length."""

import logging
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.rewrites.labels import Labels
from kpuc.toolchain.rewrites.signature import signature
from kpuc.toolchain.rewrites.uses import Uses

Rule = Callable[[Layer, Uses], Layer | None]
"""Returns a layer of equal value, built on the given layer's operands or what they read, or else None."""

_LOG = logging.getLogger(__name__)

MOST_SWEEPS = 16
REWRITES_PER_LAYER = 20
# How far up the graph a rule may look, which keeps the work for each layer constant.
REACH = 8


def rewrite(graph: Graph, rules: Sequence[Rule], warn: Callable[[str], None] = _LOG.warning) -> Graph:
    """At each layer the first rule that fires wins. Layers that compute the same become one.

    `warn` is told if rules still fire when the budget ends. The graph is then right, but may be slow.
    """
    budget = REWRITES_PER_LAYER * len(graph.layers)
    # A rewrite may free a producer that had blocked an earlier one, hence several sweeps.
    for _ in range(MOST_SWEEPS):
        sweep = _Sweep(graph, rules, budget)
        swept, budget = sweep.run(), sweep.budget
        if swept is graph:
            break
        graph = swept
    else:
        warn(f"Simplifying stopped at its limit of {MOST_SWEEPS} sweeps, so the model may be slow.")
    if budget <= 0:
        limit = f"{REWRITES_PER_LAYER} rewrites a layer"
        warn(f"Simplifying stopped at its limit of {limit}, so the model may be slow.")
    return graph


class _Sweep:
    """Visits every layer after its operands, and so too the layers that rules add."""

    def __init__(self, graph: Graph, rules: Sequence[Rule], budget: int) -> None:
        self.budget = budget
        self._graph = graph
        self._rules = rules
        self._uses = Uses(graph)
        self._labels = Labels(graph)
        self._settled: set[Layer] = set(graph.inputs)
        self._by_work: dict[Hashable, Layer] = {}

    def run(self) -> Graph:
        stack = list(reversed(self._graph.layers))
        while stack:
            layer = self._uses.current(stack.pop())
            if layer in self._settled or layer not in self._uses:
                continue
            operands = [self._uses.current(x) for x in layer.inputs]
            if waiting := [x for x in operands if x not in self._settled]:
                stack += [layer, *reversed(waiting)]
            elif (new := self._improved(layer, operands)) is layer:
                self._settled.add(layer)
            else:
                self._labels.hand_over(layer, new, *self._uses.replace(layer, new))
                stack.append(new)
        outputs = tuple(map(self._uses.current, self._graph.outputs))
        if outputs == self._graph.outputs:
            return self._graph
        return self._labels.attached(replace(self._graph, outputs=outputs))

    def _improved(self, layer: Layer, operands: list[Layer]) -> Layer:
        if (rewired := layer.with_inputs(operands)) is not layer:
            return rewired
        work = signature(layer), layer.inputs
        if (twin := self._by_work.get(work)) is not None and twin in self._uses:
            return twin
        for rule in self._rules if self.budget > 0 else ():
            if (new := rule(layer, self._uses)) is not None:
                if new.shape != layer.shape:
                    name = getattr(rule, "func", rule).__name__
                    raise AssertionError(f"{name} changed the shape of {layer!r} to {new.shape}")
                self.budget -= 1
                return new
        self._by_work[work] = layer
        return layer
