"""The integers of a layer's batch norm and activation table, within every width of the chip."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from kpuc.quantize.program import ActivationTable, KpuParameters
from kpuc.quantize.tables import Segments
from kpuc.toolchain.chip import ACCUMULATOR_LIMIT, ACTIVATION_SEGMENTS
from kpuc.toolchain.ir.arrays import Floats, Ints
from kpuc.toolchain.patterns import USUAL_SHIFT, Pattern
from kpuc.toolchain.target import Target

_ADD_LIMIT = 1 << 31
# Shipped files keep multipliers below this, and shifts between these.
_MUL_LIMIT = 1 << 21
_LEAST_USUAL_SHIFT, _MOST_SHIFT = 11, 15
_MOST_UNITS, _LEAST_GOOD_UNITS = 1 << 16, 1 << 6
_Y_MUL_LIMIT = 1 << 15
_MOST_TABLE_SHIFT = 31  # One of the vendor's emulators breaks above it.
# The usual shift leaves fewer bits to share between the batch norm and the table.
_MOST_USUAL_UNITS, _LEAST_GOOD_MUL, _MOST_DRIFT_CODES = 512, 4096, 0.1
# Where nncase 0.1 parks the segments that it does not use.
_FIRST_PARKED_START = ACCUMULATOR_LIMIT - 27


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
    if Pattern.CONSTANT_SEGMENT not in target.patterns and segments.below:
        segments = segments.with_at_most(ACTIVATION_SEGMENTS - 3)
    units = _units(gain, offset, swing)
    usual_units = _usual_units(units)
    table = encode_table(segments, usual_units, USUAL_SHIFT)
    is_fine_enough = gain.max() * usual_units * 2**_MOST_SHIFT >= _LEAST_GOOD_MUL or not gain.any()
    if Pattern.FINE_SHIFT not in target.patterns or (is_fine_enough and _is_exact(segments, usual_units)):
        units = usual_units
    else:
        table = encode_table(segments, units)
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
        table=table,
    )


def encode_table(segments: Segments, units: float, most_shift: int = _MOST_TABLE_SHIFT) -> ActivationTable:
    """`units` is how many steps of the batch norm's result make one position."""
    knots = [round(knot * units) for knot in segments.knots]
    rows = [(-ACCUMULATOR_LIMIT, 0, 0, segments.below)]
    for index, (start, stop) in enumerate(pairwise(knots)):
        first, last = int(segments.first_codes[index]), int(segments.last_codes[index])
        if stop > start:
            mul, shift = _slope((last - first) / np.diff(segments.knots)[index] / units, most_shift)
            if index == 0 and mul:  # Only a constant lies before it, so it can start where it ends exactly.
                start = stop - round((last - first) * 2**shift / mul)
            # On a falling segment every known emulator lands one code low, on average.
            rows.append((start, mul, shift, min(first + (last < first), 255)))
    rows.append((knots[-1], 0, 0, segments.above))
    if segments.below and len(rows) < ACTIVATION_SEGMENTS:
        # In public files segment 0 is the constant 0. No sum is low enough to reach it.
        rows[:1] = (-ACCUMULATOR_LIMIT, 0, 0, 0), (1 - ACCUMULATOR_LIMIT, *rows[0][1:])
    rows += [(_FIRST_PARKED_START + index, 0, 0, 0) for index in range(len(rows), ACTIVATION_SEGMENTS)]
    x_start, y_mul, shift_number, bias = np.array(rows, np.int64).T
    return ActivationTable(x_start=x_start, y_mul=y_mul, shift=shift_number, bias=bias)


def _slope(slope: float, most_shift: int) -> tuple[int, int]:
    """A large odd multiplier has no ties within the segment, so the emulators' ways with ties agree."""
    if not slope:
        return 0, 0
    shift = min(most_shift, math.floor(math.log2((_Y_MUL_LIMIT - 1) / abs(slope))))
    return int(math.copysign(int(abs(slope) * 2**shift + 1e-6) | 1, slope)), shift


def _usual_units(most: float) -> float:
    """At which a slope of one code for each position is an odd multiplier at the usual shift."""
    return float(2**USUAL_SHIFT / (2**USUAL_SHIFT / min(most, _MOST_USUAL_UNITS) + 1))


def _is_exact(segments: Segments, units: float) -> bool:
    """Whether the coarser multipliers of the usual shift leave every segment all but as it is."""
    rises, lengths = segments.last_codes - segments.first_codes, np.diff(segments.knots) * units
    for rise, length in zip(rises[lengths > 0], lengths[lengths > 0], strict=True):
        mul, shift = _slope(rise / length, USUAL_SHIFT)
        if abs(mul * length / 2**shift - rise) > _MOST_DRIFT_CODES:
            return False
    return True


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
