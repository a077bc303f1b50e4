"""The product of two codes as a difference of squares, which a table computes in halves of 8 bits each.

With u = stretch·(X − centre) and g = G − gate centre, (u + g)² − (u − g)² is 4·u·g. Cells with equal codes
get equal errors, which no later mean averages away. So the halves are made finest where most codes lie.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from kpuc.quantize.tables import Segments, fit_segments
from kpuc.toolchain.ir.arrays import Array, Floats, Ints

_SQUARE_SCALE = 256
_REACH = 255.5
PRODUCT_NOISE = _SQUARE_SCALE / 4 * (2 / 12) ** 0.5
"""What rounding two squares adds to a product of codes, as a deviation, where the codes are spread evenly."""
_STRETCHES, _CENTRES = (1, 2, 3, 4), range(15, 255, 8)
# Of n equal errors in a plane. It lies between n, where they cancel in what follows, and n², where they add.
_COHERENCE = 1.5
_COUNTED_CELLS = 1 << 18
# By square: the signs of u and g, and its sign in the product.
_U, _G, _SIGNS = np.array([[1, -1, 1, -1], [1, -1, -1, 1], [1, 1, -1, -1]])


@cache
def half_parabola() -> Segments:
    points = np.linspace(-1, _SQUARE_SCALE, 4 * _SQUARE_SCALE + 5)
    codes = np.minimum(np.square(np.maximum(points, 0)) / _SQUARE_SCALE, 255)
    # Both halves add up, so the one that is idle must give exactly nothing.
    return fit_segments(points, codes, np.where(points <= 0, 1e3, 1.0))


@dataclass(frozen=True)
class Squaring:
    """One way to get (X − x_zero)·(G − gate_zero), in multiples of `unit`."""

    stretch: int
    centre: int
    gate_centre: int
    unit: int
    x_zero: int
    gate_zero: int

    @cached_property
    def weights(self) -> Ints:
        """Of the four squares, X and G."""
        reaches = self.stretch * np.where(_U > 0, 255 - self.centre, self.centre)
        reaches += np.where(_G > 0, 255 - self.gate_centre, self.gate_centre)
        squares = np.ceil(np.square(reaches / _REACH) * _SQUARE_SCALE / (4 * self.stretch * self.unit))
        linear = np.array([self.gate_centre - self.gate_zero, self.centre - self.x_zero]) // self.unit
        return np.concatenate([_SIGNS * squares.astype(int), linear])

    @property
    def constant(self) -> float:
        return (self.x_zero * self.gate_zero - self.centre * self.gate_centre) / self.unit

    @cached_property
    def squares(self) -> tuple[Ints, Floats, Floats]:
        """Each half's weights of X and G, and the gain and offset that take their sum to the table."""
        weights = np.column_stack([self.stretch * _U, _G])
        gains = np.sqrt(_SQUARE_SCALE / (4 * self.stretch * self.unit * np.abs(self.weights[:-2])))
        return weights, gains, -gains * (weights @ (self.centre, self.gate_centre))

    def product(self, x: Ints, gate: Ints) -> Floats:
        weights, gains, offsets = self.squares
        codes = np.array([x, gate], float)  # Exact, and numpy multiplies matrices of integers slowly.
        halves = half_parabola().codes(weights @ codes * gains[:, None] + offsets[:, None])
        return np.asarray(self.weights @ np.concatenate([halves, codes]) + self.constant)


def best_squaring(x: Array, gate: Array, zeros: tuple[int, int], importance: Floats) -> Squaring:
    """The codes are samples × lanes × cells. `importance` is by lane, for an error in their product."""
    samples = slice(None, None, math.ceil(x.size / _COUNTED_CELLS))
    x, gate = x[samples].astype(np.int64), gate[samples]
    planes = np.arange(len(x) * len(importance)).reshape(len(x), -1, 1)
    keys, counts = np.unique(planes << 16 | x << 8 | gate, return_counts=True)
    harm = np.bincount(keys & 0xFFFF, counts**_COHERENCE * importance[(keys >> 16) % len(importance)])
    pairs = np.flatnonzero(harm)
    x, gate = np.divmod(pairs, 256)
    exact = (x - zeros[0]) * (gate - zeros[1])
    return min(
        _squarings(*zeros), key=lambda way: harm[pairs] @ np.square(way.unit * way.product(x, gate) - exact)
    )


def _squarings(x_zero: int, gate_zero: int) -> Iterator[Squaring]:
    """Those whose weights fit a byte. The first is the plain one, which always does."""
    yield Squaring(1, 127, 127, 1, x_zero, gate_zero)
    for stretch in _STRETCHES:
        for near in _CENTRES:
            for unit in (1, 2, 4):
                centre, gate_centre = near + (x_zero - near) % unit, 127 + (gate_zero - 127) % unit
                way = Squaring(stretch, centre, gate_centre, unit, x_zero, gate_zero)
                if np.ptp(way.weights) <= 255:
                    yield way
                    break
