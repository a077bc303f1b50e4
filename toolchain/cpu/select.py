"""Chooses the cheapest steps by which the target's runtime can do a layer on the CPU."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from kpuc.toolchain.cpu import move_forms as moves
from kpuc.toolchain.cpu import pointwise_forms as pointwise
from kpuc.toolchain.cpu import sum_forms as sums
from kpuc.toolchain.cpu import transpose_forms as transposes
from kpuc.toolchain.cpu.forms import Cpu, viewed
from kpuc.toolchain.ir.arrays import Shape
from kpuc.toolchain.ir.graph import upstream
from kpuc.toolchain.ir.layer import Layer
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
from kpuc.toolchain.ir.moves import Concat, Gather, Nearest, Pad, Reshape, Slice, Transpose
from kpuc.toolchain.pricing.costs import step_cost
from kpuc.toolchain.pricing.work import step_work
from kpuc.toolchain.program.cpu_steps import L2Normalize
from kpuc.toolchain.program.program import Inexpressible
from kpuc.toolchain.target import Target

_Form = Callable[[Any, Cpu], Layer | None]

_EMPTY_REDUCTIONS = {"sum": 0.0, "mean": np.nan, "min": np.inf, "max": -np.inf}

# Of forms that cost the same, the first is taken.
FORMS: dict[type[Layer], tuple[_Form, ...]] = {
    Reshape: (moves.as_it_is,),
    Concat: (moves.join,),
    Slice: (moves.slice_in_one, moves.slice_corners, moves.by_runs, moves.slice_by_trim, moves.slice_by_axis),
    Gather: (
        moves.gather_as_slice,
        moves.by_runs,
        moves.gather_in_pieces,
        moves.gather_as_concat,
        moves.gather_as_resize,
        moves.gather_transposed,
    ),
    Transpose: (
        transposes.transpose_in_one,
        moves.by_runs,
        transposes.transpose_by_axis,
        transposes.transpose_by_rotation,
    ),
    Pad: (moves.pad_by_borders, moves.pad_in_one),
    Nearest: (moves.as_it_is, moves.nearest_by_rows, moves.by_runs),
    Conv: (sums.conv_as_dense, sums.v4_node),
    MatMul: (sums.product,),
    Pool: (sums.pool_as_reduce, sums.pool_in_v3, sums.v4_node, sums.pool_as_conv),
    Reduce: (sums.reduce_in_one, sums.reduce_by_axis, sums.reduce_as_product),
    Softmax: (sums.softmax_by_rows, sums.softmax_spelled_out),
    Bilinear: (sums.v4_node,),
    L2Normalize: (moves.as_it_is,),
    Binary: (
        pointwise.binary_in_one,
        pointwise.binary_as_affine,
        pointwise.binary_as_gate,
        pointwise.difference_as_sum,
        pointwise.binary_expanded,
    ),
    ChannelAffine: (pointwise.affine_in_one, pointwise.affine_as_sum),
    KnownRange: (pointwise.known_range,),
    Curve: (pointwise.curve_in_one, pointwise.curve_by_operation),
}


def lower_on_cpu(layer: Layer, target: Target, *, coded: bool) -> Layer:
    """Steps that equal a primitive whose operands are steps in main memory, or constants.

    `coded` says that the operands and the result are codes. Raises Inexpressible where there is no way.
    """
    if template := _template(target, coded, layer):
        result, existing = template.result, {template.operand: layer.inputs[0]}
    else:
        result, existing = _cheapest(target, coded, layer), {x: x for x in _operands(layer)}
    new = dict(existing)
    for step in upstream([result], existing):
        operands = [new[x] for x in step.inputs]
        if isinstance(step, Reshape) and step.x not in existing and isinstance(operands[0], Reshape):
            operands = [operands[0].x]
        origin, tensor = step.origin or layer.origin, layer.tensor if step is result else ""
        new[step] = replace(step, origin=origin, tensor=tensor, **step.input_fields(operands))
    return new[result]


def _operands(layer: Layer) -> set[Layer]:
    """The steps that were there before, as far as the layer's forms can reach."""
    behind = sums.logit_chain(layer)[-1].inputs if isinstance(layer, Softmax) else ()
    return {*layer.inputs, *behind}


