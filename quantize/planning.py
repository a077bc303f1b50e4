"""The range and the importance of every slot, worked out from the outputs backwards."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from kpuc.quantize.headroom import FreeMargins, with_equal_room
from kpuc.quantize.observe import Observation, require_finite
from kpuc.quantize.products import PRODUCT_NOISE
from kpuc.quantize.ranges import Evidence, Freedom, choose_ranges
from kpuc.quantize.sharing import NO_SLOT, Sharing
from kpuc.quantize.techniques import Techniques
from kpuc.quantize.weight_grids import natural_levels
from kpuc.toolchain.ir.arrays import Array, Floats, Ints
from kpuc.toolchain.ir.expression import Expr, X
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Softmax
from kpuc.toolchain.program.crossings import CodedInput, Dequantize, Lookup
from kpuc.toolchain.program.kpu_steps import KpuConv, KpuCurved
from kpuc.toolchain.program.program import Program
from kpuc.toolchain.program.sheet_steps import KpuLanes, KpuProduct, KpuSum

_SAMPLED_ROWS = 32
# The share of the weights' rounding noise that compensation leaves.
_WEIGHT_NOISE_LEFT = 0.3
# What goes to the CPU is mostly scores or about to be pooled, and there the rare peaks are the answer.
_LEAVING_CAUTION = 200.0
# A plane has one gate and few codes, so its products' errors add up, and harm more than random ones.
_PRODUCT_HARM = 3.0
_LEAST_IMPORTANCE = 1e-9
_LEAST_REACH_DEVIATIONS = 1.0
_LEAST_TRUSTED_SAMPLES = 8
# Of many classes the samples show few, and two logits that are both clipped become a tie.
_MANY_CLASSES, _LOGIT_MARGIN = 32, 1.25
# Few or generated samples cannot show how far real input goes. It goes furthest in the scores.
_FEW_SAMPLES = Freedom(powers=(0.0, 1.0), least_share=0.5, margins=(1.5, 2.0))
_GENERATED = replace(_FEW_SAMPLES, margins=(1.5,))
_GENERATED_LEAVING = Freedom(powers=(0.0,), margins=(3.0,))


@dataclass(frozen=True)
class _Reader:
    """Some rows of a dense layer's weights."""

    slots: Ints
    weights: Floats
    importance: Floats
    """Of each row, counting the rows that it stands for."""
    on_grid: bool


