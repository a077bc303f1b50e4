"""Convolution, pooling and resizing of N×C×H×W maps, with PyTorch's conventions."""

from typing import Literal

import numpy as np

from kpuc.dsl.tensor import Operand, ShapeError, Tensor, constant_values, make
from kpuc.toolchain.ir.arrays import Pair, shape_text
from kpuc.toolchain.ir.layers import Conv, Pool
from kpuc.toolchain.ir.moves import Nearest
from kpuc.toolchain.ir.windows import Window

Size = int | Pair


def conv2d(
    x: Tensor,
    weights: Operand,
    bias: Operand | None = None,
    *,
    stride: Size = 1,
    padding: Size = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Tensor:
    """Weights are constant, Co × (C / groups) × kh × kw."""
    filters = constant_values(weights, "the weights")
    if filters.ndim != 4 or not filters.size or x.shape[1:2] != (filters.shape[1] * groups,):
        raise ShapeError(
            f"weights {shape_text(filters.shape)} in {groups} group(s) do not fit {shape_text(x.shape)}",
            "Give an input of N x C x H x W and weights of Co x (C / groups) x kh x kw.",
        )
    offsets = np.zeros(len(filters), np.float32) if bias is None else constant_values(bias, "the bias")
    window = _window((filters.shape[2], filters.shape[3]), stride, padding, dilation)
    return make(Conv, x=x.layer, weights=filters, bias=offsets, window=window)


def max_pool2d(x: Tensor, size: Size, *, stride: Size | None = None, padding: Size = 0) -> Tensor:
    return _pool(x, "max", size, stride, padding)


def avg_pool2d(x: Tensor, size: Size, *, stride: Size | None = None, padding: Size = 0) -> Tensor:
    """Padding doesn't count towards a mean."""
    return _pool(x, "mean", size, stride, padding)


def upsample(x: Tensor, factor: Size) -> Tensor:
    """Repeats each pixel."""
    dims = tuple(length * times for length, times in zip(x.shape[2:], _pair(factor, "factor"), strict=False))
    return make(Nearest, x=x.layer, dims=dims)


def _pool(x: Tensor, kind: Literal["max", "mean"], size: Size, stride: Size | None, padding: Size) -> Tensor:
    window = _window(size, size if stride is None else stride, padding, 1)
    if any(before >= length for (before, _), length in zip(window.pads, window.size, strict=True)):
        raise ShapeError(f"a window of {window} can lie wholly in the padding", "Use less padding.")
    return make(Pool, x=x.layer, kind=kind, window=window)


def _window(size: Size, stride: Size, padding: Size, dilation: Size) -> Window:
    rows, columns = _pair(padding, "padding", least=0)
    return Window(
        size=_pair(size, "size"),
        strides=_pair(stride, "stride"),
        dilations=_pair(dilation, "dilation"),
        pads=((rows, rows), (columns, columns)),
    )


def _pair(given: Size, name: str, least: int = 1) -> Pair:
    values = np.ravel(given)
    if values.dtype.kind not in "iu" or values.size not in (1, 2) or values.min() < least:
        raise ShapeError(f"the {name} is {given!r}", f"Give one or two integers of {least} or more.")
    return int(values[0]), int(values[-1])
