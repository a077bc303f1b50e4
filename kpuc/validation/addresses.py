"""Whether each tensor lies inside its memory, aligned, and clear of its layer's other tensors."""

from collections.abc import Iterator

from kpuc.emitters.kmodel import v3, v4
from kpuc.emitters.kmodel.model import Kmodel, KmodelV4, capacity_bytes
from kpuc.emitters.kmodel.ranges import Memory
from kpuc.emitters.kmodel.regions import Region, input_regions, output_regions
from kpuc.toolchain.chip import LINE_BYTES
from kpuc.validation.problems import Problem
from kpuc.validation.steps import Step

_ELEMENTWISE = (
    v3.Add
    | v3.QuantizedAdd
    | v3.Requantize
    | v3.Logistic
    | v4.Binary
    | v4.QuantizedBinary
    | v4.Unary
    | v4.NnilUnaryMethod
    | v4.TableLookup1D
    | v4.MemoryCopy
)


def port_problems(model: Kmodel) -> Iterator[Problem]:
    # A v3 input is the first layer's own, and is checked with it.
    inputs = input_regions(model) if isinstance(model, KmodelV4) else ()
    for kind, regions in (("Input", inputs), ("Output", output_regions(model))):
        for index, region in enumerate(regions):
            for check, what in _faults(model, region, written=kind == "Input"):
                yield Problem("error", check, f"{kind} {index} {what}.")


def address_problems(model: Kmodel, step: Step) -> Iterator[Problem]:
    for role, regions in (("input", step.touched_reads), ("output", step.writes)):
        for region in regions:
            for check, what in _faults(model, region, written=role == "output"):
                yield step.error(check, f"the {role} {what}")
            if region.memory == Memory.KPU and not region.in_lines:
                yield step.warning("unproven", f"the CPU's {role} is in KPU RAM, as in no shipped file")
    if isinstance(step.layer, v3.KpuConv) and step.layer.downloads and step.layer.out % 8:
        yield step.error(
            "alignment", f"the download starts at byte {step.layer.out:,}; DMA needs a multiple of 8"
        )
    out = step.writes[0]
    for source in step.touched_reads:
        same_bytes = source.start == out.start and source.stop == out.stop
        in_place = same_bytes and isinstance(step.layer, _ELEMENTWISE)
        if source.overlaps(out) and not in_place:
            where = f"the input ({span_text(source)}) overlaps the output ({span_text(out)})"
            yield step.error("overlap", f"{where} in {out.memory.phrase}")


def span_text(region: Region) -> str:
    unit, size = ("lines", LINE_BYTES) if region.in_lines else ("bytes", 1)
    return f"{unit} {region.start // size:,} to {region.stop // size - 1:,}"


def _faults(model: Kmodel, region: Region, *, written: bool) -> Iterator[tuple[str, str]]:
    if min(region.shape) < 0:
        yield "range", f"has the negative shape {region.shape}"
        return
    if not region.size_bytes:
        return
    memory, capacity = region.memory.phrase, capacity_bytes(model, region.memory)
    if region.stop > capacity:
        size = f"{capacity // LINE_BYTES:,} lines" if region.in_lines else f"{capacity:,} bytes"
        yield "range", f"({span_text(region)}) is out of range: {memory} has {size}"
    elif region.touched_stop > capacity:
        yield "overrun", f"is moved 8 bytes at a time, which overruns {memory}'s {capacity:,} bytes"
    alignment = LINE_BYTES if region.in_lines else region.dtype.itemsize
    if region.start % alignment:
        yield "alignment", f"starts at byte {region.start:,}, which is not a multiple of {alignment}"
    if region.in_lines and region.memory != Memory.KPU:
        yield "range", f"is in {memory}, and must be in KPU RAM"
    elif written and region.memory == Memory.CONSTANTS:
        yield "range", "is in the constant pool, which must not be written"
