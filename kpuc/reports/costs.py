"""Where the time of a run goes, dearest first, with the cause of each part and what would lessen it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kpuc.reports.estimate import Unit
from kpuc.reports.inspection import Inspection, LayerReport
from kpuc.reports.phrases import cpu_groups, indices_text
from kpuc.reports.text import ms_text, printable
from kpuc.toolchain.pricing.charges import download_charge, input_charge
from kpuc.toolchain.streaming import FLASH_READ
from kpuc.toolchain.target import Target

_ORIGINS_NAMED = 2


class CostLine(NamedTuple):
    us: float
    title: str
    origins: str
    why: str
    advice: str = ""


def largest_costs(inspection: Inspection) -> list[CostLine]:
    """Together they are the whole estimate."""
    lines = [
        CostLine(_us(g.layers), f"{indices_text(g.layers)}: {g.kinds}", g.origins, g.why, g.advice)
        for g in cpu_groups(inspection.layers)
    ]
    on_kpu = [layer for layer in inspection.layers if layer.on_kpu]
    flash_us = 1000 * inspection.estimate.flash_ms
    lines += [
        *_input(inspection),
        _downloads(inspection, on_kpu),
        CostLine(_us(on_kpu, "kpu"), f"{len(on_kpu)} KPU layer(s)", "", _dearest(on_kpu)),
        CostLine(flash_us, "reading layers from flash", "", "--from-flash reads them on every run."),
    ]
    return sorted((line for line in lines if line.us), key=lambda line: -line.us)


def _us(layers: Sequence[LayerReport], unit: Unit | None = None) -> float:
    costs = (cost for layer in layers for cost in layer.time.costs if cost.rate is not FLASH_READ)
    return sum(cost.us for cost in costs if unit in (None, cost.unit))


def _dearest(layers: Sequence[LayerReport]) -> str:
    shares: dict[str, float] = defaultdict(float)
    for layer in layers:
        shares[layer.origin[0] if layer.origin else f"layer {layer.index}"] += _us([layer], "kpu")
    names = sorted(shares, key=lambda name: -shares[name])[:_ORIGINS_NAMED]
    return "Dearest: " + ", ".join(f"{printable(name)} {ms_text(shares[name])}" for name in names) + "."


def _input(inspection: Inspection) -> Iterator[CostLine]:
    v3 = Target(version=3, firmware=inspection.firmware)
    for port, cost in zip(inspection.inputs, inspection.estimate.input.costs, strict=True):
        why, advice = "The runtime copies it into place.", ""
        if port.region.in_lines:
            fast = input_charge(port.region.count, port.region.shape[-1], v3)
            if fast.rate is v3.rates.byte_upload:
                why = "The runtime copies it byte by byte, as its width is no multiple of 8."
                advice = "In v3, a multiple of 8 is faster, and one of 64 is the fastest."
            elif inspection.model.version == 4:
                why = f"v4 is the cause: it copies byte by byte, where v3 would take {ms_text(fast.us)}."
            elif fast.rate is v3.rates.word_upload:
                advice = "A width that is a multiple of 64 would go by DMA."
        yield CostLine(cost.us, "the input's upload", printable(port.name), why, advice)


def _downloads(inspection: Inspection, on_kpu: Sequence[LayerReport]) -> CostLine:
    layers = [layer for layer in on_kpu if _us([layer], "transfer")]
    size_bytes, firmware = sum(layer.step.writes[-1].count for layer in layers), inspection.firmware
    why = f"{size_bytes:,} bytes leave KPU RAM, for the outputs or for CPU layers."
    if not firmware.downloads_by_dma:
        why += f" {firmware.title} copies them with the CPU."
    elif inspection.model.version == 4:
        by_dma = download_charge(size_bytes, Target(version=3, firmware=firmware))
        why += f" v4 is the cause: it copies with the CPU, where v3's DMA would take {ms_text(by_dma.us)}."
    return CostLine(_us(layers, "transfer"), f"downloads from {indices_text(layers)}", "", why)
