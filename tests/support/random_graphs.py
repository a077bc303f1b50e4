"""Random graphs of IR layers, dense in the patterns that rewrites look for."""

import math
from dataclasses import replace

import numpy as np

from kpuc.toolchain.ir.expression import RELU, SIGMOID, X, apply
from kpuc.toolchain.ir.layer import ShapeError
from kpuc.toolchain.ir.layers import (
    Bilinear,
    Binary,
    Constant,
    Curve,
    KnownRange,
    MatMul,
    Pool,
    Reduce,
    Softmax,
)
from kpuc.toolchain.ir.moves import Concat, Gather, Nearest, Pad, Reshape, Transpose, slice_axis
from tests.support.graphs import Maker, channels_first, channels_last, graph_of, source, square

CURVES = (
    RELU,
    SIGMOID,
    X * 0.5 + 1,
    -X,
    X * 2,
    apply("min", X, 1),
    apply("abs", X),
    apply("sin", X),
    1 - RELU,
)
MOST_ELEMENTS = 5000


def random_graph(seed, length=14):
    grower = _Grower(seed)
    while len(grower.layers) < length:
        grower.grow()
    return graph_of(grower.layers[-1], *(grower.choose(grower.layers) for _ in range(grower.below(3))))


class _Grower(Maker):
    def __init__(self, seed):
        super().__init__(seed)
        self.layers = [source(1, *self.choose([(4, 4, 4), (6, 4, 2), (2, 6, 6), (1, 4, 6), (8, 1, 1)]))]
        self.steps = [getattr(self, name) for name in sorted(dir(self)) if name.startswith("step_")]
        # Each graph favours a few kinds, so that they meet more often.
        self.steps += 4 * [self.step_conv, *(self.choose(self.steps) for _ in range(4))]

    def below(self, count):
        return int(self.rng.integers(count))

    def choose(self, options):
        return options[self.below(len(options))]

    def grow(self):
        x = self.layers[-1] if self.below(5) else self.choose(self.layers)
        try:
            layer = self.choose(self.steps)(x)
        except ShapeError:
            return
        if 0 < layer.size <= MOST_ELEMENTS:
            self.layers.append(layer)

    def step_conv(self, x):
        groups = self.choose([1, 1, 1, x.shape[1], math.gcd(2, x.shape[1])])
        channels = groups * self.choose([1, 2] if groups > 1 else [2, 4, 6])
        size, padded, stride = self.choose([1, 1, 3]), self.below(2), self.choose([1, 1, 1, 2])
        conv = self.conv(x, channels, size, groups=groups, padded=padded, stride=stride)
        if self.below(2):
            return conv
        rows, columns = (self.rng.random(length) < 0.6 for length in conv.weights.shape[:2])
        bias = conv.bias * (self.rng.random(channels) < 0.5)
        return replace(conv, weights=conv.weights * np.outer(rows, columns)[:, :, None, None], bias=bias)

    def step_curve(self, x):
        return Curve(x=x, function=self.choose(CURVES))

    def step_affine(self, x):
        return self.affine(x, positive=self.below(2), offset=self.below(2))

    def step_known_range(self, x):
        count = self.choose([1, x.shape[1]])
        return KnownRange(x=x, low=-abs(self.normal(count)), high=abs(self.normal(count)))

    def step_constant_arithmetic(self, x):
        value = self.normal(*(self.choose([1, 1, length]) for length in x.shape))
        if not self.below(5):
            return Binary(op="div", a=x, b=Constant(value=abs(value) + 1))
        a, b = (x, Constant(value=value))[:: self.choose([1, -1])]
        return Binary(op=self.choose(["add", "sub", "mul", "max"]), a=a, b=b)

    def step_arithmetic(self, x):
        others = [layer for layer in self.layers if layer.shape == x.shape] if self.below(3) else self.layers
        return Binary(op=self.choose(["add", "add", "sub", "mul", "min"]), a=x, b=self.choose(others))

    def step_two_branches(self, x):
        step = self.choose([self.step_conv, self.step_curve, self.step_pick, channels_last])
        a, b = step(x), step(self.step_affine(x) if self.below(2) else x)
        return Binary(op="add", a=a, b=b) if self.below(2) else Concat(parts=(a, b), axis=self.axis(a))

    def step_pool(self, x):
        window = square(self.choose([2, 3, 4, 5]), self.choose([1, 1, 2]), self.below(2))
        return Pool(x=x, kind=self.choose(["max", "max", "mean", "sum"]), window=window)

    def step_reduce(self, x):
        axes = tuple(sorted({self.axis(x), self.axis(x)}))
        return Reduce(x=x, kind=self.choose(["mean", "sum", "sum", "max", "min"]), axes=axes)

    def step_softmax(self, x):
        return Softmax(x=x, axis=self.axis(x))

    def step_matmul(self, x):
        if self.below(4):
            return MatMul(a=x, b=self.constant(x.shape[-1], self.choose([2, 5, 32])))
        return MatMul(a=self.constant(*x.shape[:-2], 3, x.shape[-2]), b=x)

    def step_reshape(self, x):
        dims, left = [], x.size
        for _ in range(self.below(4)):
            dims.append(self.choose([n for n in range(1, 13) if left % n == 0]))
            left //= dims[-1]
        return Reshape(x=x, dims=(1, left, *dims))

    def step_line(self, x):
        length = math.prod(x.shape[2:])
        return Reshape(
            x=x, dims=(*x.shape[:2], *self.choose([(length,), (length,), (1, length), (length, 1)]))
        )

    def step_transpose(self, x):
        return Transpose(x=x, order=tuple(map(int, self.rng.permutation(len(x.shape)))))

    def step_layout(self, x):
        return self.choose([channels_first, channels_last])(x)

    def step_concat(self, x):
        other = self.choose([layer for layer in self.layers if layer.shape[2:] == x.shape[2:]])
        return Concat(parts=(x, other), axis=self.choose([1, self.axis(x)]))

    def step_pick(self, x):
        axis = self.choose([1, self.axis(x)])
        length = x.shape[axis]
        if self.below(2):
            ends = self.below(length), self.below(length + 1)
            return slice_axis(x, axis, range(*ends, self.choose([1, 1, 2, -1])))
        return Gather(x=x, axis=axis, indices=self.rng.choice(length, length, replace=not self.below(3)))

    def step_pad(self, x):
        first = self.choose([1, 2, 2])
        pads = tuple((self.below(2), self.below(2)) if n >= first else (0, 0) for n in range(len(x.shape)))
        return Pad(x=x, pads=pads, value=self.choose([0.0, 0.0, -1.0]))

    def step_resize(self, x):
        dims = tuple(2 * length for length in x.shape[-2:])
        return Nearest(x=x, dims=dims) if self.below(2) else Bilinear(x=x, dims=dims, align_corners=True)

    def axis(self, x):
        return self.below(len(x.shape))