class SlotRanges:
    """Arrays are indexed by slot. A slot that nothing reads has no importance."""

    def __init__(
        self,
        program: Program,
        sharing: Sharing,
        observations: Mapping[Layer, Observation],
        techniques: Techniques,
        free_margins: FreeMargins,
        *,
        generated: bool,
    ) -> None:
        self.low, self.high = np.zeros(sharing.count), np.zeros(sharing.count)
        self.importance = np.zeros(sharing.count)
        """The cost of a unit of squared error. Only its ratios among neighbouring slots mean anything."""
        self._program, self._sharing, self._techniques = program, sharing, techniques
        self._generated, self._observations = generated, observations
        self._free_margins = free_margins
        self._demand = np.zeros(sharing.count)
        self._factor_demand = np.zeros(sharing.count)
        """What a product's own noise, which grows with its operands' steps, adds to their rounding's cost."""
        self._leaves = np.zeros(sharing.count, bool)
        self._readers: dict[int, list[_Reader]] = defaultdict(list)
        self._first_slots = np.array([slots.start for slots in sharing.made.values()], np.int64)
        self._is_logit = np.zeros(sharing.count, bool)
        before_softmax = program.feeding(Softmax)
        for step in reversed(program.layers):
            if step in sharing.made:
                self._plan(step, observations[step])
            if isinstance(step, Dequantize | Lookup):
                slots = sharing.read[step]
                sets = sharing.read_together[slots[slots != NO_SLOT]]
                self._demand[sets] += 1
                self._leaves[sets] = True
                self._is_logit[sets] |= step in before_softmax and step.size >= _MANY_CLASSES

    def _plan(self, step: Layer, seen: Observation) -> None:
        slots = self._sharing.slots(step)
        self.importance[slots] = self._demand[self._sharing.read_together[slots]]
        used = self.importance[slots] > 0
        if not used.any():
            return
        require_finite(step, seen, used)
        curve = step.curve if isinstance(step, KpuCurved) else X
        before = seen.kept if used.all() else seen.kept[used]
        evidence = self._evidence(step, seen, used, before, curve)
        readers = self._readers.pop(int(slots[0]), [])
        slots = slots[used]
        if isinstance(step, KpuCurved) and step.known_range:
            self.low[slots], self.high[slots] = step.known_range
        elif self._generated and self._is_leaving(step) and (limits := _saturation(step)):
            self.low[slots], self.high[slots] = limits  # Generated pictures hold nothing to detect.
        else:
            variance = _variance(evidence.values)
            noise = partial(_weight_noise, readers, slots, variance)
            ends = choose_ranges(evidence, self._freedom(step, seen), noise)
            margin = self._free_margins.before_rare_answers.get(step.tensor)
            self.low[slots], self.high[slots] = with_equal_room(*ends, evidence, margin) if margin else ends
            if seen.cells == 1 and self._is_logit[self._sharing.read_together[slots]].all():
                reach = _LOGIT_MARGIN * (evidence.highs - evidence.centre[:, None]).max()
                self.high[slots] = np.maximum(
                    self.high[slots], np.minimum(evidence.centre + reach, evidence.limits[1])
                )
        if not isinstance(step, KpuCurved):
            return
        rows = np.zeros(len(used))
        rows[used] = evidence.importance * _mean_square_slope(curve, before, evidence.values)
        if isinstance(step, KpuLanes):
            self._pass_along_lanes(
                step, np.where(used, np.maximum(rows, _LEAST_IMPORTANCE * rows.mean() or 1), 0)
            )
        elif isinstance(step, KpuConv):
            self._pass_back(step, np.where(used, np.maximum(rows / (rows.mean() or 1), _LEAST_IMPORTANCE), 0))

    def _evidence(self, step: Layer, seen: Observation, used: Array, before: Floats, curve: Expr) -> Evidence:
        sharing, slots = self._sharing, self._sharing.slots(step)[used]
        values = curve(before)
        lows, highs = seen.lows[:, used].T, seen.highs[:, used].T
        rectifier = sharing.rectifiers.get(step)
        if rectifier is not None and not sharing.zero_is_code[slots].any():
            centre = values.mean(axis=(1, 2), dtype=float)
        elif sharing.zero_is_code[slots].any() or lows.min() <= 0 <= highs.max():
            centre = np.zeros(len(slots))
        else:
            centre = np.full(len(slots), values.mean(dtype=float))
        least, most = _limits(curve, before)
        busy = np.maximum(np.count_nonzero(values, axis=(1, 2)) / values[0].size, 0.02)
        return Evidence(
            values=values,
            lows=lows,
            highs=highs,
            values_per_bin=seen.values_per_bin,
            centre=centre,
            # A channel that slept through calibration may still wake.
            least_reach=np.sqrt(_variance(before)) * _LEAST_REACH_DEVIATIONS,
            limits=(min(least, float(lows.min())), max(most, float(highs.max()))),
            importance=self.importance[slots],
            caution=np.where(self._leaves[sharing.read_together[slots]], _LEAVING_CAUTION, 1),
            rounding=busy * (_PRODUCT_HARM if isinstance(step, KpuProduct) else 1)
            + self._factor_demand[sharing.read_together[slots]] / self.importance[slots],
        )

    def _freedom(self, step: Layer, seen: Observation) -> Freedom:
        freedom = Freedom()
        if self._generated:
            freedom = _GENERATED_LEAVING if self._is_leaving(step) else _GENERATED
        elif len(seen.lows) < _LEAST_TRUSTED_SAMPLES:
            freedom = _FEW_SAMPLES
        elif free := min(self._free_margins.of_small.get(step.tensor, 0), max(freedom.margins)):
            freedom = replace(freedom, margins=(free, *(each for each in freedom.margins if each > free)))
        if isinstance(step, CodedInput):
            # Planes with scales of their own have unlike units.
            freedom = replace(freedom, powers=(1.0,), least_share=0.0)
        if not self._techniques.channel_scales or step not in self._sharing.rectifiers:
            freedom = replace(freedom, powers=(0.0,))
        return freedom if self._techniques.range_search else replace(freedom, margins=(1.0,))

    def _is_leaving(self, step: Layer) -> bool:
        return bool(self._leaves[self._sharing.read_together[self._sharing.made[step]]].any())

    def _pass_along_lanes(self, step: KpuLanes, rows: Floats) -> None:
        """Not normalised, since the operands' scales are then weighed against the result's."""
        operands = self._sharing.lanes[step][:-1]
        if isinstance(step, KpuSum):
            slopes = np.square(step.factors)[:, None]
        else:
            slopes = np.maximum(self._mean_squares[operands[::-1]], _LEAST_IMPORTANCE)
        real = (operands != NO_SLOT) & (rows > 0)
        sets = self._sharing.read_together[operands[real]]
        np.add.at(self._demand, sets, (slopes * rows)[real])
        if isinstance(step, KpuProduct):
            noise = 12 * _PRODUCT_HARM * np.square(PRODUCT_NOISE * self._least_steps[operands[::-1]])
            np.add.at(self._factor_demand, sets, (noise * rows)[real])

    @cached_property
    def _least_steps(self) -> Floats:
        """Of each slot's grid, judged by the extremes of all that share it."""
        steps, sets = np.zeros(self._sharing.count), self._sharing.grid_sets
        for step, slots in self._sharing.made.items():
            seen = self._observations[step]
            widths = seen.highs.max(axis=0, initial=0) - seen.lows.min(axis=0, initial=0)
            np.maximum.at(steps, sets[slots], np.nan_to_num(widths, posinf=0) / 255)
        return np.asarray(steps[sets])

    @cached_property
    def _mean_squares(self) -> Floats:
        """Of each slot's values, judged by their extremes."""
        squares = np.zeros(self._sharing.count)
        for step, slots in self._sharing.made.items():
            seen = self._observations[step]
            squares[slots] = np.nan_to_num(np.square(seen.lows) + np.square(seen.highs)).mean(axis=0) / 4
        return squares

    def _pass_back(self, step: KpuConv, rows: Floats) -> None:
        read = self._sharing.read[step]
        squares = np.square(step.weights.reshape(len(rows), -1), dtype=float)
        columns = (squares * rows[:, None]).reshape(-1) if step.depthwise else rows @ squares
        real = np.flatnonzero((read.reshape(-1) != NO_SLOT) & (columns > 0))
        slots = read.reshape(-1)[real]
        np.add.at(self._demand, self._sharing.read_together[slots], columns[real])
        if step.depthwise or self._program.target.weights_bits != 8:
            return
        chosen = np.flatnonzero(rows)
        picked = chosen[:: math.ceil(len(chosen) / _SAMPLED_ROWS)]
        weights = step.weights.reshape(len(rows), -1)[picked][:, real]
        # A row with a few weights can be rounded almost exactly, whatever the scales.
        if np.count_nonzero(weights) <= 4 * len(picked):
            return
        on_grid = bool(np.mean(natural_levels(weights) > 0) > 0.5)
        makers = self._first_slots[np.searchsorted(self._first_slots, slots, side="right") - 1]
        for maker in np.unique(makers):
            own = makers == maker
            importance = (
                np.full(len(picked), 0.5 * rows.sum() / len(picked))
                + 0.5 * rows[picked] * rows.sum() / rows[picked].sum()
            )
            self._readers[int(maker)].append(
                _Reader(slots[own], np.abs(weights[:, own]), importance, on_grid)
            )


