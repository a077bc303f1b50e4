"""An input that a few lines of code rebuild on the board, and what the simulator makes of it.

A board has no room for a stored picture beside a large model, and may have no card. So the input repeats
a short pattern, and a long output is compared by the sums of its stretches.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from kpuc.reports.ports import Port
from kpuc.toolchain.chip import ceil_div
from kpuc.toolchain.ir.arrays import Array

PATTERN_LENGTH = 251
PATCH_WIDTH, PATCH_HEIGHT, PATCH_ROW_STEP = 5, 3, 19
"""A picture is made of patches, so that it survives pooling."""
PATTERN_LAYOUT = {
    "pattern_length": PATTERN_LENGTH,
    "patch_width": PATCH_WIDTH,
    "patch_height": PATCH_HEIGHT,
    "patch_row_step": PATCH_ROW_STEP,
}
# Of one output, and of all together: a script keeps them in the Python heap.
_MOST_SUMS, _MOST_SUMS_IN_ALL = 512, 1024
_RGB565_LEVELS = (31, 63, 31)
# Noise drives many a classifier to a plain 1 and 0s, which hide any fault. Fainter patterns are tried next.
_PATTERN_RANGES = ((0, 256), (64, 192), (0, 96), (96, 160), (0, 40), (116, 140), (0, 16))
_ENOUGH_LEVELS = 16


@dataclass(frozen=True)
class Answer:
    """What one output must hold."""

    stretch: int
    """How many consecutive values each sum covers."""
    sums: Array
    tolerance: float


@dataclass(frozen=True, kw_only=True)
class KnownAnswer:
    pattern: Array
    """The values to repeat. For a picture, each row is one colour."""
    input: Array
    outputs: tuple[Array, ...]

    @property
    def answers(self) -> tuple[Answer, ...]:
        share = min(max(_MOST_SUMS_IN_ALL // len(self.outputs), 1), _MOST_SUMS)
        return tuple(_answer(values, share) for values in self.outputs)

    @property
    def levels(self) -> int:
        """How many clearly different values the outputs have between their extremes, up to enough."""
        # A lone value is always its own peak, so it is measured against 1.
        peaks = ((np.abs(out).max() or 1) if out.size > 1 else 1 for out in self.outputs)
        shares = np.concatenate([out / peak for out, peak in zip(self.outputs, peaks, strict=True)])
        return min(len(np.setdiff1d(np.rint(shares * 1000), (0, 1000))), _ENOUGH_LEVELS)


def find_known_answer(port: Port, simulate: Callable[[Array], Sequence[Array]]) -> KnownAnswer | None:
    """The first pattern whose outputs tell the most. None if every one gives NaN or infinity."""
    found = []
    for low, high in _PATTERN_RANGES:
        pattern = _pattern(port, low, high)
        values = _repeated(port, pattern)
        outputs = tuple(out.ravel() for out in simulate(values))
        if all(np.isfinite(out).all() for out in outputs):
            found.append(KnownAnswer(pattern=pattern, input=values, outputs=outputs))
            if found[-1].levels == _ENOUGH_LEVELS:
                break
    return max(found, key=lambda each: each.levels, default=None)


def _pattern(port: Port, low: int, high: int) -> Array:
    # PCG64's raw stream is fixed for all NumPy versions, unlike the distributions made from it.
    noise: Array = low + (np.random.PCG64(0).random_raw(3 * PATTERN_LENGTH) % (high - low)).astype(np.int64)
    if port.is_picture and port.shape[-3] == 3:
        # MicroPython images are RGB565. These colours pass through it unchanged.
        step = 255 / np.array(_RGB565_LEVELS)
        return np.asarray(np.rint(np.rint(noise.reshape(-1, 3) / step) * step), np.uint8)
    if port.is_picture:
        return noise[:PATTERN_LENGTH, None].astype(np.uint8)
    if port.dtype == "uint8":
        # MaixPy takes these bytes packed into floats, and 127 and 255 could make a NaN.
        return (noise[:PATTERN_LENGTH] & 0xFE).astype(np.uint8)
    # Floats lie about 0, or just above it for the dark patterns.
    return (noise[:PATTERN_LENGTH] / 128 - (high > 128)).astype(np.float32)


def _repeated(port: Port, pattern: Array) -> Array:
    if not port.is_picture:
        return np.resize(pattern, port.elements).reshape(port.shape)
    y, x = np.indices(port.shape[-2:])
    patches = x // PATCH_WIDTH + PATCH_ROW_STEP * (y // PATCH_HEIGHT)
    return np.asarray(np.moveaxis(pattern[patches % PATTERN_LENGTH], -1, 0).reshape(port.shape))


def _answer(values: Array, most_sums: int) -> Answer:
    stretch = ceil_div(len(values), most_sums)
    sums = np.add.reduceat(values.astype(np.float64), np.arange(0, len(values), stretch))
    if values.dtype == np.uint8:
        return Answer(stretch, sums, 0.5)
    # MicroPython sums one by one in single precision, which drifts over a long stretch.
    rows = np.pad(values, (0, -len(values) % stretch)).reshape(-1, stretch)
    drift = float(np.abs(np.cumsum(rows, axis=1, dtype=np.float32)[:, -1] - sums).max())
    # The board's floats are not defined to the bit. One 8-bit step is about 4e-3 of the peak, so it shows.
    peak = max(float(np.abs(values).max()), 1e-30)
    return Answer(stretch, sums, peak * (1e-4 + 2e-6 * stretch) + 2 * drift)
