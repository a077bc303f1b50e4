"""Placement, and the traps of the runtimes. tests/toolchain/cpu runs each kind of CPU layer."""

import numpy as np
import pytest

from kpuc.allocator.memory_map import plan_memory
from kpuc.emitters.kmodel.file import read_kmodel
from kpuc.quantize.grid import Grid
from kpuc.toolchain.cpu.forms import viewed
from kpuc.toolchain.cpu.select import lower_on_cpu
from kpuc.toolchain.firmwares import MAIXPY
from kpuc.toolchain.ir.expression import RELU, SIGMOID
from kpuc.toolchain.ir.graph import evaluate
from kpuc.toolchain.ir.layers import Binary, Constant, Curve, Input, Reduce, Softmax
from kpuc.toolchain.ir.moves import Concat, slice_axis
from kpuc.toolchain.program.cpu_steps import Clamp, Dense, L2Normalize
from kpuc.toolchain.program.crossings import CodedInput, Dequantize, Download, Quantize
from kpuc.toolchain.program.kpu_steps import Block, KpuCopy, Stack, Upload, View
from kpuc.toolchain.program.program import CpuReason, Inexpressible, Program
from kpuc.toolchain.target import Target
from tests.support.cpu_programs import emitted, finished, program_of, run_program, v3_operands

V3, V4 = Target(version=3), Target(version=4)
X = Input(name="x", dims=(1, 6))
VALUES = np.arange(-3, 3, dtype=np.float32).reshape(1, 1, 6)
PICTURE = CodedInput(name="x", dims=(1, 4, 5, 5))
UPLOADED = Upload(x=PICTURE, dims=(4, 5, 5))


def dense(x, seed=0, **labels):
    weights = np.random.default_rng(seed).normal(size=(6, x.size)).astype(np.float32)
    return Dense(x=x, weights=weights, bias=np.ones(6, np.float32), **labels)


def copy_of(x, channels=4):
    return KpuCopy(x=x, depthwise=False, picks=np.arange(channels) % x.shape[0])


def layer_names(program, grids=None, values=VALUES):
    """Also checks that the file gives the program's values."""
    for found, expected in zip(
        run_program(program, [values], grids), evaluate(program, [values]), strict=True
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)
    return [layer.NAME.lower() for layer in read_kmodel(emitted(program, grids).data).layers]


@pytest.mark.parametrize("target", [V3, V4])
def test_a_concat_copies_only_what_already_lies_in_another(target):
    a, b, c = (dense(X, seed) for seed in range(3))
    nested = Concat(parts=(Concat(parts=(a, b), axis=1), c), axis=1)
    assert "concat" not in layer_names(program_of([X], [nested, b], target))
    assert layer_names(program_of([X], [nested, Concat(parts=(c, a), axis=1)], target)).count("concat") == 1


def test_a_copy_made_for_one_concat_is_not_moved_into_another():
    a = dense(X)
    twice = Concat(parts=(a, a), axis=1)
    again = Concat(parts=(twice, slice_axis(twice, 1, range(6, 12))), axis=1)
    assert layer_names(program_of([X], [again], V4)).count("concat") == 2


def test_outputs_that_are_inputs_constants_or_repeats():
    constant, y = Constant(value=np.float32([1, 2])), dense(X)
    assert layer_names(program_of([X], [X], V4)) == ["concat"]
    assert sorted(layer_names(program_of([X], [y, constant, X, y], V4))) == ["concat", "matmul"]


def test_a_clamp_joins_the_node_before_unless_that_has_other_readers():
    y = dense(X)
    clamp = Clamp(x=y, function=RELU)
    assert layer_names(program_of([X], [clamp], V4)) == ["matmul"]
    assert layer_names(program_of([X], [clamp, y], V4)) == ["matmul", "binary"]


def test_equal_constants_are_stored_once():
    y = X
    for _ in range(30):
        y = dense(y)
    program = program_of([X], [y], V4)
    data = emitted(program).data
    assert len(read_kmodel(data).constants) == 6 * 6 * 4
    assert plan_memory(program).file_bytes == pytest.approx(len(data), rel=0.01)


