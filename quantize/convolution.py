"""A KpuConv's arithmetic on many samples, for the cells that matter only."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from kpuc.quantize.copies import pooled
from kpuc.quantize.depthwise import Depthwise
from kpuc.toolchain.ir.arrays import Array, Floats, Ints, copy_rows, packed_rows
from kpuc.toolchain.program.cells import Region
from kpuc.toolchain.program.kpu_steps import KpuConv, KpuCurved
from kpuc.toolchain.program.sheet_steps import junk

_CHUNK_ELEMENTS = 1 << 18
_MATRIX_COLUMNS = 256
_NARROWING = 2


def taps(step: KpuConv, maps: Array, fill: float) -> list[Array]:
    """What each tap of the kernel sees from the computed cells, row by row."""
    rows, columns = step.computed.rows, step.computed.columns
    if step.kernel == 1:
        return [step.computed.of(maps)]
    padded = np.full((*maps.shape[:-2], maps.shape[-2] + 2, maps.shape[-1] + 2), fill, maps.dtype)
    copy_rows(padded[..., 1:-1, 1:-1], maps)
    return [Region(_moved(rows, y), _moved(columns, x)).of(padded) for y in range(3) for x in range(3)]


def patches(step: KpuConv, maps: Array, fill: int, cells: Ints) -> Array:
    """The inputs of some computed cells, given as samples × cells, as channels × taps × samples × cells."""
    samples, channels, height, width = maps.shape
    down, across = np.divmod(cells, len(step.computed.columns))
    rows, columns = np.asarray(step.computed.rows)[down], np.asarray(step.computed.columns)[across]
    moves = np.indices((step.kernel,) * 2).reshape(2, -1, 1, 1) - step.kernel // 2
    rows, columns = rows + moves[0], columns + moves[1]
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    places = np.where(inside, rows * width + columns, 0)
    found = np.empty((channels, *places.shape), maps.dtype)
    for sample in range(samples):
        planes = maps[sample].reshape(channels, -1)
        copy_rows(found[:, :, sample], planes.take(places[:, sample], axis=1, mode="wrap"))
    found[:, ~inside] = fill
    return found


class Convolution:
    """A layer with the given weights. It skips the channels and taps whose weights are all zero."""

    def __init__(self, step: KpuConv, weights: Floats) -> None:
        self._step, self._outputs = step, len(weights)
        self._sides = len(step.computed.rows), len(step.computed.columns)
        weights = weights.reshape(*weights.shape[:2], -1)
        used = np.asarray(weights.any(axis=0))
        self._taps = np.flatnonzero(used.any(axis=0))
        self._is_pointwise = bool((self._taps == step.kernel**2 // 2).all())
        self._channels = None
        if not step.depthwise and not used.any(axis=1).all():
            self._channels = np.flatnonzero(used.any(axis=1))
            weights, used = weights[:, self._channels], used[self._channels]
        self._sums: Callable[[Floats, Floats, Floats], None]
        if self._is_pointwise:
            self._sums = _scale if step.depthwise else _multiply
            matrix = weights[:, :, step.kernel**2 // 2]
        elif step.depthwise:
            depthwise = Depthwise(step.computed, self._taps)
            self._sums, matrix = depthwise.sums, weights[:, :, depthwise.taps]
        elif _NARROWING * len(weights) <= weights.shape[1] and step.computed.rows.step == 1:
            self._sums = partial(_narrowing, step.computed, self._taps)
            matrix = weights[:, :, self._taps].transpose(2, 0, 1).reshape(-1, weights.shape[1])
        else:
            ends = (np.flatnonzero(used[:, tap])[[0, -1]].tolist() for tap in self._taps)
            spans = [
                (tap, first, last + 1) for tap, (first, last) in zip(self._taps.tolist(), ends, strict=True)
            ]
            matrix = np.concatenate([weights[:, first:stop, tap] for tap, first, stop in spans], axis=1)
            self._sums = partial(_unfolding, step, spans)
        self._matrix = np.ascontiguousarray(matrix, np.float32)

    def read(self, maps: Array) -> Array:
        """The part of the layer's input that `run` takes."""
        cells = self._step.computed.of(maps) if self._is_pointwise else maps
        return cells if self._channels is None else cells.take(self._channels, axis=1)

    def run(self, x: Array, finish: Callable[[Floats, slice], Array], zero: int = 0) -> Array:
        """The result's valid cells, of the type of `x`. If that holds codes, `zero` stands for nothing.

        `finish` turns the sums of a slice of the samples, as samples × channels × computed cells, into values
        before pooling. It may overwrite them.
        """
        cells = self._sides[0] * self._sides[1]
        chunk = max(
            1,
            _CHUNK_ELEMENTS // max(x[0].size, self._outputs * cells),
            0 if self._step.depthwise else _MATRIX_COLUMNS // cells,
        )
        result = np.empty((len(x), self._outputs, cells), x.dtype)
        for start in range(0, len(x), chunk):
            part = slice(start, start + chunk)
            target = result[part]
            if x.dtype == np.float32:
                floats, sums = x[part], target
            else:
                floats, sums = x[part].astype(np.float32), np.empty(target.shape, np.float32)
                floats -= zero
            self._sums(self._matrix, floats, sums)
            if (values := finish(sums, part)) is not target:
                target[...] = values
        return self._pooled(result.reshape(len(x), self._outputs, *self._sides))

    def _pooled(self, values: Array) -> Array:
        step = self._step
        if step.pool.kind == "pick" and self._sides == (len(step.valid.rows), len(step.valid.columns)):
            return values
        if self._sides != step.x.shape[1:]:
            cells, values = values, np.zeros((*values.shape[:2], *step.x.shape[1:]), values.dtype)
            copy_rows(step.computed.of(values), cells)
        return packed_rows(step.valid.of(pooled(values, step.pool)))


