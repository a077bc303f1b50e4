"""The float program's values on the calibration samples, kept in memory that does not grow with them."""

import zlib
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial

import numpy as np

from kpuc.data.samples import Samples
from kpuc.quantize.convolution import Convolution
from kpuc.quantize.copies import run_copy
from kpuc.quantize.extremes import LEAST_CHANNELS, extreme_samples, loudness, output_ends
from kpuc.quantize.sharing import Sharing
from kpuc.quantize.shortcuts import Shortcuts
from kpuc.quantize.streams import peak_bytes
from kpuc.toolchain.chip import ceil_div
from kpuc.toolchain.errors import DataError
from kpuc.toolchain.ir.arrays import FLOAT_BYTES, Array, Floats
from kpuc.toolchain.ir.expression import Expr, X
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Input
from kpuc.toolchain.program.crossings import CodedInput, Quantize
from kpuc.toolchain.program.kpu_steps import KpuConv, KpuCopy
from kpuc.toolchain.program.program import Program
from kpuc.toolchain.program.sheet_steps import SQUARES, KpuLanes, KpuProduct

_BATCH_BYTES = 48 << 20
_KEPT_BYTES = 256 << 20
_MOST_KEPT_VALUES = 4096
_MOST_BINS = 128

Ends = Mapping[Layer, Floats]
"""Each step's lows and highs, as 2 × samples × slots."""


class Observation:
    """One step's values, by slot. All but the extremes are from the *fitting* samples, which come first."""

    def __init__(self, slots: int, cells: int, *, samples: int, fitting: int, kept: int) -> None:
        self.cells = cells
        self.values_per_bin = cells * ceil_div(samples, _MOST_BINS)
        self.lows = np.full((min(samples, _MOST_BINS), slots), np.inf, np.float32)
        self.highs = -self.lows
        """Results, by bin. The samples are dealt to the bins in turn."""
        self.loudness = np.zeros((samples, 2), np.float32)
        random = np.random.default_rng(zlib.crc32(f"{slots} {cells}".encode()))
        count = min(cells, ceil_div(kept, fitting))
        spread = random.permutation(count) * cells // count
        self.places = (spread + random.integers(cells, size=(fitting, 1))) % cells
        """Some of each sample's cells."""
        self.kept = np.empty((slots, fitting, count), np.float32)
        """The values in those places, before a KpuConv's curve."""
        self.mean = np.zeros(slots)
        """Over all cells, before a KpuConv's curve."""
        self._unbinned: list[tuple[Floats, Floats]] = []

    def add(self, first: int, values: Floats, curve: Expr) -> Floats:
        """`values` are samples × slots × cells, from sample number `first` on. Returns the curve of them.

        Unless the curve is X, it may overwrite them.
        """
        if len(places := self.places[first : first + len(values)]):
            for index, cells in enumerate(places):
                self.kept[:, first + index] = values[index].take(cells, axis=1)
            sums = values[: len(places)] @ np.ones(self.cells, np.float32)
            self.mean += sums.sum(axis=0, dtype=float) / (self.cells * len(self.places))
        if curve != X:
            values = values.clip(*bounds, out=values) if (bounds := curve.clamp_bounds()) else curve(values)
        flat, starts = values.reshape(-1), np.arange(0, values.size, self.cells)
        self._unbinned.append((np.minimum.reduceat(flat, starts), np.maximum.reduceat(flat, starts)))
        return values

    def end_batch(self, first: int) -> None:
        """Takes in the extremes of all that was added from sample number `first` on."""
        lows, highs = (
            np.concatenate(each).reshape(-1, len(self.mean)) for each in zip(*self._unbinned, strict=True)
        )
        self._unbinned.clear()
        bins = np.arange(first, first + len(lows)) % len(self.lows)
        self.lows[bins] = np.minimum(self.lows[bins], lows)
        self.highs[bins] = np.maximum(self.highs[bins], highs)
        self.loudness[first : first + len(lows)] = loudness(lows, highs)


