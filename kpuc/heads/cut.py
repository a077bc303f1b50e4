"""A model with its own decoding cut off, and the decoder that takes its place."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import get_args

import numpy as np

from kpuc.heads.decoder import Decoder, Level, Planes, Role
from kpuc.heads.sources import ORIGIN, Mix, grid_text, in_range, mixed
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Clipping, Input, Softmax
from kpuc.toolchain.ir.moves import Reshape

Maps = Mapping[Role, Layer]
"""Of one level. Each has all of the first anchor's planes, then the next's."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Cut:
    inputs: tuple[Input, ...]
    formulas: Decoder
    """Its levels have no planes yet."""
    mixes: tuple[Mapping[Role, Mix], ...]
    """For each level, its fields as sums of the model's channels."""
    bins: int = 1
    remarks: tuple[str, ...] = ()

    @cached_property
    def maps(self) -> list[Maps]:
        return [{role: self._layer(role, mix) for role, mix in level.items()} for level in self.mixes]

    @property
    def graph(self) -> Graph:
        return self._plain[0]

    @property
    def decoder(self) -> Decoder:
        """Of `graph`, whose values are the float model's own."""
        return self._plain[1]

    @cached_property
    def _plain(self) -> tuple[Graph, Decoder]:
        return with_maps(self.inputs, self.formulas, self.maps)

    def _layer(self, role: Role, mix: Mix) -> Layer:
        x = mix.layer()
        if role != "box":
            return x
        if known := mix.known_range:
            x = in_range(x, *known, Clipping.OUTLIERS)
        if self.bins == 1:
            return x
        sides = x.shape[1] // self.bins
        return mixed(softmax_in_groups(x, self.bins), np.kron(np.eye(sides), np.arange(self.bins)))


def softmax_in_groups(x: Layer, count: int) -> Layer:
    """Over each run of so many channels."""
    grouped = Reshape(x=x, dims=(1, x.shape[1] // count, count, x.shape[2] * x.shape[3]), origin=ORIGIN)
    return Reshape(x=Softmax(x=grouped, axis=2, origin=ORIGIN), dims=x.shape, origin=ORIGIN)


def with_maps(inputs: tuple[Input, ...], formulas: Decoder, maps: Sequence[Maps]) -> tuple[Graph, Decoder]:
    """Each map is an output. Those that a decoder searches come first."""
    pairs = [(index, role) for role in get_args(Role) for index, own in enumerate(maps) if role in own]

    def name(index: int, role: Role) -> str:
        level = formulas.levels[index]
        return role if len(maps) == 1 else f"{role}_{grid_text((level.rows, level.columns))}"

    def placed(index: int, level: Level) -> Level:
        planes = {}
        for output, (own, role) in enumerate(pairs):
            if own == index:
                pitch = maps[index][role].size // len(level.priors)
                planes[role] = Planes(output=output, count=pitch // level.cells, pitch=pitch)
        return replace(level, planes=planes)

    graph = Graph(
        inputs=inputs,
        outputs=tuple(maps[index][role] for index, role in pairs),
        output_names=tuple(name(*pair) for pair in pairs),
    )
    return graph, replace(formulas, levels=tuple(placed(*each) for each in enumerate(formulas.levels)))
