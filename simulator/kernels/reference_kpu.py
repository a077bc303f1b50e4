"""A KPU layer, stage by stage as docs/hardware.md states it. Maps are samples × C × H × W."""

from itertools import product

import numpy as np

from kpuc.emitters.kmodel.fields import Codes, Int64s
from kpuc.emitters.kmodel.kpu import Activation, KpuLayer
from kpuc.simulator.checks import constant_term, fits_accumulator
from kpuc.simulator.rounding import EMULATED, Rounding
from kpuc.toolchain.chip import PoolType

# A segment's product has under 53 bits, so every longer shift gives what this one does.
LONGEST_SHIFT = 54

PICKED_COLUMN = {PoolType.NONE: 0, PoolType.PICK_LEFT_2: 0, PoolType.PICK_RIGHT_2: 1, PoolType.PICK_LEFT_4: 0}
"""The pool types that keep one cell of each window, from its top row."""


def run_layer(layer: KpuLayer, x: Codes, rounding: Rounding = EMULATED) -> Codes:
    """Raises OverflowError where a value does not fit the KPU's 36 bits."""
    acc = convolve(layer, x)
    norm = layer.batch_norm
    v = (acc * norm.mul[:, None, None] >> norm.shift[:, None, None]) + norm.add[:, None, None]
    if not (fits_accumulator(acc) and fits_accumulator(v)):
        raise OverflowError
    return pool(activate(layer.activation, v, rounding), layer.descriptor.pool, rounding)


def convolve(layer: KpuLayer, x: Codes) -> Int64s:
    descriptor, (samples, channels, height, width) = layer.descriptor, x.shape
    border = (descriptor.kernel // 2,) * 2
    padded = np.pad(x, ((0, 0), (0, 0), border, border), constant_values=descriptor.pad_value)
    sum_xw = np.zeros((samples, len(layer.weights), height * width), np.int64)
    sum_x = np.zeros((samples, channels if descriptor.depthwise else 1, height * width), np.int64)
    for ky, kx in product(range(descriptor.kernel), repeat=2):
        tap = padded[:, :, ky : ky + height, kx : kx + width].reshape(samples, channels, -1)
        w = layer.weights[:, :, ky, kx]
        if descriptor.depthwise:
            sum_xw += w.astype(np.int64) * tap
            sum_x += tap
        else:
            # These sums stay below 2^35, so float64 is exact. numpy has no fast integer product.
            sum_xw += (w.astype(np.float64) @ tap.astype(np.float64)).astype(np.int64)
            sum_x += tap.sum(axis=1, keepdims=True, dtype=np.int64)
    sum_w = layer.weights.sum(axis=(1, 2, 3), dtype=np.int64)
    acc: Int64s = sum_xw + (descriptor.arg_x * sum_x >> descriptor.shr_x)
    acc += constant_term(layer, sum_w)[:, None]
    return acc.reshape(samples, -1, height, width)


def activate(table: Activation, v: Int64s, rounding: Rounding = EMULATED) -> Codes:
    segment = np.zeros(v.shape, np.uint8)
    for j, start in enumerate(table.start):
        segment[v > start] = j
    t = (v - table.start[segment]) * table.mul[segment]
    y = round_shift(t, np.minimum(table.shift, LONGEST_SHIFT)[segment], rounding) + table.bias[segment]
    return y.clip(0, 255).astype(np.uint8)


def round_shift(t: Int64s, shift: Int64s, rounding: Rounding = EMULATED) -> Int64s:
    """Half to even. In the vendor's emulator, the step goes the wrong way for t < 0."""
    q = t >> shift
    twice_rest, unit = 2 * (t - (q << shift)), 1 << shift
    stays = (twice_rest < unit) | ((twice_rest == unit) & (q & 1 == 0))
    return np.where(stays, q, q + (np.sign(t) if rounding.negative_slope == "emulator" else 1))


def pool(a: Codes, pool_type: PoolType, rounding: Rounding = EMULATED) -> Codes:
    stride = pool_type.stride
    height, width = a.shape[-2] // stride, a.shape[-1] // stride

    def cells(down: int, across: int) -> Codes:
        return a[..., down::stride, across::stride][..., :height, :width]

    if pool_type in PICKED_COLUMN:
        return cells(0, PICKED_COLUMN[pool_type])
    if stride == 1:
        a = np.pad(a, ((0, 0), (0, 0), (0, 1), (0, 1)), mode="edge")
    window = np.stack([cells(*offset) for offset in product(range(max(stride, 2)), repeat=2)])
    pooled: Codes = window.max(axis=0) if pool_type.kind == "max" else _mean(window, rounding)
    return pooled


def _mean(window: Codes, rounding: Rounding) -> Codes:
    count, sums = len(window), window.sum(axis=0, dtype=np.uint16)
    if rounding.mean == "half_up":
        sums += count // 2
    elif rounding.mean == "half_even":
        sums += count // 2 - 1 + sums // count % 2
    means: Codes = (sums // count).astype(np.uint8)
    return means
