"""Wording and grouping that the terminal and the page share."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from kpuc.emitters.kmodel.regions import Region
from kpuc.reports.estimate import Estimate
from kpuc.reports.inspection import Inspection, LayerReport
from kpuc.reports.text import ms_text, printable, shape_text
from kpuc.simulator.faults.addresses import span_text
from kpuc.toolchain.patterns import Pattern

UNIT_NAMES = {"kpu": "KPU", "transfer": "transfers", "cpu": "CPU"}
_MOST_LISTED = 8


@dataclass(frozen=True)
class CpuGroup:
    """The CPU layers that have one reason."""

    why: str
    advice: str
    layers: tuple[LayerReport, ...]

    @property
    def us(self) -> float:
        return sum(layer.time.us for layer in self.layers)

    @property
    def kinds(self) -> str:
        return _listed(list(dict.fromkeys(layer.kind for layer in self.layers)))

    @property
    def origins(self) -> str:
        names = dict.fromkeys(name for layer in self.layers for name in layer.origin)
        return printable(_listed(list(names), most=3))


def cpu_groups(layers: Sequence[LayerReport]) -> list[CpuGroup]:
    """Dearest first."""
    members: dict[tuple[str, str], list[LayerReport]] = {}
    for layer in layers:
        if not layer.on_kpu:
            members.setdefault((layer.why, layer.advice), []).append(layer)
    groups = (CpuGroup(*reason, tuple(each)) for reason, each in members.items())
    return sorted(groups, key=lambda group: -group.us)


def indices_text(layers: Sequence[LayerReport]) -> str:
    return f"layer{'s' * (len(layers) > 1)} {numbers_text([layer.index for layer in layers])}"


def numbers_text(numbers: Sequence[int]) -> str:
    return _listed([str(number) for number in numbers])


def format_text(inspection: Inspection) -> str:
    weights = f", {8 * inspection.model.weight_bytes}-bit KPU weights" * bool(inspection.kpu_layers)
    return f"kmodel v{inspection.model.version}{weights}"


def guess_text(estimate: Estimate) -> str:
    if not estimate.guessed_rates:
        return "All of it rests on rates that a board has timed."
    rates = "; ".join(rate[0].lower() + rate[1:].replace(";", ",") for rate in estimate.guessed_rates)
    return f"{ms_text(estimate.total.guessed_us)} of it rests on rates that no board has timed ({rates})."


def patterns_text(patterns: Sequence[Pattern], most: int | None = None) -> str:
    """The riskiest first. Those of low risk are only counted, unless all are asked for."""
    named = [each for each in patterns if most is None or each.risk != "low"][:most]
    parts = [f"{each.value} ({each.risk} risk)" for each in named]
    if rest := patterns[len(named) :]:
        risk = " of low risk" * (rest[0].risk == "low")
        parts.append(f"has {len(rest)}{' more' * bool(named)} pattern(s){risk}, which `kpuc inspect` lists")
    return f"The file {'; '.join(parts)}."


def shapes_text(layer: LayerReport) -> str:
    sources, out = [_bare_shape(region) for region in layer.step.reads], _bare_shape(layer.step.writes[0])
    return out if set(sources) <= {out} else f"{_listed(sources, most=2)} → {out}"


def place_text(region: Region) -> str:
    return f"{region.memory.phrase}, {span_text(region)}"


def region_text(region: Region) -> str:
    return f"{shape_text(region.shape)} {region.dtype.name} in {place_text(region)}"


def round_step(extent: float, most: int) -> int:
    """The least of 1, 2, 5, 10, 20, … that divides the extent into at most this many parts."""
    steps = (factor * 10**power for power in count() for factor in (1, 2, 5))
    return int(next(step for step in steps if step * most >= extent))


def _bare_shape(region: Region) -> str:
    """Without the leading ones that v4 adds, where what remains is still plainly a map or a vector."""
    shape = region.shape
    while len(shape) > 1 and shape[0] == 1 and (len(shape) > 3 or not region.in_lines):
        shape = shape[1:]
    return shape_text(shape)


def _listed(words: Sequence[str], most: int = _MOST_LISTED) -> str:
    more = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + more
