"""What each kind of work takes on the device, at 400 MHz. A Target carries these, or a board's own."""

from dataclasses import dataclass, fields
from typing import Literal

from kpuc.toolchain.chip import MapShape, ceil_div, channels_per_line, lines_per_row

CLOCK_MHZ = 400


@dataclass(frozen=True)
class Rate:
    """What one unit of work takes."""

    work: str
    ns: float
    unit: str
    basis: Literal["measured", "counted", "guess"] = "counted"
    """Measured on a board, counted from the runtime's instructions, or neither."""

    def us(self, count: float) -> float:
        return self.ns * count / 1000


@dataclass(frozen=True, kw_only=True)
class Rates:
    kpu_cycle: Rate = Rate("KPU", 1000 / CLOCK_MHZ, "cycle", "measured")
    kpu_layer_v3: Rate = Rate("Starting a KPU layer, v3", 6000, "layer", "measured")
    kpu_layer_v4: Rate = Rate("Starting a KPU layer, v4", 11000, "layer", "measured")
    node_v4: Rate = Rate("Starting a CPU node, v4", 3500, "node")
    dma_input: Rate = Rate("Input by DMA", 1.4, "byte", "measured")
    dma_download: Rate = Rate("Download by DMA", 16, "byte", "measured")
    cpu_download: Rate = Rate("Download by the CPU", 86, "byte", "measured")
    byte_upload: Rate = Rate("Upload, byte by byte", 66, "byte", "measured")
    word_upload: Rate = Rate("Upload in v3, width a multiple of 8", 10, "byte", "guess")
    add_padding: Rate = Rate("Vector to a 4×4 map, v3", 90, "channel")
    remove_padding: Rate = Rate("Vector from a 4×4 map, v3", 68, "channel")
    dequantize_v3: Rate = Rate("Dequantize, v3", 45, "element", "measured")
    dequantize_v4: Rate = Rate("Dequantize, v4", 30.5, "element", "measured")
    dequantize_run: Rate = Rate("Each grid of a dequantize, v3", 56, "run")
    quantize_v3: Rate = Rate("Quantize, v3", 90, "element")
    quantize_v4: Rate = Rate("Quantize, v4", 59, "element")
    lookup_v3: Rate = Rate("Table look-up, v3", 62, "element")
    lookup_v4: Rate = Rate("Table look-up, v4", 40, "element")
    binary: Rate = Rate("Float arithmetic on equal shapes", 57, "element")
    broadcast: Rate = Rate("Float arithmetic with broadcasting", 760, "element")
    quantized_add_v3: Rate = Rate("Quantized add, v3", 154, "element")
    quantized_binary: Rate = Rate("Quantized arithmetic, v4", 200, "element", "measured")
    quantized_broadcast: Rate = Rate("Quantized arithmetic with broadcasting", 940, "element")
    copy: Rate = Rate("Concat, copy", 17, "byte", "measured")
    copy_range: Rate = Rate("Each range of a concat", 120, "range")
    pad: Rate = Rate("Pad", 135, "output element", "measured")
    flatten: Rate = Rate("Transpose, v3", 72, "element")
    transpose: Rate = Rate("Transpose, v4", 210, "element")
    strided_slice: Rate = Rate("Slice, v4", 65, "output element")
    nearest: Rate = Rate("Nearest resize", 190, "output element")
    bilinear: Rate = Rate("Bilinear resize", 350, "output element")
    crop: Rate = Rate("Crop in v3, and the least for a pool", 250, "output element")
    pool: Rate = Rate("Pool", 95, "input tap")
    reduce: Rate = Rate("Reduce, v4", 390, "input element")
    global_mean: Rate = Rate("Global average pool, v3", 35, "input element")
    softmax: Rate = Rate("Softmax", 740, "element")
    pointwise: Rate = Rate("Pointwise function", 650, "element")
    l2_normalize: Rate = Rate("L2 normalization", 90, "element")
    dense_product: Rate = Rate("Multiply-add in a dense layer", 33, "operation")
    column_product: Rate = Rate("Multiply-add in a MatMul of one column", 147, "operation")
    conv_product: Rate = Rate("Multiply-add in a convolution", 97, "operation")

    def by_name(self) -> dict[str, Rate]:
        return {each.name: getattr(self, each.name) for each in fields(self)}


PUBLISHED_RATES = Rates()


def kpu_cycles(*, in_shape: MapShape, out_channels: int, depthwise: bool, weight_bytes: int) -> float:
    """The KPU reads one line a cycle for each output channel, unless fetching the weights takes longer."""
    channels, height, width = in_shape
    groups = ceil_div(channels, channels_per_line(width))
    sweeps = lines_per_row(width) * (groups if depthwise else out_channels)
    passes = 1 if depthwise else groups
    return max(sweeps * (passes * (height + 3) + height + 24) + 0.15 * weight_bytes, weight_bytes / 2.9)
