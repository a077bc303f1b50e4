"""The error that each layer adds and its share of the outputs', under the model's own tensor names."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from kpuc.accuracy.advice import CLIPPED, UNEXPLAINED, training_advice
from kpuc.accuracy.error import ErrorMeter, decibels
from kpuc.accuracy.results import LayerAccuracy
from kpuc.emitters.sidecar import LayerNote
from kpuc.quantize.gradients import gradients
from kpuc.simulator.trace import LayerTrace
from kpuc.toolchain.ir.arrays import Array
from kpuc.toolchain.ir.graph import Graph, values
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Constant, Input
from kpuc.toolchain.ir.parts import output_parts

# Eight bits give about 40 dB on evenly spread values, and no layer's rounding comes near the second figure.
_HEALTHY_DB, _BROKEN_DB = 30.0, 8.0


@dataclass
class _Row:
    index: int
    nodes: tuple[str, ...]
    cause: str
    so_far: ErrorMeter = field(default_factory=ErrorMeter)
    products: Array = field(default_factory=lambda: np.zeros((3, 3)))
    """Of each two of its values, its own error, and the error that it inherits."""
    clipped: float = 0.0
    """The energy of what lies beyond its grids."""

    @property
    def added_db(self) -> float:
        """Weights are fitted to undo inherited error, which would otherwise look like error of their own."""
        own, both, inherited = self.products[1, 1], self.products[1, 2], self.products[2, 2]
        undone = min(max(-both / inherited, 0.0), 1.0) if inherited else 0.0
        return decibels(self.products[0, 0], max(own + 2 * undone * both + undone**2 * inherited, 0.0))

    @property
    def advice(self) -> str:
        if self.added_db >= _HEALTHY_DB:
            return ""
        if self.clipped > self.products[1, 1] / 2:
            return CLIPPED
        return UNEXPLAINED if self.added_db < _BROKEN_DB else self.cause


class LayerComparison:
    def __init__(self, graph: Graph, notes: Sequence[LayerNote]) -> None:
        self._graph, self._notes = graph, notes
        self._rows: dict[Layer, _Row] = {}
        self._parts = [
            (index, cells)
            for index, y in enumerate(graph.outputs)
            for cells in [part.cells for part in output_parts(y)] or [np.arange(y.size)]
        ]
        self._energies = np.zeros(len(self._parts))
        self._effects: defaultdict[Layer, Array] = defaultdict(lambda: np.zeros(len(self._parts)))
        """By part: the product of the outputs' whole error with what the layer's own does to them."""

    def add(self, tensors: Sequence[Array], results: Iterable[LayerTrace], outputs: Sequence[Array]) -> None:
        """Evaluates the model twice: on its own values, and on the chip's wherever those are known."""
        by_tensor: defaultdict[str, list[LayerTrace]] = defaultdict(list)
        for result in results:
            by_tensor[result.name].append(result)
        by_tensor.pop("", None)
        on_chip: dict[Layer, Array] = {}
        errors: dict[Layer, Array] = {}
        with np.errstate(all="ignore"):
            exact = dict(values(self._graph, tensors))
            for layer in self._graph.layers:
                if isinstance(layer, Input | Constant):
                    on_chip[layer] = exact[layer]
                    continue
                on_chip[layer] = local = layer.compute(*(on_chip[x] for x in layer.inputs))
                candidates = by_tensor.get(layer.tensor, [])
                found, covered = _assembled(candidates, local)
                if covered.any():
                    self._record(layer, candidates, found, local, exact[layer], covered)
                    on_chip[layer], errors[layer] = found, _finite(found - local)
            self._trace_back(exact, on_chip, errors, outputs)

    def layers(self) -> tuple[LayerAccuracy, ...]:
        weights = 1 / np.where(self._energies > 0, self._energies, np.inf)
        effects = {layer: float(_finite(self._effects[layer]) @ weights) for layer in self._rows}
        total = sum(effects.values())
        return tuple(
            LayerAccuracy(
                name=layer.tensor,
                nodes=row.nodes,
                index=row.index,
                added_db=row.added_db,
                so_far_db=row.so_far.sqnr_db,
                share=effects[layer] / total if total > 0 else 0.0,
                advice=row.advice,
            )
            for layer, row in self._rows.items()
        )

    def _record(
        self,
        layer: Layer,
        results: Sequence[LayerTrace],
        found: Array,
        local: Array,
        exact: Array,
        covered: Array,
    ) -> None:
        if layer not in self._rows:
            first = results[0]
            self._rows[layer] = _Row(first.index, first.origin or layer.origin, training_advice(layer, exact))
        row = self._rows[layer]
        row.so_far.add(found[covered], exact[covered])
        terms = _finite(np.array([x[covered] for x in (local, found - local, local - exact)], float))
        row.products += terms @ terms.T
        for result in results:
            row.clipped += _clipped_energy(self._notes[result.index], local)

    def _trace_back(
        self,
        exact: Mapping[Layer, Array],
        on_chip: Mapping[Layer, Array],
        errors: Mapping[Layer, Array],
        outputs: Sequence[Array],
    ) -> None:
        """One pass backwards from each part's error. Slopes are taken halfway between the two models."""
        graph = self._graph
        seeds = [np.zeros((len(self._parts), *y.shape), np.float32) for y in graph.outputs]
        for number, (index, cells) in enumerate(self._parts):
            expected = exact[graph.outputs[index]].ravel()[cells]
            seeds[index][number].flat[cells] = _finite(outputs[index].ravel()[cells] - expected)
            self._energies[number] += np.square(_finite(expected), dtype=float).sum()
        halfway = {layer: (exact[layer] + on_chip[layer]) / 2 for layer in graph.layers}
        for layer, gradient in gradients(graph, halfway, seeds, consistent=False):
            if layer in errors:
                self._effects[layer] += _finite(gradient).reshape(len(gradient), -1) @ errors[layer].ravel()


def _finite(x: Array) -> Array:
    return np.asarray(np.nan_to_num(x, posinf=0, neginf=0))


def _clipped_energy(note: LayerNote, wanted: Array) -> float:
    if note.grid is None or wanted.ndim < 3:
        return 0.0
    rows = wanted.swapaxes(0, 2).reshape(wanted.shape[2], -1)
    channels = np.array(range(len(rows)) if note.channels is None else note.channels)
    if len(note.grid.scale) not in (1, len(channels)) or channels.max(initial=0) >= len(rows):
        return 0.0
    scale, zero = note.grid.scale[:, None], note.grid.zero[:, None]
    codes = rows[channels] / scale + zero
    return float(np.square(_finite((codes - codes.clip(0, 255)) * scale)[channels >= 0]).sum())


def _assembled(results: Sequence[LayerTrace], fallback: Array) -> tuple[Array, Array]:
    """The tensor from the layers that hold it or some of its channels, and which elements they cover."""
    if not results:
        return fallback, np.zeros((), bool)
    channels = fallback.shape[2] if fallback.ndim > 2 else fallback.size
    tensor = np.array(fallback, order="C").reshape(channels, -1)
    covered = np.zeros(tensor.shape, bool)
    # Later layers with the same name are copies, so the first has the last word.
    for result in reversed(results):
        places = list(range(channels) if result.channels is None else result.channels)
        value = result.values
        if value is not None and value.size == len(places) * tensor.shape[1] > 0 and max(places) < channels:
            tensor[places], covered[places] = value.reshape(len(places), -1), True
    return tensor.reshape(fallback.shape), covered.reshape(fallback.shape)
