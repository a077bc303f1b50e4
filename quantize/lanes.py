"""The integers of the layers over sheets, whose few weights serve many channels."""

import numpy as np
from numpy.typing import ArrayLike

from kpuc.quantize.fixed_point import Sums
from kpuc.quantize.grid import Grid
from kpuc.quantize.products import best_squaring
from kpuc.quantize.tables import Transfer
from kpuc.toolchain.ir.arrays import Array, Floats, Ints
from kpuc.toolchain.program.sheet_steps import FlatLayer, KpuBlend, KpuProduct, KpuSum

_LARGEST_WEIGHTS = np.arange(127, 63, -1)


def blend_sums(step: KpuBlend) -> Sums:
    out, channel, down, across, weight = step.taps.T
    weights = np.zeros(step.geometry.weights_shape, np.int32)
    middle = step.kernel // 2
    np.add.at(weights, (out, 0 if step.depthwise else channel, down + middle, across + middle), weight)
    return Sums(
        weights=weights,
        weight_zero=int(-weights.min(initial=0)),
        input_zero=0,
        gain=1 / step.divisors,
        acc_mean=np.zeros(len(weights)),
        position=np.full(len(weights), step.tie_nudge),
    )


def fit_sum(
    step: KpuSum, codes: Array, operands: Grid, transfer: Transfer, used: Array
) -> tuple[Sums, Array]:
    """The layer and its codes. `operands` has a row for each."""
    exact = np.array(step.factors) * _common(operands.scale[:, used] * transfer.gain[used])
    weights, gain = _whole(exact)
    # Rounding the weights must not move the values near zero.
    position = float(transfer.offset[used][0] - gain * weights @ operands.zero[:, used][:, 0])
    positions = np.full((len(codes), *step.shape), position, np.float32)
    for x, weight in zip(step.by_operand(codes), weights, strict=True):
        positions += x * np.float32(weight * gain)
    return _flat_sums(step, weights[None], [gain], [position]), transfer.segments.codes(positions)


def fit_product(
    step: KpuProduct, codes: Array, operands: Grid, transfer: Transfer, importance: Floats
) -> tuple[Sums, Sums, Array]:
    """The layer of its squares, its own, and its codes. `importance` is by lane, for an error of one code."""
    used = importance > 0
    x, gate = step.by_operand(codes)[-2:]
    x_zero, gate_zero = np.rint(operands.zero[:, used][:, 0]).astype(int).tolist()
    seen = (step.valid.of(each[:, used]).reshape(len(x), used.sum(), -1) for each in (x, gate))
    way = best_squaring(next(seen), next(seen), (x_zero, gate_zero), importance[used])
    (gain,) = way.unit * _common(operands.scale[:, used].prod(axis=0, keepdims=True) * transfer.gain[used])
    offset = float(transfer.offset[used][0])
    table = transfer.segments.codes(gain * way.product(*np.divmod(np.arange(1 << 16), 256)) + offset)
    own = _flat_sums(
        step, way.weights[None] * (1 if gain > 0 else -1), [abs(gain)], [offset + gain * way.constant]
    )
    return _flat_sums(step, *way.squares), own, table.take(x.astype(np.uint16) << 8 | gate)


def _common(values: Floats) -> Floats:
    """Of each row, whose lanes the choice of grids has made equal."""
    if (np.ptp(values, axis=1) > 1e-3 * np.abs(values).max(axis=1)).any():
        raise AssertionError("the grids of a flat layer are not proportional")
    return np.asarray(values.mean(axis=1))


def _whole(exact: Floats) -> tuple[Ints, float]:
    """Whole weights, and the step that suits them best."""
    steps = (np.abs(exact).max() or 1.0) / _LARGEST_WEIGHTS
    units = exact / steps[:, None]
    best = (np.square(units - np.rint(units)).sum(axis=1) * steps**2).argmin()
    return np.rint(units[best]).astype(np.int32), float(steps[best])


def _flat_sums(step: FlatLayer, weights: Ints, gains: ArrayLike, positions: ArrayLike) -> Sums:
    """`weights` are by result and operand. Each sheet of a result reads the same sheet of every operand."""
    count = step.sheets[0]
    matrix = np.kron(weights, np.eye(count, dtype=np.int32))[:, :, None, None]
    return Sums(
        weights=matrix,
        weight_zero=int(-matrix.min(initial=0)),
        input_zero=0,
        gain=np.repeat(gains, count).astype(float),
        acc_mean=np.zeros(len(matrix)),
        position=np.repeat(positions, count).astype(float),
    )
