"""Layers that boil a detector's classes down inside the model, on the KPU."""

import math

import numpy as np

from kpuc.heads.decoder import DIGIT_BASE
from kpuc.heads.sources import ORIGIN, in_range, mixed
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Binary
from kpuc.toolchain.ir.moves import Concat, pick

# Steep enough that the quantizer's small corrections leave each decision a plain 0 or 1.
_STEEPNESS = 8


def largest(x: Layer, anchors: int) -> Layer:
    """Of each anchor's planes, by a tournament. The KPU takes a maximum of codes exactly."""
    while (count := x.shape[1] // anchors) > 1:
        half = np.arange(math.ceil(count / 2)) + count * np.arange(anchors)[:, None]
        a, b = (pick(x, 1, half.ravel() + start) for start in (0, count // 2))
        x = Binary(op="max", a=a, b=b, origin=ORIGIN)
    return x


def digit_count(classes: int) -> int:
    return len(np.base_repr(classes - 1, DIGIT_BASE))


def winning_digits(x: Layer, best: Layer, step: float) -> Layer:
    """The number of the first plane that equals `best`, in digits. `step` is that of their codes.

    A single plane would not do: the quantizer may shift its mean by more than one class in eighty.
    """
    anchors = best.shape[1]
    count, each = x.shape[1] // anchors, np.eye(anchors)
    behind = np.hstack([np.eye(x.shape[1]), -np.kron(each, np.ones((count, 1)))]) / step
    ties = _decided(Concat(parts=(x, best), axis=1, origin=ORIGIN), behind, -0.5)
    first = _decided(ties, np.kron(each, np.eye(count) - np.tri(count, k=-1)), 0.5)
    digits = np.arange(count) // DIGIT_BASE ** np.arange(digit_count(count))[:, None] % DIGIT_BASE
    return in_range(mixed(first, np.kron(each, digits)), 0, DIGIT_BASE - 1)


def _decided(x: Layer, matrix: np.ndarray, bar: float) -> Layer:
    """1 where a sum is above the bar, and 0 where it is below."""
    return in_range(mixed(x, _STEEPNESS * matrix, 0.5 - _STEEPNESS * bar), 0, 1)
