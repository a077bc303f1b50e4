"""The weights and offsets of one KPU layer, from the codes that reach it."""

from dataclasses import dataclass

import numpy as np

from kpuc.quantize.convolution import patches, run_convolution, taps
from kpuc.quantize.fixed_point import Sums
from kpuc.quantize.grid import Grid
from kpuc.quantize.observe import Observation
from kpuc.quantize.rounding import Inputs, refit, round_compensated
from kpuc.quantize.tables import Segments, Transfer
from kpuc.quantize.techniques import Techniques
from kpuc.quantize.weight_grids import choose_weight_grid, natural_levels
from kpuc.toolchain.chip import ceil_div
from kpuc.toolchain.ir.arrays import Array, Floats, Ints, packed_rows
from kpuc.toolchain.program.kpu_steps import KpuConv

_VALUES_PER_COLUMN = 48
_LEAST_VALUES = 768
_MOST_PATCH_ELEMENTS = 1 << 24
_MOST_SPARSE_COLUMNS = 64


@dataclass(frozen=True, eq=False, kw_only=True)
class ConvJob:
    step: KpuConv
    codes: Array
    """The quantized input, for the fitting samples."""
    inputs: Grid
    """By input channel and tap. The scale is 0 where nothing is read."""
    input_zero: int
    seen: Observation
    transfer: Transfer
    importance: Floats
    """By output channel, for an error of one code."""


