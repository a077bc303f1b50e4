"""What a check finds, and the layers that checks walk over."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from kpuc.emitters.kmodel import v3
from kpuc.emitters.kmodel.model import REBUILD, Kmodel, Layer, layer_label
from kpuc.emitters.kmodel.regions import Region, access

Severity = Literal["error", "warning"]
_MOST_OF_A_KIND = 5


@dataclass(frozen=True)
class Problem:
    """An error would break on a board. A warning is a doubt, or a limit of one firmware."""

    severity: Severity
    check: str
    """A stable name for this kind of problem."""
    message: str
    remedy: str = REBUILD
    layer: int | None = None

    def __str__(self) -> str:
        return f"{self.message} {self.remedy}".rstrip()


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


def abridged(problems: Sequence[Problem]) -> list[Problem]:
    """Errors first, and of each kind only the first few, so that a long file's report stays readable."""
    kinds: dict[tuple[Severity, str], list[Problem]] = {}
    for problem in sorted(problems, key=lambda problem: problem.severity != "error"):
        kinds.setdefault((problem.severity, problem.check), []).append(problem)
    shown = []
    for group in kinds.values():
        shown += group[:_MOST_OF_A_KIND]
        if more := len(group[_MOST_OF_A_KIND:]):
            shown[-1] = replace(shown[-1], message=f"{shown[-1].message} There are {more} more of this kind.")
    return shown
