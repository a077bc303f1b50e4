"""A KPU layer by float matrix products and table look-ups, equal to the bit to the reference.

Floats hold whole numbers exactly up to 2^24 or 2^53, so a sum of products is exact in any order of addition
if its positive terms, and its negative ones, together stay below that.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from kpuc.emitters.kmodel.descriptor import Descriptor
from kpuc.emitters.kmodel.fields import Codes
from kpuc.emitters.kmodel.kpu import KpuLayer
from kpuc.simulator.backend import Array
from kpuc.simulator.checks import accumulator_bounds, constant_term, overflows_at
from kpuc.simulator.kernels import reference_kpu
from kpuc.simulator.kernels.buckets import ExactFinisher, Finisher
from kpuc.simulator.kernels.reference_kpu import PICKED_COLUMN
from kpuc.simulator.kernels.scratch import Scratch
from kpuc.simulator.rounding import Rounding

KpuKernel = Callable[[Codes, Scratch], Codes]

# Elements that go through a series of passes together: few enough for the cache, and enough that threads
# seldom queue for the interpreter's lock.
_BLOCK = 1 << 17
# einsum runs along rows this long in place. Shorter ones it copies to a buffer, at a third of the speed.
_LONG_ROW = 4097
_EXACT_IN_FLOAT32 = 1 << 24


def reference_kernel(layer: KpuLayer, rounding: Rounding) -> KpuKernel:
    return lambda x, _: reference_kpu.run_layer(layer, x, rounding)


def fast_kernel(layer: KpuLayer, rounding: Rounding) -> KpuKernel:
    """The result may lie in the scratch."""
    descriptor, bounds = layer.descriptor, np.stack(accumulator_bounds(layer))
    if descriptor.arg_x % (1 << descriptor.shr_x) or overflows_at(bounds, layer.batch_norm):
        return reference_kernel(layer, rounding)
    weights = layer.weights.astype(np.int32) + (descriptor.arg_x >> descriptor.shr_x)
    constant = constant_term(layer, layer.weights.sum(axis=(1, 2, 3), dtype=np.int64))
    dtype = np.float32 if np.abs(bounds - constant).max() <= _EXACT_IN_FLOAT32 else np.float64
    stage: _Copies | _Depthwise | _Dense
    if np.count_nonzero(weights, axis=(1, 2, 3)).max() <= 1:
        stage = _Copies(descriptor, weights, ExactFinisher(layer, constant, rounding))
    else:
        finisher = Finisher(layer, constant, bounds, rounding)
        stage = (_Depthwise if descriptor.depthwise else _Dense)(descriptor, weights.astype(dtype), finisher)
    return partial(_run, stage, descriptor, rounding)


def _run(stage: KpuKernel, descriptor: Descriptor, rounding: Rounding, x: Codes, scratch: Scratch) -> Codes:
    """Stages work on C × samples × H × W, so that a batch makes each channel's row longer."""
    codes = stage(x.swapaxes(0, 1), scratch).swapaxes(0, 1)
    return codes if descriptor.pool in PICKED_COLUMN else reference_kpu.pool(codes, descriptor.pool, rounding)


def _picked(descriptor: Descriptor, x: Codes) -> Codes:
    """Cells that the pool would drop need not be computed."""
    return reference_kpu.pool(x, descriptor.pool) if descriptor.pool in PICKED_COLUMN else x


def _tap_views(descriptor: Descriptor, x: Codes, scratch: Scratch) -> list[Codes]:
    """For each tap, the input under it at each cell that is computed."""
    if descriptor.kernel == 1:
        return [_picked(descriptor, x)]
    channels, samples, height, width = x.shape
    padded = scratch.array("padded", (channels, samples, height + 2, width + 2), np.uint8)
    padded.fill(descriptor.pad_value)
    padded[..., 1:-1, 1:-1] = x
    return [_picked(descriptor, padded[..., y : y + height, x : x + width]) for y, x in np.ndindex(3, 3)]


