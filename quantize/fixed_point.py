"""The integers of a layer's batch norm and activation table, within every width of the chip."""

import math
from dataclasses import dataclass

import numpy as np

from kpuc.quantize.program import ActivationTable, KpuParameters
from kpuc.quantize.tables import Segments
from kpuc.toolchain.chip import ACCUMULATOR_LIMIT, ACTIVATION_SEGMENTS
from kpuc.toolchain.ir.arrays import Floats, Ints
from kpuc.toolchain.target import Target

_ADD_LIMIT = 1 << 31
# Shipped files keep multipliers below this, and shifts between these.
_MUL_LIMIT = 1 << 21
_LEAST_USUAL_SHIFT, _MOST_SHIFT = 11, 15
_MOST_UNITS, _LEAST_GOOD_UNITS = 1 << 16, 1 << 6
_Y_MUL_LIMIT = 1 << 15
_MOST_TABLE_SHIFT = 31  # One of the vendor's emulators breaks above it.


@dataclass(frozen=True, eq=False, kw_only=True)
class Sums:
    """Each channel's position is `position + gain * (acc - acc_mean)`. No gain is negative."""

    weights: Ints
    """Less the zero point."""
    weight_zero: int
    input_zero: int
    gain: Floats
    acc_mean: Floats
    position: Floats


def encode_layer(sums: Sums, segments: Segments, target: Target) -> KpuParameters:
    largest_input = max(sums.input_zero, 255 - sums.input_zero)
    worst_acc = np.abs(sums.weights).reshape(len(sums.weights), -1).sum(axis=1) * float(largest_input)
    gain = np.where(worst_acc > 0, sums.gain, 0)
    # An offset beyond this leaves the channel saturated, whatever it reads.
    swing = gain * worst_acc + np.abs(segments.knots).max() + 1
    offset = np.clip(sums.position - gain * sums.acc_mean, -swing, swing)
    units = _units(gain, offset, swing)
    shift = np.clip(np.floor(np.log2((_MUL_LIMIT - 1) / np.maximum(gain * units, 1e-9))), 0, _MOST_SHIFT)
    mul = np.rint(gain * units * 2**shift)
    # Rounding the multiplier must not move the typical value. The half makes up for the shift's floor.
    add = np.rint(offset * units + (gain * units - mul / 2**shift) * sums.acc_mean + 0.49)
    return KpuParameters(
        weights=(sums.weights + sums.weight_zero).astype(f"u{target.weight_bytes}"),
        weight_zero=sums.weight_zero,
        input_zero=sums.input_zero,
        norm_mul=mul.astype(np.int64),
        norm_add=add.astype(np.int64),
        norm_shift=shift.astype(np.int64),
        table=encode_table(segments, units),
    )


def encode_table(segments: Segments, units: float) -> ActivationTable:
    """`units` is how many steps of the batch norm's result make one position."""
    knots = [round(knot * units) for knot in segments.knots]
    rows = [(-ACCUMULATOR_LIMIT, 0, 0, int(segments.first_codes[0]))]
    for start, stop, first, last in zip(
        knots, knots[1:], segments.first_codes, segments.last_codes, strict=False
    ):
        if stop > start:
            # On a falling segment every known emulator lands one code low, on average.
            rows.append((start, *_slope((last - first) / (stop - start)), min(first + (last < first), 255)))
    rows.append((knots[-1], 0, 0, int(segments.last_codes[-1])))
    rows += [(ACCUMULATOR_LIMIT - 1, *rows[-1][1:])] * (ACTIVATION_SEGMENTS - len(rows))
    x_start, y_mul, shift, bias = np.array(rows, np.int64).T
    return ActivationTable(x_start=x_start, y_mul=y_mul, shift=shift, bias=bias)


def _slope(slope: float) -> tuple[int, int]:
    """A large odd multiplier has no ties within the segment, so the emulators' ways with ties agree."""
    if not slope:
        return 0, 0
    shift = min(_MOST_TABLE_SHIFT, math.floor(math.log2((_Y_MUL_LIMIT - 1) / abs(slope))))
    return int(math.copysign(int(abs(slope) * 2**shift) | 1, slope)), shift


def _units(gain: Floats, offset: Floats, swing: Floats) -> float:
    """As fine as the widths allow, with room for the rounding of the multipliers."""
    steepest = max(float(gain.max()), 1e-12)
    usual = max((_MUL_LIMIT - 1) / 2**_LEAST_USUAL_SHIFT / steepest, _LEAST_GOOD_UNITS)
    most = min(
        _MOST_UNITS,
        usual,
        (_MUL_LIMIT - 1) / steepest,
        0.9 * _ADD_LIMIT / max(float(np.abs(offset).max()), 1),
        0.9 * ACCUMULATOR_LIMIT / float((swing + np.abs(offset)).max()),
    )
    return float(2.0 ** math.floor(math.log2(most)))
