"""A model's inputs and outputs as a program on the board meets them."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from kpuc.emitters.kmodel.model import Kmodel
from kpuc.emitters.kmodel.regions import Region, input_regions, output_regions
from kpuc.emitters.sidecar import InputNote, Sidecar
from kpuc.toolchain.ir.arrays import Shape


@dataclass(frozen=True, kw_only=True)
class Port:
    name: str
    shape: Shape
    region: Region
    is_picture: bool = False
    meaning: str = ""
    """What the values stand for, in kpuc's own words and numbers."""

    @property
    def dtype(self) -> str:
        return self.region.dtype.name

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def size_bytes(self) -> int:
        return self.elements * self.region.dtype.itemsize


def input_ports(model: Kmodel, sidecar: Sidecar | None) -> tuple[Port, ...]:
    """The sidecar must have passed validation, here and for the outputs."""
    regions = input_regions(model)
    if sidecar:
        return tuple(map(_noted_input, regions, sidecar.inputs))
    return tuple(
        _input(f"input_{index}", region.shape, region, takes_pixels=True, meaning="")
        for index, region in enumerate(regions)
    )


def output_ports(model: Kmodel, sidecar: Sidecar | None) -> tuple[Port, ...]:
    regions = output_regions(model)
    if sidecar:
        notes = zip(sidecar.outputs, regions, strict=True)
        return tuple(Port(name=note.name, shape=note.shape, region=region) for note, region in notes)
    return tuple(Port(name=f"output_{n}", shape=out.shape, region=out) for n, out in enumerate(regions))


def _noted_input(region: Region, note: InputNote) -> Port:
    meaning = ""
    if note.grid is not None and not note.takes_pixels:
        meaning = f"planar codes: round(value / {per_plane(note.grid.scale)} + {per_plane(note.grid.zero)})"
    return _input(
        note.spec.name, note.spec.board_shape, region, takes_pixels=note.takes_pixels, meaning=meaning
    )


def _input(name: str, shape: Shape, region: Region, *, takes_pixels: bool, meaning: str) -> Port:
    one_map = len(shape) >= 3 and math.prod(shape[:-3]) == 1 and min(shape[-2:]) > 1
    is_picture = takes_pixels and region.dtype == np.uint8 and one_map and shape[-3] in (1, 3)
    if is_picture:
        meaning = "planar RGB pixels" if shape[-3] == 3 else "grey pixels"
    return Port(name=name, shape=shape, region=region, is_picture=is_picture, meaning=meaning)


def per_plane(values: ArrayLike) -> str:
    texts = [f"{value:.7g}" for value in np.ravel(values)]
    return texts[0] if len(set(texts)) == 1 else f"({', '.join(texts)})"
