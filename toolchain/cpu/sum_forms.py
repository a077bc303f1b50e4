"""The forms of the layers that combine many elements: products, pools, reductions and softmax."""

import math
from dataclasses import replace

import numpy as np

from kpuc.toolchain.cpu.forms import V4_RANK, Cpu, around, merged, rank_4, viewed
from kpuc.toolchain.ir.arrays import Floats
from kpuc.toolchain.ir.expression import X, apply
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import (
    Bilinear,
    Binary,
    Constant,
    Conv,
    Curve,
    MatMul,
    Pool,
    Reduce,
    Softmax,
)
from kpuc.toolchain.ir.moves import Reshape, Transpose, slice_axis
from kpuc.toolchain.ir.windows import Window
from kpuc.toolchain.program.cpu_steps import CodedMaxPool, Dense, Logits, is_alias
from kpuc.toolchain.program.crossings import Dequantize

# In v3 each row of a product or a softmax is a layer, and few may follow one another.
_MOST_V3_ROWS = 8


def v4_node(layer: Conv | Pool | Bilinear, cpu: Cpu) -> Layer | None:
    return None if cpu.v3 or cpu.coded else layer


def conv_as_dense(layer: Conv, cpu: Cpu) -> Layer | None:
    if layer.groups > 1 or not _covers_map(layer):
        return None
    rows = viewed(layer.x, (layer.shape[0], layer.weights[0].size))
    return checked(Dense(x=rows, weights=layer.weights.reshape(len(layer.bias), -1), bias=layer.bias), cpu)


def _covers_map(layer: Conv | Pool) -> bool:
    return layer.window.size == layer.x.shape[2:] and not layer.window.is_padded


def checked(step: Dense, cpu: Cpu) -> Dense | None:
    return None if cpu.v3 and step.shape[0] > _MOST_V3_ROWS else step


def product(layer: MatMul, cpu: Cpu) -> Layer | None:
    depth, columns = layer.b.shape[-2:]
    batch = math.prod(layer.b.shape[:-2])
    rows = layer.a.size // (batch * depth)
    if isinstance(layer.b, Constant) and batch == 1:
        weights = layer.b.value.reshape(depth, columns).T
        return checked(Dense(x=viewed(layer.a, (rows, depth)), weights=weights, bias=_zeros(columns)), cpu)
    if isinstance(layer.a, Constant) and batch == columns == 1:
        weights = layer.a.value.reshape(rows, depth)
        return Dense(x=viewed(layer.b, (1, depth)), weights=weights, bias=_zeros(rows))
    if cpu.v3:
        return None
    return MatMul(a=viewed(layer.a, (batch, rows, depth)), b=viewed(layer.b, (batch, depth, columns)))


def _zeros(count: int) -> Floats:
    return np.zeros(count, np.float32)


def pool_in_v3(layer: Pool, cpu: Cpu) -> Layer | None:
    window = layer.window
    # The runtime takes no window that lies wholly in the padding.
    overlaps = all(
        window.pads[axis][0] < window.size[axis]
        and (layer.shape[2 + axis] - 1) * window.strides[axis] - window.pads[axis][0]
        < layer.x.shape[2 + axis]
        for axis in (0, 1)
    )
    if not cpu.v3 or window.dilations != (1, 1) or not overlaps:
        return None
    if cpu.coded:
        return CodedMaxPool(x=layer.x, window=window) if layer.kind == "max" else None
    return layer if layer.kind == "mean" else None


def pool_as_reduce(layer: Pool, cpu: Cpu) -> Layer | None:
    if cpu.coded or not _covers_map(layer):
        return None
    return cpu.lower(Reduce(x=layer.x, kind=layer.kind, axes=(2, 3)))


def pool_as_conv(layer: Pool, cpu: Cpu) -> Layer | None:
    """Every channel becomes a map of its own, so that one filter serves them all."""
    window = layer.window
    if cpu.v3 or layer.kind == "max" or (layer.kind == "mean" and window.is_padded):
        return None
    weight = 1 / math.prod(window.size) if layer.kind == "mean" else 1
    maps = viewed(layer.x, (math.prod(layer.shape[:2]), 1, *layer.x.shape[2:]))
    return Conv(
        x=maps, weights=np.full((1, 1, *window.size), weight, np.float32), bias=_zeros(1), window=window
    )


def _reduced_axes(layer: Reduce) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The operand's shape on as few axes as possible, and which of those are reduced."""
    axes = merged(layer.x.shape, [axis in layer.axes for axis in range(len(layer.shape))])
    return tuple(length for length, _ in axes), tuple(i for i, (_, reduced) in enumerate(axes) if reduced)


