"""Which form is chosen, and the cases at the edges."""

import numpy as np
import pytest

from kpuc.toolchain.cpu.select import lower_on_cpu
from kpuc.toolchain.ir.expression import RELU, X, apply
from kpuc.toolchain.ir.graph import upstream
from kpuc.toolchain.ir.layers import Binary, Constant, Conv, Curve, Input, MatMul, Reduce, Softmax
from kpuc.toolchain.ir.moves import Concat, Gather, Nearest, Pad, Reshape, Slice, Transpose, slice_axis
from kpuc.toolchain.ir.windows import Window
from kpuc.toolchain.pricing.work import step_work
from kpuc.toolchain.program.cpu_steps import Dense
from kpuc.toolchain.program.program import Inexpressible
from kpuc.toolchain.target import Target
from tests.support.cpu_programs import program_of, run_program

V3, V4, FLOAT = Target(version=3), Target(version=4), Target(version=4, quantized=False)


def tensor(*dims):
    return Input(name="x", dims=dims)


def kinds(layer, target, *, coded=False):
    steps = upstream([lower_on_cpu(layer, target, coded=coded)])
    return [type(step).__name__ for step in steps if not isinstance(step, Input | Constant | Reshape)]


def run_in_float(layer, *values):
    inputs = [x for x in dict.fromkeys(layer.inputs) if isinstance(x, Input)]
    program = program_of(inputs, [lower_on_cpu(layer, FLOAT, coded=False)], FLOAT)
    return run_program(program, [np.float32(value)[None] for value in values])[0][0]


@pytest.mark.parametrize(
    "move",
    [
        lambda x, **notes: Slice(x=x, ranges=(range(1), range(2), range(1, 3)), **notes),
        lambda x, **notes: Gather(x=x, axis=2, indices=np.array([3, 0, 1]), **notes),
    ],
)
def test_equal_moves_each_keep_their_own_operand_and_names(move):
    values = np.arange(8).reshape(1, 2, 4)
    for name in "ab":
        layer = move(tensor(1, 2, 4), origin=(name,), tensor=name)
        operand, *steps = upstream([lower_on_cpu(layer, FLOAT, coded=False)])
        assert operand is layer.x
        assert {step.origin for step in steps} == {(name,)}
        assert steps[-1].tensor == name
        np.testing.assert_array_equal(run_in_float(layer, values), layer.compute(values[None])[0])


MAPS = tensor(1, 16, 14, 14)
CELL = (range(1), range(64), range(1, 2), range(1, 2))
POINTWISE = Conv(x=tensor(1, 8, 1, 1), weights=np.ones((3, 8, 1, 1)), bias=np.zeros(3), window=Window())


@pytest.mark.parametrize(
    ("layer", "target", "coded", "expected"),
    [
        (Reduce(x=MAPS, kind="mean", axes=(2, 3)), V4, False, ["Dense"]),
        (Reduce(x=MAPS, kind="mean", axes=(2, 3)), V3, False, ["Reduce"]),
        (Binary(op="mul", a=MAPS, b=tensor(1, 16, 1, 1)), V4, False, ["MatMul"]),
        (POINTWISE, V3, False, ["Dense"]),
        (Slice(x=tensor(1, 64, 4, 4), ranges=CELL), V3, True, ["Corners"]),
        (slice_axis(MAPS, 3, range(0, 14, 2)), V3, True, ["Slice"]),
        (slice_axis(MAPS, 2, range(12)), V4, True, ["Runs"]),
        (Transpose(x=MAPS, order=(0, 2, 3, 1)), V3, False, ["Transpose"]),
        (Transpose(x=tensor(1, 2, 8, 14, 14), order=(0, 2, 1, 3, 4)), V4, False, ["Runs"]),
        (Pad(x=MAPS, pads=((0, 0), (0, 0), (0, 1), (0, 0))), V4, True, ["Border"]),
        (Nearest(x=MAPS, dims=(28, 28)), V4, True, ["Nearest", "Concat"]),
        (
            Gather(x=tensor(64, 64, 30), axis=2, indices=np.pad(np.arange(30), 2, "reflect")),
            V4,
            False,
            ["Slice", "Slice", "Concat"],
        ),
        (Softmax(x=MAPS, axis=1), V4, False, ["Transpose", "Softmax", "Transpose"]),
        (Curve(x=MAPS, function=X * 2), V4, False, ["Binary"]),
        (Binary(op="sub", a=tensor(1, 10), b=tensor(1, 10)), V3, False, ["Dense", "Binary"]),
    ],
)
def test_the_cheap_form_is_chosen(layer, target, coded, expected):
    assert kinds(layer, target, coded=coded) == expected


