"""The time of each kind of kmodel layer. The compiler's choices and the estimate of a file both use it."""

from typing import NamedTuple

from kpuc.emitters.kmodel import v3, v4
from kpuc.toolchain.chip import LINE_BYTES
from kpuc.toolchain.latency import Rate, Rates
from kpuc.toolchain.target import Target


class Charge(NamedTuple):
    rate: Rate
    units: float

    @property
    def us(self) -> float:
        return self.rate.us(self.units)


class Amount(NamedTuple):
    """How much one CPU layer does."""

    results: int
    """Elements; bytes for a copy, and channels for a vector's padding."""
    terms: float = 1
    """The operands' elements that go into each result."""
    pieces: int = 0
    """The ranges of a copy, or the grids of a dequantize."""
    slow: bool = False
    """It misses the fast path: it broadcasts, interpolates, has one column, or uploads byte by byte."""


def kpu_charges(cycles: float, target: Target) -> tuple[Charge, Charge]:
    rates = target.rates
    start = rates.kpu_layer_v3 if target.version == 3 else rates.kpu_layer_v4
    return Charge(rates.kpu_cycle, cycles), Charge(start, 1)


def download_charge(size_bytes: int, target: Target) -> Charge:
    return Charge(
        target.rates.dma_download if target.downloads_by_dma else target.rates.cpu_download, size_bytes
    )


def input_charge(size_bytes: int, width: int, target: Target) -> Charge:
    """For an input that the runtime itself places in KPU RAM."""
    rates = target.rates
    if target.version == 4 or uploads_by_byte(width):
        return Charge(rates.byte_upload, size_bytes)
    return Charge(rates.word_upload if width % LINE_BYTES else rates.dma_input, size_bytes)


def uploads_by_byte(width: int, address: int = 0) -> bool:
    return bool(width % 8 or address % 8)


def cpu_charges(kind: type, amount: Amount, rates: Rates) -> list[Charge]:
    """`kind` is a layout of `v3` or `v4`."""
    rate = getattr(rates, _RATES[kind][-1 if amount.slow else 0])
    charges = [Charge(rate, amount.results * amount.terms)]
    if rate is rates.pool and (amount.terms == 1 or rate.ns * amount.terms < rates.crop.ns):
        charges = [Charge(rates.crop, amount.results)]
    if amount.pieces:
        charges.append(
            Charge(rates.copy_range if rate is rates.copy else rates.dequantize_run, amount.pieces)
        )
    if issubclass(kind, v4.Body):
        charges.append(Charge(rates.node_v4, 1))
    return charges


# The fields of Rates for each kind of layer: its usual path, and its slow one if it has one.
_RATES: dict[type, tuple[str, ...]] = {
    v3.Add: ("binary",),
    v3.QuantizedAdd: ("quantized_add_v3",),
    v3.GlobalAveragePool2D: ("global_mean",),
    v3.QuantizedMaxPool2D: ("pool",),
    v3.AveragePool2D: ("pool",),
    v3.Quantize: ("quantize_v3",),
    v3.Dequantize: ("dequantize_v3",),
    v3.ChannelwiseDequantize: ("dequantize_v3",),
    v3.Requantize: ("lookup_v3",),
    v3.L2Normalization: ("l2_normalize",),
    v3.Softmax: ("softmax",),
    v3.Logistic: ("pointwise",),
    v3.Concat: ("copy",),
    v3.QuantizedConcat: ("copy",),
    v3.FullyConnected: ("dense_product",),
    v3.TensorflowFlatten: ("flatten",),
    v3.ResizeNearest: ("nearest",),
    v3.QuantizedResizeNearest: ("nearest",),
    v3.KpuAddPadding: ("add_padding",),
    v3.KpuRemovePadding: ("remove_padding",),
    v3.KpuUpload: ("word_upload", "byte_upload"),
    v4.Binary: ("binary", "broadcast"),
    v4.QuantizedBinary: ("quantized_binary", "quantized_broadcast"),
    v4.Concat: ("copy",),
    v4.MemoryCopy: ("copy",),
    v4.Conv2D: ("conv_product",),
    v4.QuantizedConv2D: ("conv_product",),
    v4.Conv2DTranspose: ("conv_product",),
    v4.CpuConv2D: ("conv_product",),
    v4.CpuQuantizedConv2D: ("conv_product",),
    v4.CpuDepthwiseConv2D: ("conv_product",),
    v4.CpuQuantizedDepthwiseConv2D: ("conv_product",),
    v4.MatMul: ("dense_product", "column_product"),
    v4.QuantizedMatMul: ("dense_product", "column_product"),
    v4.Quantize: ("quantize_v4",),
    v4.Dequantize: ("dequantize_v4",),
    v4.TableLookup1D: ("lookup_v4",),
    v4.Pad: ("pad",),
    v4.Reduce: ("reduce",),
    v4.ReduceWindow2D: ("pool",),
    v4.CpuReduceWindow2D: ("pool",),
    v4.ResizeImage: ("nearest", "bilinear"),
    v4.Transpose: ("transpose",),
    v4.StridedSlice: ("strided_slice",),
    v4.Softmax: ("softmax",),
    v4.Unary: ("pointwise",),
    v4.NnilUnaryMethod: ("pointwise",),
    v4.KpuUpload: ("byte_upload",),
}
