"""KPU layers, and the copies into and out of the KPU's layout."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kpuc.emitters.kmodel.kpu import Activation, KpuLayer
from kpuc.simulator.checks import constant_term
from kpuc.simulator.kernels.reference_kpu import LONGEST_SHIFT, PICKED_COLUMN
from kpuc.simulator.metal.plan import GpuWork, Place, Tensor
from kpuc.simulator.metal.shaders import GROUP_THREADS, Kernel, element_kernel
from kpuc.simulator.rounding import Rounding
from kpuc.toolchain.chip import (
    ACCUMULATOR_BITS,
    LINE_BYTES,
    PoolType,
    ceil_div,
    channels_per_line,
    lines_per_row,
    slot_bytes,
    tensor_lines,
)

_DENSE, _DEPTHWISE = (
    Kernel(("kpu/layout", "kpu/layer", f"kpu/{name}"), (("ACCUMULATOR_BITS", ACCUMULATOR_BITS),))
    for name in ("dense", "depthwise")
)
_TILE_ROWS, _TILE_QUADS = 32, 8


def convolve(
    plan: GpuWork, layer: KpuLayer, source: Tensor, out: Tensor, overflowed: Place, rounding: Rounding
) -> None:
    descriptor = layer.descriptor
    in_channels, height, width = descriptor.in_shape
    out_channels = descriptor.out_shape[0]
    weights, channels, segments = plan.tables(
        _byte_rows(layer.weights), _channel_table(layer), _segment_table(layer.activation)
    )
    quads = height * ceil_div(width, 4)
    if descriptor.depthwise:
        kernel, groups = _DEPTHWISE, ceil_div(out_channels * quads, GROUP_THREADS)
    else:
        rows = out_channels * layer.weights.itemsize
        kernel, groups = _DENSE, ceil_div(rows, _TILE_ROWS) * ceil_div(quads, _TILE_QUADS)
    for image, pooled in zip(_images(source), _images(out), strict=True):
        activated = pooled
        if descriptor.pool != PoolType.NONE:
            activated = plan.temporary(replace(pooled.region, shape=(out_channels, height, width)))
        plan.dispatch(
            kernel,
            groups,
            source=image.place,
            destination=activated.place,
            map=_layout(image),
            in_channels=in_channels,
            out_channels=out_channels,
            height=height,
            width=width,
            kernel=descriptor.kernel,
            pad_value=descriptor.pad_value,
            weight_bytes=layer.weights.itemsize,
            arg_x=descriptor.arg_x,
            shr_x=descriptor.shr_x,
            weights=weights,
            channels=channels,
            segments=segments,
            steps_down=rounding.negative_slope == "emulator",
            overflowed=overflowed,
        )
        if activated is not pooled:
            _pool(plan, descriptor.pool, activated, pooled, rounding)


def upload(plan: GpuWork, source: Tensor, out: Tensor) -> None:
    """A source with smaller maps than `out` fills their top left corners."""
    plan.fill(element_kernel("upload"), out, source=source.place, shape=source.shape, **_lines(out))


def download(plan: GpuWork, source: Tensor, out: Tensor) -> None:
    plan.fill(element_kernel("download"), out, source=source.place, shape=source.shape, **_lines(source))


def scramble(plan: GpuWork, out: Tensor, seed: int) -> None:
    """Puts noise in the slack of maps in lines, or in all of a dense tensor."""
    if out.region.in_lines:
        plan.fill(element_kernel("noise"), out, shape=out.shape, seed=seed, **_lines(out))
    else:
        plan.fill(element_kernel("noise"), out, shape=(0,) * 4, seed=seed, map=(1,) * 4, image_bytes=1)


def _pool(plan: GpuWork, pool: PoolType, source: Tensor, out: Tensor, rounding: Rounding) -> None:
    plan.fill(
        element_kernel("pool"),
        out,
        source=source.place,
        source_layout=_layout(source),
        source_size=source.shape[2:],
        destination_layout=_layout(out),
        destination_shape=out.shape[1:],
        stride=pool.stride,
        window=1 if pool in PICKED_COLUMN else max(pool.stride, 2),
        first_column=PICKED_COLUMN.get(pool, 0),
        takes_mean=pool.kind == "mean",
        rounds=rounding.mean != "down",
        ties_to_even=rounding.mean == "half_even",
    )


def _images(batch: Tensor) -> list[Tensor]:
    region = replace(batch.region, shape=batch.shape[1:])
    starts = (batch.place.offset + image * region.size_bytes for image in range(batch.shape[0]))
    return [Tensor(Place(batch.place.area, start), region) for start in starts]


def _layout(tensor: Tensor) -> tuple[int, int, int, int]:
    """As in wgsl/kpu/layout.wgsl."""
    height, width = tensor.shape[2:]
    row_bytes = lines_per_row(width) * LINE_BYTES
    return int(math.log2(channels_per_line(width))), height * row_bytes, row_bytes, slot_bytes(width)


def _lines(tensor: Tensor) -> dict[str, Any]:
    return {"map": _layout(tensor), "image_bytes": tensor_lines(*tensor.shape[1:]) * LINE_BYTES}


def _byte_rows(weights: NDArray[Any]) -> NDArray[np.uint8]:
    """Splitting 16-bit weights into bytes keeps every sum of products within 32 bits."""
    channels, taps = len(weights), weights[0].size
    rows = np.zeros((channels, weights.itemsize, 4 * ceil_div(taps, 4)), np.uint8)
    rows[..., :taps] = np.ascontiguousarray(weights).view(np.uint8).reshape(channels, taps, -1).swapaxes(1, 2)
    return rows


def _records(*columns: NDArray[np.int64]) -> NDArray[np.uint32]:
    return np.stack(columns, axis=1).astype(np.uint32)


def _channel_table(layer: KpuLayer) -> NDArray[np.uint32]:
    norm = layer.batch_norm
    terms = constant_term(layer, layer.weights.sum(axis=(1, 2, 3), dtype=np.int64))
    return _records(terms, terms >> 32, norm.mul, norm.add, norm.shift)


def _segment_table(table: Activation) -> NDArray[np.uint32]:
    least = np.minimum.accumulate(table.start[::-1])[::-1]
    shift = np.minimum(table.shift, LONGEST_SHIFT)
    return _records(least, least >> 32, table.start, table.start >> 32, table.mul, shift, table.bias)