class Observer:
    """Runs the float program on all samples."""

    def __init__(self, program: Program, sharing: Sharing, samples: Samples, fitting: int) -> None:
        self.observations: dict[Layer, Observation] = {}
        """For each step that makes codes."""
        self._output_ends: dict[Layer, list[Floats]] = {y: [] for y in program.outputs}
        self._program, self._sharing, self.samples, self.fitting = program, sharing, samples, fitting
        self._kept = min(_MOST_KEPT_VALUES, max(1, _KEPT_BYTES // (FLOAT_BYTES * max(1, sharing.count))))
        self._convolutions = {x: Convolution(x, x.weights) for x in program.layers if isinstance(x, KpuConv)}

    def run(self, advance: Callable[[int], None], known: Ends | None = None) -> None:
        """`advance` is told how many more samples are done. With `known` ends, only the fitting ones run."""
        samples = self.samples if known is None else self.samples.subset(range(self.fitting))
        size = min(_MOST_BINS, max(1, _BATCH_BYTES // peak_bytes(self._program, code_bytes=FLOAT_BYTES)))
        shortcuts = Shortcuts(self._program, self._parts_read)
        for index, batch in enumerate(samples.batches(size)):
            shortcuts.run(batch, partial(self._compute, index * size, len(batch[0])))
            for seen in self.observations.values():
                seen.end_batch(index * size)
            advance(len(batch[0]))
        for step, ends in (known or {}).items():
            self.observations[step].lows, self.observations[step].highs = ends

    def ends_without(self, samples: Sequence[int]) -> Ends | None:
        """After the run, if each sample has had a bin to itself."""
        if len(self.samples) > _MOST_BINS:
            return None
        return {step: np.delete([x.lows, x.highs], samples, axis=1) for step, x in self.observations.items()}

    def extreme_samples(self, ignored: Container[Layer]) -> list[int]:
        """After the run."""
        feeding = self._program.feeding(KpuConv)
        hidden = (
            seen.loudness
            for step, seen in self.observations.items()
            if step in feeding and step not in ignored
            if len(seen.mean) >= LEAST_CHANNELS or isinstance(step, CodedInput | Quantize)
        )
        return extreme_samples(hidden, [np.concatenate(each) for each in self._output_ends.values() if each])

    def _parts_read(self, step: Layer, inputs: Sequence[Array]) -> Sequence[Array]:
        if isinstance(step, KpuConv):
            return [self._convolutions[step].read(inputs[0])]
        if isinstance(step, KpuLanes):
            return list(step.valid.of(step.by_operand(inputs[0]))[SQUARES * isinstance(step, KpuProduct) :])
        return inputs

    def _compute(self, first: int, count: int, step: Layer, inputs: Sequence[Array]) -> Array:
        if isinstance(step, KpuCopy):
            return run_copy(step, inputs[0])
        if isinstance(step, KpuConv):
            return self._convolutions[step].run(inputs[0], partial(self._finish, step, first))
        if isinstance(step, KpuLanes):
            sums = step.combined(inputs)
            return self._record(step, first, sums.reshape(*sums.shape[:2], -1), step.curve).reshape(
                sums.shape
            )
        result = (
            inputs[0] if isinstance(step, Input) else step.compute(*inputs).astype(np.float32, copy=False)
        )
        if step in self._output_ends:
            self._output_ends[step].append(np.broadcast_to(output_ends(result), (count, 3)))
        if step in self._sharing.made:
            real = self._sharing.real_cells.get(step)
            values = result[:, real] if real is not None and real.any() else result
            values = values.reshape(len(values), len(self._sharing.slots(step)), -1)
            values = np.broadcast_to(values, (count, *values.shape[1:]))  # A constant has one sample.
            self._record(step, first, values, X)
        return result

    def _finish(self, step: KpuConv, first: int, sums: Floats, part: slice) -> Floats:
        sums += step.bias.astype(np.float32)[:, None]
        return self._record(step, first + part.start, sums, step.curve)

    def _record(self, step: Layer, first: int, values: Floats, curve: Expr) -> Floats:
        if step not in self.observations:
            self.observations[step] = Observation(
                *values.shape[1:], samples=len(self.samples), fitting=self.fitting, kept=self._kept
            )
        return self.observations[step].add(first, values, curve)


def require_finite(step: Layer, observation: Observation, used: Array) -> None:
    if not (np.isfinite(observation.lows[:, used]).all() and np.isfinite(observation.highs[:, used]).all()):
        name = f"layer '{step.origin[-1]}'" if step.origin else "a layer"
        raise DataError(
            f"{name} gives NaN or infinity on the calibration samples, so it has no 8-bit range",
            "Check --mean and --std, and give --dataset inputs like those that the model was trained on.",
        )
