"""How large a model may be. Each limit lies far above anything that fits the chip."""

import math
from dataclasses import dataclass

from kpuc.toolchain.chip import MAIN_RAM_BYTES
from kpuc.toolchain.importer.problems import Refusal
from kpuc.toolchain.ir.arrays import Shape, shape_text

SMALLER_MODEL = (
    f"Use a smaller model or a smaller input: the chip has {MAIN_RAM_BYTES >> 20} MiB of main memory."
)


@dataclass(frozen=True)
class Limit:
    quantity: str
    most: int

    def check(self, found: int, subject: str = "the model") -> None:
        if found > self.most:
            raise Refusal(
                f"{subject} has {found:,} {self.quantity}; the limit is {self.most:,}", SMALLER_MODEL
            )


FILE_BYTES = Limit("bytes, external data included", 512 << 20)
NODES = Limit("nodes, with functions inlined", 50_000)
LAYERS = Limit("layers, with recurrent operators unrolled", 100_000)
TENSOR_ELEMENTS = Limit("elements in one tensor", 1 << 26)
CONSTANT_ELEMENTS = Limit("elements in constants, computed ones included", 1 << 28)
LIMITS = (FILE_BYTES, NODES, LAYERS, TENSOR_ELEMENTS, CONSTANT_ELEMENTS)


def check_shape(shape: Shape, subject: str = "a result") -> None:
    """Call this before making anything whose size follows from the shape."""
    if min(shape, default=0) < 0:
        raise Refusal(f"{subject} has the impossible shape {shape_text(shape)}")
    # An empty tensor's other axes still cost time and memory as indices.
    elements = math.prod(max(length, 1) for length in shape)
    if elements > TENSOR_ELEMENTS.most:
        TENSOR_ELEMENTS.check(elements, f"{subject} ({shape_text(shape)})")
