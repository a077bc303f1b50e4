"""A tensor of the model as it lies in KPU RAM."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby, repeat
from operator import itemgetter
from typing import NamedTuple

from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.lowering.machinery.frames import Axis
from kpuc.toolchain.program.cells import Region
from kpuc.toolchain.program.kpu_steps import KpuStep


class Plane(NamedTuple):
    """One channel of a physical tensor."""

    tensor: KpuStep
    channel: int


# Lowering makes millions of planes, and this is three times as fast as `Plane._make`.
_as_plane: Callable[[tuple[KpuStep, int]], Plane] = partial(tuple.__new__, Plane)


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

    def planes_in(
        self, tensors: Mapping[KpuStep, KpuStep], bases: Mapping[KpuStep, int]
    ) -> tuple[Plane, ...]:
        """Its planes, once each tensor's channels have gone to another, from the channel in `bases` on."""
        return tuple(map(_as_plane, [(tensors[old], bases[old] + channel) for old, channel in self.planes]))


def planes_of(tensor: KpuStep, channels: Iterable[int] | None = None) -> tuple[Plane, ...]:
    """Those of all its channels, unless some are given."""
    return tuple(
        map(_as_plane, zip(repeat(tensor), range(tensor.shape[0]) if channels is None else channels))
    )


def channels_by_tensor(planes: Iterable[Plane]) -> dict[KpuStep, list[int]]:
    """The channels in use of each tensor, ascending."""
    used: dict[KpuStep, set[int]] = {}
    for tensor, own in groupby(planes, itemgetter(0)):
        used.setdefault(tensor, set()).update(map(itemgetter(1), own))
    return {tensor: sorted(channels) for tensor, channels in used.items()}
