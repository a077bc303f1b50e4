"""Batch norm and activation by table look-up, equal to the bit to the reference.

The activation is a staircase over v. Its range is cut into equal buckets, and a sum of products finds its
bucket by one float multiply-add. A bucket with no step in or near it knows its code. The few elements that
land in the others are redone in integers.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from kpuc.emitters.kmodel.fields import Codes, Int64s
from kpuc.emitters.kmodel.kpu import Activation, KpuLayer
from kpuc.simulator.backend import Array
from kpuc.simulator.kernels.reference_kpu import LONGEST_SHIFT, activate
from kpuc.simulator.kernels.scratch import Scratch
from kpuc.simulator.rounding import EMULATED, Rounding
from kpuc.toolchain.chip import ACCUMULATOR_LIMIT

_BUCKETS = 1 << 16
_SPARE_BUCKETS = 4
_MOST_BUCKETS_PER_UNIT = 256
# Beyond this many half codes from its bias, a segment has saturated.
_HALF_CODES = np.arange(2 * 260)


@dataclass(frozen=True)
class Staircase:
    steps: Int64s
    """Each v whose code differs from that of v - 1, in order."""
    codes: Codes
    """Below the first step, and from each step on."""

    def __call__(self, v: Int64s) -> Codes:
        return self.codes.take(self.steps.searchsorted(v, side="right"))


def staircase(table: Activation, rounding: Rounding = EMULATED) -> Staircase:
    # A segment's code changes only where its product passes a multiple of half a code.
    halves = _HALF_CODES << np.minimum(table.shift, LONGEST_SHIFT)[:, None] >> 1
    reach = halves // np.maximum(np.abs(table.mul), 1)[:, None]
    points = table.start[:, None] + reach
    ends = np.append(np.minimum.accumulate(table.start[::-1])[-2::-1], ACCUMULATOR_LIMIT)
    in_use = points[(points <= ends[:, None]) & (table.mul != 0)[:, None]]
    # Segment 0 also serves below its start.
    below = table.start[0] - reach[0] if table.mul[0] else table.start[:0]
    centres = np.concatenate([in_use, below, table.start, [-ACCUMULATOR_LIMIT]])
    candidates = np.sort(
        np.concatenate([centres, centres + 1]).clip(-ACCUMULATOR_LIMIT, ACCUMULATOR_LIMIT - 1)
    )
    codes = activate(table, candidates, rounding)
    changes = np.flatnonzero(codes[1:] != codes[:-1]) + 1
    return Staircase(candidates[changes], codes[np.append(0, changes)])


@lru_cache(maxsize=256)
def _shared_staircase(fields: bytes, rounding: Rounding) -> Staircase:
    """Most layers of a file have one of a few tables."""
    start, mul, shift, bias = np.frombuffer(fields, np.int64).reshape(4, -1)
    return staircase(Activation(start=start, mul=mul, shift=shift, bias=bias), rounding)


class ExactFinisher:
    """Turns sums of products into codes. `constant` completes each channel's sum to its accumulator."""

    def __init__(self, layer: KpuLayer, constant: Int64s, rounding: Rounding) -> None:
        table = layer.activation
        fields = np.array([table.start, table.mul, table.shift, table.bias], np.int64)
        self._stairs = _shared_staircase(fields.tobytes(), rounding)
        self._constant, self._norm = constant, layer.batch_norm

    def exactly(self, sums: Array, channel: Int64s) -> Codes:
        acc, norm = sums.astype(np.int64) + self._constant[channel], self._norm
        return self._stairs((acc * norm.mul[channel] >> norm.shift[channel]) + norm.add[channel])


class Finisher(ExactFinisher):
    """With buckets, which repay their making where there are many sums."""

    def __init__(self, layer: KpuLayer, constant: Int64s, bounds: Int64s, rounding: Rounding) -> None:
        """`bounds` holds the least and the most that each accumulator can be, and fits 36 bits."""
        super().__init__(layer, constant, rounding)
        stairs, norm = self._stairs, self._norm
        reach = (bounds * norm.mul >> norm.shift) + norm.add
        first, stop = stairs.steps.searchsorted([reach.min(), reach.max()], side="right")
        steps, codes = stairs.steps[first:stop], stairs.codes[first : stop + 1]
        lowest, span = (int(steps[0]), int(steps[-1] - steps[0])) if steps.size else (0, 0)
        per_unit = min((_BUCKETS - 2 * _SPARE_BUCKETS) / max(span, 1), _MOST_BUCKETS_PER_UNIT)

        # floor(u) >= step exactly when u >= step. Half of u's last bit keeps whole values off the steps.
        last_bit = 0.5**norm.shift
        offset = (constant * norm.mul + 0.5) * last_bit + (norm.add - lowest)
        slope, offset = norm.mul * last_bit * per_unit, offset * per_unit + _SPARE_BUCKETS
        # Four roundings make a position, each by at most 2^-24 of a value that is no larger than this.
        doubt = (np.abs(offset).max() + _BUCKETS) * 2.0**-22
        dtype = np.float32 if doubt < 1 else np.float64
        doubt = min(doubt, 1) + 2.0**-6
        self._slope, self._offset = slope.astype(dtype)[:, None], offset.astype(dtype)[:, None]

        places = (steps - lowest) * per_unit + _SPARE_BUCKETS
        size = int(span * per_unit) + 2 * _SPARE_BUCKETS
        # The code that is least in use stands for "redo". Elements that truly have it are redone too.
        widths: Array = np.diff(places.astype(np.intp), prepend=0, append=size)
        use = np.bincount(codes, widths, 256)
        use[[0, codes[0], codes[-1]]] = size
        self._redo = np.uint8(255 - use[::-1].argmin())
        self._table = np.repeat(codes, widths)
        for nudge in (-doubt, -doubt / 2, 0, doubt / 2, doubt):
            self._table[(places + nudge).astype(np.intp)] = self._redo

    def look_up(self, sums: Array, channels: slice, out: Codes, scratch: Scratch) -> None:
        """Fill `out` from `sums`, both contiguous and channels × cells."""
        position = scratch.array("position", sums.shape, self._slope.dtype)
        bucket = scratch.array("bucket", sums.shape, np.intp)
        np.multiply(sums, self._slope[channels], out=position, casting="same_kind")
        position += self._offset[channels]
        position.clip(0, len(self._table) - 1, out=position)
        bucket[...] = position
        self._table.take(bucket, out=out, mode="wrap")
        cells = np.flatnonzero(out == self._redo)
        if cells.size:
            out.put(cells, self.exactly(sums.take(cells), cells // sums.shape[1] + channels.start))
