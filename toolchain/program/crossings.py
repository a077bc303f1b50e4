"""The steps by which data enters main memory, or changes there between floats and 8-bit codes.

A *grid* is the scale and zero point that give codes their float meaning. In float these steps change nothing.
"""

from dataclasses import field

from kpuc.toolchain.ir.arrays import Array, Shape
from kpuc.toolchain.ir.expression import Expr
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Input
from kpuc.toolchain.program.kpu_steps import KpuLayer

# A node takes as long to start as a convolution does for this many elements.
_SHORT_RUN = 32


class CodedInput(Input):
    """Planar codes that the board supplies, 1×C×H×W, with a grid for each channel.

    If its only reader is an Upload of the same shape, the runtime does that upload itself.
    """


class Download(Layer):
    """The layer's whole result, as dense codes. It happens as a part of that layer."""

    x: KpuLayer

    def derive_shape(self) -> Shape:
        return self.x.shape

    def compute(self, *inputs: Array) -> Array:
        return inputs[0]


class Conversion(Layer):
    x: Layer
    runs: int = 1
    """The tensor is this many equal stretches of memory, each with one grid."""

    def derive_shape(self) -> Shape:
        return self.x.shape

    def compute(self, *inputs: Array) -> Array:
        return inputs[0]


class Quantize(Conversion):
    """Floats to codes."""


class Dequantize(Conversion):
    """Codes to floats."""

    @property
    def has_short_runs(self) -> bool:
        """v4 takes a node for each grid. For these it converts all at once, and scales them in a second."""
        return self.runs > 2 and self.size < self.runs * _SHORT_RUN


class Lookup(Layer):
    """A function of codes, through one table: the input has one grid, and so has the result."""

    x: Layer
    function: Expr
    roundings: float = field(default=0.0, compare=False)
    """As a KPU layer's."""

    def derive_shape(self) -> Shape:
        return self.x.shape

    def compute(self, *inputs: Array) -> Array:
        return self.function(inputs[0])
