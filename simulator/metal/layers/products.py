"""The CPU's convolutions and matrix products, in floats or in codes."""

from dataclasses import replace
from enum import Enum
from typing import Any

import numpy as np

from kpuc.emitters.kmodel import v3, v4
from kpuc.simulator.metal.layers.pointwise import UNLIMITED, scaling
from kpuc.simulator.metal.plan import GpuWork, Tensor, passes
from kpuc.simulator.metal.shaders import GROUP_THREADS, Kernel, element_kernel
from kpuc.toolchain.chip import ceil_div

_TILE = 32
_LEAST_TILED = 8


class Arithmetic(Enum):
    """The values are files of wgsl/products."""

    SINGLE = ("float", "single")
    EXACT = ("float", "exact")
    HALF = ("float", "half")
    QUANTIZED = ("quantized",)


def convolve(
    plan: GpuWork,
    source: Tensor,
    out: Tensor,
    layer: v4.Conv2D | v4.Conv2DTranspose | v4.QuantizedConv2D,
    arithmetic: Arithmetic,
) -> None:
    weights, bias = layer.weights, layer.bias
    before = layer.pad_h[0], layer.pad_w[0]
    transposed = isinstance(layer, v4.Conv2DTranspose)
    if transposed:
        # Gathering with a flipped kernel adds the same terms in the same order as the device's scattering.
        weights, bias = weights[:, :, ::-1, ::-1], np.zeros_like(bias)
        before = (layer.kh - 1) * layer.dilation_h - before[0], (layer.kw - 1) * layer.dilation_w - before[1]
    images, channels, height, width = out.shape
    _multiply(
        plan,
        "convolution",
        arithmetic,
        out,
        layer,
        (images * layer.groups, channels // layer.groups, height * width, weights[:1].size),
        {"TRANSPOSED": transposed},
        **dict(zip(("weights", "bias"), plan.tables(weights, bias), strict=True)),
        source=source.place,
        groups=layer.groups,
        source_size=source.shape[2:],
        out_width=width,
        window=(layer.kh, layer.kw),
        strides=(layer.stride_h, layer.stride_w),
        dilations=(layer.dilation_h, layer.dilation_w),
        before=before,
    )


def connect(
    plan: GpuWork, source: Tensor, out: Tensor, layer: v3.FullyConnected, arithmetic: Arithmetic
) -> None:
    """A 1×1 convolution of one pixel."""
    ones = dict.fromkeys(("source_size", "window", "strides", "dilations"), (1, 1))
    _multiply(
        plan,
        "convolution",
        arithmetic,
        out,
        layer,
        (1, layer.out_channels, 1, layer.in_channels),
        {"TRANSPOSED": False},
        **dict(zip(("weights", "bias"), plan.tables(layer.weights, layer.bias), strict=True)),
        source=source.place,
        groups=1,
        out_width=1,
        before=(0, 0),
        **ones,
    )


def matmul(
    plan: GpuWork,
    a: Tensor,
    b: Tensor,
    out: Tensor,
    layer: v4.MatMul | v4.QuantizedMatMul,
    arithmetic: Arithmetic,
) -> None:
    (bias,) = plan.tables(layer.bias)
    sizes = 1, layer.a_rows, layer.b_cols, layer.a_cols
    _multiply(plan, "matmul", arithmetic, out, layer, sizes, {}, a=a.place, b=b.place, bias=bias)


_Layer = (
    v3.FullyConnected | v4.Conv2D | v4.Conv2DTranspose | v4.MatMul | v4.QuantizedConv2D | v4.QuantizedMatMul
)


def _multiply(
    plan: GpuWork,
    operands: str,
    arithmetic: Arithmetic,
    out: Tensor,
    layer: _Layer,
    sizes: tuple[int, int, int, int],
    overrides: dict[str, int],
    /,
    **parameters: Any,
) -> None:
    matrices, rows, columns, taps = sizes
    sums, limits, offsets = out, UNLIMITED, (0, 0)
    if isinstance(layer, v4.QuantizedConv2D | v4.QuantizedMatMul):
        arithmetic = Arithmetic.QUANTIZED
        sums = plan.temporary(replace(out.region, dtype=np.dtype(np.int32)))
        if isinstance(layer, v4.QuantizedMatMul):
            offsets = layer.a_offset, layer.b_offset
        else:
            offsets = layer.w_offset, layer.in_offset
    else:
        limits = layer.act.limits if isinstance(layer, v3.FullyConnected) else layer.act
    if min(rows, columns) >= _LEAST_TILED:
        tiling, workgroups = "tiled", matrices * ceil_div(rows, _TILE) * ceil_div(columns, _TILE)
    else:
        tiling, workgroups = "thin", ceil_div(matrices * rows * ceil_div(columns, 4), GROUP_THREADS)
        if arithmetic is Arithmetic.HALF:
            # Memory limits these, so 16 bits gain nothing; and means and variances would leave their range.
            arithmetic = Arithmetic.SINGLE
    files = tuple(f"products/{name}" for name in (operands, tiling, "sums", *arithmetic.value))
    for span in passes(taps):
        plan.dispatch(
            Kernel(files, tuple(overrides.items())),
            workgroups,
            destination=sums.place,
            matrices=matrices,
            rows=rows,
            columns=columns,
            taps=taps,
            limits=limits,
            offsets=offsets,
            bias_last=isinstance(layer, v3.FullyConnected),
            **span,
            **parameters,
        )
    if isinstance(layer, v4.QuantizedConv2D | v4.QuantizedMatMul):
        rescaling = scaling(layer.out_offset, layer.out_mul, layer.out_shift)
        plan.fill(element_kernel("requantize"), out, source=sums.place, scaling=rescaling)