class _Columns:
    """The inputs that each row of weights uses, so that rounding spends nothing on the others.

    A dense layer is one group. In a depthwise or sparse one each row is a group, with its own columns.
    """

    def __init__(self, step: KpuConv, rows: Floats) -> None:
        nonzero = rows != 0
        used, most = np.flatnonzero(nonzero.any(axis=0)), int(nonzero.sum(axis=1).max())
        self._shape = rows.shape
        if step.depthwise or (most <= _MOST_SPARSE_COLUMNS and 2 * most <= len(used)):
            self._local = np.argsort(~nonzero, axis=1, kind="stable")[:, :most]
            self.real = np.take_along_axis(nonzero, self._local, axis=1)
        else:
            self._local, self.real = used[None], np.ones((1, len(used)), bool)
        self.inputs = self._local + np.arange(len(self._local))[:, None] * rows.shape[1] * step.depthwise
        """Groups × columns: places among the input channels' taps."""

    def gather(self, rows: Floats) -> Floats:
        if len(self._local) == 1:
            return np.asarray(rows.take(self._local[0], axis=1)[None])
        return np.take_along_axis(self.grouped(rows), self._local[:, None], axis=2)

    def grouped(self, rows: Array) -> Array:
        return rows.reshape(len(self._local), len(rows) // len(self._local), *rows.shape[1:])

    def scatter(self, groups: Floats) -> Ints:
        rows = np.zeros(self._shape, np.int32)
        if len(self._local) == 1:
            rows[:, self._local[0]] = groups[0] * self.real
        else:
            np.put_along_axis(self.grouped(rows), self._local[:, None], groups * self.real[:, None], axis=2)
        return rows


def fit_convolution(job: ConvJob, techniques: Techniques, weight_bits: int) -> Sums:
    step, transfer = job.step, job.transfer
    count = len(step.weights)
    by_row = (count, -1) if step.depthwise else (1, -1)
    scale, zero = job.inputs.scale.reshape(by_row), job.inputs.zero.reshape(by_row)
    exact = step.weights.reshape(count, -1) * scale * (transfer.gain * (job.importance > 0))[:, None]
    whole, gain, weight_zero = _round_weights(job, exact, techniques, weight_bits)
    typical_sum: Floats
    if techniques.bias_correction:
        mean_map = job.codes.sum(axis=0, dtype=np.min_scalar_type(255 * len(job.codes))) / len(job.codes)
        means = np.stack([tap.mean(axis=(1, 2)) for tap in taps(step, mean_map, job.input_zero)], axis=1)
        typical_input, typical_sum = means.reshape(by_row), job.seen.mean
    else:
        typical_input, typical_sum = zero, step.bias
    return Sums(
        weights=whole.reshape(step.weights.shape),
        weight_zero=weight_zero,
        input_zero=job.input_zero,
        gain=gain,
        acc_mean=(whole * (typical_input - job.input_zero)).sum(axis=1),
        position=np.where(job.importance > 0, typical_sum * transfer.gain + transfer.offset, 0),
    )


def _round_weights(
    job: ConvJob, exact: Floats, techniques: Techniques, bits: int
) -> tuple[Ints, Floats, int]:
    if not exact.any():
        return np.zeros(exact.shape, np.int32), np.zeros(len(exact)), 0
    columns = _Columns(job.step, exact)
    weights = columns.gather(exact)
    groups, rows, width = weights.shape
    inputs, targets = _examples(job, columns)
    levels = natural_levels(weights.reshape(-1, width))
    if techniques.weight_refit and not levels.all():
        free = columns.grouped((levels == 0) & exact.any(axis=1))[:, :, None]
        weights = np.where(free, refit(weights, inputs, targets), weights)
    steps, zero = choose_weight_grid(
        weights.reshape(-1, width),
        np.repeat(inputs.variance() * columns.real, rows, axis=0),
        job.importance,
        levels,
        bits=bits,
        search=techniques.weight_scale_search,
        clip=techniques.weight_clipping,
    )
    units = weights / steps.reshape(groups, rows, 1)
    least, most = -zero, (1 << bits) - 1 - zero
    whole = np.clip(np.rint(units), least, most)
    if techniques.compensated_rounding and bits == 8 and np.abs(units - whole).max() > 0.01:
        whole = round_compensated(units, inputs, least, most)
    return columns.scatter(whole), steps, zero


def _examples(job: ConvJob, columns: _Columns) -> tuple[Inputs, tuple[Floats, Floats]]:
    """Quantized inputs and float results at the same cells, centred, for the even and the odd samples."""
    samples = len(job.codes)
    wanted = max(_LEAST_VALUES, _VALUES_PER_COLUMN * columns.inputs.shape[1])
    cells = ceil_div(min(wanted, _MOST_PATCH_ELEMENTS // columns.inputs.size), samples)
    codes = patches(job.step, job.codes, job.input_zero, job.seen.places[:, :cells])
    codes = codes.reshape(-1, *codes.shape[2:])[columns.inputs]
    codes[~columns.real] = 0
    gain = np.where(job.importance > 0, job.transfer.gain, 0).astype(np.float32)[:, None, None]
    positions = job.seen.kept[:, :, :cells] * gain
    positions[gain.ravel() == 0] = 0  # An unused channel may hold infinities.
    return Inputs(_centred_halves(codes)), _centred_halves(columns.grouped(positions))


def _centred_halves(values: Array) -> tuple[Floats, Floats]:
    even, odd = (packed_rows(values[:, :, first::2]).astype(np.float32) for first in (0, 1))
    even, odd = (half.reshape(*values.shape[:2], -1) for half in (even, odd if odd.size else even.copy()))
    mean = (even.sum(axis=2, keepdims=True) + odd.sum(axis=2, keepdims=True)) / (even.shape[2] + odd.shape[2])
    even -= mean
    odd -= mean
    return even, odd


def run_fitted(step: KpuConv, codes: Array, sums: Sums, segments: Segments) -> Array:
    """The layer's codes, as the chip would give them but for the last bits of its arithmetic."""
    offset = (sums.position - sums.gain * sums.acc_mean).astype(np.float32)[:, None]

    def finish(positions: Floats, _: slice) -> Array:
        positions += offset
        return segments.codes(positions)

    return run_convolution(
        step, codes, sums.input_zero, sums.weights * sums.gain[:, None, None, None], finish
    )
