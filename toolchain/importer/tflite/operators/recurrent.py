"""LSTMs and plain recurrent layers over whole sequences, unrolled. Every run starts from a state of zero."""

from collections.abc import Callable, Sequence

import numpy as np

from kpuc.toolchain.importer import formulas
from kpuc.toolchain.importer.algebra import (
    add,
    as_layer,
    concat,
    curve,
    multiply,
    shaped,
    subtract,
    transpose,
)
from kpuc.toolchain.importer.limits import LAYERS
from kpuc.toolchain.importer.node import OnnxNode
from kpuc.toolchain.importer.operators.recurrent import LAYERS_PER_STEP, State, is_zero, pieces, plus_product
from kpuc.toolchain.importer.operators.reduction import reduce
from kpuc.toolchain.importer.tflite.entries import activation, builtin
from kpuc.toolchain.ir.arrays import Floats
from kpuc.toolchain.ir.expression import SIGMOID, Expr, X, apply, clamp
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import MatMul
from kpuc.toolchain.ir.moves import reshape, slice_axis

_NOTE = "Unrolled; the state starts at zero in every run"
_NORM_EPSILON = 1e-8

Cell = tuple[Floats, Floats, Callable[[Layer, State], State]]
"""The input's weights and bias, and the step that takes their result."""


@builtin("UNIDIRECTIONAL_SEQUENCE_LSTM", note=_NOTE)
def lstm(node: OnnxNode) -> Layer:
    node.choice("diagonal_recurrent_tensors", 0)
    return _unrolled(node, _lstm_cell(node, 1, norms=20), states=(18, 19))


@builtin("BIDIRECTIONAL_SEQUENCE_LSTM", note=_NOTE)
def lstm_both_ways(node: OnnxNode) -> list[Layer]:
    forward = _unrolled(node, _lstm_cell(node, 1), states=(35, 36))
    return _merged(node, forward, _unrolled(node, _lstm_cell(node, 18), states=(37, 38), backwards=True))


@builtin("UNIDIRECTIONAL_SEQUENCE_RNN", note=_NOTE)
def rnn(node: OnnxNode) -> Layer:
    return _unrolled(node, _rnn_cell(node, 1), states=(4,))


@builtin("BIDIRECTIONAL_SEQUENCE_RNN", note=_NOTE)
def rnn_both_ways(node: OnnxNode) -> list[Layer]:
    forward = _unrolled(node, _rnn_cell(node, 1), states=(4,))
    return _merged(node, forward, _unrolled(node, _rnn_cell(node, 5), states=(8,), backwards=True))


def _merged(node: OnnxNode, forward: Layer, backward: Layer) -> list[Layer]:
    return [concat([forward, backward], 2)] if node.attribute("merge_outputs", 0) else [forward, backward]


def _unrolled(node: OnnxNode, cell: Cell, *, states: Sequence[int], backwards: bool = False) -> Layer:
    order = (0, 1, 2) if node.attribute("time_major", 0) else (1, 0, 2)
    x, (weights, bias, step) = transpose(node.input(0), order), cell
    length, batch, features = x.shape
    LAYERS.check(length * LAYERS_PER_STEP, f"a sequence of {length:,} steps")
    inputs = add(MatMul(a=shaped(x, (length * batch, features)), b=as_layer(weights.T)), bias)
    state: State = tuple(as_layer(node.floats(index).reshape(batch, -1)) for index in states)
    outputs = {}
    for time in range(length)[:: -1 if backwards else 1]:
        state = step(slice_axis(inputs, 0, range(time * batch, (time + 1) * batch)), state)
        outputs[time] = state[0]
    joined = concat([outputs[time] for time in range(length)], 0)
    return transpose(reshape(joined, (length, batch, joined.shape[1])), order)


def _rnn_cell(node: OnnxNode, first: int) -> Cell:
    back, squash = as_layer(node.floats(first + 1).T), activation(node)

    def step(x: Layer, state: State) -> State:
        return (curve(plus_product(x, state[0], back), squash),)

    return node.floats(first), node.floats(first + 2), step


def _lstm_cell(node: OnnxNode, first: int, norms: int | None = None) -> Cell:
    """The operands come in fours: for the input, forget, candidate and output gates. The first may lack."""

    def optional(index: int) -> Floats | None:
        return node.floats(index) if node.has_input(index) else None

    gates = range(4) if node.has_input(first) else range(1, 4)
    forward, back, biases = ([node.floats(first + at + gate) for gate in gates] for at in (0, 4, 11))
    peepholes = dict(zip((0, 1, 3), map(optional, range(first + 8, first + 11)), strict=True))
    scales = [None if norms is None else optional(norms + gate) for gate in range(4)]
    projection, projection_bias = optional(first + 15), optional(first + 16)
    recurrent, squash = as_layer(np.concatenate(back).T), activation(node)
    cell_clip, projection_clip = (_clip(node.attribute(name, 0.0)) for name in ("cell_clip", "proj_clip"))

    def opened(x: Layer, gate: int, cell: Layer) -> Layer:
        if (peephole := peepholes.get(gate)) is not None:
            x = add(x, multiply(cell, peephole))
        if (scale := scales[gate]) is not None:
            x = add(multiply(_standardized(x), scale), biases[gate - gates[0]])
        return curve(x, squash if gate == 2 else SIGMOID)

    def step(x: Layer, state: State) -> State:
        hidden, old = state
        sums = dict(zip(gates, pieces(plus_product(x, hidden, recurrent), old.shape[1]), strict=True))
        forget = opened(sums[1], 1, old)
        enter = opened(sums[0], 0, old) if 0 in sums else curve(forget, 1 - X)
        cell = multiply(enter, opened(sums[2], 2, old))
        cell = curve(cell if is_zero(old) else add(cell, multiply(forget, old)), cell_clip)
        hidden = multiply(opened(sums[3], 3, cell), curve(cell, squash))
        if projection is not None:
            hidden = MatMul(a=hidden, b=as_layer(projection.T))
            hidden = curve(
                hidden if projection_bias is None else add(hidden, projection_bias), projection_clip
            )
        return hidden, cell

    # With layer normalization the bias comes after it.
    return np.concatenate(forward), np.concatenate(biases) * (scales[1] is None), step


def _clip(limit: float) -> Expr:
    return clamp(X, -limit, limit) if limit > 0 else X


def _standardized(x: Layer) -> Layer:
    centred = subtract(x, reduce(x, "mean", [1]))
    variance = reduce(curve(centred, formulas.SQUARE), "mean", [1])
    return multiply(centred, curve(variance, apply("rsqrt", X + _NORM_EPSILON)))
