"""Least-squares adjustment and rounding of weights, from the inputs that they meet.

Weights are groups × rows × columns. A group's rows read the same inputs: groups × columns × values.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from kpuc.toolchain.chip import ceil_div
from kpuc.toolchain.ir.arrays import Floats

_MOST_BLOCK_COLUMNS = 640
_REFIT_DAMPING = 1.0
_ROUNDING_DAMPING = 0.3
# Inputs that are quiet in most cells may be loud in the few that matter, so they must not take all the error.
_QUIET_FLOOR = 0.02


class Inputs:
    """Centred inputs in two halves, with their products. Distant columns count as unrelated, to save time."""

    def __init__(self, halves: tuple[Floats, Floats]) -> None:
        self.halves = halves
        columns = halves[0].shape[1]
        size = max(1, ceil_div(columns, max(1, ceil_div(columns, _MOST_BLOCK_COLUMNS))))
        self._blocks = [slice(start, start + size) for start in range(0, columns, size)]
        self.count = sum(x.shape[2] for x in halves)

    @cached_property
    def _products(self) -> list[list[Floats]]:
        return [[x[:, block] @ x[:, block].mT for x in self.halves] for block in self._blocks]

    def __iter__(self) -> Iterator[tuple[slice, list[Floats]]]:
        return zip(self._blocks, self._products, strict=True)

    def variance(self) -> Floats:
        """Groups × columns, with a floor: an input that was quiet in calibration need not stay so."""
        found = sum(np.einsum("gkm,gkm->gk", x, x) for x in self.halves) / self.count
        return np.asarray(found + 0.02 * np.mean(found, axis=1, keepdims=True) + 1, float)


def refit(weights: Floats, inputs: Inputs, targets: tuple[Floats, Floats]) -> Floats:
    """Weights that undo some of the error that the inputs already carry.

    A change found on one half is tried on the other, and taken only as far as it holds there.
    """
    weights = weights.astype(np.float32)
    errors = [target - weights @ x for target, x in zip(targets, inputs.halves, strict=True)]
    for block, products in inputs:
        pulls = [x[:, block] @ error.mT for x, error in zip(inputs.halves, errors, strict=True)]
        trial = _solve(products[0], pulls[0], inputs.count // 2)
        gain = np.einsum("gkr,gkr->g", trial, pulls[1])
        size = np.einsum("gkr,gkr->g", trial, products[1] @ trial)
        trust = np.clip(gain / np.maximum(size, 1e-20), 0, 1)[:, None, None]
        if not trust.any():
            continue
        change = trust * _solve(products[0] + products[1], pulls[0] + pulls[1], inputs.count).mT
        weights[:, :, block] += change
        if block.stop < weights.shape[2]:
            errors = [error - change @ x[:, block] for x, error in zip(inputs.halves, errors, strict=True)]
    return weights


def round_compensated(exact: Floats, inputs: Inputs, least: int, most: int) -> Floats:
    """Round column by column, letting the later columns make up for the error of the earlier ones."""
    rounded = np.empty(exact.shape, np.float32)
    for block, products in inputs:
        product = _damped(products[0] + products[1], inputs.count, _ROUNDING_DAMPING)
        order = np.argsort(np.einsum("gkk->k", product), kind="stable")  # The loudest is rounded first.
        factor = np.linalg.cholesky(product.take(order, axis=1).take(order, axis=2))
        feedback = np.ascontiguousarray((factor / np.einsum("gkk->gk", factor)[:, None]).mT, np.float32)
        wanted = exact[:, :, block].mT.astype(np.float32, order="C").take(order, axis=1)
        errors, whole = np.zeros_like(wanted), np.empty_like(wanted)
        low, high = (np.array(end, np.float32) for end in (least, most))  # numpy is slower with scalars.
        for k in reversed(range(len(order))):
            column, later = slice(k, k + 1), slice(k + 1, None)
            target, value = wanted[:, column], feedback[:, column, later] @ errors[:, later]
            value += target
            whole[:, column] = np.minimum(np.maximum(np.rint(value, value), low, out=value), high, out=value)
            np.subtract(target, value, out=errors[:, column])
        rounded[:, :, block.start + order] = whole.mT
    return rounded


def _solve(product: Floats, pull: Floats, count: int) -> Floats:
    return np.linalg.solve(_damped(product, count, _REFIT_DAMPING), pull).astype(np.float32)


def _damped(product: Floats, count: int, strength: float) -> Floats:
    """The fewer values there are for each column, the less their chance relations are believed."""
    product = product.astype(float)
    diagonal = np.einsum("gkk->gk", product)
    share = 1e-3 + strength * product.shape[1] / count
    usual = diagonal.mean(axis=1, keepdims=True)
    diagonal += share * (diagonal + 0.2 * usual) + _QUIET_FLOOR * usual + 0.05 * count
    return product