def _weight_noise(readers: list[_Reader], slots: Ints, variance: Floats, scales: Floats) -> float:
    """Readers take the scales into their weights, where uneven ones leave some columns few levels."""
    uniform = np.ptp(scales) <= 1e-6 * scales.max()
    scales = np.maximum(scales, 1e-30, dtype=float)
    noise = 0.0
    for reader in readers:
        if not (uniform and reader.on_grid):
            columns = np.searchsorted(slots, reader.slots)
            steps = (reader.weights * scales[columns]).max(axis=1) / 127
            noise += reader.importance @ steps**2 / 12 * (variance / scales**2)[columns].sum()
    return _WEIGHT_NOISE_LEFT * noise


def _variance(values: Floats) -> Floats:
    return np.asarray(values.reshape(len(values), -1)[:, ::3].var(axis=1), float)


def _limits(curve: Expr, before: Floats) -> tuple[float, float]:
    """What the curve gives on and well around the values seen."""
    if (bounds := curve.clamp_bounds()) is not None:
        return bounds
    low, high = float(before.min()), float(before.max())
    results = curve(np.linspace(low - 2 * (high - low), high + 2 * (high - low), 4096))
    results = results[np.isfinite(results)]
    return float(results.min(initial=np.inf)), float(results.max(initial=-np.inf))


def _saturation(step: Layer) -> tuple[float, float] | None:
    """The range of a function that levels off at both ends, as the sigmoid does."""
    function = step.curve if isinstance(step, KpuCurved) else step.function if isinstance(step, Lookup) else X
    values = function(np.sinh(np.linspace(-16, 16, 257)))
    if np.isfinite(values).all() and np.allclose(values[[0, -1]], values[[8, -9]]) and np.ptp(values) > 0:
        return float(values.min()), float(values.max())
    return None


def _mean_square_slope(curve: Expr, before: Floats, after: Floats) -> Floats:
    before, after = (values.reshape(len(values), -1)[:, ::7] for values in (before, after))
    nudge = 0.1 * before.std(axis=1, keepdims=True) + 1e-3 * np.abs(before[:, :1]) + np.float32(1e-20)
    slopes = np.nan_to_num((curve(before + nudge) - after) / nudge, posinf=0, neginf=0)
    squares = np.square(slopes, dtype=float).mean(axis=1)
    return np.asarray(squares + 0.02 * squares.mean())
