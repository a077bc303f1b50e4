"""What the simulator refuses to run, as the chip would crash on it or give wrong values."""

from collections.abc import Iterable, Iterator

import numpy as np

from kpuc.emitters.kmodel import v3
from kpuc.emitters.kmodel.fields import Int64s
from kpuc.emitters.kmodel.kpu import BatchNorm, KpuLayer
from kpuc.emitters.kmodel.model import REBUILD, Kmodel, KpuConv, Layer, layer_label
from kpuc.emitters.kmodel.regions import access
from kpuc.simulator.backend import Probe
from kpuc.simulator.faults.addresses import layer_faults, port_faults, region_faults
from kpuc.simulator.faults.descriptors import descriptor_faults
from kpuc.toolchain.chip import ACCUMULATOR_BITS, ACCUMULATOR_LIMIT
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
        for fault in region_faults(model, probe.region, "The tensor to read"):
            raise OptionError(f"{fault.phrase}.", "`kpuc inspect` shows both memory maps.")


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
    if down == up:
        most = total + up * weights.shape[1] - least
    else:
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
    return overflows_at(np.stack(accumulator_bounds(layer)), layer.batch_norm)


def overflows_at(bounds: Int64s, norm: BatchNorm) -> bool:
    return not (fits_accumulator(bounds) and fits_accumulator((bounds * norm.mul >> norm.shift) + norm.add))


def _model_faults(model: Kmodel) -> Iterator[str]:
    for index, layer in enumerate(model.layers):
        yield from (f"in {layer_label(index, layer)}, {phrase}" for phrase in _refusals(model, layer))
    yield from (fault.phrase for fault in port_faults(model))
    if model.layers and isinstance(last := model.layers[-1], v3.KpuConv) and not last.downloads:
        yield "its last layer is a K210_CONV without MAIN_MEM_OUT, so the runtime would miss the end"


def _refusals(model: Kmodel, layer: Layer) -> Iterator[str]:
    if isinstance(layer, KpuConv):
        yield from descriptor_faults(layer.kpu.descriptor, model.weight_bytes)
    for check, phrase in layer_faults(model, layer):
        # A CPU layer may get away with an overlap, by the order of its loops.
        if check != "overlap" or isinstance(layer, KpuConv):
            yield phrase
    # The kernels take an input whole, also where the runtime never reaches its end.
    for region in access(layer).reads:
        yield from (fault.phrase for fault in region_faults(model, region, "the input"))
