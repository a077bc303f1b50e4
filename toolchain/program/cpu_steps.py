"""The steps in main memory that `select` makes, beyond the IR's own layers.

The IR's layers are steps in these forms:

    Reshape, contiguous Slice     an alias
    Concat of whole blocks        placement; any other Concat is v4's node
    other Slice                   v4: rank 4. v3: codes of C×H×W, with every channel, ascending
    Transpose                     v4: rank 4. v3: floats, order (0, 2, 1), one layer for each of axis 0
    Nearest                       any
    Pad, Conv, Bilinear           v4, rank 4
    Binary                        v4: rank 4. v3: add, on equal shapes
    Pool                          v4: any. v3: mean, undilated
    Reduce                        v4: rank 4. v3: mean over axis 1 of 2
    MatMul                        v4: rank 3, one node for each of axis 0
    Softmax                       over axis 1 of 2; in v3 one layer for each row
    Curve                         v4: any that fits the interpreter. v3: the sigmoid
"""

import math

import numpy as np

from kpuc.toolchain.chip import L2_FLOOR
from kpuc.toolchain.ir import windows
from kpuc.toolchain.ir.arrays import Array, Floats, Ints, Shape
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Binary, Conv, Curve, MatMul, Pool
from kpuc.toolchain.ir.moves import Concat, Move, Pad, Reshape, Slice
from kpuc.toolchain.ir.windows import Window
from kpuc.toolchain.program.crossings import Dequantize

CORNER_STRIDE = 16


class Dense(Layer):
    """Rows×K by weights of N×K. In v3 each row is a layer, with its own copy of the weights."""

    x: Layer
    weights: Floats
    bias: Floats

    def derive_shape(self) -> Shape:
        return self.x.shape[0], len(self.weights)

    def compute(self, *inputs: Array) -> Array:
        return np.asarray(inputs[0] @ self.weights.T + self.bias)


class Clamp(Curve):
    """A curve that only clamps (v4). It is free where the node before can do it."""


class FusedClamp(Clamp):
    """The node before does it, as its activation."""


class L2Normalize(Layer):
    """The whole tensor as one vector, divided by its length (v3)."""

    x: Layer

    def derive_shape(self) -> Shape:
        return self.x.shape

    def compute(self, *inputs: Array) -> Array:
        squares = np.square(inputs[0]).sum(tuple(range(1, inputs[0].ndim)), keepdims=True)
        return np.asarray(inputs[0] / np.sqrt(np.maximum(squares, L2_FLOOR)))


class Logits(Dequantize):
    """For v3's SOFTMAX alone, which fails if all are far below zero. The file adds a constant to them."""


class Runs(Move):
    """Stretches of its parts' memory, copied one after another."""

    parts: tuple[Layer, ...]
    runs: Ints
    """A row for each stretch: which part, its first element there, and how many."""
    dims: Shape

    def derive_shape(self) -> Shape:
        return self.dims

    def compute(self, *inputs: Array) -> Array:
        samples = max(map(len, inputs))  # A constant has one.
        flat = np.hstack([np.broadcast_to(x.reshape(len(x), -1), (samples, x[0].size)) for x in inputs])
        part, first, count = self.runs.T
        starts = np.cumsum([0, *(x.size for x in self.parts)])[part] + first
        sources = np.repeat(starts - (np.cumsum(count) - count), count) + np.arange(self.size)
        return np.asarray(flat[:, sources].reshape(samples, *self.dims))


class Corners(Slice):
    """One element of each row of N×16 codes, which is one cell of each 4×4 map (v3)."""


class Trim(Slice):
    """A slice of rank 4 in steps of one, as a Pad by negative amounts (v4)."""


class Border(Pad):
    """Pads axis 1 of 3 by copying, in turn, from the operand and from a stretch of the value."""


class CodedMaxPool(Move):
    """Over N×C×H×W codes, undilated (v3)."""

    x: Layer
    window: Window

    def derive_shape(self) -> Shape:
        return *self.x.shape[:2], *self.window.counts(*self.x.shape[2:])

    def compute(self, *inputs: Array) -> Array:
        # The quantizer passes whole numbers through moves, and those have no lowest value to pad with.
        x = inputs[0] if inputs[0].dtype.kind == "f" else inputs[0].astype(float)
        return windows.pool(x, "max", self.window).astype(inputs[0].dtype, copy=False)


def first_element(step: Slice) -> int:
    """Where in its operand's memory a slice starts."""
    return int(np.ravel_multi_index([kept.start for kept in step.ranges], step.x.shape)) if step.size else 0


def is_alias(step: Layer) -> bool:
    """Whether the result is a stretch of the operand's memory as it stands."""
    if not isinstance(step, Slice) or step.size == 0:
        return isinstance(step, Reshape | Slice)
    outer = next((axis for axis, length in enumerate(step.shape) if length > 1), None)
    return outer is None or (
        step.shape[outer + 1 :] == step.x.shape[outer + 1 :]
        and all(kept.step == 1 or len(kept) == 1 for kept in step.ranges)
    )


def joins_blocks(step: Concat) -> bool:
    """Whether the parts simply follow one another in memory."""
    return math.prod(step.shape[: step.axis]) == 1


def behind_reshapes(step: Layer) -> list[Layer]:
    """Any reshapes before a step, and then what they reshape."""
    chain = [step.inputs[0]]
    while isinstance(chain[-1], Reshape):
        chain.append(chain[-1].inputs[0])
    return chain


def clamped_chain(step: Clamp) -> list[Layer]:
    """The steps from a clamp back to the node that could do it; empty where none could."""
    chain = behind_reshapes(step)
    return chain if isinstance(chain[-1], Conv | Dense | MatMul | Binary | Pool) else []


def fill_length(step: Border) -> int:
    """How many elements of the value a Border makes in v3, out of as many of its operand's."""
    return min(sum(step.pads[1]) * step.shape[2], step.x.size)
