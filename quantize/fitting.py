"""Quantizes the steps in order, each on the codes that the steps before it really give."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kpuc.quantize.copies import copy_sums, run_copy
from kpuc.quantize.fixed_point import Sums, encode_layer
from kpuc.quantize.grid import Grid
from kpuc.quantize.grid_choice import pad_code
from kpuc.quantize.lanes import blend_sums, fit_product, fit_sum
from kpuc.quantize.layers import ConvJob, fit_convolution, run_fitted
from kpuc.quantize.observe import Observer
from kpuc.quantize.products import half_parabola
from kpuc.quantize.program import KpuParameters
from kpuc.quantize.sharing import NO_SLOT, Sharing
from kpuc.quantize.tables import IDENTITY, Segments, Transfer, curve_transfer, rectifier_transfer
from kpuc.quantize.techniques import Techniques
from kpuc.toolchain.ir.arrays import Array, Floats, Ints
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Input
from kpuc.toolchain.ir.moves import Pad
from kpuc.toolchain.program.crossings import CodedInput, Dequantize, Lookup, Quantize
from kpuc.toolchain.program.kpu_steps import KpuConv, KpuCopy, KpuCurved
from kpuc.toolchain.program.program import Program
from kpuc.toolchain.program.sheet_steps import KpuBlend, KpuLanes, KpuProduct, KpuSum


class Fitter:
    """`compute` takes and gives codes as uint8, and fills the three tables of a QuantizedProgram."""

    def __init__(
        self,
        program: Program,
        sharing: Sharing,
        observer: Observer,
        slots: Grid,
        importance: Floats,
        techniques: Techniques,
    ) -> None:
        self.kpu: dict[Layer, KpuParameters] = {}
        self.grids: dict[Layer, Grid] = {}
        self.lookups: dict[Layer, Ints] = {}
        self._program, self._sharing, self._observer = program, sharing, observer
        self._slots, self._importance, self._techniques = slots, importance, techniques

    def compute(self, step: Layer, inputs: Sequence[Array]) -> Array:
        if step in self._sharing.made:
            self.grids[step] = self._grid(self._sharing.slots(step))
        elif step in self._sharing.read:
            self.grids[step] = self._grid(self._sharing.read[step])
        match step:
            case KpuConv():
                return self._convolve(step, inputs[0])
            case KpuCopy():
                code = self._pad_code(step)
                self._encode(step, copy_sums(step, code), IDENTITY)
                return run_copy(step, inputs[0], code)
            case KpuBlend():
                self._encode(step, blend_sums(step), IDENTITY)
            case KpuLanes():
                return self._combine(step, inputs[0])
            case CodedInput() | Quantize():
                return to_codes(inputs[0], self.grids[step])
            case Input():
                return inputs[0]
            case Dequantize():
                return self._dequantize(step, inputs[0])
            case Lookup():
                values = to_floats(np.arange(256)[None], self._grid(self._sharing.read[step]))
                self.lookups[step] = to_codes(step.function(values), self.grids[step])[0]
                return np.asarray(self.lookups[step][inputs[0]])
            case Pad() if step in self._program.coded:
                if step in self._sharing.padded:
                    self.grids[step] = replace(self.grids[step], zero=np.array([float(self._pad_code(step))]))
                code = to_codes(np.array([[step.value]]), self.grids[step]).item()
                return replace(step, value=code).compute(*inputs)
        result = step.compute(*inputs)
        return result if step in self._program.coded else result.astype(np.float32, copy=False)

    def _convolve(self, step: KpuConv, codes: Array) -> Array:
        read = self._sharing.read[step]
        inputs = self._grid(read)
        transfer = self._transfer(step)
        job = ConvJob(
            step=step,
            codes=np.broadcast_to(codes, (self._observer.fitting, *codes.shape[1:])),
            inputs=replace(inputs, scale=np.where(read == NO_SLOT, 0, inputs.scale)),
            input_zero=self._pad_code(step) if step in self._sharing.padded else _typical_zero(inputs, read),
            seen=self._observer.observations.pop(step),
            transfer=transfer,
            importance=self._importance[self._sharing.made[step]] * self.grids[step].scale ** 2,
        )
        sums = fit_convolution(job, self._techniques, self._program.target.weights_bits)
        self._encode(step, sums, transfer.segments)
        return run_fitted(step, codes, sums, transfer.segments)

    def _combine(self, step: KpuLanes, codes: Array) -> Array:
        importance = self._importance[self._sharing.made[step]] * self.grids[step].scale ** 2
        if not importance.any():  # Its result is sliced away.
            importance[0] = 1
        operands, transfer = self._grid(self._sharing.lanes[step][:-1]), self._transfer(step)
        del self._observer.observations[step]
        if isinstance(step, KpuProduct):
            squares, sums, result = fit_product(step, codes, operands, transfer, importance)
            assert step.squares not in self.kpu, "two products share their squares"
            self._encode(step.squares, squares, half_parabola())
        else:
            assert isinstance(step, KpuSum)
            sums, result = fit_sum(step, codes, operands, transfer, importance > 0)
        self._encode(step, sums, transfer.segments)
        return result

    def _encode(self, step: Layer, sums: Sums, segments: Segments) -> None:
        self.kpu[step] = encode_layer(sums, segments, self._program.target)

    def _transfer(self, step: KpuCurved) -> Transfer:
        grid = self.grids[step]
        if step in self._sharing.rectifiers:
            return rectifier_transfer(self._sharing.rectifiers[step], grid.scale, grid.zero)
        importance = self._importance[self._sharing.made[step]]
        used = importance > 0
        if not used.any():
            return Transfer(grid.scale, grid.zero, IDENTITY)
        sums = self._observer.observations[step].kept[used]
        gain, offset, segments = curve_transfer(
            step.curve,
            float(grid.scale[0]),
            float(grid.zero[0]),
            sums,
            importance[used],
            fitted=self._techniques.fitted_tables,
        )
        return Transfer(np.full(len(used), gain), np.full(len(used), offset), segments)

    def _dequantize(self, step: Dequantize, codes: Array) -> Array:
        grid = self.grids[step]
        if self._program.target.version == 4:
            grid = replace(grid, zero=np.rint(grid.zero))
        self.grids[step] = grid
        return to_floats(codes, grid)

    def _grid(self, slots: Ints) -> Grid:
        real = slots != NO_SLOT
        return Grid(np.where(real, self._slots.scale[slots], 1), np.where(real, self._slots.zero[slots], 0))

    def _pad_code(self, step: Layer) -> int:
        padded = self._sharing.padded.get(step)
        return 0 if padded is None else pad_code(self._slots.zero[padded])


def to_codes(values: Floats, grid: Grid) -> Array:
    runs = values.reshape(len(values), len(grid.scale), -1)
    exact = runs * (1 / grid.scale).astype(np.float32)[:, None]
    exact += grid.zero.astype(np.float32)[:, None] + 0.5
    np.fmin(np.fmax(exact, 0, out=exact), 255, out=exact)
    return exact.astype(np.uint8).reshape(values.shape)


def to_floats(codes: Array, grid: Grid) -> Floats:
    runs = codes.reshape(len(codes), len(grid.scale), -1).astype(np.float32)
    runs -= grid.zero.astype(np.float32)[:, None]
    runs *= grid.scale.astype(np.float32)[:, None]
    return runs.reshape(codes.shape)


def _typical_zero(inputs: Grid, read: Ints) -> int:
    """Without padding any code will do. One near the inputs' zeros keeps the offsets small."""
    return pad_code(inputs.zero[read != NO_SLOT]) if (read != NO_SLOT).any() else 0
