"""The primitives that hold or compute values. Those that only move them are in `moves`."""

from dataclasses import field
from enum import IntEnum
from typing import Literal, NamedTuple

import numpy as np

from kpuc.toolchain.ir import windows
from kpuc.toolchain.ir.arrays import Array, Floats, Pair, Shape, shape_text
from kpuc.toolchain.ir.expression import BINARY, Expr
from kpuc.toolchain.ir.layer import Layer, require_shape
from kpuc.toolchain.ir.windows import Window

BinaryOp = Literal["add", "sub", "mul", "div", "min", "max"]


class Input(Layer):
    name: str
    dims: Shape
    whole: bool = False
    """The model declares an integer type, so it takes pixels as they are."""
    span: tuple[float, float] | None = field(default=None, compare=False)
    """The values of the lowest and the highest code, where the model takes it in 8 bits."""
    from_tflite: bool = field(default=False, compare=False)
    """Then channels are last unless something says otherwise."""

    def derive_shape(self) -> Shape:
        return self.dims

    def compute(self, *inputs: Array) -> Array:
        raise AssertionError(f"input {self.name} must be fed")


class Constant(Layer):
    value: Floats

    def derive_shape(self) -> Shape:
        return self.value.shape

    def compute(self, *inputs: Array) -> Array:
        return self.value[None]


class Conv(Layer):
    """Over N×C×H×W, padded with zeros. Weights are Co×(C / groups)×kh×kw."""

    x: Layer
    weights: Floats
    bias: Floats
    window: Window

    @property
    def groups(self) -> int:
        return self.x.shape[1] // int(self.weights.shape[1])

    @property
    def is_depthwise(self) -> bool:
        return self.weights.shape[1] == 1 and self.groups > 1

    def derive_shape(self) -> Shape:
        counts = _window_counts(self.x, self.window)
        weights = self.weights.shape
        require_shape(
            weights[2:] == self.window.size
            and self.x.shape[1] % weights[1] == 0
            and weights[0] % self.groups == 0
            and self.bias.shape == weights[:1],
            f"weights {shape_text(weights)} with bias {shape_text(self.bias.shape)} "
            f"do not fit an input of {shape_text(self.x.shape)}",
        )
        return self.x.shape[0], weights[0], *counts

    def compute(self, *inputs: Array) -> Array:
        return windows.convolve(inputs[0], self.weights, self.bias, self.window)


class Pool(Layer):
    """Over N×C×H×W. Taps in the padding are left out, also from a mean's count."""

    x: Layer
    kind: Literal["max", "mean", "sum"]
    window: Window

    def derive_shape(self) -> Shape:
        return *self.x.shape[:2], *_window_counts(self.x, self.window)

    def compute(self, *inputs: Array) -> Array:
        return windows.pool(inputs[0], self.kind, self.window)


class MatMul(Layer):
    """(..., M, K) by (..., K, N). The leading axes are equal, or else `b` has none."""

    a: Layer
    b: Layer

    def derive_shape(self) -> Shape:
        a, b = self.a.shape, self.b.shape
        require_shape(
            min(len(a), len(b)) >= 2 and a[-1] == b[-2] and b[:-2] in ((), a[:-2]),
            f"cannot multiply matrices of {shape_text(a)} and {shape_text(b)}",
        )
        return *a[:-1], b[-1]

    def compute(self, *inputs: Array) -> Array:
        a, b = inputs
        return np.asarray(a @ b.reshape(len(b), *(1,) * (a.ndim - b.ndim), *b.shape[1:]))


class Binary(Layer):
    """Operands have equal rank, and broadcast along their axes of length 1."""

    op: BinaryOp
    a: Layer
    b: Layer

    def derive_shape(self) -> Shape:
        a, b = self.a.shape, self.b.shape
        require_shape(
            len(a) == len(b) and all(m == n or 1 in (m, n) for m, n in zip(a, b, strict=True)),
            f"cannot broadcast {shape_text(a)} with {shape_text(b)}",
        )
        return np.broadcast_shapes(a, b)

    def compute(self, *inputs: Array) -> Array:
        with np.errstate(all="ignore"):
            return BINARY[self.op](*inputs)


class Moments(NamedTuple):
    """Of each channel."""

    mean: Floats
    variance: Floats