def _blocks(channels: int, cells: int) -> Iterator[slice]:
    step = max(1, _BLOCK // cells)
    return (slice(first, min(first + step, channels)) for first in range(0, channels, step))


class _Dense:
    def __init__(self, descriptor: Descriptor, weights: Array, finisher: Finisher) -> None:
        self._descriptor, self._finisher = descriptor, finisher
        by_tap = weights.reshape(*weights.shape[:2], -1)
        # Taps that no channel uses, as in a 1×3 or 2×2 kernel, are left out.
        self._taps = np.flatnonzero(by_tap.any(axis=(0, 1)))
        self._matrix = np.ascontiguousarray(by_tap[:, :, self._taps].swapaxes(1, 2)).reshape(len(weights), -1)

    def __call__(self, x: Codes, scratch: Scratch) -> Codes:
        views = _tap_views(self._descriptor, x, scratch)
        channels, depth = self._matrix.shape
        unfolded = scratch.array("floats", (len(self._taps), *views[0].shape), self._matrix.dtype)
        for rows, tap in zip(unfolded, self._taps, strict=True):
            rows[...] = views[tap]
        cells = unfolded.size // depth
        sums = scratch.array("sums", (channels, cells), self._matrix.dtype)
        np.matmul(self._matrix, unfolded.reshape(depth, cells), out=sums)
        codes = scratch.array("codes", sums.shape, np.uint8)
        for block in _blocks(channels, cells):
            self._finisher.look_up(sums[block], block, codes[block], scratch)
        return codes.reshape(channels, *views[0].shape[1:])


class _Depthwise:
    """3×3. Each channel is one flat row, in which neighbouring rows and samples share their padding."""

    def __init__(self, descriptor: Descriptor, weights: Array, finisher: Finisher) -> None:
        self._descriptor, self._finisher, self._weights = descriptor, finisher, weights[:, 0]

    def __call__(self, x: Codes, scratch: Scratch) -> Codes:
        channels, samples, height, width = x.shape
        shape, pitch, dtype = (channels, samples, height + 1, width + 1), width + 1, self._weights.dtype
        cells = samples * (height + 1) * pitch
        padded = scratch.array("padded", (channels, cells + 2 * pitch + 2), np.uint8)
        padded.fill(self._descriptor.pad_value)
        padded[:, pitch + 1 : pitch + 1 + cells].reshape(shape)[..., :height, :width] = x
        codes = scratch.array("codes", (channels, cells), np.uint8)
        for block in _blocks(channels, cells):
            rows = scratch.array("floats", padded[block].shape, dtype)
            rows[...] = padded[block]
            strides = (rows.strides[0], pitch * dtype.itemsize, dtype.itemsize, dtype.itemsize)
            windows = np.ndarray((len(rows), 3, 3, cells), dtype, rows, strides=strides)
            sums = scratch.array("sums", (len(rows), cells), dtype)
            if cells >= _LONG_ROW:
                np.einsum("cyx,cyxn->nc", self._weights[block], windows, out=sums.T, order="F")
            else:
                unfolded = scratch.array("unfolded", (len(rows), 9, cells), dtype)
                unfolded.reshape(windows.shape)[...] = windows
                np.matmul(self._weights[block].reshape(-1, 1, 9), unfolded, out=sums[:, None])
            self._finisher.look_up(sums, block, codes[block], scratch)
        return _picked(self._descriptor, codes.reshape(shape)[..., :height, :width])


class _Copies:
    """Each output channel depends on one tap of one input channel: it is a shifted copy, through a table."""

    def __init__(self, descriptor: Descriptor, weights: Array, finisher: ExactFinisher) -> None:
        self._descriptor = descriptor
        flat, outputs = weights.reshape(len(weights), -1), np.arange(len(weights))
        used = np.abs(flat).argmax(axis=1)
        sources, taps = np.divmod(used, descriptor.kernel**2)
        sources = outputs if descriptor.depthwise else sources
        self._moves = [
            (tap, outputs[taps == tap], sources[taps == tap]) for tap in sorted(set(taps.tolist()))
        ]
        every_code = np.arange(256)
        self._tables = finisher.exactly(flat[outputs, used][:, None] * every_code, outputs[:, None])
        self._unchanged = bool((self._tables == every_code).all())
        self._table_starts = 256 * outputs[:, None]

    def __call__(self, x: Codes, scratch: Scratch) -> Codes:
        views = _tap_views(self._descriptor, x, scratch)
        codes = scratch.array("codes", (len(self._tables), *views[0].shape[1:]), np.uint8)
        for tap, outputs, sources in self._moves:
            codes[outputs] = views[tap][sources]
        if not self._unchanged:
            rows = codes.reshape(len(codes), -1)
            for block in _blocks(*rows.shape):
                entry = scratch.array("bucket", rows[block].shape, np.intp)
                entry[...] = rows[block]
                entry += self._table_starts[block]
                self._tables.take(entry, out=rows[block], mode="wrap")
        return codes
