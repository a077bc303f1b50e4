"""What the forms of a layer have in common. A form is one way to do a layer in steps."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TypeVar

from kpuc.toolchain.ir.arrays import Shape
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Constant
from kpuc.toolchain.ir.moves import Reshape
from kpuc.toolchain.target import Target

V4_RANK = 4
_Key = TypeVar("_Key", bound=Hashable)


@dataclass(frozen=True)
class Cpu:
    """What a form knows. It returns None, or lets `lower` raise, where it does not apply."""

    target: Target
    coded: bool
    lower: Callable[[Layer], Layer]
    """The cheapest steps for a simpler layer."""

    @property
    def v3(self) -> bool:
        return self.target.version == 3


def viewed(x: Layer, dims: Sequence[int]) -> Layer:
    """Unlike `reshape`, this never reaches behind its operand."""
    if x.shape == tuple(dims):
        return x
    return (
        Constant(value=x.value.reshape(dims)) if isinstance(x, Constant) else Reshape(x=x, dims=tuple(dims))
    )


def around(shape: Shape, axis: int) -> tuple[int, int, int]:
    """The elements before an axis, along it and after it."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def merged(shape: Shape, keys: Sequence[_Key]) -> list[tuple[int, _Key]]:
    """Lengths with their keys, once axes of length 1 are gone and neighbours with equal keys are one."""
    axes = [(length, key) for length, key in zip(shape, keys, strict=True) if length != 1]
    return [(math.prod(n for n, _ in run), key) for key, run in groupby(axes, key=lambda axis: axis[1])]


def rank_4(shape: Sequence[int]) -> Shape:
    """With ones in front, or with the leading axes merged."""
    return (
        (1,) * (V4_RANK - len(shape)) + tuple(shape)
        if len(shape) < V4_RANK
        else (math.prod(shape[:-3]), *shape[-3:])
    )
