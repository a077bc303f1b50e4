"""Random single layers of the IR, on inputs and constants."""

import math

import numpy as np

from kpuc.toolchain.ir.expression import BINARY, RELU, SIGMOID, X, apply
from kpuc.toolchain.ir.layers import (
    Bilinear,
    Binary,
    ChannelAffine,
    Constant,
    Conv,
    Curve,
    Input,
    KnownRange,
    MatMul,
    Pool,
    Reduce,
    Softmax,
)
from kpuc.toolchain.ir.moves import Concat, Gather, Nearest, Pad, Reshape, Slice, Transpose, with_length
from kpuc.toolchain.ir.windows import Window

CURVES = (
    X,
    RELU,
    SIGMOID,
    X * SIGMOID,
    -X,
    X * 3 - 1,
    2 / (apply("square", X) + 1),
    apply("abs", X),
    apply("min", RELU, 0.5),
    apply("max", X, X * 0.1),
    apply("floor", apply("sin", X) * 2.5),
)


class Primitives:
    """Each public method makes one kind of layer."""

    def __init__(self, seed):
        self._rng = np.random.default_rng(seed)

    def reshape(self):
        x = self._input(self._shape(least_rank=0))
        return Reshape(x=x, dims=x.shape[::-1])

    def transpose(self):
        x = self._input(self._shape(least_rank=0))
        return Transpose(x=x, order=tuple(self._rng.permutation(len(x.shape)).tolist()))

    def concat(self):
        shape = self._shape()
        axis = self._number(0, len(shape) - 1)
        parts = [self._input(shape)]
        parts += [self._operand(with_length(shape, axis, self._number(1, 3))) for _ in range(2)]
        return Concat(parts=tuple(self._pick(parts) for _ in range(3)) + tuple(parts[:1]), axis=axis)

    def slice(self):
        x = self._input(self._pick([self._shape(), self._shape(), (1, 6, 4, 4)]))
        return Slice(x=x, ranges=tuple(map(self._range, x.shape)))

    def gather(self):
        x = self._input(self._shape())
        axis = self._number(0, len(x.shape) - 1)
        length = x.shape[axis]
        choices = self._rng.integers(0, length, 4), np.arange(length).repeat(2), np.array(self._range(length))
        return Gather(x=x, axis=axis, indices=self._pick(choices))

    def pad(self):
        x = self._input(self._shape())
        pads = tuple(self._pick([(0, 0), (0, 0), (0, 1), (2, 1)]) for _ in x.shape)
        return Pad(x=x, pads=pads, value=self._pick([0.0, 3.0]))

    def nearest(self):
        x = self._maps()
        return Nearest(x=x, dims=tuple(self._pick([n, 2 * n, 3 * n, 5]) for n in x.shape[2:]))

    def max_pool(self):
        x = self._maps()
        return Pool(x=x, kind="max", window=self._window(x))

    def sum_pool(self):
        x = self._maps()
        return Pool(x=x, kind=self._pick(["mean", "sum"]), window=self._window(x))

    def conv(self):
        x = self._maps()
        window, groups = self._window(x), self._pick([1, 1, x.shape[1]])
        weights = self._values(2 * groups, x.shape[1] // groups, *window.size)
        return Conv(x=x, weights=weights, bias=self._values(2 * groups), window=window)

    def bilinear(self):
        dims = self._number(1, 9), self._number(1, 9)
        return Bilinear(x=self._maps(), dims=dims, align_corners=self._pick([False, True]))

    def matmul(self):
        a = self._operand(self._shape(least_rank=2))
        batch = self._pick([(), a.shape[:-2]])
        return MatMul(a=a, b=self._operand((*batch, a.shape[-1], self._number(1, 3))))

    def binary(self):
        shape = self._shape(least_rank=0)
        spread = [tuple(self._pick([n, n, 1]) for n in shape) for _ in range(2)]
        a, b = (self._operand(self._pick([shape, shape, each, (1,) * len(shape)])) for each in spread)
        return Binary(op=self._pick([*BINARY, "add", "mul"]), a=a, b=b)

    def affine(self):
        x = self._input(self._shape(least_rank=2))
        scale = self._pick([self._values(x.shape[1]), np.ones(x.shape[1], np.float32)])
        return ChannelAffine(x=x, scale=scale, offset=self._values(x.shape[1]))

    def known_range(self):
        x = self._input(self._shape(least_rank=2))
        low = self._values(self._pick([1, x.shape[1]]))
        return KnownRange(x=x, low=low, high=low + 1)

    def curve(self):
        return Curve(x=self._input(self._shape(least_rank=0)), function=self._pick(CURVES))

    def reduce(self):
        x = self._input(self._shape())
        axes = tuple(axis for axis in range(len(x.shape)) if self._number(0, 1))
        return Reduce(x=x, kind=self._pick(["mean", "mean", "sum", "min", "max"]), axes=axes or (0,))

    def softmax(self):
        x = self._input(self._pick([self._shape(), (1, 7)]))
        return Softmax(x=x, axis=self._number(0, len(x.shape) - 1))

    def _number(self, least, most):
        return int(self._rng.integers(least, most + 1))

    def _pick(self, choices):
        return choices[self._number(0, len(choices) - 1)]

    def _values(self, *shape):
        return np.asarray(self._rng.normal(size=shape), np.float32)

    def _shape(self, least_rank=1):
        while True:
            shape = tuple(self._pick([1, 2, 2, 3, 5, 12]) for _ in range(self._number(least_rank, 6)))
            if math.prod(shape) <= 300:
                return shape

    def _input(self, shape):
        return Input(name="x", dims=shape)

    def _operand(self, shape):
        return self._input(shape) if self._number(0, 2) else Constant(value=self._values(*shape))

    def _maps(self):
        return self._input((self._number(1, 2), self._number(1, 3), self._number(3, 7), self._number(3, 7)))

    def _range(self, length):
        start = self._number(0, length - 1)
        cuts = (
            range(start, start + 1),
            range(start, length),
            range(start % 2, length, 2),
            range(start, -1, -1),
        )
        return self._pick([range(length), range(length), *cuts])

    def _window(self, x):
        if not self._number(0, 3):
            return Window(size=x.shape[2:])
        if not self._number(0, 3):
            return Window(size=(2, 2), dilations=(2, 1))
        pads = tuple((self._number(0, 1), self._number(0, 1)) for _ in range(2))
        return Window(size=(3, 2), strides=(self._number(1, 2), self._number(1, 2)), pads=pads)


KINDS = tuple(name for name in vars(Primitives) if not name.startswith("_"))
CODED_KINDS = KINDS[: KINDS.index("max_pool") + 1]
