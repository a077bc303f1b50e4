"""Turns a large strided kernel into a small one over the input's phases, which are its space-to-depth.

The KPU computes every cell before it strides, so this does a fraction of the work on far fewer copies.
"""

from dataclasses import replace

import numpy as np

from kpuc.toolchain.chip import ceil_div
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Conv
from kpuc.toolchain.ir.moves import Pad, Reshape, Slice, Transpose
from kpuc.toolchain.ir.windows import Window

# Smaller kernels and maps need so few, or so small, shifted copies that the phases cost more.
_LEAST_KERNEL = 7
_LEAST_CELLS = 4096


def with_phases(graph: Graph) -> Graph:
    return graph.rebuilt(lambda _, x: _over_phases(x) if isinstance(x, Conv) and _gains(x) else x)


def _gains(conv: Conv) -> bool:
    window, (samples, _, height, width) = conv.window, conv.x.shape
    return (
        samples == conv.groups == 1
        and window.dilations == (1, 1)
        and height * width >= _LEAST_CELLS
        and any(k >= _LEAST_KERNEL and s > 1 for k, s in zip(window.size, window.strides, strict=True))
    )


def _over_phases(conv: Conv) -> Layer:
    window, channels = conv.window, conv.x.shape[1]
    cells, fill, kernel_pads, sizes, pads = [], [], [], [], []
    for axis, (length, stride) in enumerate(zip(conv.x.shape[2:], window.strides, strict=True)):
        cells.append(ceil_div(length, stride))
        fill.append((0, -length % stride))
        # Zero weights extend the kernel to whole strides on both sides.
        early = -window.pads[axis][0] % stride
        sizes.append(ceil_div(early + window.size[axis], stride))
        kernel_pads.append((early, sizes[axis] * stride - early - window.size[axis]))
        before = ceil_div(window.pads[axis][0], stride)
        pads.append((before, max(conv.shape[2 + axis] - 1 + sizes[axis] - before - cells[axis], 0)))
    (down, across), origin = window.strides, conv.origin
    x = Pad(x=conv.x, pads=((0, 0), (0, 0), *fill), origin=origin) if any(map(any, fill)) else conv.x
    x = Reshape(x=x, dims=(channels, cells[0], down, cells[1], across))
    x = Transpose(x=x, order=(2, 4, 0, 1, 3), origin=origin)
    weights = np.pad(conv.weights, ((0, 0), (0, 0), *kernel_pads))
    weights = weights.reshape(-1, channels, sizes[0], down, sizes[1], across).transpose(0, 3, 5, 1, 2, 4)
    small = replace(
        conv,
        x=Reshape(x=x, dims=(1, down * across * channels, *cells)),
        weights=weights.reshape(len(weights), -1, *sizes),
        window=Window(size=(sizes[0], sizes[1]), pads=(pads[0], pads[1])),
    )
    if small.shape == conv.shape:
        return small
    kept = tuple(map(range, conv.shape))
    return Slice(x=replace(small, tensor=""), ranges=kept, origin=origin, tensor=conv.tensor)
