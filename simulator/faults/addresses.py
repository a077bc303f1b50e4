"""Whether each tensor lies inside its memory, aligned, and clear of its layer's other tensors."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from kpuc.emitters.kmodel import v3, v4
from kpuc.emitters.kmodel.model import Kmodel, KmodelV4, Layer, capacity_bytes
from kpuc.emitters.kmodel.ranges import Memory
from kpuc.emitters.kmodel.regions import Region, access, input_regions, output_regions, touched_reads
from kpuc.toolchain.chip import LINE_BYTES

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


class Fault(NamedTuple):
    check: Literal["range", "overrun", "alignment", "overlap"]
    phrase: str


def port_faults(model: Kmodel) -> Iterator[Fault]:
    # A v3 input is the first layer's own, and is checked with it.
    for index, region in enumerate(input_regions(model) if isinstance(model, KmodelV4) else ()):
        yield from region_faults(model, region, f"input {index}", written=True)
    for index, region in enumerate(output_regions(model)):
        yield from region_faults(model, region, f"output {index}")


def layer_faults(model: Kmodel, layer: Layer) -> Iterator[Fault]:
    reads, writes = touched_reads(layer), access(layer).writes
    for region in reads:
        yield from region_faults(model, region, "the input")
    for region in writes:
        yield from region_faults(model, region, "the output", written=True)
    if isinstance(layer, v3.KpuConv) and layer.downloads and layer.out % 8:
        yield Fault("alignment", f"the download starts at byte {layer.out:,}; DMA needs a multiple of 8")
    out = writes[0]
    for source in reads:
        in_place = (source.start, source.stop) == (out.start, out.stop) and isinstance(layer, _ELEMENTWISE)
        if source.overlaps(out) and not in_place:
            where = f"the input ({span_text(source)}) overlaps the output ({span_text(out)})"
            yield Fault("overlap", f"{where} in {out.memory.phrase}")


def region_faults(model: Kmodel, region: Region, name: str, *, written: bool = False) -> Iterator[Fault]:
    if min(region.shape) < 0:
        yield Fault("range", f"{name} has the negative shape {region.shape}")
        return
    memory, capacity = region.memory.phrase, capacity_bytes(model, region.memory)
    if region.start < 0 or region.stop > capacity:
        size = f"{capacity // LINE_BYTES:,} lines" if region.in_lines else f"{capacity:,} bytes"
        yield Fault("range", f"{name} ({span_text(region)}) is out of range: {memory} has {size}")
    elif region.touched_stop > capacity:
        yield Fault(
            "overrun", f"{name} is moved 8 bytes at a time, which overruns {memory}'s {capacity:,} bytes"
        )
    alignment = LINE_BYTES if region.in_lines else region.dtype.itemsize
    if region.start % alignment:
        yield Fault(
            "alignment", f"{name} starts at byte {region.start:,}, which is not a multiple of {alignment}"
        )
    if region.in_lines and region.memory != Memory.KPU:
        yield Fault("range", f"{name} is in {memory}, and must be in KPU RAM")
    elif written and region.memory == Memory.CONSTANTS:
        yield Fault("range", f"{name} is in the constant pool, which must not be written")


def span_text(region: Region) -> str:
    unit, size = ("lines", LINE_BYTES) if region.in_lines else ("bytes", 1)
    return f"{unit} {region.start // size:,} to {region.stop // size - 1:,}"
