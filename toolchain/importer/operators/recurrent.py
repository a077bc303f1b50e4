"""LSTM, GRU and RNN, unrolled over their fixed length."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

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
from kpuc.toolchain.importer.operators.activations import CURVES
from kpuc.toolchain.importer.problems import Unsupported
from kpuc.toolchain.importer.registry import imports
from kpuc.toolchain.ir.arrays import Floats
from kpuc.toolchain.ir.expression import Expr, X, clamp
from kpuc.toolchain.ir.layer import Layer, require_shape
from kpuc.toolchain.ir.layers import Constant, MatMul
from kpuc.toolchain.ir.moves import reshape, slice_axis

State = tuple[Layer, ...]
"""The hidden values and, for an LSTM, the cell's: each batch × hidden."""
Step = Callable[[Layer, State], State]
"""Takes one time step's input, already multiplied by its weights."""

LAYERS_PER_STEP = 20
_ACTIVATIONS = {name.lower(): each for name, each in CURVES.items()}


@dataclass(frozen=True, kw_only=True)
class Direction:
    index: int
    weights: Floats
    """hidden × (gates · hidden), for the previous step's output."""
    bias: Floats
    """The bias that belongs to those weights."""
    activations: list[Expr]
    clip: Expr


def _rnn(node: OnnxNode, direction: Direction) -> tuple[Step, Floats]:
    weights, activation = as_layer(direction.weights), direction.activations[0].after(direction.clip)
    return lambda x, state: (curve(plus_product(x, state[0], weights), activation),), direction.bias


def _gru(node: OnnxNode, direction: Direction) -> tuple[Step, Floats]:
    gate, squash = (each.after(direction.clip) for each in direction.activations)
    size = len(direction.weights)
    reset_last = node.attribute("linear_before_reset", 0)
    for_gates, for_candidate = map(as_layer, np.split(direction.weights, [2 * size], axis=1))
    early_bias = direction.bias * (np.arange(3 * size) < (2 if reset_last else 3) * size)
    late_bias = as_layer(direction.bias[None, 2 * size :])

    def step(x: Layer, state: State) -> State:
        (hidden,) = state
        gates = curve(plus_product(slice_axis(x, 1, range(2 * size)), hidden, for_gates), gate)
        update, reset = pieces(gates, size)
        candidate = slice_axis(x, 1, range(2 * size, 3 * size))
        if reset_last:
            candidate = add(candidate, multiply(reset, plus_product(late_bias, hidden, for_candidate)))
        elif not is_zero(hidden):
            candidate = plus_product(candidate, multiply(reset, hidden), for_candidate)
        candidate = curve(candidate, squash)
        return (add(candidate, multiply(update, subtract(hidden, candidate))),)

    return step, early_bias


def _lstm(node: OnnxNode, direction: Direction) -> tuple[Step, Floats]:
    gate, squash = (each.after(direction.clip) for each in direction.activations[:2])
    weights, coupled = as_layer(direction.weights), node.attribute("input_forget", 0)
    peepholes = np.split(node.floats(7)[direction.index], 3) if node.has_input(7) else None

    def opened(x: Layer, which: int, cell: Layer) -> Layer:
        return curve(x if peepholes is None else add(x, multiply(cell, peepholes[which])), gate)

    def step(x: Layer, state: State) -> State:
        hidden, old = state
        enter, leave, forget, candidate = pieces(plus_product(x, hidden, weights), len(direction.weights))
        enter = opened(enter, 0, old)
        cell = multiply(enter, curve(candidate, squash))
        if not is_zero(old):
            cell = add(cell, multiply(curve(enter, 1 - X) if coupled else opened(forget, 2, old), old))
        return multiply(opened(leave, 1, cell), curve(cell, direction.activations[2])), cell

    return step, direction.bias


# Each gives its step and the part of the recurrent bias that can be added to the input beforehand.
_CELLS = {
    "RNN": (_rnn, ("Tanh",), 1),
    "GRU": (_gru, ("Sigmoid", "Tanh"), 1),
    "LSTM": (_lstm, ("Sigmoid", "Tanh", "Tanh"), 2),
}