@pytest.mark.parametrize("target", [V3, V4])
def test_aliases_and_joins_of_blocks_are_free(target):
    a, b = (Dense(x=tensor(1, 4), weights=np.ones((6, 4)), bias=np.zeros(6)) for _ in range(2))
    for layer in (slice_axis(MAPS, 1, range(3, 9)), Concat(parts=(a, b), axis=1)):
        assert step_work(lower_on_cpu(layer, target, coded=False), target, coded=False).us == 0


def test_a_move_with_too_many_runs_is_not_traced(monkeypatch):
    layer = Gather(x=tensor(32, 232, 224), axis=2, indices=np.pad(np.arange(224), 4, "reflect"))
    monkeypatch.setattr(Gather, "compute", lambda *_: pytest.fail("it was traced"))
    assert kinds(layer, FLOAT) == ["Slice", "Slice", "Concat"]


def test_a_constant_is_expanded_only_while_memory_is_cheap():
    layer = Binary(op="div", a=tensor(500, 4), b=Constant(value=np.ones((1, 4), np.float32)))
    for price, size in ((1.0, 2000), (1000.0, 4)):
        steps = lower_on_cpu(layer, Target(version=4, quantized=False, us_per_kib=price), coded=False)
        assert [x.size for x in upstream([steps]) if isinstance(x, Constant)] == [size]


def test_conservative_avoids_nodes_that_no_shipped_file_has():
    careful = Target(version=4, conservative=True)
    assert "Softmax" not in kinds(Softmax(x=tensor(1, 10), axis=1), careful)
    assert kinds(slice_axis(tensor(900, 3), 1, range(1)), careful) == ["Trim"]


def test_copies_too_short_to_be_worth_their_ranges_are_refused():
    with pytest.raises(Inexpressible, match="layer 'turn'"):
        lower_on_cpu(Transpose(x=MAPS, order=(0, 2, 3, 1), origin=("turn",)), V3, coded=True)


def test_steps_keep_the_origin_and_the_last_one_the_tensor():
    x = Reshape(x=tensor(12), dims=(3, 4), origin=("earlier",))
    result = lower_on_cpu(Softmax(x=x, axis=0, origin=("softmax",), tensor="y"), V4, coded=False)
    *others, last = upstream([result], [x])
    assert {step.origin for step in (*others, last)} == {("softmax",)}
    assert (last.tensor, {step.tensor for step in others}) == ("y", {""})
    assert x in upstream([result])


def test_empty_tensors():
    empty = np.zeros((2, 0))
    x = tensor(2, 0)
    assert run_in_float(Curve(x=x, function=RELU), empty).shape == (2, 0)
    assert run_in_float(Reduce(x=x, kind="max", axes=(1,)), empty).tolist() == [[-np.inf]] * 2
    assert run_in_float(Pad(x=x, pads=((0, 0), (1, 0)), value=2), empty).tolist() == [[2]] * 2
    assert run_in_float(MatMul(a=x, b=tensor(0, 1)), empty, np.zeros((0, 1))).tolist() == [[0]] * 2
    assert run_in_float(Concat(parts=(x, tensor(2, 1)), axis=1), empty, [[1], [2]]).tolist() == [[1], [2]]


def test_infinities_and_nans_pass_through_a_float_model():
    values = np.array([np.inf, -np.inf, np.nan, 1])
    x = tensor(4)
    np.testing.assert_array_equal(run_in_float(Binary(op="add", a=x, b=x), values), values * 2)
    np.testing.assert_array_equal(run_in_float(Curve(x=x, function=X * 2), values), values * 2)
    np.testing.assert_array_equal(run_in_float(Curve(x=x, function=RELU), values), np.maximum(values, 0))


def test_formulas_too_deep_or_long_for_the_interpreter():
    deep = long = X
    for _ in range(70):
        deep = X + apply("sin", deep)
    for _ in range(40):
        long = apply("cos", long * long)
    values = np.linspace(-0.5, 0.5, 5, dtype=np.float32)
    for function in (deep, long):
        found = run_in_float(Curve(x=tensor(5), function=function), values)
        np.testing.assert_allclose(found, function(values), atol=1e-4)
