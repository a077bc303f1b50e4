"""What the layers of both formats are made from."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kpuc.allocator.memory_map import MemoryMap
from kpuc.allocator.storage import Job
from kpuc.emitters.kmodel import kpu
from kpuc.emitters.kmodel.derivation import derive_descriptor
from kpuc.quantize.program import QuantizedProgram
from kpuc.toolchain.ir.arrays import Array
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.moves import Pad
from kpuc.toolchain.program.crossings import Conversion
from kpuc.toolchain.program.kpu_steps import KpuLayer
from kpuc.toolchain.program.steps import element_bytes


class Stretch(NamedTuple):
    """Elements in a row that share a grid."""

    first: int
    length: int
    scale: float
    zero: float


@dataclass(frozen=True)
class Writer:
    quantized: QuantizedProgram
    memory: MemoryMap

    def is_coded(self, step: Layer) -> bool:
        return step in self.quantized.program.coded

    def unit(self, step: Layer) -> int:
        """The bytes of one element."""
        return element_bytes(coded=self.is_coded(step))

    def out_address(self, job: Job) -> int:
        return self.memory.tensor_addresses[job.out]

    def extra_address(self, job: Job) -> int:
        return 0 if job.extra is None else self.memory.tensor_addresses[job.extra]

    def kpu_layer(self, step: KpuLayer, *, send_data_out: bool = False) -> kpu.KpuLayer:
        parameters, table = self.quantized.kpu[step], self.quantized.kpu[step].table
        descriptor = derive_descriptor(
            **step.geometry._asdict(),
            pool=step.pool,
            source_line=self.memory.addresses[step.x],
            out_line=self.memory.addresses[step],
            input_zero=parameters.input_zero,
            weight_zero=parameters.weight_zero,
            weight_bytes=self.quantized.program.target.weight_bytes,
            send_data_out=send_data_out,
        )
        norm = parameters.norm_mul, parameters.norm_add, parameters.norm_shift
        mul, add, shift = np.array(norm, np.int64)
        start, slope, slope_shift, bias = np.array(
            [table.x_start, table.y_mul, table.shift, table.bias], np.int64
        )
        weights: Array = parameters.weights
        return kpu.KpuLayer(
            descriptor=descriptor,
            weights=weights,
            batch_norm=kpu.BatchNorm(mul=mul, add=add, shift=shift),
            activation=kpu.Activation(start=start, mul=slope, shift=slope_shift, bias=bias),
        )

    def stretches(self, step: Conversion) -> Iterator[Stretch]:
        grid, length = self.quantized.grids[step], step.size // step.runs
        scale, zero = (np.broadcast_to(values, step.runs) for values in (grid.scale, grid.zero))
        starts = [0, *(np.flatnonzero((np.diff(scale) != 0) | (np.diff(zero) != 0)) + 1).tolist()]
        for start, stop in zip(starts, [*starts[1:], step.runs], strict=True):
            yield Stretch(start * length, (stop - start) * length, float(scale[start]), float(zero[start]))

    def pad_element(self, step: Pad) -> bytes:
        if not self.is_coded(step):
            return np.array(step.value, "<f4").tobytes()
        grid = self.quantized.grids[step]
        return bytes([int(np.clip(np.rint(step.value / grid.scale.flat[0] + grid.zero.flat[0]), 0, 255))])
