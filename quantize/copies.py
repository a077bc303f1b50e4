"""KPU layers that only move and pool, and the pooling itself, for codes and for floats alike."""

import numpy as np

from kpuc.quantize.fixed_point import Sums
from kpuc.toolchain.chip import PoolType
from kpuc.toolchain.ir.arrays import Array
from kpuc.toolchain.program.cells import UNUSED
from kpuc.toolchain.program.kpu_steps import FILL_VALUES, KpuCopy, kpu_pool


def copy_sums(step: KpuCopy, pad_code: int) -> Sums:
    """Each position is exactly one input code."""
    weights, (row, column) = (
        np.zeros(step.geometry.weights_shape, np.int32),
        np.add(step.offset, step.kernel // 2),
    )
    count = len(weights)
    used = np.arange(count) if step.sheets else np.flatnonzero(step.picks != UNUSED)
    weights[used, 0 if step.depthwise else step.picks[used], row, column] = 1
    return Sums(
        weights=weights,
        weight_zero=0,
        input_zero=pad_code,
        gain=np.ones(count),
        acc_mean=np.zeros(count),
        position=np.full(count, float(pad_code)),
    )


def run_copy(step: KpuCopy, maps: Array, pad_code: int = 0) -> Array:
    """Like `step.compute`, but it takes codes too, and spends no time on marking junk."""
    if not (step.depthwise or np.array_equal(step.picks, np.arange(maps.shape[1]))):
        maps = maps.take(step.picks, axis=1)
    if any(step.offset):
        fill = pad_code if maps.dtype == np.uint8 else FILL_VALUES[step.fill]
        down, across = step.offset
        maps = np.roll(maps, -(down * maps.shape[3] + across))
        if down:
            maps[:, :, -(down > 0)] = fill
        if across:
            maps[..., -(across > 0)] = fill
    return np.ascontiguousarray(pooled(maps, step.pool))


def pooled(maps: Array, pool: PoolType) -> Array:
    if pool != PoolType.MAX_2_STRIDE_1:
        return kpu_pool(maps, pool)
    rows = maps.copy()
    np.maximum(maps[:, :, :-1], maps[:, :, 1:], out=rows[:, :, :-1])
    result = np.empty_like(rows)
    np.maximum(rows.reshape(-1)[:-1], rows.reshape(-1)[1:], out=result.reshape(-1)[:-1])
    result[..., -1] = rows[..., -1]
    return result
