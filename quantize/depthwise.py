"""The sums of a 3×3 depthwise layer, by one matrix product for each channel.

A channel's padded maps lie end to end, so that what a tap sees is one long stretch of memory. Under a stride
the maps are first split into their *phases*, the cells that are whole strides apart.
"""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from kpuc.toolchain.chip import ceil_div
from kpuc.toolchain.ir.arrays import FLOAT_BYTES, Floats, Ints, as_rows
from kpuc.toolchain.program.cells import Region

_UNFOLDED_ELEMENTS = 1 << 17


class _Phase(NamedTuple):
    """Along one axis."""

    cells: slice
    taps: range
    """Those that read it, each one cell further on than the one before."""
    shift: int
    """Where the first of them reads, from the cell that is computed."""


class Depthwise:
    def __init__(self, computed: Region, used: Ints) -> None:
        """The `used` taps, numbered row by row, are those that have weights."""
        self._rows, self._columns = computed.rows, computed.columns
        self._phases = list(product(_phases(self._rows, used // 3), _phases(self._columns, used % 3)))
        self.taps = [3 * y + x for down, across in self._phases for y in down.taps for x in across.taps]
        """Those whose weights `sums` takes, in its order."""

    def sums(self, weights: Floats, x: Floats, out: Floats) -> None:
        """`weights` are channels × 1 × taps, and `out` is samples × channels × computed cells."""
        samples, channels, height, width = x.shape
        rows, columns = self._rows, self._columns
        frame = samples, ceil_div(height, rows.step) + 1, ceil_div(width, columns.step) + 1
        length, pitch = math.prod(frame), frame[2]
        block = min(channels, max(1, _UNFOLDED_ELEMENTS // (len(self.taps) * length)))
        unfolded = np.empty((block, len(self.taps), length), np.float32)
        paddings, unfoldings, first_tap = [], [], 0
        for down, across in self._phases:
            padded = np.zeros((block, length + 2 * (pitch + 1)), np.float32)
            source = x.swapaxes(0, 1)[..., down.cells, across.cells]
            framed = padded[:, pitch + 1 : pitch + 1 + length].reshape(block, *frame)
            paddings.append(as_rows(framed[..., : source.shape[2], : source.shape[3]], source))
            shape = block, len(down.taps), len(across.taps), length
            start = ((down.shift + 1) * pitch + across.shift + 1) * FLOAT_BYTES
            strides = padded.strides[0], pitch * FLOAT_BYTES, FLOAT_BYTES, FLOAT_BYTES
            target = unfolded[:, first_tap : (first_tap := first_tap + shape[1] * shape[2])].reshape(shape)
            unfoldings.append((target, np.ndarray(shape, np.float32, padded, start, strides)))
        whole = np.empty((block, 1, length), np.float32)
        wanted = whole.reshape(block, *frame)[..., rows.start // rows.step :, columns.start // columns.step :]
        wanted = wanted[..., : len(rows), : len(columns)]
        results = out.reshape(samples, channels, len(rows), len(columns)).swapaxes(0, 1)
        results, wanted = as_rows(results, wanted)
        for first in range(0, channels, block):
            count, part = min(block, channels - first), slice(first, first + block)
            for target, source in paddings:
                target[:count] = source[part]
            for target, source in unfoldings:
                target[...] = source
            np.matmul(weights[part], unfolded[:count], out=whole[:count])
            results[part] = wanted[:count]


def _phases(computed: range, used: Ints) -> list[_Phase]:
    taps, stride = range(used.min(), used.max() + 1), computed.step
    found = []
    for index, tap in enumerate(taps[:stride]):
        shift, first = divmod(computed.start % stride + tap - 1, stride)
        found.append(_Phase(slice(first, None, stride), taps[index::stride], shift))
    return found
