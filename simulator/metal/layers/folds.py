"""Pools and reductions, and the layers that are built on them."""

import math
from dataclasses import replace

from kpuc.emitters.kmodel import v4
from kpuc.simulator.metal.layers import pointwise
from kpuc.simulator.metal.layers.pointwise import UNLIMITED, Limits
from kpuc.simulator.metal.plan import GpuWork, Tensor, passes
from kpuc.simulator.metal.shaders import element_kernel
from kpuc.toolchain.chip import L2_FLOOR


def pool(
    plan: GpuWork,
    source: Tensor,
    out: Tensor,
    op: v4.ReduceOp,
    window: v4.Window,
    initial: float = 0.0,
    limits: Limits = UNLIMITED,
) -> None:
    for taps in passes(window.kh * window.kw):
        plan.fill(
            element_kernel("fold"),
            out,
            source=source.place,
            source_shape=source.shape,
            shape=out.shape,
            window=(1, 1, window.kh, window.kw),
            strides=(1, 1, window.stride_h, window.stride_w),
            dilations=(1, 1, window.dilation_h, window.dilation_w),
            before=(0, 0, window.pad_h[0], window.pad_w[0]),
            op=op,
            initial=initial,
            mean_factor=0.0,
            limits=limits,
            **taps,
        )


def reduce(
    plan: GpuWork,
    source: Tensor,
    out: Tensor,
    op: v4.ReduceOp,
    initial: float = 0.0,
    *,
    mean_factor: float = 0.0,
    limits: Limits = UNLIMITED,
) -> None:
    """Folds the axes on which `out` has size 1. Without a `mean_factor`, a mean divides."""
    window = [before if after == 1 else 1 for before, after in zip(source.shape, out.shape, strict=True)]
    for taps in passes(math.prod(window)):
        plan.fill(
            element_kernel("fold"),
            out,
            source=source.place,
            source_shape=source.shape,
            shape=out.shape,
            window=window,
            strides=(1, 1, 1, 1),
            dilations=(1, 1, 1, 1),
            before=(0, 0, 0, 0),
            op=op,
            initial=initial,
            mean_factor=mean_factor,
            limits=limits,
            **taps,
        )


def softmax(plan: GpuWork, source: Tensor, out: Tensor, *, beta: float, least_maximum: float) -> None:
    per_row = plan.temporary(replace(source.region, shape=(*source.shape[:-1], 1)))
    reduce(plan, source, per_row, v4.ReduceOp.MAX, least_maximum)
    plan.fill(
        element_kernel("softmax_terms"),
        out,
        source=source.place,
        maxima=per_row.place,
        row_length=source.shape[-1],
        beta=beta,
    )
    reduce(plan, out, per_row, v4.ReduceOp.SUM)
    pointwise.binary(plan, out, per_row, out, v4.BinaryOp.DIV)


def normalize(plan: GpuWork, source: Tensor, out: Tensor) -> None:
    squares = plan.temporary(source.region)
    factor = plan.temporary(replace(source.region, shape=(1,)), start=source.region.size_bytes)
    pointwise.binary(plan, source, source, squares, v4.BinaryOp.MUL)
    reduce(plan, squares, factor, v4.ReduceOp.SUM, limits=(L2_FLOOR, math.inf))
    pointwise.unary(plan, factor, factor, v4.UnaryOp.RSQRT)
    pointwise.binary(plan, source, factor, out, v4.BinaryOp.MUL)