def run_convolution(
    step: KpuConv, maps: Array, zero: int, weights: Floats, finish: Callable[[Floats, slice], Array]
) -> Array:
    """The layer's whole result, from its whole input. See `Convolution.run`."""
    convolution = Convolution(step, weights)
    return among_junk(step, convolution.run(convolution.read(maps), finish, zero))


def among_junk(step: KpuCurved, valid: Array) -> Array:
    """The step's whole maps, given their valid cells."""
    if valid.shape[1:] == step.shape:
        return valid
    maps = junk((len(valid), *step.shape), valid)
    copy_rows(step.valid.of(maps), valid)
    return maps


def _scale(matrix: Floats, x: Floats, sums: Floats) -> None:
    np.multiply(x.reshape(sums.shape), matrix, out=sums)


def _multiply(matrix: Floats, x: Floats, sums: Floats) -> None:
    samples, channels, cells = len(x), x.shape[1], sums.shape[2]
    x = x.reshape(samples, channels, cells)
    if cells >= _MATRIX_COLUMNS // 2:
        np.matmul(matrix, x, out=sums)
    else:
        _multiply_together(matrix, packed_rows(x.swapaxes(0, 1)).reshape(channels, samples * cells), sums)


def _multiply_together(matrix: Floats, columns: Floats, sums: Floats) -> None:
    """One product for the cells of all samples."""
    if len(sums) == 1:
        np.matmul(matrix, columns, out=sums[0])
    else:
        copy_rows(sums, (matrix @ columns).reshape(len(matrix), len(sums), -1).swapaxes(0, 1))


def _unfolding(
    step: KpuConv, spans: Sequence[tuple[int, int, int]], matrix: Floats, x: Floats, sums: Floats
) -> None:
    """Each span is a tap, and the first and the stop of the channels that it reads."""
    seen = taps(step, x.swapaxes(0, 1), 0)
    unfolded = np.empty((matrix.shape[1], *seen[0].shape[1:]), np.float32)
    row = 0
    for tap, first, stop in spans:
        copy_rows(unfolded[row : (row := row + stop - first)], seen[tap][first:stop])
    _multiply_together(matrix, unfolded.reshape(len(unfolded), -1), sums)


def _narrowing(computed: Region, used: Ints, matrix: Floats, x: Floats, sums: Floats) -> None:
    """With few outputs, it is less work to shift each used tap's products than to unfold the inputs."""
    samples, channels, height, width = x.shape
    products = (matrix @ x.reshape(samples, channels, -1)).reshape(samples, len(used), -1, height, width)
    padded = np.zeros((*sums.shape[:2], height + 2, width + 2), np.float32)
    for index, (top, left) in enumerate(zip(2 - used // 3, 2 - used % 3, strict=True)):
        padded[..., top : top + height, left : left + width] += products[:, index]
    wanted = computed.of(padded[..., 1:-1, 1:-1])
    copy_rows(sums.reshape(wanted.shape), wanted)


def _moved(indices: range, by: int) -> range:
    return range(indices.start + by, indices.stop + by, indices.step)
