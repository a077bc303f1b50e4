"""Arithmetic as the firmware's C code does it, where numpy would do otherwise."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kpuc.emitters.kmodel.fields import Codes, Floats, Int64s
from kpuc.emitters.kmodel.v4 import BinaryOp, UnaryOp
from kpuc.simulator.backend import Array


@dataclass(frozen=True)
class Arithmetic:
    on_device: bool
    """Multiply-adds are fused."""
    in_order: bool
    """Sums of products are added in the firmware's order. Otherwise BLAS adds them, in its own."""

    def multiply_add(self, a: Any, b: Any, c: Any) -> Floats:
        # float64 holds the product exactly. Rounding twice differs from once in one case of 2^29.
        product = np.multiply(a, b, dtype=np.float64 if self.on_device else np.float32)
        result: Floats = np.add(product, c, dtype=product.dtype).astype(np.float32, copy=False)
        return result

    def matmul(self, a: Floats, b: Floats, start: Floats) -> Floats:
        """start + a @ b"""
        if not self.in_order:
            return a @ b + start
        shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        total = np.broadcast_to(start, shape)
        for k in range(a.shape[-1]):
            total = self.multiply_add(a[..., :, k, None], b[..., None, k, :], total)
        return total


def sum_in_order(x: Floats, start: float = 0.0) -> Floats:
    """Along the last axis. `np.sum` adds in pairs, which is more exact than the firmware."""
    first = np.full((*x.shape[:-1], 1), start, np.float32)
    return np.add.accumulate(np.concatenate([first, x], axis=-1), axis=-1)[..., -1]


def shares(x: Floats) -> Floats:
    """Each value's share of the sum along the last axis."""
    return x / sum_in_order(x)[..., None]


def round_away(x: Floats) -> Floats:
    """C's roundf."""
    rounded: Floats = np.trunc(x + np.copysign(np.nextafter(np.float32(0.5), np.float32(0)), x))
    return rounded


def saturate(x: Array) -> Codes:
    # fmin turns NaN into 255, as the CPU's conversion to the largest integer does.
    codes: Codes = np.maximum(np.fmin(x, 255), 0).astype(np.uint8)
    return codes


def carry_shift(t: Int64s, shift: int) -> Int64s:
    """v3's rounding, which moves negative values the wrong way."""
    if shift <= 0:
        return t
    rounded: Int64s = (t >> shift) + (t >> shift - 1 & 1) * np.where(t < 0, -1, 1)
    return rounded


def rescale(x: Array, mul: int, shift: int) -> Int64s:
    """v4's: multiply in 64 bits, shift with ties going up, and cut to 32 bits."""
    shift = min(shift & 0xFF, 63)
    product = x.astype(np.int32).astype(np.int64) * mul
    return (product + (1 << shift >> 1) >> shift).astype(np.int32).astype(np.int64)


def minimum(a: Array, b: Array) -> Array:
    """std::min, which keeps a NaN only on the left."""
    return np.where(b < a, b, a)


def maximum(a: Array, b: Array) -> Array:
    return np.where(a < b, b, a)


def clamp(x: Floats, limits: tuple[float, float]) -> Floats:
    """NaN passes through."""
    return np.clip(x, np.float32(limits[0]), np.float32(limits[1]))


BINARY: dict[BinaryOp, Callable[[Array, Array], Array]] = {
    BinaryOp.ADD: np.add,
    BinaryOp.SUB: np.subtract,
    BinaryOp.MUL: np.multiply,
    BinaryOp.DIV: np.divide,
    BinaryOp.MIN: minimum,
    BinaryOp.MAX: maximum,
}
UNARY: dict[UnaryOp, Callable[[Array], Array]] = {
    UnaryOp.ABS: np.abs,
    UnaryOp.CEIL: np.ceil,
    UnaryOp.COS: np.cos,
    UnaryOp.EXP: np.exp,
    UnaryOp.FLOOR: np.floor,
    UnaryOp.LOG: np.log,
    UnaryOp.NEG: np.negative,
    UnaryOp.RSQRT: lambda x: 1 / np.sqrt(x),
    UnaryOp.SIN: np.sin,
    UnaryOp.SQUARE: np.square,
}