@pytest.mark.parametrize(
    ("target", "run", "expected"),
    [(V3, 2, ["channelwise_dequantize"]), (V4, 200, ["dequantize"] * 2), (V4, 2, ["dequantize", "conv2d"])],
)
def test_runs_with_equal_grids_share_a_layer(target, run, expected):
    x, (values,) = v3_operands((1, 3 * run))
    codes = Quantize(x=values, runs=3)
    floats = Dequantize(x=codes, runs=3)
    grid = Grid(np.array([0.5, 0.5, 0.25]), np.array([10.0, 10, 12]))
    names = layer_names(
        program_of([x], [floats], target), {codes: grid, floats: grid}, np.tile(VALUES, run // 2)
    )
    assert names[1:] == ["quantize", "quantize", *expected]


def test_v3_works_in_place_where_v4_may_not():
    y = dense(X)
    total = Curve(x=Binary(op="add", a=y, b=y), function=SIGMOID)
    v3, v4 = (plan_memory(program_of([X], [total], target)).addresses for target in (V3, V4))
    assert v3[total] == v3[y]
    assert v4[total] != v4[total.x] != v4[y]
    assert layer_names(program_of([X], [L2Normalize(x=total)], V3))[1:] == [
        "add",
        "logistic",
        "l2_normalization",
    ]


@pytest.mark.parametrize("source", ["dense", "codes", "sum"])
def test_v3_softmax_of_logits_far_below_zero(source):
    low = Dense(x=X, weights=np.eye(6, dtype=np.float32), bias=np.full(6, -200, np.float32))
    logits = {"dense": low, "codes": Dequantize(x=Quantize(x=low)), "sum": Binary(op="add", a=low, b=low)}
    program = program_of([X], [lower_on_cpu(Softmax(x=logits[source], axis=1), V3, coded=False)], V3)
    (found,) = run_program(
        program, [VALUES], dict.fromkeys(program.layers, Grid(np.ones(1), np.full(1, 300.0)))
    )
    np.testing.assert_allclose(
        found, evaluate(program_of([X], [Softmax(x=logits[source], axis=1)], V3), [VALUES])[0], atol=1e-6
    )


def test_v3_refuses_what_its_runtime_cannot_start_or_finish():
    deep = dense(X)
    for _ in range(16):
        deep = Curve(x=deep, function=SIGMOID)
    other = Input(name="z", dims=(1, 6))
    for inputs, output, words in (
        ([X], Curve(x=X, function=SIGMOID), "start with a dense layer"),
        ([X], Constant(value=np.ones(1)), "constant"),
        ([X, other], Binary(op="add", a=dense(X), b=other), "one input"),
        ([PICTURE], Dequantize(x=PICTURE), "start with a convolution"),
    ):
        with pytest.raises(Inexpressible, match=words):
            finished(program_of(inputs, [output], V3))
    assert plan_memory(finished(program_of([X], [deep], V3))).overflows_stack is deep


def test_v3_spreads_cpu_layers_between_convolutions():
    layers = [copy_of(UPLOADED)]
    for _ in range(19):
        layers.append(copy_of(layers[-1]))
    last = Dequantize(x=Download(x=layers[-1]))
    # Small results are cheapest to convert at the very end, all in a row.
    outputs = [last, *(Dequantize(x=slice_axis(Download(x=layer), 0, range(1))) for layer in layers[:-1])]
    jobs = plan_memory(program_of([PICTURE], outputs, V3)).jobs
    assert "c" * 17 not in "".join("k" if isinstance(job.step, KpuCopy) else "c" for job in jobs)


@pytest.mark.parametrize(("target", "channels", "copies"), [(V3, 3, 2), (V3, 8, 0), (V4, 3, 0)])
def test_a_download_that_overruns_is_not_placed_before_another(target, channels, copies):
    parts = tuple(Download(x=copy_of(UPLOADED, channels)) for _ in range(2))
    jobs = plan_memory(program_of([PICTURE], [Dequantize(x=Concat(parts=parts, axis=0))], target)).jobs
    assert sum(len(job.copied) for job in jobs) == copies


def test_views_and_stacks_are_addresses():
    a, b = copy_of(UPLOADED), copy_of(UPLOADED)
    whole = range(4), range(5)
    stack = Stack(parts=(a, b), blocks=(Block(*whole), Block(*whole, to_channel=4)), dims=(8, 5, 5))
    a_row_later = View(parts=(stack,), blocks=(Block(range(4, 8), range(1, 5)),), dims=(4, 5, 5))
    reader = copy_of(a_row_later)
    memory = plan_memory(program_of([PICTURE], [Dequantize(x=Download(x=reader))], V3))
    at = memory.addresses
    assert at[a_row_later] == at[b] + 1
    # The stray last row is reserved, and the part that nothing reads is never computed.
    assert not at[a_row_later] - 5 < at[reader] < at[a_row_later] + 5 <= 32768
    assert [job.step for job in memory.jobs][:2] == [b, reader]
    at = plan_memory(program_of([PICTURE], [Dequantize(x=Download(x=copy_of(stack)))], V3)).addresses
    assert (at[a], at[b]) == (at[stack], at[stack] + 5)


def test_parts_that_are_only_read_apart_are_not_tied():
    joined = Concat(parts=tuple(Download(x=copy_of(UPLOADED, 8)) for _ in range(2)), axis=0)
    halves = [Dequantize(x=slice_axis(joined, 0, range(start, start + 8))) for start in (0, 8)]
    memory = plan_memory(
        program_of([PICTURE], [Reduce(x=viewed(x, (8, 25)), kind="mean", axes=(1,)) for x in halves], V3)
    )
    assert memory.main_bytes == memory.main_bound_bytes == 200 + 800 + 32


def test_too_much_for_kpu_ram_is_reported_and_not_raised():
    x = CodedInput(name="x", dims=(1, 20, 256, 256))
    layer = copy_of(Upload(x=x, dims=x.shape[1:]), 20)
    memory = plan_memory(program_of([x], [Dequantize(x=Download(x=layer))], V4))
    assert (memory.kpu_lines, memory.fits_kpu_ram) == (40960, False)


def test_temporary_copies_depend_on_the_firmware():
    targets = V3, V4, Target(version=3, firmware=MAIXPY)
    sizes = [plan_memory(program_of([X], [dense(X)], target)).temporary_bytes for target in targets]
    assert sizes == [4 * 6 * 7, 0, 0]


def test_notes_tell_origin_reason_and_tensor():
    clamp = Clamp(x=dense(X, origin=("gemm",), tensor="sums"), function=RELU, origin=("relu",), tensor="y")
    reasons = {"gemm": CpuReason("it is small", "Leave it.")}
    program = Program(inputs=(X,), outputs=(clamp,), output_names=("y",), target=V4, cpu_reasons=reasons)
    (note,) = emitted(program).layers
    assert (note.origin, note.reason, note.advice, note.tensor) == (
        ("gemm", "relu"),
        "it is small",
        "Leave it.",
        "y",
    )
