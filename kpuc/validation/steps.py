"""The layers of a file with their tensors, which the checks and the reports walk over."""

from dataclasses import dataclass

from kpuc.emitters.kmodel.model import REBUILD, Kmodel, Layer, layer_label
from kpuc.emitters.kmodel.regions import Region, access, touched_reads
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
        return touched_reads(self.layer)

    def error(self, check: str, what: str, remedy: str = REBUILD) -> Problem:
        return Problem("error", check, self._sentence(what), remedy, self.index)

    def warning(self, check: str, what: str, remedy: str = REBUILD) -> Problem:
        return Problem("warning", check, self._sentence(what), remedy, self.index)

    def _sentence(self, what: str) -> str:
        return f"In {layer_label(self.index, self.layer)}, {what}."


def steps_of(model: Kmodel) -> tuple[Step, ...]:
    accesses = map(access, model.layers)
    return tuple(
        Step(index, layer, regions.reads, regions.writes)
        for index, (layer, regions) in enumerate(zip(model.layers, accesses, strict=True))
    )
