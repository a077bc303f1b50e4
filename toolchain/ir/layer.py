"""What every node has in common."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import Enum
from functools import cache
from typing import Any, Self, dataclass_transform

import numpy as np

from kpuc.toolchain.ir.arrays import Array, Ints, Shape, shape_text

# A chain that folds into one layer would otherwise copy ever longer lists.
MOST_ORIGINS = 8

# Endings for the names of tensors that the model only names in another form.
DEQUANTIZED = " (dequantized)"
CHANNELS_FIRST = "/channels_first"


@dataclass_transform(frozen_default=True, eq_default=False, kw_only_default=True, field_specifiers=(field,))
class _Node:
    """Makes each subclass a frozen dataclass with keyword fields, equal only to itself."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False, kw_only=True, repr=False)(cls)


class ShapeError(ValueError):
    """A layer's operands do not fit together."""


# It is no ABC, whose slow `isinstance` would take a tenth of a build. mypy still checks what is abstract.
class Layer(_Node):
    """One tensor and the way to compute it. A field that holds a layer, or a tuple of them, is an input."""

    origin: tuple[str, ...] = ()
    """The model's nodes whose work this does."""
    tensor: str = ""
    """The model's name for the value, where it has one."""
    tensor_channels: Ints | None = field(default=None, compare=False)
    """Which of that tensor's channels it holds, if not all of them in order."""
    shape: Shape = field(init=False)
    inputs: tuple[Layer, ...] = field(init=False, compare=False)

    def __post_init__(self) -> None:
        # Stored, not derived on demand, so that a long chain needs no recursion.
        own = vars(self)
        kind: type = type(self)
        inputs: list[Layer] = []
        for name in _field_names(kind):
            if isinstance(value := own[name], (Layer, tuple)):
                inputs += _layers_in(value)
        own["inputs"] = tuple(inputs)
        own["shape"] = tuple(map(int, self.derive_shape()))
        for value in own.values():
            if isinstance(value, np.ndarray):
                value.setflags(write=False)  # frozen=True does not protect an array's contents.

    @abstractmethod
    def derive_shape(self) -> Shape:
        """Raises ShapeError if the operands do not fit together."""

    @abstractmethod
    def compute(self, *inputs: Array) -> Array:
        """The float meaning. Inputs and result have an extra first axis, over samples."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def with_inputs(self, inputs: Sequence[Layer]) -> Self:
        return self if tuple(inputs) == self.inputs else replace(self, **self.input_fields(inputs))

    def input_fields(self, inputs: Sequence[Layer]) -> dict[str, Any]:
        """What to `replace` for it to have these inputs."""
        supply = iter(inputs)
        return {
            name: next(supply) if isinstance(value, Layer) else tuple(next(supply) for _ in value)
            for name, value in self._fields()
            if _layers_in(value)
        }

    def attributes(self) -> dict[str, Any]:
        """The fields that define the operation, apart from its inputs."""
        return {name: value for name, value in self._fields() if not _layers_in(value)}

    def describe(self) -> str:
        return " ".join(f"{name}={_text(value)}" for name, value in self.attributes().items())

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {shape_text(self.shape)} {self.describe()}>"

    def _fields(self) -> list[tuple[str, Any]]:
        kind: type = type(self)
        return [(name, getattr(self, name)) for name in _field_names(kind)]


@cache
def _field_names(kind: type) -> tuple[str, ...]:
    """Fields with `compare=False` are notes, and no part of the operation."""
    names = (each.name for each in fields(kind) if each.compare)
    return tuple(name for name in names if name not in ("origin", "tensor", "shape"))


def merged_origins(*origins: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for origin in origins for name in origin))[:MOST_ORIGINS]


def require_shape(holds: bool, problem: str) -> None:
    if not holds:
        raise ShapeError(problem)


def _layers_in(value: object) -> tuple[Layer, ...]:
    if isinstance(value, Layer):
        return (value,)
    return value if isinstance(value, tuple) and value and isinstance(value[0], Layer) else ()


def _text(value: object) -> str:
    if isinstance(value, Enum):
        return value.name.lower()
    return f"[{shape_text(value.shape)}]" if isinstance(value, np.ndarray) else str(value)
