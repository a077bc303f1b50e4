"""Everything that `kpuc inspect` tells of a kmodel, as one object that each report draws from."""

from dataclasses import asdict, dataclass
from typing import Any

from kpuc.emitters.kmodel.file import read_kmodel
from kpuc.emitters.kmodel.model import Kmodel, KpuConv
from kpuc.emitters.kmodel.ranges import Memory
from kpuc.emitters.kmodel.regions import Region
from kpuc.emitters.sidecar import LayerNote, Sidecar
from kpuc.reports.estimate import UNITS, Estimate, Time, estimate
from kpuc.reports.memory_map import MemoryMap, memory_blocks
from kpuc.reports.ports import Port, input_ports, output_ports
from kpuc.reports.text import printable, sentence
from kpuc.reports.wording import layer_kind, usual_reason
from kpuc.toolchain.errors import UserError
from kpuc.toolchain.firmwares import SDK, Firmware
from kpuc.toolchain.latency import PUBLISHED_RATES, Rates
from kpuc.validation.firmwares import Use
from kpuc.validation.precedent import Found, find_patterns
from kpuc.validation.problems import abridged
from kpuc.validation.steps import Step, steps_of
from kpuc.validation.traps import start_problem
from kpuc.validation.validate import AS_BUILT, Budget, Validation, validate_model

REPORT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class LayerReport:
    step: Step
    kind: str
    time: Time
    file_bytes: int
    origin: tuple[str, ...]
    """The model's nodes whose work it does."""
    why: str
    """Why it runs on the CPU."""
    advice: str

    @property
    def index(self) -> int:
        return self.step.index

    @property
    def on_kpu(self) -> bool:
        return isinstance(self.step.layer, KpuConv)

    @property
    def origin_text(self) -> str:
        return printable(", ".join(self.origin))

    def to_json(self) -> dict[str, Any]:
        entry = {
            "index": self.index,
            "type": self.step.layer.NAME,
            "kind": self.kind,
            "runs_on": "kpu" if self.on_kpu else "cpu",
            "origin": list(self.origin),
            "file_bytes": self.file_bytes,
            "reads": [_region_json(region) for region in self.step.reads],
            "writes": [_region_json(region) for region in self.step.writes],
            **_time_json(self.time),
        }
        return entry if self.on_kpu else entry | {"why": self.why, "advice": self.advice}


@dataclass(frozen=True, kw_only=True)
class Inspection:
    name: str
    model: Kmodel
    file_bytes: int
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    layers: tuple[LayerReport, ...]
    estimate: Estimate
    kpu_memory: MemoryMap
    main_memory: MemoryMap
    validation: Validation
    patterns: Found
    """Those that no public file has."""

    @property
    def unprecedented(self) -> tuple[str, ...]:
        return tuple(pattern.value for pattern in self.patterns)

    @property
    def firmware(self) -> Firmware:
        return self.validation.firmware

    @property
    def kpu_layers(self) -> int:
        return sum(layer.on_kpu for layer in self.layers)

    @property
    def cpu_layers(self) -> int:
        return len(self.layers) - self.kpu_layers

    @property
    def warnings(self) -> list[str]:
        """Errors too: a file that can be read is shown whatever is wrong with it."""
        return [str(problem) for problem in abridged(self.validation.problems)]

    def summary_json(self) -> dict[str, Any]:
        return {
            "version": REPORT_VERSION,
            "format": self.model.version,
            "firmware": self.firmware.name,
            "weights_bits": 8 * self.model.weight_bytes,
            "file_bytes": self.file_bytes,
            "main_memory_bytes": self.main_memory.size_bytes,
            "kpu_memory_bytes": self.kpu_memory.size_bytes,
            "kpu_layers": self.kpu_layers,
            "cpu_layers": self.cpu_layers,
            **_time_json(self.estimate.total),
            "input_ms": _ms(self.estimate.input.us),
            "flash_ms": _ms(1000 * self.estimate.flash_ms),
            "guessed_rates": list(self.estimate.guessed_rates),
            "warnings": self.warnings,
            "unprecedented": list(self.unprecedented),
            "patterns": [
                {"name": pattern.name.lower(), "risk": pattern.risk, "layers": list(layers)}
                for pattern, layers in self.patterns.items()
            ],
            "inputs": [_port_json(port) for port in self.inputs],
            "outputs": [_port_json(port) for port in self.outputs],
        }

    def to_json(self) -> dict[str, Any]:
        return self.summary_json() | {
            "layers": [layer.to_json() for layer in self.layers],
            "kpu_memory": [asdict(block) for block in self.kpu_memory.blocks],
            "main_memory": [asdict(block) for block in self.main_memory.blocks],
            "validation": self.validation.to_json(),
        }