def _cheapest(target: Target, coded: bool, layer: Layer) -> Layer:
    if (constant := _constant_result(layer)) is not None:
        return constant
    if (best := _best(FORMS[type(layer)], target, coded, layer)) is None:
        raise Inexpressible(layer, target.version, f"its runtime has no {_description(layer, coded)}")
    return viewed(best, layer.shape)


class _Template(NamedTuple):
    """The steps for a move, with a stand-in as their operand."""

    operand: Layer
    result: Layer


def _template(target: Target, coded: bool, layer: Layer) -> _Template | None:
    """Trial downloads ask for the same crops and orders many times over."""
    if layer.tensor_channels is not None or any(isinstance(x, Constant) for x in layer.inputs):
        return None
    if type(layer) is Slice:
        return _slice_template(target, coded, layer.x.shape, layer.ranges)
    if type(layer) is Gather:
        indices = layer.indices.astype(np.int64).tobytes()
        return _gather_template(target, coded, layer.x.shape, layer.axis, indices)
    return None


@lru_cache(maxsize=1024)
def _slice_template(target: Target, coded: bool, shape: Shape, ranges: tuple[range, ...]) -> _Template | None:
    return _new_template(target, coded, Slice(x=Input(name="", dims=shape), ranges=ranges))


@lru_cache(maxsize=256)
def _gather_template(
    target: Target, coded: bool, shape: Shape, axis: int, indices: bytes
) -> _Template | None:
    move = Gather(x=Input(name="", dims=shape), axis=axis, indices=np.frombuffer(indices, np.int64))
    return _new_template(target, coded, move)


def _new_template(target: Target, coded: bool, move: Slice | Gather) -> _Template | None:
    try:
        return _Template(move.x, _cheapest(target, coded, move))
    except Inexpressible:
        return None  # The refusal must name the real layer.


def _best(forms: Sequence[_Form], target: Target, coded: bool, layer: Layer) -> Layer | None:
    cpu = Cpu(target, coded, partial(_cheapest, target, coded))
    best: tuple[tuple[int, float], Layer] | None = None
    for form in forms:
        try:
            steps = form(layer, cpu)
        except Inexpressible:
            continue
        if steps is None:
            continue
        cost = _cost(steps, layer, cpu) if len(forms) > 1 else (0, 0)
        if best is None or cost < best[0]:
            best = cost, steps
        if cost == (0, 0):
            break
    return best[1] if best else None


def _constant_result(layer: Layer) -> Constant | None:
    if layer.size == 0:
        return Constant(value=np.zeros(layer.shape, np.float32))
    if isinstance(layer, Reduce) and layer.x.size == 0:
        return Constant(value=np.full(layer.shape, _EMPTY_REDUCTIONS[layer.kind], np.float32))
    if not all(isinstance(x, Constant) or x.size == 0 for x in layer.inputs):
        return None
    values = [x.value if isinstance(x, Constant) else np.zeros(x.shape, np.float32) for x in layer.inputs]
    return Constant(value=layer.compute(*(value[None] for value in values)).reshape(layer.shape))


def _cost(steps: Layer, layer: Layer, cpu: Cpu) -> tuple[int, float]:
    """How many layers lack a precedent, where that matters; then time and size together."""
    operands = {x for x in _operands(layer) if not isinstance(x, Constant)}
    new, target = list(upstream([steps], operands)), cpu.target
    unshipped = [not step_work(step, target, coded=cpu.coded).shipped for step in new if target.conservative]
    return sum(unshipped), sum(step_cost(step, target, coded=cpu.coded) for step in new)


def _description(layer: Layer, coded: bool) -> str:
    match layer:
        case Binary():
            kind = f"{layer.op} of these shapes"
        case Pool() | Reduce():
            kind = f"{layer.kind} {type(layer).__name__} of this shape"
        case Curve() if layer.function.size <= 16:
            kind = f"layer for {layer.function}"
        case _:
            kind = f"{type(layer).__name__} of this kind"
    return f"{kind} on {'8-bit codes' if coded else 'floats'}"
