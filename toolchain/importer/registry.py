"""The table of operators, which the modules in `operators` and `tflite.operators` fill."""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from kpuc.toolchain.importer import operators
from kpuc.toolchain.importer.node import NodeValue, OnnxNode
from kpuc.toolchain.importer.tflite import operators as tflite_operators

Entry = Callable[[OnnxNode], NodeValue | Sequence[NodeValue]]
E = TypeVar("E", bound=Entry)


@dataclass(frozen=True, kw_only=True)
class Operator:
    entry: Entry
    note: str
    """What the operator table in the docs says of it."""
    any_type: bool
    """Whether it is also right for integers and booleans. Other operators take floats alone."""
    takes_infinity: bool
    """Whether an infinite constant means something to it, instead of being a broken weight."""


_TABLE: dict[str, Operator] = {}


def imports(
    *names: str, note: str = "", any_type: bool = False, takes_infinity: bool = False
) -> Callable[[E], E]:
    def register(entry: E) -> E:
        for name in names:
            assert name not in _TABLE, f"{name} has two entries"
            _TABLE[name] = Operator(entry=entry, note=note, any_type=any_type, takes_infinity=takes_infinity)
        return entry

    return register


@functools.cache
def operator_table() -> Mapping[str, Operator]:
    for package in (operators, tflite_operators):
        for module in pkgutil.iter_modules(package.__path__):
            importlib.import_module(f"{package.__name__}.{module.name}")
    return _TABLE
