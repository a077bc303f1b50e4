"""Estimated device time, at 400 MHz. The compiler's choices and its reports both use these figures.

The KPU formula and the measured rates are fitted to timings that board owners have published.
"""

from dataclasses import dataclass

from kpuc.toolchain.chip import LINE_BYTES, ceil_div, channels_per_line, lines_per_row

CLOCK_MHZ = 400
LAYER_OVERHEAD_US = {3: 6.0, 4: 11.0}


@dataclass(frozen=True)
class Rate:
    """What one unit of a transfer or of CPU work takes."""

    work: str
    ns: float
    unit: str
    measured: bool = False

    def us(self, count: int) -> float:
        return self.ns * count / 1000


DMA_INPUT = Rate("Input by DMA", 1.4, "byte", measured=True)
DMA_DOWNLOAD = Rate("Download by DMA", 16, "byte", measured=True)
CPU_DOWNLOAD = Rate("Download by the CPU", 86, "byte", measured=True)
BYTE_UPLOAD = Rate("Upload, byte by byte", 66, "byte", measured=True)
WORD_UPLOAD = Rate("Upload in v3, width a multiple of 8", 10, "byte")
DEQUANTIZE_V4 = Rate("Dequantize, v4", 30.5, "element", measured=True)
DEQUANTIZE_V3 = Rate("Dequantize, v3", 45, "element", measured=True)
QUANTIZED_BINARY = Rate("Quantized arithmetic, v4", 200, "element", measured=True)
QUANTIZED_ADD_V3 = Rate("Quantized add, v3", 100, "element")
BINARY = Rate("Float arithmetic on equal shapes", 100, "element")
BROADCAST = Rate("Arithmetic with broadcasting", 400, "element")
PAD = Rate("Pad", 135, "output element", measured=True)
COPY = Rate("Concat, copy", 17, "byte", measured=True)
QUANTIZE = Rate("Quantize, table look-up", 40, "element")
REARRANGE = Rate("Transpose, slice, crop, nearest resize", 100, "output element")
REDUCE = Rate("Reduce, pool", 150, "input tap")
TRANSCENDENTAL = Rate("Pointwise function, softmax", 400, "element")
CORNER_COPY = Rate("Vector to or from a 4×4 map, v3", 40, "channel")
L2_NORMALIZE = Rate("L2 normalization", 60, "element")
BILINEAR = Rate("Bilinear resize", 400, "output element")
MULTIPLY_ADD = Rate("Multiply-add; global average pool in v3", 30, "operation")
RATES = tuple(rate for rate in list(globals().values()) if isinstance(rate, Rate))


def kpu_cycles(
    *, in_shape: tuple[int, int, int], out_channels: int, depthwise: bool, weight_bytes: int
) -> float:
    """The KPU reads one line a cycle for each output channel, unless fetching the weights takes longer."""
    channels, height, width = in_shape
    groups = ceil_div(channels, channels_per_line(width))
    sweeps = lines_per_row(width) * (groups if depthwise else out_channels)
    passes = 1 if depthwise else groups
    return max(sweeps * (passes * (height + 3) + height + 24) + 0.15 * weight_bytes, weight_bytes / 2.9)


def kpu_layer_us(cycles: float, version: int) -> float:
    return cycles / CLOCK_MHZ + LAYER_OVERHEAD_US[version]


def upload_rate(version: int, width: int) -> Rate:
    return WORD_UPLOAD if version == 3 and width % 8 == 0 else BYTE_UPLOAD


def input_rate(version: int, width: int) -> Rate:
    """For an input that the runtime itself places in KPU RAM."""
    return DMA_INPUT if version == 3 and width % LINE_BYTES == 0 else upload_rate(version, width)


def download_rate(version: int, *, firmware_uses_dma: bool) -> Rate:
    return DMA_DOWNLOAD if version == 3 and firmware_uses_dma else CPU_DOWNLOAD


def dequantize_rate(version: int) -> Rate:
    return DEQUANTIZE_V3 if version == 3 else DEQUANTIZE_V4
