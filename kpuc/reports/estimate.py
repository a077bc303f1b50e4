"""The estimated device time of any kmodel, layer by layer. Every figure comes from toolchain/pricing."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from kpuc.emitters.kmodel import v3, v4
from kpuc.emitters.kmodel.model import Kmodel, KpuConv, Layer
from kpuc.emitters.kmodel.ranges import Memory
from kpuc.emitters.kmodel.regions import Access, Region, access, input_regions
from kpuc.toolchain.firmwares import SDK, Firmware
from kpuc.toolchain.latency import PUBLISHED_RATES, Rate, Rates, kpu_cycles
from kpuc.toolchain.pricing.charges import (
    Amount,
    Charge,
    cpu_charges,
    download_charge,
    input_charge,
    kpu_charges,
    uploads_by_byte,
)
from kpuc.toolchain.streaming import FLASH_READ, waits_us
from kpuc.toolchain.target import Target

Unit = Literal["kpu", "transfer", "cpu"]
UNITS: tuple[Unit, ...] = ("kpu", "transfer", "cpu")


@dataclass(frozen=True)
class Cost:
    """One piece of work."""

    unit: Unit
    us: float
    rate: Rate

    @property
    def guessed(self) -> bool:
        """No board has timed it."""
        return self.rate.basis != "measured"


@dataclass(frozen=True)
class Time:
    costs: tuple[Cost, ...]

    @property
    def us(self) -> float:
        return sum(cost.us for cost in self.costs)

    @property
    def guessed_us(self) -> float:
        return sum(cost.us for cost in self.costs if cost.guessed)

    def us_of(self, unit: Unit) -> float:
        return sum(cost.us for cost in self.costs if cost.unit == unit)


@dataclass(frozen=True)
class Estimate:
    """One inference, from handing over the input to the last layer's end."""

    input: Time
    layers: tuple[Time, ...]

    @property
    def total(self) -> Time:
        return Time(tuple(cost for time in (self.input, *self.layers) for cost in time.costs))

    @property
    def total_ms(self) -> float:
        return self.total.us / 1000

    @property
    def kpu_ms(self) -> float:
        return self.total.us_of("kpu") / 1000

    @property
    def transfer_ms(self) -> float:
        return self.total.us_of("transfer") / 1000

    @property
    def cpu_ms(self) -> float:
        return self.total.us_of("cpu") / 1000

    @property
    def flash_ms(self) -> float:
        """The part of the transfers that is spent waiting for layers to come from flash."""
        return sum(cost.us for cost in self.total.costs if cost.rate is FLASH_READ) / 1000

    @property
    def guessed_rates(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(c.rate.work for c in self.total.costs if c.guessed))


def estimate(
    model: Kmodel, firmware: Firmware = SDK, rates: Rates = PUBLISHED_RATES, *, flash_buffers: int = 0
) -> Estimate:
    """With `flash_buffers`, the layers are streamed."""
    target = Target(version=model.version, firmware=firmware, rates=rates)
    layers = [Time(tuple(_layer_costs(layer, target))) for layer in model.layers]
    if flash_buffers:
        sizes, kpu_us = [len(body) for body in model.bodies], [time.us_of("kpu") for time in layers]
        waits = zip(layers, waits_us(sizes, kpu_us, flash_buffers), strict=True)
        layers = [Time((*time.costs, Cost("transfer", us, FLASH_READ))) for time, us in waits]
    return Estimate(
        input=Time(
            tuple(_cost("transfer", _input_charge(region, target)) for region in input_regions(model))
        ),
        layers=tuple(layers),
    )


def _cost(unit: Unit, charge: Charge) -> Cost:
    return Cost(unit, charge.us, charge.rate)


def _input_charge(region: Region, target: Target) -> Charge:
    if region.memory == Memory.KPU:
        return input_charge(region.count, region.shape[-1], target)
    return Charge(
        replace(target.rates.copy, work="Input into working memory", basis="guess"), region.size_bytes
    )


def _layer_costs(layer: Layer, target: Target) -> Iterator[Cost]:
    regions = access(layer)
    if not isinstance(layer, KpuConv):
        unit: Unit = "transfer" if regions.writes[0].in_lines else "cpu"
        charges = cpu_charges(type(layer), _amount(layer, regions), target.rates)
        yield from (_cost(unit, charge) for charge in charges)
        return
    descriptor = layer.kpu.descriptor
    cycles = kpu_cycles(
        in_shape=descriptor.in_shape,
        out_channels=descriptor.out_shape[0],
        depthwise=descriptor.depthwise,
        weight_bytes=layer.kpu.weights.nbytes,
    )
    batches = layer.batches if isinstance(layer, v4.KpuConv2D) else 1
    computing, starting = kpu_charges(cycles, target)
    yield Cost("kpu", batches * (computing.us + starting.us), computing.rate)
    if layer.downloads:
        yield _cost("transfer", download_charge(regions.writes[1].count, target))


def _amount(layer: Layer, regions: Access) -> Amount:
    out = regions.writes[0]
    match layer:
        case v3.GlobalAveragePool2D() | v4.Reduce():
            return Amount(regions.reads[0].count)
        case v3.QuantizedMaxPool2D() | v3.AveragePool2D():
            return Amount(out.count, layer.kernel_h * layer.kernel_w)
        case v3.ChannelwiseDequantize():
            return Amount(out.count, pieces=layer.channels)
        case v3.Concat() | v3.QuantizedConcat():
            return Amount(out.size_bytes, pieces=len(layer.parts))
        case v3.FullyConnected():
            return Amount(layer.weights.size)
        case v3.KpuAddPadding() | v3.KpuRemovePadding():
            return Amount(layer.channels)
        case v3.KpuUpload():
            return Amount(out.count, slow=uploads_by_byte(layer.w, layer.source))
        case v4.Binary() | v4.QuantizedBinary():
            return Amount(out.count, slow=layer.a_shape != layer.b_shape)
        case v4.Concat():
            return Amount(out.size_bytes, pieces=len(layer.sources) * layer.outer_size)
        case v4.MemoryCopy():
            return Amount(out.size_bytes)
        case v4.Conv2D() | v4.QuantizedConv2D() | v4.CpuConv2D() | v4.CpuQuantizedConv2D():
            return Amount(out.count, layer.weights.size // max(layer.out_channels, 1))
        case (
            v4.CpuDepthwiseConv2D()
            | v4.CpuQuantizedDepthwiseConv2D()
            | v4.ReduceWindow2D()
            | v4.CpuReduceWindow2D()
        ):
            return Amount(out.count, layer.kh * layer.kw)
        case v4.Conv2DTranspose():
            batch, _, height, width = layer.in_shape
            return Amount(batch * height * width, layer.weights.size)
        case v4.MatMul() | v4.QuantizedMatMul():
            return Amount(out.count, layer.a_cols, slow=layer.b_cols == 1)
        case v4.ResizeImage():
            return Amount(out.count, slow=layer.mode == v4.ResizeMode.BILINEAR)
    return Amount(out.count)
