"""The integers of the layers over sheets, whose few weights serve many channels."""

from collections.abc import Callable
from functools import cache

import numpy as np

from kpuc.quantize.fixed_point import Sums
from kpuc.quantize.grid import Grid
from kpuc.quantize.tables import Segments, Transfer, fit_segments
from kpuc.toolchain.ir.arrays import Array, Floats, Ints
from kpuc.toolchain.program.sheet_steps import FlatLayer, KpuBlend, KpuLanes, KpuSum, Squares

_LARGEST_WEIGHTS = np.arange(127, 63, -1)
# For codes, X·G = ((X + G − 2c)² − (X − G)²) / 4 + c·(X + G) − c². This c keeps each weight in a byte.
_CENTRE = 127
_SQUARE_SCALE = 256
PRODUCT_NOISE = _SQUARE_SCALE / 4 * (2 / 12) ** 0.5
"""What rounding two squares adds to a product of codes, as a deviation."""
_SQUARE_WEIGHTS = np.array([[1, 1], [-1, -1], [1, -1], [-1, 1]])
_SQUARE_OFFSETS = np.array([-2 * _CENTRE, 2 * _CENTRE, 0, 0])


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


@cache
def half_parabola() -> Segments:
    points = np.linspace(-1, _SQUARE_SCALE, 4 * _SQUARE_SCALE + 5)
    codes = np.minimum(np.square(np.maximum(points, 0)) / _SQUARE_SCALE, 255)
    # Both halves add up, so the one that is idle must give exactly nothing.
    return fit_segments(points, codes, np.where(points <= 0, 1e3, 1.0))


def squares_sums(step: Squares) -> Sums:
    return _flat_sums(step, _SQUARE_WEIGHTS, 1.0, _SQUARE_OFFSETS)


def run_squares(step: Squares, codes: Array) -> Array:
    x, gate = step.by_operand(codes).astype(np.int16)
    table = half_parabola().codes(np.arange(-2 * _SQUARE_SCALE, 2 * _SQUARE_SCALE, dtype=np.float32))
    sums = (
        a * x + b * gate + (offset + 2 * _SQUARE_SCALE)
        for (a, b), offset in zip(_SQUARE_WEIGHTS.tolist(), _SQUARE_OFFSETS.tolist(), strict=True)
    )
    return np.concatenate([table.take(each) for each in sums], axis=1)


def fit_lanes(
    step: KpuLanes, operands: Grid, transfer: Transfer, used: Array
) -> tuple[Sums, Callable[[Array], Array]]:
    """The layer, and a function that runs it on codes. `operands` has a row for each that has grids."""
    if not used.any():  # Its result is sliced away.
        used = np.arange(len(used)) == 0
    scales, zeros = operands.scale[:, used], operands.zero[:, used][:, 0]
    lane_gains, position = transfer.gain[used], float(transfer.offset[used][0])
    if isinstance(step, KpuSum):
        exact = np.array(step.factors) * _common(scales * lane_gains)
        weights, gain = _whole(exact)
        # Rounding the weights must not move the values near zero.
        position -= gain * float(weights @ zeros)
    else:
        (gain,) = _common(scales.prod(axis=0, keepdims=True) * lane_gains)
        x_zero, gate_zero = np.rint(zeros).astype(int)
        quarter = _SQUARE_SCALE // 4
        weights = np.array([quarter, quarter, -quarter, -quarter, _CENTRE - gate_zero, _CENTRE - x_zero])
        position += gain * (x_zero * gate_zero - _CENTRE**2)
        weights, gain = (weights, gain) if gain > 0 else (-weights, -gain)

    def run(codes: Array) -> Array:
        positions = np.full((len(codes), *step.shape), position, np.float32)
        for x, weight in zip(step.by_operand(codes), weights, strict=True):
            positions += x * np.float32(weight * gain)
        return transfer.segments.codes(positions)

    return _flat_sums(step, weights[None], gain, np.array([position])), run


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


def _flat_sums(step: FlatLayer, weights: Ints, gain: float, positions: Floats) -> Sums:
    """`weights` are by result and operand. Each sheet of a result reads the same sheet of every operand."""
    count = step.sheets[0]
    matrix = np.kron(weights, np.eye(count, dtype=np.int32))[:, :, None, None]
    return Sums(
        weights=matrix,
        weight_zero=int(-matrix.min(initial=0)),
        input_zero=0,
        gain=np.full(len(matrix), gain),
        acc_mean=np.zeros(len(matrix)),
        position=np.repeat(positions, count).astype(float),
    )
