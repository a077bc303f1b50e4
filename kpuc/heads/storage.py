"""The last steps of a program with a head, whose decoder can read more than plain floats."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from kpuc.heads.decoder import PACKED_WEIGHTS
from kpuc.heads.sources import ORIGIN
from kpuc.toolchain.ir.arrays import Floats
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Binary
from kpuc.toolchain.ir.moves import Concat, Reshape, reshape, slice_axis
from kpuc.toolchain.program.crossings import Dequantize, Quantize
from kpuc.toolchain.program.program import Program


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredProgram(Program):
    """Its outputs are made from `codes`, by steps that the quantizer has no say in."""

    codes: tuple[Dequantize, ...]
    """The graph's outputs. Only their operands are steps of this program."""
    code_names: tuple[str, ...]
    conversions: tuple[Dequantize, ...] = ()
    """The steps that make its floats."""

    def for_quantizer(self) -> Program:
        return Program(
            inputs=self.inputs,
            outputs=self.codes,
            output_names=self.code_names,
            target=self.target,
            cpu_reasons=self.cpu_reasons,
            opening=self.opening,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Storage:
    form: Literal["floats", "codes", "packed", "rescaled"]
    """Codes fall back to floats where the firmware would misread them."""
    by_channel: frozenset[int] = frozenset()
    """The outputs that may have a grid for each channel."""
    packed: int = 0
    """How many floats."""
    scale: Floats = field(default_factory=lambda: np.ones(1))
    offset: Floats = field(default_factory=lambda: np.zeros(1))
    """By which rescaling changes each channel, as it becomes floats."""

    def __call__(self, program: Program) -> Program:
        target = program.target
        reads_codes = target.firmware.output_type == "own" or target.version == 3
        if self.form == "floats" or (self.form == "codes" and not reads_codes):
            return program
        codes = tuple(
            Dequantize(x=_codes(x), runs=x.shape[1] if index in self.by_channel else 1, origin=ORIGIN)
            for index, x in enumerate(program.outputs)
        )
        outputs: tuple[Layer, ...] = tuple(each.x for each in codes)
        conversions: tuple[Dequantize, ...] = ()
        if self.form == "rescaled":
            outputs = conversions = codes
        elif self.form == "packed":
            conversions = self._digits(outputs)
            total: Layer = conversions[0]
            for digit in conversions[1:]:
                total = Binary(op="add", a=total, b=digit, origin=ORIGIN)
            outputs = (total,)
        return StoredProgram(
            inputs=program.inputs,
            outputs=outputs,
            output_names=("head",) if self.form == "packed" else program.output_names,
            target=target,
            cpu_reasons=program.cpu_reasons,
            opening=program.opening,
            codes=codes,
            code_names=program.output_names,
            conversions=conversions,
        )

    def _digits(self, codes: tuple[Layer, ...]) -> tuple[Dequantize, ...]:
        """The codes in a row, cut into equal lengths. The last is filled up with some of them again."""
        parts = [reshape(x, (x.size,)) for x in codes]
        missing, longest = -sum(x.size for x in parts) % self.packed, max(parts, key=lambda x: x.size)
        while missing:
            parts.append(slice_axis(longest, 0, range(min(missing, longest.size))))
            missing -= parts[-1].size
        row = Concat(parts=tuple(parts), axis=0, origin=ORIGIN) if len(parts) > 1 else parts[0]
        assert row.size <= len(PACKED_WEIGHTS) * self.packed
        return tuple(
            Dequantize(x=slice_axis(row, 0, range(start, start + self.packed)), origin=ORIGIN)
            for start in range(0, row.size, self.packed)
        )


def _codes(output: Layer) -> Layer:
    x = output
    while isinstance(x, Reshape):
        x = x.x
    return reshape(x.x, output.shape) if type(x) is Dequantize else Quantize(x=output, origin=ORIGIN)
