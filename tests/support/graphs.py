"""Small graphs of IR layers with seeded weights, and comparisons of their values."""

import numpy as np

from kpuc.toolchain.ir.graph import Graph, evaluate, upstream
from kpuc.toolchain.ir.layers import Binary, ChannelAffine, Constant, Conv, Input, Pool
from kpuc.toolchain.ir.moves import Transpose
from kpuc.toolchain.ir.windows import Window
from kpuc.toolchain.lowering.quotes import Quotes
from kpuc.toolchain.passes import simplify
from kpuc.toolchain.rewrites.driver import rewrite
from kpuc.toolchain.target import Target


class Maker:
    """Builds layers whose weights are all different."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)

    def normal(self, *shape):
        return self.rng.normal(size=shape).astype(np.float32)

    def constant(self, *shape):
        return Constant(value=self.normal(*shape))

    def conv(self, x, channels, size=1, *, groups=1, padded=True, stride=1):
        weights = self.normal(channels, x.shape[1] // groups, size, size)
        weights /= np.float32(np.sqrt(weights[0].size))
        return Conv(x=x, weights=weights, bias=self.normal(channels), window=square(size, stride, padded))

    def affine(self, x, *, positive=False, offset=True):
        scale = self.normal(x.shape[1])
        return ChannelAffine(
            x=x, scale=abs(scale) if positive else scale, offset=self.normal(x.shape[1]) * offset
        )


QUOTES = {quantized: Quotes(Target(version=4, quantized=quantized)) for quantized in (False, True)}


def square(size, stride=1, padded=True):
    pads = (size // 2 * padded,) * 2
    return Window(size=(size, size), strides=(stride, stride), pads=(pads, pads))


def source(*dims, name="x"):
    return Input(name=name, dims=dims)


def scalar(value, like):
    return Constant(value=np.full((1,) * len(like.shape), value, np.float32))


def add(a, b):
    return Binary(op="add", a=a, b=b)


def mul(a, b):
    return Binary(op="mul", a=a, b=b)


def halved(x, kind="max"):
    return Pool(x=x, kind=kind, window=square(2, 2, padded=False))


def channels_last(x):
    return Transpose(x=x, order=(0, 2, 3, 1))


def channels_first(x):
    return Transpose(x=x, order=(0, 3, 1, 2))


def graph_of(*outputs):
    inputs = tuple(layer for layer in upstream(outputs) if isinstance(layer, Input))
    return Graph(inputs=inputs, outputs=outputs, output_names=tuple(f"y{n}" for n in range(len(outputs))))


def kinds(graph):
    """The layers in order, without inputs and constants: "Conv Curve"."""
    return " ".join(type(layer).__name__ for layer in graph.layers if not isinstance(layer, Input | Constant))


def assert_same_values(before, after, *, samples=2, scale=1.0):
    rng = np.random.default_rng(1)
    inputs = [(rng.normal(size=(samples, *x.shape)) * scale).astype(np.float32) for x in before.inputs]
    assert after.inputs == before.inputs
    assert after.output_names == before.output_names
    for expected, found in zip(evaluate(before, inputs), evaluate(after, inputs), strict=True):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * np.abs(expected).max(initial=0.1))


def rewritten(rules, *outputs):
    """The graph after these rules, which must keep its values."""
    graph = graph_of(*outputs)
    result = rewrite(graph, rules)
    assert_same_values(graph, result)
    return result


def simplified(*outputs, quantized=True):
    """The graph after the whole of `simplify`, which must keep its values."""
    graph = graph_of(*outputs)
    result = simplify(graph, QUOTES[quantized].target)
    assert_same_values(graph, result)
    return result


def layers_of(graph, kind):
    return [layer for layer in graph.layers if isinstance(layer, kind)]
