"""A KpuConv's arithmetic on many samples, for the cells that matter only."""

from collections.abc import Callable

import numpy as np

from kpuc.quantize.copies import pooled
from kpuc.toolchain.ir.arrays import Array, Floats, Ints
from kpuc.toolchain.program.cells import Region
from kpuc.toolchain.program.kpu_steps import JUNK, KpuConv

_CACHED_ELEMENTS = 1 << 17
_MATRIX_COLUMNS = 256
_NARROWING = 2


def taps(step: KpuConv, maps: Array, fill: float) -> list[Array]:
    """What each tap of the kernel sees from the computed cells, row by row."""
    rows, columns = step.computed.rows, step.computed.columns
    if step.kernel == 1:
        return [step.computed.of(maps)]
    padded = np.full((*maps.shape[:-2], maps.shape[-2] + 2, maps.shape[-1] + 2), fill, maps.dtype)
    padded[..., 1:-1, 1:-1] = maps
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
        found[:, :, sample] = maps[sample].reshape(channels, -1).take(places[:, sample], axis=1)
    found[:, ~inside] = fill
    return found


def run_convolution(
    step: KpuConv, maps: Array, zero: int, weights: Floats, finish: Callable[[Floats, slice], Array]
) -> Array:
    """The layer's whole result, of the type of `maps`, with `zero` as their value for nothing.

    `finish` turns the sums of a slice of the samples, as samples × channels × computed cells, into values
    before pooling. It may overwrite them.
    """
    cells = len(step.computed.rows) * len(step.computed.columns)
    used = np.flatnonzero(weights.any(axis=(0, 2, 3)))
    selects = not step.depthwise and len(used) < weights.shape[1]
    weights = np.ascontiguousarray(weights[:, used] if selects else weights, np.float32)
    chunk = max(
        1,
        _CACHED_ELEMENTS // max(step.x.size, len(weights) * cells),
        0 if step.depthwise else _MATRIX_COLUMNS // cells,
    )
    result = np.empty((len(maps), *step.shape), maps.dtype)
    for start in range(0, len(maps), chunk):
        part = slice(start, start + chunk)
        x = maps[part, used] if selects else maps[part]
        sums = (_depthwise_sums if step.depthwise else _dense_sums)(step, x, zero, weights)
        _pool_into(result[part], step, finish(sums, part).astype(maps.dtype, copy=False))
    return result


def _dense_sums(step: KpuConv, maps: Array, zero: int, weights: Floats) -> Floats:
    if step.kernel == 1 and len(step.computed.rows) * len(step.computed.columns) >= _MATRIX_COLUMNS // 2:
        cells = np.subtract(step.computed.of(maps), np.float32(zero)) if zero else step.computed.of(maps)
        samples, channels, rows, columns = cells.shape  # A layer of zero weights reads no channel.
        flat = cells.astype(np.float32, copy=False).reshape(samples, channels, rows * columns)
        return weights[:, :, 0, 0] @ flat
    if step.kernel == 3 and _NARROWING * len(weights) <= weights.shape[1] and step.computed.rows.step == 1:
        return _narrowing_sums(step, maps, zero, weights)
    seen = taps(step, maps, zero)
    samples, channels, rows, columns = seen[0].shape
    unfolded = np.empty((channels, len(seen), samples, rows, columns), np.float32)
    for index, tap in enumerate(seen):
        unfolded[:, index] = tap.swapaxes(0, 1)
    if zero:
        unfolded -= zero
    sums = weights.reshape(len(weights), -1) @ unfolded.reshape(-1, samples * rows * columns)
    return sums.reshape(len(weights), samples, -1).swapaxes(0, 1)


def _narrowing_sums(step: KpuConv, maps: Array, zero: int, weights: Floats) -> Floats:
    """With few outputs, it is less work to shift each tap's products than to unfold the inputs."""
    samples, channels, height, width = maps.shape
    downs, acrosses = np.nonzero(weights.any(axis=(0, 1)))
    matrix = weights[:, :, downs, acrosses].transpose(2, 0, 1).reshape(-1, channels)
    cells = np.subtract(maps, np.float32(zero), dtype=np.float32).reshape(samples, channels, -1)
    products = (matrix @ cells).reshape(samples, len(downs), len(weights), height, width)
    sums = np.zeros((samples, len(weights), height + 2, width + 2), np.float32)
    for tap, (top, left) in enumerate(zip(2 - downs, 2 - acrosses, strict=True)):
        sums[..., top : top + height, left : left + width] += products[:, tap]
    return step.computed.of(sums[..., 1:-1, 1:-1]).reshape(samples, len(weights), -1)


def _depthwise_sums(step: KpuConv, maps: Array, zero: int, weights: Floats) -> Floats:
    samples, channels, height, width = maps.shape
    weights, reach = weights.reshape(channels, -1), step.kernel // 2
    used = np.flatnonzero(weights.any(axis=0))
    if (used == weights.shape[1] // 2).all():
        centres = np.subtract(step.computed.of(maps), np.float32(zero)).reshape(samples, channels, -1)
        centres *= weights[:, weights.shape[1] // 2, None]
        return np.asarray(centres)
    # Each channel's padded maps lie end to end, so that a tap is one long stretch of memory.
    pitch, margin = width + 1, width + 2
    length = samples * (height + 1) * pitch
    offsets = margin + (used // 3 - reach) * pitch + used % 3 - reach
    sums = np.empty((samples, channels, len(step.computed.rows), len(step.computed.columns)), np.float32)
    block = min(channels, max(1, _CACHED_ELEMENTS // (len(used) * length)))
    padded = np.zeros((block, length + 2 * margin), np.float32)
    inner = padded[:, margin:-margin].reshape(block, samples, height + 1, pitch)[..., :height, :width]
    unfolded, whole = (np.empty((block, count, length), np.float32) for count in (len(used), 1))
    wanted = step.computed.of(whole.reshape(block, samples, height + 1, pitch)).swapaxes(0, 1)
    copies = [(unfolded[:, index], padded[:, at : at + length]) for index, at in enumerate(offsets)]
    kernels, planes = np.ascontiguousarray(weights[:, None, used]), maps.swapaxes(0, 1)
    for first in range(0, channels, block):
        count, part = min(block, channels - first), slice(first, first + block)
        inner[:count] = planes[part]
        if zero:
            inner -= zero
        for target, source in copies:
            target[...] = source
        np.matmul(kernels[part], unfolded[:count], out=whole[:count])
        sums[:, part] = wanted[:, :count]
    return sums.reshape(samples, channels, -1)


def _pool_into(result: Array, step: KpuConv, values: Array) -> None:
    values = values.reshape(*values.shape[:2], len(step.computed.rows), len(step.computed.columns))
    valid = step.valid.of(result)
    if valid.size < result.size:
        result[...] = 0 if result.dtype == np.uint8 else JUNK
    picks = step.pool.kind == "pick"
    if not picks or valid.shape != values.shape:
        if values.shape[2:] != step.x.shape[1:]:
            cells, values = values, np.zeros((*values.shape[:2], *step.x.shape[1:]), values.dtype)
            step.computed.of(values)[...] = cells
        values = step.valid.of(pooled(values, step.pool))
    valid[...] = values


def _moved(indices: range, by: int) -> range:
    return range(indices.start + by, indices.stop + by, indices.step)
