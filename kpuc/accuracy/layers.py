"""The error that each layer adds, and the error so far, under the model's own tensor names."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from kpuc.accuracy.error import ErrorMeter
from kpuc.accuracy.results import LayerAccuracy
from kpuc.simulator.trace import LayerTrace
from kpuc.toolchain.ir.arrays import Array
from kpuc.toolchain.ir.graph import Graph, values
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Constant, Curve, Input, Softmax

# Eight bits give about 40 dB on evenly spread values.
_HEALTHY_DB = 30.0
_OUTLIER_PEAK = 25.0
_UNEVEN_CHANNELS = 16.0


@dataclass
class _Row:
    index: int
    nodes: tuple[str, ...]
    added: ErrorMeter = field(default_factory=ErrorMeter)
    so_far: ErrorMeter = field(default_factory=ErrorMeter)
    advice: str = ""


class LayerComparison:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._rows: dict[Layer, _Row] = {}

    def add(self, tensors: Sequence[Array], results: Iterable[LayerTrace]) -> None:
        """Evaluates the model twice: on its own values, and on the chip's wherever those are known."""
        by_tensor: defaultdict[str, list[LayerTrace]] = defaultdict(list)
        for result in results:
            by_tensor[result.name].append(result)
        by_tensor.pop("", None)
        on_chip: dict[Layer, Array] = {}
        for layer, exact in values(self._graph, tensors):
            if isinstance(layer, Input | Constant):
                on_chip[layer] = exact
                continue
            with np.errstate(all="ignore"):
                on_chip[layer] = local = layer.compute(*(on_chip[x] for x in layer.inputs))
            candidates = by_tensor.get(layer.tensor, [])
            found, covered = _assembled(candidates, local)
            if covered.any():
                first = candidates[0]
                row = self._rows.setdefault(layer, _Row(first.index, first.origin or layer.origin))
                row.added.add(found[covered], local[covered])
                row.so_far.add(found[covered], exact[covered])
                row.advice = row.advice or _advice(layer, exact)
                on_chip[layer] = found

    def layers(self) -> tuple[LayerAccuracy, ...]:
        return tuple(
            LayerAccuracy(
                name=layer.tensor,
                nodes=row.nodes,
                index=row.index,
                added_db=row.added.sqnr_db,
                so_far_db=row.so_far.sqnr_db,
                advice=row.advice if row.added.sqnr_db < _HEALTHY_DB else "",
            )
            for layer, row in self._rows.items()
        )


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


def _advice(layer: Layer, exact: Array) -> str:
    sizes = np.abs(np.nan_to_num(exact[0].astype(np.float64), posinf=0, neginf=0))
    if isinstance(layer, Softmax) or not sizes.any():
        return "Calibrate on more data like that which the board will see."
    if sizes.max() > _OUTLIER_PEAK * np.sqrt(np.mean(sizes**2)):
        return "A few values are far above the rest. Bound them in training, for example with ReLU6."
    if isinstance(layer, Curve) and layer.function.clamp_bounds() is None:
        return "Its activation is a 16-piece table with one scale. ReLU or ReLU6 lose less."
    if sizes.ndim == 4:
        peaks = sizes.max(axis=(0, 2, 3))
        if peaks.max() > _UNEVEN_CHANNELS * np.median(peaks[peaks > 0]):
            return "Its channels differ widely in range. Train with batch norm and weight decay here."
    return "Calibrate on more data like that which the board will see, or try --weights-bits 16."
