"""A program together with all of its integers."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kpuc.quantize.grid import Grid
from kpuc.toolchain.ir.arrays import Ints
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.program.program import Program


@dataclass(frozen=True, eq=False, kw_only=True)
class ActivationTable:
    """One entry for each of the 16 segments."""

    x_start: Ints
    y_mul: Ints
    shift: Ints
    bias: Ints


@dataclass(frozen=True, eq=False, kw_only=True)
class KpuParameters:
    weights: Ints
    """uint8 or uint16; Co×Ci×k×k, or C×1×k×k where depthwise."""
    weight_zero: int
    input_zero: int
    """Also the pad value."""
    norm_mul: Ints
    norm_add: Ints
    norm_shift: Ints
    table: ActivationTable


@dataclass(frozen=True, eq=False, kw_only=True)
class QuantizedProgram:
    program: Program
    kpu: Mapping[Layer, KpuParameters] = field(default_factory=dict)
    """For every KpuLayer."""
    grids: Mapping[Layer, Grid] = field(default_factory=dict)
    """By channel for each CodedInput and KpuLayer; by run for each Quantize and Dequantize; one for each
    Lookup and each Pad of codes. Zeros are whole for Quantize and Pad, and in v4 for Dequantize."""
    lookups: Mapping[Layer, Ints] = field(default_factory=dict)
    """The 256 codes of each Lookup."""
    discounted: tuple[str, ...] = ()
    """The names of the extreme samples, which set no range."""
