"""CPU time of whole builds of long chains, which should grow in proportion to their length.

python -m benchmarks.chains [NODES...]
"""

import sys
import time
from collections.abc import Callable
from itertools import product

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

import kpuc
from benchmarks.accuracy import print_row
from kpuc.toolchain.ir.arrays import Array

_LENGTHS = (1250, 2500, 5000)
_CHANNELS = 4
_SHAPE = (1, _CHANNELS, 8, 8)
_SAMPLES = 8

Link = Callable[[int, np.random.Generator], tuple[str, list[Array]]]
"""The operator at a position of the chain, and its constant operands."""


def convolution(position: int, rng: np.random.Generator) -> tuple[str, list[Array]]:
    """Nearly the identity, so that values neither die out nor overflow."""
    if position % 2:
        return "Relu", []
    weights = np.eye(_CHANNELS) + rng.normal(0, 0.005, (_CHANNELS, _CHANNELS))
    return "Conv", [weights[:, :, None, None]]


def pointwise(position: int, rng: np.random.Generator) -> tuple[str, list[Array]]:
    operator = ("Mul", "Tanh", "Add", "LeakyRelu", "Sub", "Abs")[position % 6]
    if position % 2:
        return operator, []
    low, high = (1.0, 2.0) if operator == "Mul" else (0.0, 0.5)
    return operator, [rng.uniform(low, high, (_CHANNELS, 1, 1))]


def chain(link: Link, length: int) -> ModelProto:
    rng, nodes, constants = np.random.default_rng(0), [], []
    for position in range(length):
        operator, operands = link(position, rng)
        named = [numpy_helper.from_array(x.astype(np.float32), f"c{position}") for x in operands]
        nodes.append(
            helper.make_node(operator, [f"x{position}", *(x.name for x in named)], [f"x{position + 1}"])
        )
        constants += named
    first, last = (helper.make_tensor_value_info(f"x{at}", TensorProto.FLOAT, _SHAPE) for at in (0, length))
    graph = helper.make_graph(nodes, "chain", [first], [last], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)])


def build(model: ModelProto, *, quantized: bool) -> kpuc.Model:
    samples = np.random.default_rng(0).random((_SAMPLES, *_SHAPE[1:]), np.float32)
    return kpuc.build(model, samples if quantized else None, float=not quantized, ram="unlimited")


def build_seconds(model: ModelProto, *, quantized: bool) -> float:
    started = time.process_time()
    build(model, quantized=quantized)
    return time.process_time() - started


def main(lengths: list[int]) -> None:
    print_row(["Chain", "Build", *(f"{length:,} nodes, s" for length in lengths), "Growth per node"])
    print_row(["---"] * (len(lengths) + 3))
    build(chain(convolution, 2), quantized=True)  # Importing the compiler is not counted.
    for link, quantized in product((convolution, pointwise), (True, False)):
        times = [build_seconds(chain(link, length), quantized=quantized) for length in lengths]
        growth = (times[-1] / lengths[-1]) / (times[0] / lengths[0])
        kind = "quantized" if quantized else "`--float`"
        print_row([link.__name__, kind, *(f"{each:.1f}" for each in times), f"{growth:.2f}"])


if __name__ == "__main__":
    main([int(length) for length in sys.argv[1:] or _LENGTHS])
