"""A model's inputs and outputs as a program on the board meets them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from kpuc.emitters.kmodel.model import Kmodel
from kpuc.emitters.kmodel.regions import Region, input_regions, output_regions
from kpuc.emitters.sidecar import InputNote, OutputNote, Sidecar
from kpuc.toolchain.camera import has_picture_shape
from kpuc.toolchain.inputs import Resize
from kpuc.toolchain.ir.arrays import Shape


@dataclass(frozen=True, kw_only=True)
class Port:
    name: str
    shape: Shape
    region: Region
    is_picture: bool = False
    meaning: str = ""
    """What the values stand for, in kpuc's own words and numbers."""
    resize: Resize = "stretch"
    scale: tuple[float, ...] = ()
    zero: tuple[float, ...] = ()
    """Of an input's codes, for each plane, where the sidecar tells them."""
    index: int = 0
    offset: int = 0
    """An output starts at this value of the file's output `index`, which may hold others too."""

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
        _as_picture(Port(name=f"input_{index}", shape=region.shape, region=region))
        for index, region in enumerate(regions)
    )


def output_ports(model: Kmodel, sidecar: Sidecar | None) -> tuple[Port, ...]:
    """The model's own outputs, also where the file joins them."""
    regions = output_regions(model)
    if not sidecar:
        return tuple(
            Port(name=f"output_{n}", shape=out.shape, region=out, index=n) for n, out in enumerate(regions)
        )
    if sidecar.joined:
        return tuple(_parts(regions[0], sidecar.outputs))
    notes = enumerate(zip(sidecar.outputs, regions, strict=True))
    return tuple(Port(name=note.name, shape=note.shape, region=out, index=n) for n, (note, out) in notes)


def _parts(whole: Region, notes: Sequence[OutputNote]) -> Iterator[Port]:
    offset = 0
    for note in notes:
        start, count = whole.start + offset * whole.dtype.itemsize, math.prod(note.shape)
        region = replace(whole, start=start, shape=(count,))
        yield Port(name=note.name, shape=note.shape, region=region, offset=offset)
        offset += count


def _noted_input(region: Region, note: InputNote) -> Port:
    spec = note.spec
    port = Port(name=spec.name, shape=spec.board_shape, region=region, resize=spec.preprocessing.resize)
    if note.grid is None:
        return port
    scale, zero = (
        tuple(np.broadcast_to(values, spec.map_shape[1]).tolist())
        for values in (note.grid.scale, note.grid.zero)
    )
    meaning = f"planar codes: round(value / {per_plane(scale)} + {per_plane(zero)})"
    port = replace(port, scale=scale, zero=zero, meaning=meaning)
    return _as_picture(port) if note.takes_pixels else port


def _as_picture(port: Port) -> Port:
    """Unless it is plainly none."""
    if port.dtype != "uint8" or not has_picture_shape(port.shape):
        return port
    return replace(
        port, is_picture=True, meaning="planar RGB pixels" if port.shape[-3] == 3 else "grey pixels"
    )


def class_count(outputs: Sequence[Shape]) -> int:
    """How many, if the first output is one score for each class. Otherwise 0."""
    count = math.prod(outputs[0]) if outputs else 0
    return count if count > 1 and count in outputs[0] else 0


def per_plane(values: ArrayLike) -> str:
    texts = [f"{value:.7g}" for value in np.ravel(values)]
    return texts[0] if len(set(texts)) == 1 else f"({', '.join(texts)})"
