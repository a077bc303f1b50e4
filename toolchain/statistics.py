"""What calibration learns about a graph's tensors before it is lowered."""

from collections.abc import Mapping
from dataclasses import dataclass

from kpuc.toolchain.ir.arrays import Floats
from kpuc.toolchain.ir.layer import Layer


@dataclass(frozen=True)
class ChannelRanges:
    """The lowest and highest value seen in each channel: axis 1, or the whole of a tensor without one."""

    low: Floats
    high: Floats


Statistics = Mapping[Layer, ChannelRanges]