@imports(*_CELLS, note="Unrolled; every sequence has the full length")
def recurrent(node: OnnxNode) -> list[Layer]:
    make_step, default_activations, state_count = _CELLS[node.proto.op_type]
    node.ignore("output_sequence")  # Before opset 7 it said whether the first output is there.
    batch_first = node.choice("layout", 0, 1)
    swap = (1, 0, 2) if batch_first else (0, 1, 2)
    x = transpose(node.input(0), swap)
    length, batch, features = x.shape
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[
        node.choice("direction", "forward", "reverse", "bidirectional")
    ]
    LAYERS.check(length * len(backwards) * LAYERS_PER_STEP, f"a sequence of {length:,} steps")
    if node.has_input(4) and np.any(node.constant(4) != length):
        raise Unsupported("its sequences differ in length", "Export the model without packed sequences.")
    forward, back = node.floats(1), node.floats(2)
    size = back.shape[2]
    require_shape(node.attribute("hidden_size", size) == size, "its hidden_size is not that of its weights")
    biases = node.floats(3) if node.has_input(3) else np.zeros((len(back), 2 * back.shape[1]), np.float32)
    activations = _activations(node, default_activations * len(backwards))
    limit = node.attribute("clip", np.inf)

    sequences, finals = [], []
    for index, is_backwards in enumerate(backwards):
        input_bias, bias = np.split(biases[index], 2)
        own = [next(activations) for _ in default_activations]
        clip = clamp(X, -limit, limit)
        step, bias = make_step(
            node, Direction(index=index, weights=back[index].T, bias=bias, activations=own, clip=clip)
        )
        inputs = add(
            MatMul(a=shaped(x, (length * batch, features)), b=as_layer(forward[index].T)), input_bias + bias
        )
        state = tuple(_initial(node, 5 + each, index, swap, (batch, size)) for each in range(state_count))
        outputs = {}
        for time in range(length)[:: -1 if is_backwards else 1]:
            state = step(slice_axis(inputs, 0, range(time * batch, (time + 1) * batch)), state)
            outputs[time] = state[0]
        sequences.append(
            reshape(concat([outputs[time] for time in range(length)], 0), (length, 1, batch, size))
        )
        finals.append([reshape(each, (1, batch, size)) for each in state])
    y = transpose(concat(sequences, 1), (2, 0, 1, 3) if batch_first else (0, 1, 2, 3))
    return [y, *(transpose(concat(each, 0), swap) for each in zip(*finals, strict=True))]


def _activations(node: OnnxNode, default: tuple[str, ...]) -> Iterator[Expr]:
    """Each function takes the parameters that it needs from the front of the two lists."""
    none: tuple[float, ...] = ()
    given = {name: iter(node.attribute(f"activation_{name}", none)) for name in ("alpha", "beta")}
    for name in node.attribute("activations", default):
        formula, defaults = _ACTIVATIONS[name.lower()]
        yield formula(*(next(given[parameter], value) for parameter, value in defaults.items()))


def _initial(
    node: OnnxNode, index: int, direction: int, swap: tuple[int, ...], dims: tuple[int, int]
) -> Layer:
    if not node.has_input(index):
        return as_layer(np.zeros(dims))
    states = transpose(node.input(index), swap)
    if isinstance(states, Constant):
        return as_layer(states.value[direction].reshape(dims))
    return reshape(slice_axis(states, 0, range(direction, direction + 1)), dims)


def is_zero(x: Layer) -> bool:
    return isinstance(x, Constant) and not x.value.any()


def plus_product(x: Layer, hidden: Layer, weights: Layer) -> Layer:
    if isinstance(hidden, Constant) and isinstance(weights, Constant):
        return x if is_zero(hidden) else add(x, hidden.value @ weights.value)
    return add(x, MatMul(a=hidden, b=weights))


def pieces(x: Layer, size: int) -> list[Layer]:
    return [slice_axis(x, 1, range(start, start + size)) for start in range(0, x.shape[1], size)]