def reduce_in_one(layer: Reduce, cpu: Cpu) -> Layer | None:
    shape, axes = _reduced_axes(layer)
    if not axes:
        return layer.x
    if not cpu.v3 and (extra := V4_RANK - len(shape)) >= 0:
        return Reduce(x=viewed(layer.x, rank_4(shape)), kind=layer.kind, axes=tuple(a + extra for a in axes))
    if cpu.v3 and layer.kind == "mean" and axes == (len(shape) - 1,):
        return Reduce(x=viewed(layer.x, (layer.size, shape[-1])), kind="mean", axes=(1,))
    return None


def reduce_by_axis(layer: Reduce, cpu: Cpu) -> Layer | None:
    shape, axes = _reduced_axes(layer)
    if len(axes) < 2:
        return None
    y = viewed(layer.x, shape)
    for axis in reversed(axes):
        y = cpu.lower(Reduce(x=y, kind=layer.kind, axes=(axis,)))
    return y


def reduce_as_product(layer: Reduce, cpu: Cpu) -> Layer | None:
    shape, axes = _reduced_axes(layer)
    if len(axes) != 1 or layer.kind not in ("mean", "sum"):
        return None
    outer, length, inner = around(shape, axes[0])
    if inner > 1:
        columns = viewed(layer.x, (1, outer, length, inner))
        pool = Pool(
            x=columns, kind="mean" if layer.kind == "mean" else "sum", window=Window(size=(length, 1))
        )
        return cpu.lower(pool)
    weights = np.full((1, length), 1 / length if layer.kind == "mean" else 1, np.float32)
    return checked(Dense(x=viewed(layer.x, (outer, length)), weights=weights, bias=_zeros(1)), cpu)


def softmax_by_rows(layer: Softmax, cpu: Cpu) -> Layer | None:
    outer, length, inner = around(layer.shape, layer.axis)
    if cpu.v3 and outer * inner > _MOST_V3_ROWS:
        return None
    logits = _safe_logits(layer) if cpu.v3 else layer.x
    if logits is None:
        return None
    turned = cpu.lower(Transpose(x=viewed(logits, (outer, length, inner)), order=(0, 2, 1)))
    rows = Softmax(x=viewed(turned, (outer * inner, length)), axis=1)
    return cpu.lower(Transpose(x=viewed(rows, (outer, inner, length)), order=(0, 2, 1)))


def logit_chain(layer: Softmax) -> list[Layer]:
    """The steps before a softmax that would pass on an added constant in v3, and then their source."""
    chain = [layer.x]
    while is_alias(chain[-1]) or isinstance(chain[-1], Transpose | Reduce):
        chain.append(chain[-1].inputs[0])
    return chain


def _safe_logits(layer: Softmax) -> Layer | None:
    """The logits plus a constant, such that one of each row is not below zero.

    v3's SOFTMAX subtracts the largest only if it is positive, and gives NaN if all are below about -104.
    """
    _, length, inner = around(layer.shape, layer.axis)
    *chain, source = logit_chain(layer)
    only_reshaped = all(isinstance(step, Reshape) for step in chain)
    if isinstance(source, Dequantize):
        y: Layer = Logits(x=source.x, runs=source.runs, origin=source.origin)
    elif isinstance(source, Dense) and only_reshaped and (source.shape[1], 1) == (length, inner):
        y = replace(
            source, weights=source.weights - source.weights[0], bias=source.bias - source.bias[0], tensor=""
        )
    elif length == layer.size:
        row = viewed(layer.x, (1, length))
        first = slice_axis(row, 1, range(1))
        shift = Dense(x=first, weights=np.full((length, 1), -1, np.float32), bias=_zeros(length))
        return Binary(op="add", a=row, b=shift)
    else:
        return None
    for step in reversed(chain):
        y = replace(step.with_inputs([y]), tensor="")
    return y


def softmax_spelled_out(layer: Softmax, cpu: Cpu) -> Layer | None:
    if cpu.v3 or not cpu.target.conservative:
        return None
    largest = cpu.lower(Reduce(x=layer.x, kind="max", axes=(layer.axis,)))
    shifted = cpu.lower(Binary(op="sub", a=layer.x, b=largest))
    powers = Curve(x=shifted, function=apply("exp", X))
    total = cpu.lower(Reduce(x=powers, kind="sum", axes=(layer.axis,)))
    return cpu.lower(Binary(op="div", a=powers, b=total))
