"""The KPU's memory layout and limits, shared by the compiler, the simulator and the validator."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

MapShape = tuple[int, int, int]
"""Channels, rows and columns."""

MAIN_RAM_BYTES = 6 << 20
LINE_BYTES = 64
KPU_LINES = 32768
KPU_RAM_BYTES = KPU_LINES * LINE_BYTES

ACTIVATION_SEGMENTS = 16
ACCUMULATOR_BITS = 36
ACCUMULATOR_LIMIT = 1 << ACCUMULATOR_BITS - 1


@dataclass(frozen=True)
class Limit:
    """The range of one quantity that a KPU layer accepts."""

    quantity: str
    least: int
    most: int

    def allows(self, found: int) -> bool:
        return self.least <= found <= self.most

    def violation(self, found: int) -> str | None:
        if self.allows(found):
            return None
        return f"{found} {self.quantity}; the KPU takes {self.least} to {self.most}"

    def docs_row(self) -> str:
        return f"| {self.quantity} | {self.least} to {self.most} |"


CHANNELS = Limit("channels", 1, 1024)
ROWS = Limit("rows", 4, 256)
COLUMNS = Limit("columns", 4, 512)
WEIGHT_LOADS = Limit("weight loads", 1, 64)
LIMITS = (CHANNELS, ROWS, COLUMNS, WEIGHT_LOADS)

# v3's DMA download hangs on some models, for no known reason. Shipped files stay within these.
DMA_BYTES = Limit("bytes", 160, 76_800)
DMA_COLUMNS = Limit("columns", COLUMNS.least, 32)
# The descriptor counts a downloaded channel's pixels in 16 bits.
DOWNLOAD_PIXELS = Limit("pixels", 1, 65_536)
# v3's CPU layers call one another, on a stack of 32 KiB.
V3_CPU_RUN = Limit("CPU layers in a row", 0, 16)
# The stack of v4's pointwise interpreter, in floats.
NNIL_STACK_DEPTH = 64
# v3's L2_NORMALIZATION raises a smaller sum of squares to this.
L2_FLOOR = 1e-10


class PoolType(IntEnum):
    """What a KPU layer does after its activation. The values are the descriptor's."""

    NONE = 0
    MAX_2 = 1
    MEAN_2 = 2
    MAX_4 = 3
    MEAN_4 = 4
    PICK_LEFT_2 = 5
    PICK_RIGHT_2 = 6
    PICK_LEFT_4 = 7
    MEAN_2_STRIDE_1 = 8
    MAX_2_STRIDE_1 = 9

    @property
    def stride(self) -> int:
        return (1, 2, 2, 4, 4, 2, 2, 4, 1, 1)[self]

    @property
    def kind(self) -> Literal["pick", "max", "mean"]:
        """No pooling at all picks every cell."""
        return "max" if "MAX" in self.name else "mean" if "MEAN" in self.name else "pick"


def ceil_div(count: int, divisor: int) -> int:
    return -(-count // divisor)


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple


def channels_per_line(width: int) -> int:
    """How many channels share each line of a map this wide. Together they make a *group*."""
    return 4 if width <= 16 else 2 if width <= 32 else 1


def lines_per_row(width: int) -> int:
    return ceil_div(width, LINE_BYTES)


def slot_bytes(width: int) -> int:
    """The bytes that one row of one channel occupies. Maps with equal slots have equal layouts."""
    return LINE_BYTES * lines_per_row(width) // channels_per_line(width)


def tensor_lines(channels: int, height: int, width: int) -> int:
    return ceil_div(channels, channels_per_line(width)) * lines_per_row(width) * height


def channels_per_load(*, in_channels: int, kernel: int, weight_bytes: int) -> int:
    """The most output channels of a dense layer whose weights the on-chip buffer takes at once."""
    size = kernel * kernel * in_channels * weight_bytes
    occupied = size if kernel == 3 else 9 * ceil_div(size, 8)
    # In 8-bit mode an erratum confines the last load to the lower half of the buffer.
    buffer_bytes = 36_863 if weight_bytes == 1 else 73_728
    return min(30_720 * weight_bytes // size, buffer_bytes // occupied)


def load_channels(*, in_channels: int, out_channels: int, kernel: int, weight_bytes: int) -> int | None:
    """For each load of a dense layer, as in public files: whole words, and no last load of one channel.

    None if there is no such count, or it takes too many loads.
    """
    most = channels_per_load(in_channels=in_channels, kernel=kernel, weight_bytes=weight_bytes)
    if out_channels <= most:
        return out_channels
    size, least = kernel * kernel * in_channels * weight_bytes, ceil_div(out_channels, WEIGHT_LOADS.most)
    counts = (n for n in range(most, least - 1, -1) if n * size % 8 == 0)
    return next((n for n in counts if kernel == 3 or (in_channels % 8 == 0 and out_channels % n != 1)), None)
