"""The forms of the layers that work element by element."""

import math
from typing import cast

import numpy as np

from kpuc.toolchain.chip import NNIL_STACK_DEPTH
from kpuc.toolchain.cpu.forms import V4_RANK, Cpu, around, merged, rank_4, viewed
from kpuc.toolchain.cpu.move_forms import in_memory
from kpuc.toolchain.ir.arrays import Floats, Shape
from kpuc.toolchain.ir.expression import SIGMOID, Expr, X, apply
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import (
    Binary,
    BinaryOp,
    ChannelAffine,
    Clipping,
    Constant,
    Conv,
    Curve,
    KnownRange,
    MatMul,
)
from kpuc.toolchain.ir.moves import Gather
from kpuc.toolchain.ir.windows import Window
from kpuc.toolchain.program.cpu_steps import Clamp, Dense

# The interpreter repeats a part of a formula wherever it is used, which separate nodes do not.
_LONGEST_FORMULA = 2048
# v3 multiplies only by a matrix, which grows with the square of this.
_LONGEST_DIAGONAL = 256


def _merged_shapes(layer: Binary) -> tuple[Shape, Shape]:
    spread = [(m == 1, n == 1) for m, n in zip(layer.a.shape, layer.b.shape, strict=True)]
    axes = merged(layer.shape, spread)
    return tuple(1 if a else n for n, (a, _) in axes), tuple(1 if b else n for n, (_, b) in axes)


def binary_in_one(layer: Binary, cpu: Cpu) -> Layer | None:
    a, b = _merged_shapes(layer)
    if not cpu.v3:
        if len(a) > V4_RANK:
            return None
        return Binary(op=layer.op, a=viewed(layer.a, rank_4(a)), b=viewed(layer.b, rank_4(b)))
    if layer.op != "add" or a != b:
        return None
    return Binary(op="add", a=in_memory(layer.a, layer.b, cpu), b=in_memory(layer.b, layer.a, cpu))


def binary_expanded(layer: Binary, cpu: Cpu) -> Layer | None:
    """Equal shapes are much faster than broadcasting, and have no limit on rank."""
    shapes = _merged_shapes(layer)
    if shapes[0] == shapes[1]:
        return None
    whole = np.broadcast_shapes(*shapes)
    operands = []
    for x, shape in zip(layer.inputs, shapes, strict=True):
        y = viewed(x, shape)
        for axis in reversed(range(len(whole))):
            if shape[axis] < whole[axis]:
                y = cpu.lower(Gather(x=y, axis=axis, indices=np.zeros(whole[axis], np.int64)))
        operands.append(y)
    return binary_in_one(Binary(op=layer.op, a=operands[0], b=operands[1]), cpu)


