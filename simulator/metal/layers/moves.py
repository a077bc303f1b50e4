"""Layers that move elements of either type, and change none."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kpuc.simulator.metal.plan import GpuWork, Tensor
from kpuc.simulator.metal.shaders import element_kernel


def copy(plan: GpuWork, source: Tensor, out: Tensor) -> None:
    """`out` takes the bytes of `source`, which need not be aligned."""
    size_bytes = source.region.size_bytes
    whole_words = not (source.place.offset % 4 or out.place.offset % 4 or size_bytes % 4)
    dtype = np.dtype(np.uint32 if whole_words else np.uint8)
    flat = replace(source.region, dtype=dtype, shape=(size_bytes // dtype.itemsize,), in_lines=False)
    _gather(plan, Tensor(source.place, flat), Tensor(out.place, flat), (0, 0, 0, 1))


def transpose(plan: GpuWork, source: Tensor, out: Tensor, order: Sequence[int]) -> None:
    steps = _steps(source)
    _gather(plan, source, out, [steps[axis] for axis in order])


def take(plan: GpuWork, source: Tensor, out: Tensor, indices: Sequence[range]) -> None:
    axes = list(zip(indices, _steps(source), strict=True))
    sliced = Tensor(out.place, replace(out.region, shape=tuple(map(len, indices))))
    origin = sum(taken.start * step for taken, step in axes)
    _gather(plan, source, sliced, [taken.step * step for taken, step in axes], origin)


def pad(plan: GpuWork, source: Tensor, out: Tensor, before: Sequence[int], value: bytes) -> None:
    steps = _steps(source)
    origin = -sum(count * step for count, step in zip(before, steps, strict=True))
    inside = before, [count + size for count, size in zip(before, source.shape, strict=True)]
    _gather(plan, source, out, steps, origin, inside, int.from_bytes(value[: out.element_bytes], "little"))


def concat(plan: GpuWork, sources: Sequence[Tensor], out: Tensor) -> None:
    """Joins along the last axis, in one dispatch however many sources there are."""
    if any(tensor.place.offset % tensor.element_bytes for tensor in (*sources, out)):
        sources, out = [_as_bytes(source) for source in sources], _as_bytes(out)
    lengths = [source.shape[-1] for source in sources]
    parts = np.zeros((len(sources), 4), np.uint32)
    parts[:, 0] = [0, *itertools.accumulate(lengths)][:-1]
    parts[:, 1] = lengths
    plan.links += [(part[2:], source.place) for part, source in zip(parts, sources, strict=True)]
    (table,) = plan.tables(parts)
    plan.fill(element_kernel("concat"), out, row_length=sum(lengths), part_count=len(sources), parts=table)


def resize(plan: GpuWork, source: Tensor, out: Tensor, *, bilinear: bool, align_corners: bool) -> None:
    scales = []
    for before, after in zip(source.shape[2:], out.shape[2:], strict=True):
        ends = int(bilinear and align_corners and after > 1)
        scales.append(np.float32(before - ends) / np.float32(after - ends))
    plan.fill(
        element_kernel("resize", BILINEAR=bilinear),
        out,
        source=source.place,
        source_shape=source.shape,
        shape=out.shape,
        scales=scales,
    )


def _as_bytes(tensor: Tensor) -> Tensor:
    shape = (*tensor.shape[:-1], tensor.shape[-1] * tensor.element_bytes)
    return Tensor(tensor.place, replace(tensor.region, dtype=np.dtype(np.uint8), shape=shape))


def _steps(tensor: Tensor) -> list[int]:
    return [math.prod(tensor.shape[axis + 1 :]) for axis in range(4)]


def _gather(
    plan: GpuWork,
    source: Tensor,
    out: Tensor,
    steps: Sequence[int],
    origin: int = 0,
    inside: tuple[Sequence[int], Sequence[int]] | None = None,
    fill: int = 0,
) -> None:
    inside_from, inside_to = inside or ((0, 0, 0, 0), out.shape)
    plan.fill(
        element_kernel("gather"),
        out,
        source=source.place,
        shape=out.shape,
        steps=steps,
        origin=origin,
        inside_from=inside_from,
        inside_to=inside_to,
        fill=fill,
    )
