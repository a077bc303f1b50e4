"""Faults that the chip would turn into a crash or wrong values, and that the vendor's simulators hide."""

from collections.abc import Iterable, Iterator

import numpy as np

from kpuc.emitters.kmodel import v3
from kpuc.emitters.kmodel.descriptor import descriptor_faults
from kpuc.emitters.kmodel.fields import Int64s
from kpuc.emitters.kmodel.kpu import KpuLayer
from kpuc.emitters.kmodel.model import REBUILD, Kmodel, KpuConv, Layer, capacity_bytes, layer_label
from kpuc.emitters.kmodel.ranges import Memory
from kpuc.emitters.kmodel.regions import Region, access, input_regions, output_regions
from kpuc.simulator.backend import Probe
from kpuc.toolchain.chip import ACCUMULATOR_BITS, ACCUMULATOR_LIMIT, LINE_BYTES
from kpuc.toolchain.errors import KmodelError, OptionError

_REMEDY = "The file would fail on the board too. Build it again; `kpuc validate` lists every problem."


def require_runnable(model: Kmodel) -> None:
    for fault in _model_faults(model):
        raise KmodelError(f"The kmodel cannot run: {fault}.", _REMEDY)


def require_inside(model: Kmodel, probes: Iterable[Probe]) -> None:
    layers = len(model.layers)
    for probe in probes:
        if not 0 <= probe.layers_run <= layers:
            raise OptionError(f"The kmodel cannot run {probe.layers_run} layers.", f"Choose 0 to {layers}.")
        for fault in _region_faults(model, probe.region, written=False):
            raise OptionError(f"The tensor to read lies {fault}.", "`kpuc inspect` shows both memory maps.")


def overflow_error(label: str) -> KmodelError:
    return KmodelError(
        f"The kmodel's {label} overflows the KPU's {ACCUMULATOR_BITS} bits on this input.",
        f"What the chip does then is unknown. {REBUILD}",
    )


def accumulator_bounds(layer: KpuLayer) -> tuple[Int64s, Int64s]:
    """Per output channel, limits that the convolution's result stays within on any input."""
    descriptor = layer.descriptor
    weights = layer.weights.reshape(len(layer.weights), -1).astype(np.int32)
    total = weights.sum(axis=1, dtype=np.int64)
    constant = constant_term(layer, total)
    # The inputs' sum is multiplied by arg_x / 2^shr_x, which lies between these two integers.
    down, up = descriptor.arg_x >> descriptor.shr_x, -(-descriptor.arg_x >> descriptor.shr_x)
    least = np.minimum(weights + down, 0).sum(axis=1, dtype=np.int64)
    most = np.maximum(weights + up, 0).sum(axis=1, dtype=np.int64)
    return constant + 255 * least, constant + 255 * most


def constant_term(layer: KpuLayer, weight_sums: Int64s) -> Int64s:
    """The part of each channel's accumulator that does not depend on the input."""
    descriptor = layer.descriptor
    weights_term: Int64s = descriptor.arg_w * weight_sums >> descriptor.shr_w
    channels_term: int = layer.weights.shape[1] * descriptor.arg_add
    return weights_term + channels_term


def fits_accumulator(values: Int64s) -> bool:
    return not values.size or bool(values.min() >= -ACCUMULATOR_LIMIT and values.max() < ACCUMULATOR_LIMIT)


def may_overflow(layer: KpuLayer) -> bool:
    """Whether some input could take the accumulator or the batch norm's result past 36 bits."""
    bounds, norm = np.stack(accumulator_bounds(layer)), layer.batch_norm
    return not (fits_accumulator(bounds) and fits_accumulator((bounds * norm.mul >> norm.shift) + norm.add))


def _model_faults(model: Kmodel) -> Iterator[str]:
    for index, layer in enumerate(model.layers):
        for fault in _layer_faults(model, layer):
            yield f"{layer_label(index, layer)} {fault}"
    for index, region in enumerate(input_regions(model)):
        yield from (f"input {index} lies {fault}" for fault in _region_faults(model, region, written=True))
    for index, region in enumerate(output_regions(model)):
        yield from (f"output {index} lies {fault}" for fault in _region_faults(model, region, written=False))
    if model.layers and isinstance(last := model.layers[-1], v3.KpuConv) and not last.downloads:
        yield "its last layer is a K210_CONV without MAIN_MEM_OUT, so the runtime would miss the end"


def _layer_faults(model: Kmodel, layer: Layer) -> Iterator[str]:
    used = access(layer)
    if isinstance(layer, KpuConv):
        faults = descriptor_faults(layer.kpu.descriptor, model.weight_bytes)
        yield from (f"has a wrong descriptor: {fault}" for fault in faults)
        if used.reads[0].overlaps(used.writes[0]):
            source, out = (_line_span(region) for region in (used.reads[0], used.writes[0]))
            yield f"has an input ({source}) and an output ({out}) that overlap in KPU RAM"
    for region in used.reads:
        yield from (f"reads {fault}" for fault in _region_faults(model, region, written=False))
    for region in used.writes:
        yield from (f"writes {fault}" for fault in _region_faults(model, region, written=True))


def _line_span(region: Region) -> str:
    return f"lines {region.start // LINE_BYTES} to {region.stop // LINE_BYTES - 1}"


def _region_faults(model: Kmodel, region: Region, *, written: bool) -> Iterator[str]:
    name, size = region.memory.phrase, capacity_bytes(model, region.memory)
    if min(region.shape) < 0:
        yield f"in {name} with the negative shape {region.shape}"
    if region.start < 0 or region.touched_stop > size:
        yield f"outside {name}: bytes {region.start:,} to {region.touched_stop - 1:,}, of {size:,}"
    if written and region.memory == Memory.CONSTANTS:
        yield f"in {name}, which is part of the file"
    if region.start % (alignment := LINE_BYTES if region.in_lines else region.dtype.itemsize):
        yield f"at byte {region.start:,} of {name}, which is not a multiple of {alignment}"
