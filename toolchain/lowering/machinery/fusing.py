"""Work that a layer's batch norm and activation table do for nothing."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from kpuc.toolchain.ir.expression import MOST_OPERATIONS, Expr
from kpuc.toolchain.ir.layer import Layer, merged_origins
from kpuc.toolchain.ir.rectifiers import as_rectifier
from kpuc.toolchain.lowering.machinery.builder import Builder
from kpuc.toolchain.lowering.machinery.linear import scaled
from kpuc.toolchain.lowering.machinery.maps import Map
from kpuc.toolchain.program.cells import UNUSED
from kpuc.toolchain.program.kpu_steps import KpuCurved, KpuStep
from kpuc.toolchain.program.sheet_steps import KpuSum


def curved(b: Builder, x: Map, function: Expr, known_range: tuple[float, float] | None = None) -> Map:
    """The function as the activation of the map's own layers, or else of a depthwise layer."""
    unable = {tensor for tensor in x.tensors if not _can_take(x, tensor, function)}
    rest = [index for index, plane in enumerate(x.planes) if plane.tensor in unable]
    if rest:
        ones = np.ones(len(rest), np.float32)
        fresh = dict(zip(rest, scaled(b, x.with_channels(rest), ones, 0 * ones).planes, strict=True))
        x = replace(x, planes=tuple(fresh.get(index, plane) for index, plane in enumerate(x.planes)))
    result = _changed(
        x, lambda conv: replace(conv, curve=function.after(conv.curve), known_range=known_range)
    )
    return Map(result.planes, x.rows.filled("junk"), x.columns.filled("junk"))


def can_fuse(x: Map, function: Expr) -> bool:
    return all(_can_take(x, tensor, function) for tensor in x.tensors)


def labelled(x: Map, layer: Layer) -> Map:
    """Record in the map's own layers which of the model's tensors they now hold."""
    if not x.exclusive or layer.shape[1:2] != x.shape[:1]:
        return x
    some = layer.tensor_channels
    numbers = some.tolist() if some is not None and len(some) == len(x.planes) else range(len(x.planes))

    def label(conv: KpuCurved) -> KpuCurved:
        channels = np.full(conv.shape[0], UNUSED)
        for index, plane in zip(numbers, x.planes, strict=True):
            if plane.tensor is conv:
                channels[plane.channel] = index
        origin = merged_origins(conv.origin, layer.origin)
        is_whole = conv.valid == x.region
        return replace(conv, channels=channels, origin=origin, tensor=layer.tensor if is_whole else "")

    return _changed(x, label)


def with_roundings(x: Map, roundings: float) -> Map:
    """The map's own layers are charged with this much more noise."""
    if not roundings or not x.exclusive:
        return x
    return _changed(x, lambda conv: replace(conv, roundings=conv.roundings + roundings / len(x.tensors)))


def _can_take(x: Map, tensor: KpuStep, function: Expr) -> bool:
    if isinstance(tensor, KpuSum) and tensor.keeps_lanes:
        rectifier = as_rectifier(function.after(tensor.curve))
        if rectifier is None or math.isfinite(rectifier.ceiling):
            return False
    return (
        x.exclusive
        and isinstance(tensor, KpuCurved)
        and (tensor.pool.kind == "pick" or (tensor.pool.kind == "max" and _is_clamp(function)))
        and tensor.curve.size * function.size <= max(MOST_OPERATIONS, function.size)
    )


def _is_clamp(function: Expr) -> bool:
    return function.clamp_bounds() is not None


def _changed(x: Map, change: Callable[[KpuCurved], KpuCurved]) -> Map:
    new = {tensor: change(tensor) if isinstance(tensor, KpuCurved) else tensor for tensor in x.tensors}
    return replace(x, planes=x.planes_in(new, dict.fromkeys(new, 0)))
