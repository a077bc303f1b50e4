"""The layers of a file with their tensors, which the checks and the reports walk over."""

from dataclasses import dataclass, replace

from kpuc.emitters.kmodel import v3
from kpuc.emitters.kmodel.model import REBUILD, Kmodel, Layer, layer_label
from kpuc.emitters.kmodel.regions import Region, access
from kpuc.validation.problems import Problem


@dataclass(frozen=True)
class Step:
    """A layer of the file, with its place and its tensors."""

    index: int
    layer: Layer
    reads: tuple[Region, ...]
    writes: tuple[Region, ...]

    @property
    def touched_reads(self) -> tuple[Region, ...]:
        """`reads`, without an end that the layer never reaches. Crops start at an offset into a map."""
        unread = _unread_elements(self.layer)
        return (
            (replace(self.reads[0], shape=(max(self.reads[0].count - unread, 0),)),) if unread else self.reads
        )

    def error(self, check: str, what: str, remedy: str = REBUILD) -> Problem:
        return Problem("error", check, self._sentence(what), remedy, self.index)

    def warning(self, check: str, what: str, remedy: str = REBUILD) -> Problem:
        return Problem("warning", check, self._sentence(what), remedy, self.index)

    def _sentence(self, what: str) -> str:
        return f"In {layer_label(self.index, self.layer)}, {what}."


def _unread_elements(layer: Layer) -> int:
    if isinstance(layer, v3.KpuRemovePadding):
        return 4 * 4 - 1
    if not isinstance(layer, v3.QuantizedMaxPool2D | v3.AveragePool2D):
        return 0
    rows = min((layer.out_h - 1) * layer.stride_h - layer.pad_h + layer.kernel_h, layer.in_h)
    columns = min((layer.out_w - 1) * layer.stride_w - layer.pad_w + layer.kernel_w, layer.in_w)
    return max((layer.in_h - max(rows, 1)) * layer.in_w + layer.in_w - max(columns, 1), 0)


def steps_of(model: Kmodel) -> tuple[Step, ...]:
    accesses = map(access, model.layers)
    return tuple(
        Step(index, layer, regions.reads, regions.writes)
        for index, (layer, regions) in enumerate(zip(model.layers, accesses, strict=True))
    )