class ChannelAffine(Layer):
    """y[:, c] = x[:, c] * scale[c] + offset[c]"""

    x: Layer
    scale: Floats
    offset: Floats
    running: Moments | None = field(default=None, compare=False)
    """What a batch norm saw of `x` in training. It holds as imported; rewrites do not keep it true."""

    def derive_shape(self) -> Shape:
        require_shape(
            self.scale.shape == self.offset.shape == self.x.shape[1:2] != (),
            f"{self.scale.size} scales do not fit the channels of {shape_text(self.x.shape)}",
        )
        return self.x.shape

    def compute(self, *inputs: Array) -> Array:
        per_channel = (-1, *(1,) * (len(self.shape) - 2))
        return np.asarray(inputs[0] * self.scale.reshape(per_channel) + self.offset.reshape(per_channel))


class Curve(Layer):
    """The same function of every element."""

    x: Layer
    function: Expr

    def derive_shape(self) -> Shape:
        return self.x.shape

    def compute(self, *inputs: Array) -> Array:
        return self.function(inputs[0])


class Reduce(Layer):
    """The axes are ascending, and stay with length 1."""

    x: Layer
    kind: Literal["mean", "sum", "min", "max"]
    axes: tuple[int, ...]

    def derive_shape(self) -> Shape:
        require_axes(self.x, *self.axes)
        return tuple(1 if axis in self.axes else length for axis, length in enumerate(self.x.shape))

    def compute(self, *inputs: Array) -> Array:
        return np.asarray(getattr(np, self.kind)(inputs[0], tuple(a + 1 for a in self.axes), keepdims=True))


class Softmax(Layer):
    x: Layer
    axis: int

    def derive_shape(self) -> Shape:
        require_axes(self.x, self.axis)
        return self.x.shape

    def compute(self, *inputs: Array) -> Array:
        powers = np.exp(inputs[0] - inputs[0].max(self.axis + 1, keepdims=True))
        return np.asarray(powers / powers.sum(self.axis + 1, keepdims=True))


class Bilinear(Layer):
    """Resizes N×C×H×W on the v4 runtime's grids: from the top left corner, or from corner to corner."""

    x: Layer
    dims: Pair
    align_corners: bool

    def derive_shape(self) -> Shape:
        require_maps(self.x)
        return *self.x.shape[:2], *self.dims

    def compute(self, *inputs: Array) -> Array:
        y = inputs[0]
        for axis, count in zip((-2, -1), self.dims, strict=True):
            length = y.shape[axis]
            step = (length - 1) / (count - 1) if self.align_corners and count > 1 else length / count
            fraction, whole = np.modf(np.arange(count) * step)
            near = whole.astype(int)
            weight = fraction.astype(y.dtype).reshape(-1, *(1,) * (-1 - axis))
            y = y.take(near, axis) * (1 - weight) + y.take(np.minimum(near + 1, length - 1), axis) * weight
        return y


class Clipping(IntEnum):
    """What a range may be cutting off, and so whether a rewrite may drop it."""

    OUTLIERS = 0
    """Only what calibration never saw."""
    OUTLIERS_OR_AS_RELU = 1
    """Some converters drop a ReLU, and leave its work to the range."""
    ANYTHING = 2


class KnownRange(Layer):
    """Clamps to a range on which the model already keeps this tensor in 8 bits, for all or each channel."""

    x: Layer
    low: Floats
    high: Floats
    clips: Clipping = Clipping.ANYTHING

    def derive_shape(self) -> Shape:
        return self.x.shape

    def compute(self, *inputs: Array) -> Array:
        per_channel = (-1, *(1,) * (len(self.shape) - 2))
        return np.clip(inputs[0], self.low.reshape(per_channel), self.high.reshape(per_channel))


def require_axes(x: Layer, *axes: int) -> None:
    for axis in axes:
        require_shape(0 <= axis < len(x.shape), f"{shape_text(x.shape)} has no axis {axis}")


def require_maps(x: Layer) -> None:
    require_shape(len(x.shape) == 4, f"expected maps of NxCxHxW, not {shape_text(x.shape)}")


def _window_counts(x: Layer, window: Window) -> Pair:
    require_maps(x)
    counts = window.counts(*x.shape[2:])
    require_shape(min(counts) > 0, f"a window of {window} does not fit a map of {shape_text(x.shape[2:])}")
    return counts
