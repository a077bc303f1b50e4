"""A tensor of the model as it lies in KPU RAM."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.lowering.machinery.frames import Axis
from kpuc.toolchain.program.cells import Region
from kpuc.toolchain.program.kpu_steps import KpuStep


class Plane(NamedTuple):
    """One channel of a physical tensor."""

    tensor: KpuStep
    channel: int


@dataclass(frozen=True)
class Map:
    """Its channels may lie in any tensors, in any order: joining, slicing and shuffling them is free.

    The tensors all have `rows.extent` rows, and the line layout of `columns.extent`.
    """

    planes: tuple[Plane, ...]
    rows: Axis
    columns: Axis
    exclusive: bool = True
    """Nothing else reads the tensors, so changing their layers is cheaper than adding one."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.planes), self.rows.length, self.columns.length

    @property
    def extents(self) -> tuple[int, int]:
        return self.rows.extent, self.columns.extent

    @property
    def region(self) -> Region:
        return Region(self.rows.valid, self.columns.valid)

    @property
    def is_compact(self) -> bool:
        return self.rows.step == self.columns.step == 1

    @cached_property
    def tensors(self) -> dict[KpuStep, list[int]]:
        return channels_by_tensor(self.planes)

    @property
    def roots(self) -> list[Layer]:
        return list(self.tensors)

    def framed(self, rows: Axis, columns: Axis) -> Map:
        return replace(self, rows=rows, columns=columns)

    def picked(self, rows: slice, columns: slice) -> Map:
        return self.framed(self.rows.picked(rows), self.columns.picked(columns))

    def strided(self, strides: tuple[int, int]) -> Map:
        return self.picked(*(slice(None, None, stride) for stride in strides))

    def with_channels(self, channels: Iterable[int]) -> Map:
        return replace(self, planes=tuple(self.planes[channel] for channel in channels))

    def moved(self, new: Mapping[Plane, Plane], rows: Axis, columns: Axis) -> Map:
        """The same channels, after fresh layers have taken each to a new place."""
        return Map(tuple(new[plane] for plane in self.planes), rows, columns)


def planes_of(tensor: KpuStep) -> tuple[Plane, ...]:
    return tuple(Plane(tensor, channel) for channel in range(tensor.shape[0]))


def channels_by_tensor(planes: Iterable[Plane]) -> dict[KpuStep, list[int]]:
    """The channels in use of each tensor, ascending."""
    used: dict[KpuStep, set[int]] = {}
    for tensor, channel in planes:
        used.setdefault(tensor, set()).add(channel)
    return {tensor: sorted(channels) for tensor, channels in used.items()}