def binary_as_gate(layer: Binary, cpu: Cpu) -> Layer | None:
    """A map times a number for each channel is a product of a column and a 1×1 matrix for each."""
    maps, gate = sorted(layer.inputs, key=lambda x: -x.size)
    shape = min(_merged_shapes(layer), key=math.prod)
    if cpu.v3 or layer.op != "mul" or maps.size != layer.size or shape not in ((1,), (gate.size, 1)):
        return None
    return MatMul(a=viewed(maps, (gate.size, layer.size // gate.size, 1)), b=viewed(gate, (gate.size, 1, 1)))


def difference_as_sum(layer: Binary, cpu: Cpu) -> Layer | None:
    if not cpu.v3 or layer.op != "sub" or any(isinstance(x, Constant) for x in layer.inputs):
        return None
    return cpu.lower(Binary(op="add", a=layer.a, b=cpu.lower(Curve(x=layer.b, function=X * -1))))


def binary_as_affine(layer: Binary, cpu: Cpu) -> Layer | None:
    """A constant that varies along one axis at most."""
    first = isinstance(layer.a, Constant)
    constant, x = layer.inputs if first else layer.inputs[::-1]
    if not isinstance(constant, Constant) or x.size != layer.size:
        return None
    own, whole = _merged_shapes(layer) if first else _merged_shapes(layer)[::-1]
    if constant.size not in (1, *own):
        return None
    values = constant.value.ravel()
    if layer.op in ("min", "max") and constant.size == 1 and not np.isnan(values[0]):
        return cpu.lower(Curve(x=x, function=apply(layer.op, X, values[0])))
    ones, zeros = np.ones_like(values), np.zeros_like(values)
    match layer.op:
        case "add":
            scale, offset = ones, values
        case "sub":
            scale, offset = (-ones, values) if first else (ones, -values)
        case "mul":
            scale, offset = values, zeros
        # A reciprocal rounds differently, which only a quantized model can afford.
        case "div" if not first and cpu.target.quantized and values.all():
            scale, offset = 1 / values, zeros
        case _:
            return None
    blocks = around(whole, own.index(constant.size)) if constant.size > 1 else (1, 1, x.size)
    return affine_in_one(ChannelAffine(x=viewed(x, blocks), scale=scale, offset=offset), cpu)


def affine_in_one(layer: ChannelAffine, cpu: Cpu) -> Layer | None:
    outer, channels, inner = around(layer.shape, 1)
    if cpu.v3:
        if layer.size > _LONGEST_DIAGONAL:
            return None
        scale, offset = (np.tile(np.repeat(each, inner), outer) for each in (layer.scale, layer.offset))
        return Dense(x=viewed(layer.x, (1, layer.size)), weights=np.diag(scale), bias=offset)
    if np.all(layer.scale == layer.scale[0]) and np.all(layer.offset == layer.offset[0]):
        return Dense(x=viewed(layer.x, (layer.size, 1)), weights=layer.scale[:1, None], bias=layer.offset[:1])
    maps = viewed(layer.x, (outer, channels, 1, inner))
    return Conv(x=maps, weights=layer.scale.reshape(-1, 1, 1, 1), bias=layer.offset, window=Window())


def affine_as_sum(layer: ChannelAffine, cpu: Cpu) -> Layer | None:
    if np.any(layer.scale != 1):
        return None
    return cpu.lower(Binary(op="add", a=layer.x, b=_per_channel(layer.offset, layer.shape)))


def known_range(layer: KnownRange, cpu: Cpu) -> Layer:
    if layer.clips == Clipping.OUTLIERS:
        return layer.x  # Floats need no grid.
    if layer.low.size == layer.high.size == 1:
        bounded = apply("min", apply("max", X, layer.low.item()), layer.high.item())
        return cpu.lower(Curve(x=layer.x, function=bounded))
    raised = cpu.lower(Binary(op="max", a=layer.x, b=_per_channel(layer.low, layer.shape)))
    return cpu.lower(Binary(op="min", a=raised, b=_per_channel(layer.high, layer.shape)))


def _per_channel(values: Floats, shape: Shape) -> Constant:
    return Constant(value=values.reshape(1, -1, *(1,) * (len(shape) - 2)))


def curve_in_one(layer: Curve, cpu: Cpu) -> Layer | None:
    function = layer.function
    if function.size > _LONGEST_FORMULA:
        return None
    if (bounds := function.clamp_bounds()) == (-math.inf, math.inf):
        return layer.x
    if cpu.v3:
        return layer if function == SIGMOID else None
    if bounds is not None:
        return Clamp(x=layer.x, function=function)
    return layer if _stack_depth(function) <= NNIL_STACK_DEPTH else None


def _stack_depth(function: Expr) -> int:
    return max((waiting + _stack_depth(x) for waiting, x in enumerate(function.operands)), default=1)


def curve_by_operation(layer: Curve, cpu: Cpu) -> Layer | None:
    """One node for each operation. Simple ones are faster than the interpreter."""
    x = viewed(layer.x, (layer.size,))
    steps: dict[int, Layer] = {}

    def step_for(function: Expr) -> Layer:
        if function.op == "x":
            return x
        if function.op == "constant":
            return Constant(value=np.full(1, function.value, np.float32))
        if id(function) not in steps:
            steps[id(function)] = _operation(function.op, [step_for(each) for each in function.operands], cpu)
        return steps[id(function)]

    # Going on with one operation that has no simpler form would never end.
    if layer.function.size <= 3 and layer.function.op in ("min", "max"):
        return None
    if cpu.v3 and layer.function.size == 2 and layer.function.op != "neg":
        return None
    y = step_for(layer.function)
    return Constant(value=np.broadcast_to(y.value, layer.size)) if isinstance(y, Constant) else y


def _operation(op: str, operands: list[Layer], cpu: Cpu) -> Layer:
    x = operands[0]
    if len(operands) == 2:
        return cpu.lower(Binary(op=cast(BinaryOp, op), a=x, b=operands[1]))
    if op == "square":
        return cpu.lower(Binary(op="mul", a=x, b=x))
    # A product gives 0 for -0, and a float model may go on to divide by it.
    if op == "neg" and cpu.target.quantized:
        return cpu.lower(Binary(op="mul", a=x, b=Constant(value=np.full(1, -1, np.float32))))
    curve = Curve(x=x, function=apply(op, X))
    return cpu.lower(curve) if cpu.v3 or isinstance(x, Constant) else curve
