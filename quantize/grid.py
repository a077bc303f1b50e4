"""What 8-bit codes mean."""

from dataclasses import dataclass

from kpuc.toolchain.ir.arrays import Floats


@dataclass(frozen=True, eq=False)
class Grid:
    """value = (code - zero) * scale, for each channel or run. A zero need not be whole, nor a code."""

    scale: Floats
    zero: Floats
