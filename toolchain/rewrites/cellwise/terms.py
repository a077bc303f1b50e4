"""Weighted sums of the planes of maps, kept as formulas until something needs them computed."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from kpuc.toolchain.ir.arrays import Floats, Ints, Pair
from kpuc.toolchain.ir.expression import RELU, Expr, X, apply
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import ChannelAffine, Conv, Curve
from kpuc.toolchain.ir.moves import Concat, pick
from kpuc.toolchain.ir.windows import Window

_EXP, _LOG = apply("exp", X), apply("log", X)


class Term(NamedTuple):
    sides: Pair
    weights: dict[tuple[Layer, int], float]
    """By map and channel."""


class Terms:
    """Numbers each term. The layers that it makes get the current `origin`."""

    def __init__(self) -> None:
        self.all: list[Term] = []
        self.origin: tuple[str, ...] = ()
        self._firsts: dict[Layer, int] = {}

    @property
    def maps(self) -> Iterable[Layer]:
        """All that terms read."""
        return self._firsts

    def of(self, x: Layer) -> Ints:
        """A term for each channel of a map."""
        if x not in self._firsts:
            self._firsts[x] = len(self.all)
            self.all += [Term((x.shape[2], x.shape[3]), {(x, channel): 1.0}) for channel in range(x.shape[1])]
        return self._firsts[x] + np.arange(x.shape[1])

    def combined(self, numbers: Sequence[int], factors: Sequence[float]) -> int:
        weights: dict[tuple[Layer, int], float] = {}
        for number, factor in zip(numbers, factors, strict=True):
            for plane, weight in self.all[number].weights.items():
                weights[plane] = weights.get(plane, 0.0) + factor * weight
        # A sum of nothing still has to read something.
        kept = {plane: weight for plane, weight in weights.items() if weight} or dict(
            [next(iter(weights.items()))]
        )
        self.all.append(Term(self.all[numbers[0]].sides, kept))
        return len(self.all) - 1

    def computed(self, numbers: Sequence[int], bias: Floats | None = None) -> Layer:
        """A map with a channel for each of the terms, which have equal sides."""
        terms = [self.all[number].weights for number in numbers]
        offset = np.zeros(len(terms), np.float32) if bias is None else bias.astype(np.float32)
        maps = list(dict.fromkeys(x for weights in terms for x, _ in weights))
        starts = dict(zip(maps, np.cumsum([0, *(x.shape[1] for x in maps)]).tolist(), strict=False))
        source = maps[0] if len(maps) == 1 else Concat(parts=tuple(maps), axis=1, origin=self.origin)
        matrix = np.zeros((len(terms), source.shape[1]), np.float32)
        for row, weights in zip(matrix, terms, strict=True):
            row[[starts[x] + channel for x, channel in weights]] = list(weights.values())
        if max(map(len, terms)) > 1:
            return Conv(
                x=source, weights=matrix[:, :, None, None], bias=offset, window=Window(), origin=self.origin
            )
        picks = np.array([starts[x] + channel for weights in terms for x, channel in weights])
        scale, picked = matrix.sum(axis=1), pick(source, 1, picks)
        if (scale == 1).all() and not offset.any():
            return picked
        return ChannelAffine(x=picked, scale=scale, offset=offset, origin=self.origin)

    def curved(self, numbers: Sequence[int], function: Expr, bias: Floats | None = None) -> Ints:
        return self.of(Curve(x=self.computed(numbers, bias), function=function, origin=self.origin))

    def largest(self, rows: Ints) -> Ints:
        """Of each row of terms, by a tournament in which max(a, b) = a + relu(b − a)."""
        while (pairs := rows.shape[1] // 2) > 0:
            first, second = rows[:, :pairs].ravel(), rows[:, pairs : 2 * pairs].ravel()
            leads = self.curved(self._each((second, first), (1, -1)), RELU)
            winners = np.reshape(self._each((first, leads), (1, 1)), (len(rows), pairs))
            rows = np.hstack([winners, rows[:, 2 * pairs :]])
        return rows[:, 0]

    def softmax(self, rows: Ints) -> Ints:
        """Over each row of terms, as exp(x − m − log Σ exp(x − m)). The rounding of m cancels."""
        count = rows.shape[1]
        largest = self.of(self.computed(self.largest(rows).tolist())).repeat(count)
        powers = self.curved(self._each((rows.ravel(), largest), (1, -1)), _EXP).reshape(rows.shape)
        logs = self.curved(self._each(list(powers.T), [1] * count), _LOG).repeat(count)
        return self.curved(self._each((rows.ravel(), largest, logs), (1, -1, -1)), _EXP).reshape(rows.shape)

    def _each(self, operands: Sequence[Ints], factors: Sequence[float]) -> list[int]:
        return [self.combined(numbers, factors) for numbers in np.column_stack(operands).tolist()]
