"""The estimated device time of any kmodel, layer by layer. Every figure comes from toolchain/latency.py."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, assert_never

from kpuc.emitters.kmodel import v3, v4
from kpuc.emitters.kmodel.model import Kmodel, KpuConv, Layer
from kpuc.emitters.kmodel.ranges import Memory
from kpuc.emitters.kmodel.regions import Access, Region, access, input_regions
from kpuc.toolchain import latency
from kpuc.toolchain.firmwares import SDK, Firmware
from kpuc.toolchain.latency import Rate

Unit = Literal["kpu", "transfer", "cpu"]
UNITS: tuple[Unit, ...] = ("kpu", "transfer", "cpu")


@dataclass(frozen=True)
class Cost:
    """One piece of work. The KPU's has no rate: it follows a formula that is fitted to measurements."""

    unit: Unit
    us: float
    rate: Rate | None = None

    @property
    def guessed(self) -> bool:
        return self.rate is not None and not self.rate.measured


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
    def guessed_rates(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(c.rate.work for c in self.total.costs if c.rate and c.guessed))


def estimate(model: Kmodel, firmware: Firmware = SDK) -> Estimate:
    return Estimate(
        input=Time(tuple(_input_cost(region, model.version) for region in input_regions(model))),
        layers=tuple(Time(tuple(_layer_costs(layer, model, firmware))) for layer in model.layers),
    )


def _cost(unit: Unit, rate: Rate, count: int) -> Cost:
    return Cost(unit, rate.us(count), rate)


def _by_analogy(rate: Rate, work: str) -> Rate:
    return replace(rate, work=work, measured=False)


def _input_cost(region: Region, version: int) -> Cost:
    if region.memory == Memory.KPU:
        return _cost("transfer", latency.input_rate(version, region.shape[-1]), region.count)
    return _cost("transfer", _by_analogy(latency.COPY, "Input into working memory"), region.size_bytes)


def _layer_costs(layer: Layer, model: Kmodel, firmware: Firmware) -> Iterator[Cost]:
    regions = access(layer)
    if isinstance(layer, KpuConv):
        descriptor = layer.kpu.descriptor
        cycles = latency.kpu_cycles(
            in_shape=descriptor.in_shape,
            out_channels=descriptor.out_shape[0],
            depthwise=descriptor.depthwise,
            weight_bytes=layer.kpu.weights.nbytes,
        )
        batches = layer.batches if isinstance(layer, v4.KpuConv2D) else 1
        yield Cost("kpu", batches * latency.kpu_layer_us(cycles, model.version))
        if layer.downloads:
            rate = latency.download_rate(model.version, firmware_uses_dma=firmware.downloads_by_dma)
            yield _cost("transfer", rate, regions.writes[1].count)
    else:
        unit: Unit = "transfer" if regions.writes[0].in_lines else "cpu"
        work = _v3_work(layer, regions) if isinstance(layer, v3.Body) else _v4_work(layer, regions)
        yield _cost(unit, *work)


def _v3_work(layer: v3.Layer, regions: Access) -> tuple[Rate, int]:
    out = regions.writes[0]
    match layer:
        case v3.Add():
            return latency.BINARY, out.count
        case v3.QuantizedAdd():
            return latency.QUANTIZED_ADD_V3, out.count
        case v3.GlobalAveragePool2D():
            return latency.MULTIPLY_ADD, regions.reads[0].count
        case v3.QuantizedMaxPool2D() | v3.AveragePool2D():
            taps = layer.kernel_h * layer.kernel_w
            return (latency.REARRANGE, out.count) if taps == 1 else (latency.REDUCE, out.count * taps)
        case v3.Quantize() | v3.Requantize():
            return latency.QUANTIZE, out.count
        case v3.Dequantize():
            return latency.DEQUANTIZE_V3, out.count
        case v3.ChannelwiseDequantize():
            return _by_analogy(latency.DEQUANTIZE_V3, "Dequantize by channel, v3"), out.count
        case v3.L2Normalization():
            return latency.L2_NORMALIZE, out.count
        case v3.Softmax() | v3.Logistic():
            return latency.TRANSCENDENTAL, out.count
        case v3.Concat() | v3.QuantizedConcat():
            return latency.COPY, out.size_bytes
        case v3.FullyConnected():
            return latency.MULTIPLY_ADD, layer.weights.size
        case v3.TensorflowFlatten() | v3.ResizeNearest() | v3.QuantizedResizeNearest():
            return latency.REARRANGE, out.count
        case v3.KpuAddPadding() | v3.KpuRemovePadding():
            return latency.CORNER_COPY, layer.channels
        case v3.KpuUpload():
            return latency.BYTE_UPLOAD if layer.source % 8 else latency.upload_rate(3, layer.w), out.count
        case v3.KpuConv():
            raise ValueError("a KPU layer has no CPU rate")
        case _:
            assert_never(layer)


def _v4_work(layer: v4.Layer, regions: Access) -> tuple[Rate, int]:
    out = regions.writes[0]
    match layer:
        case v4.Binary() | v4.QuantizedBinary() if layer.a_shape != layer.b_shape:
            return latency.BROADCAST, out.count
        case v4.Binary():
            return latency.BINARY, out.count
        case v4.QuantizedBinary():
            return latency.QUANTIZED_BINARY, out.count
        case v4.Concat() | v4.MemoryCopy():
            return latency.COPY, out.size_bytes
        case v4.Conv2D() | v4.QuantizedConv2D() | v4.CpuConv2D() | v4.CpuQuantizedConv2D():
            return latency.MULTIPLY_ADD, out.count * layer.weights.size // max(layer.out_channels, 1)
        case v4.CpuDepthwiseConv2D() | v4.CpuQuantizedDepthwiseConv2D():
            return latency.MULTIPLY_ADD, out.count * layer.kh * layer.kw
        case v4.Conv2DTranspose():
            batch, _, height, width = layer.in_shape
            return latency.MULTIPLY_ADD, batch * height * width * layer.weights.size
        case v4.MatMul() | v4.QuantizedMatMul():
            return latency.MULTIPLY_ADD, out.count * layer.a_cols
        case v4.Dequantize():
            return latency.DEQUANTIZE_V4, out.count
        case v4.Quantize() | v4.TableLookup1D():
            return latency.QUANTIZE, out.count
        case v4.Pad():
            return latency.PAD, out.count
        case v4.Reduce():
            return latency.REDUCE, regions.reads[0].count
        case v4.ReduceWindow2D() | v4.CpuReduceWindow2D():
            return latency.REDUCE, out.count * layer.kh * layer.kw
        case v4.ResizeImage() if layer.mode == v4.ResizeMode.BILINEAR:
            return latency.BILINEAR, out.count
        case v4.ResizeImage() | v4.Transpose() | v4.StridedSlice():
            return latency.REARRANGE, out.count
        case v4.Softmax() | v4.Unary() | v4.NnilUnaryMethod():
            return latency.TRANSCENDENTAL, out.count
        case v4.KpuUpload():
            return latency.upload_rate(4, out.shape[-1]), out.count
        case v4.KpuConv2D():
            raise ValueError("a KPU layer has no CPU rate")
        case _:
            assert_never(layer)
