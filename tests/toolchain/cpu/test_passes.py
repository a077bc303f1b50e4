import numpy as np
import pytest

from kpuc.allocator.memory_map import plan_memory
from kpuc.quantize.grid import Grid
from kpuc.toolchain.cpu.select import lower_on_cpu
from kpuc.toolchain.ir.expression import SIGMOID, X, apply
from kpuc.toolchain.ir.graph import Graph, evaluate
from kpuc.toolchain.ir.layers import Binary, Curve, Input, Reduce
from kpuc.toolchain.ir.moves import Nearest, Reshape
from kpuc.toolchain.program.cpu_steps import Dense, L2Normalize
from kpuc.toolchain.program.crossings import Dequantize, Quantize
from kpuc.toolchain.rewrites.chunks import in_chunks
from kpuc.toolchain.rewrites.l2 import with_l2_layers
from kpuc.toolchain.target import Target
from tests.support.cpu_programs import program_of, run_program


def averaging(version, *, sigmoids=0, keep_floats=False):
    target, x = Target(version=version), Input(name="x", dims=(1, 16))
    copy = Dense(x=x, weights=np.eye(16, dtype=np.float32), bias=np.zeros(16, np.float32))
    codes = Nearest(x=Reshape(x=Quantize(x=copy), dims=(1, 16, 1, 1)), dims=(16, 16))
    floats = Dequantize(x=codes, runs=16)
    y = lower_on_cpu(Reduce(x=floats, kind="mean", axes=(2, 3)), target, coded=False)
    for _ in range(sigmoids):
        y = Curve(x=y, function=SIGMOID)
    return program_of([x], [y, floats] if keep_floats else [y], target)


@pytest.mark.parametrize("version", [3, 4])
def test_chunks_halve_the_memory_of_an_average(version):
    whole = averaging(version)
    chunked = in_chunks(whole)
    assert plan_memory(chunked).main_bytes < plan_memory(whole).main_bytes / 2
    values = np.arange(16, dtype=np.float32).reshape(1, 1, 16)
    (found,) = run_program(chunked, [values], dict.fromkeys(chunked.layers, Grid(np.ones(1), np.zeros(1))))
    np.testing.assert_allclose(found.ravel(), values.ravel(), rtol=1e-6)


@pytest.mark.parametrize("program", [averaging(3, sigmoids=11), averaging(4, keep_floats=True)])
def test_no_chunks_on_a_full_stack_or_of_floats_that_others_read(program):
    assert in_chunks(program).outputs == program.outputs


@pytest.mark.parametrize(
    ("op", "of_sum", "axes", "found"),
    [
        ("div", apply("max", 1 / apply("rsqrt", X), 1e-12), (0, 1), True),
        ("mul", apply("rsqrt", apply("max", X, 1e-12)), (0, 1), True),
        ("mul", apply("rsqrt", X + 0.01), (0, 1), False),
        ("div", apply("rsqrt", X), (0, 1), False),
        ("mul", apply("rsqrt", X), (1,), False),
    ],
)
def test_only_the_division_of_one_vector_by_its_length_is_an_l2_layer(op, of_sum, axes, found):
    x = Input(name="x", dims=(2, 8))
    total = Reduce(x=Curve(x=x, function=apply("square", X)), kind="sum", axes=axes)
    graph = Graph(
        inputs=(x,), outputs=(Binary(op=op, a=x, b=Curve(x=total, function=of_sum)),), output_names=("y",)
    )
    fused, values = with_l2_layers(graph), [np.random.default_rng(0).normal(size=(3, 2, 8))]
    assert isinstance(fused.outputs[0], L2Normalize) == found
    np.testing.assert_allclose(evaluate(fused, values), evaluate(graph, values))