def inspect_kmodel(
    data: bytes,
    *,
    sidecar: Sidecar | UserError | None = None,
    firmware: Firmware = SDK,
    name: str = "model.kmodel",
    ram_bytes: Budget = "default",
    use: Use = AS_BUILT,
    rates: Rates = PUBLISHED_RATES,
) -> Inspection:
    """A sidecar that is stale, or is the error from loading one, is reported and left aside."""
    model = read_kmodel(data)
    validation = validate_model(model, data, firmware=firmware, sidecar=sidecar, ram_bytes=ram_bytes, use=use)
    trusted = all(problem.check != "sidecar" for problem in validation.problems)
    known = sidecar if trusted and isinstance(sidecar, Sidecar) else None
    inputs, outputs = input_ports(model, known), output_ports(model, known)
    buffers = validation.verdict.heap.flash_buffers if validation.verdict else 0
    steps, times = steps_of(model), estimate(model, firmware, rates, flash_buffers=buffers)
    notes = known.layers if known else (None,) * len(steps)
    ends = [port.region for port in inputs], [port.region for port in outputs]
    in_kpu = [
        r for r in (*ends[0], *(r for s in steps for r in s.reads + s.writes)) if r.memory == Memory.KPU
    ]
    return Inspection(
        name=name,
        model=model,
        file_bytes=len(data),
        inputs=inputs,
        outputs=outputs,
        layers=tuple(map(_layer_report, steps, model.bodies, times.layers, notes)),
        estimate=times,
        kpu_memory=MemoryMap(
            Memory.KPU,
            min((region.start for region in in_kpu), default=0),
            max((region.stop for region in in_kpu), default=0),
            memory_blocks(Memory.KPU, steps, *ends),
        ),
        main_memory=MemoryMap(
            Memory.MAIN, 0, model.main_memory_bytes, memory_blocks(Memory.MAIN, steps, *ends)
        ),
        validation=validation,
        patterns={} if start_problem(model, steps) else find_patterns(model, firmware, known),
    )


def _layer_report(step: Step, body: range, time: Time, note: LayerNote | None) -> LayerReport:
    why, advice = ("", "") if isinstance(step.layer, KpuConv) else usual_reason(step.layer)
    if note and note.reason:
        why, advice = sentence(note.reason), note.advice
    elif note and "kpuc build" in advice:
        advice = ""
    return LayerReport(
        step=step,
        kind=layer_kind(step.layer),
        time=time,
        file_bytes=len(body),
        origin=note.origin if note else (),
        why=why,
        advice=advice,
    )


def _ms(us: float) -> float:
    return round(us / 1000, 6)


def _time_json(time: Time) -> dict[str, float]:
    parts = {f"{unit}_ms": _ms(time.us_of(unit)) for unit in UNITS}
    return {"estimated_ms": _ms(time.us), **parts, "guessed_ms": _ms(time.guessed_us)}


def _region_json(region: Region) -> dict[str, Any]:
    return {
        "memory": region.memory.name.lower(),
        "start": region.start,
        "size_bytes": region.size_bytes,
        "dtype": region.dtype.name,
        "shape": list(region.shape),
    }


def _port_json(port: Port) -> dict[str, Any]:
    return {
        "name": port.name,
        **_region_json(port.region),
        "shape": list(port.shape),
        "meaning": port.meaning,
    }
