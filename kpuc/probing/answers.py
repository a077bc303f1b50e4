"""The picture that a test is given, and the checksums of the outputs that it may rightly give."""

import zlib
from typing import get_args

import numpy as np

from kpuc.emitters.kmodel.fields import Codes
from kpuc.probing.trials import Trial
from kpuc.simulator.rounding import EMULATED, MeanRounding, Rounding, SlopeRounding
from kpuc.simulator.simulate import Simulator
from kpuc.toolchain.chip import ceil_div
from kpuc.toolchain.patterns import Pattern

PASSED = "passed"
PATCH_WIDTH, PATCH_HEIGHT = 3, 2


def grey_picture(rows: int, columns: int) -> Codes:
    """As both programs paint it: patches, counted row by row."""
    y, x = np.indices((rows, columns))
    patch = y // PATCH_HEIGHT * ceil_div(columns, PATCH_WIDTH) + x // PATCH_WIDTH
    return np.asarray((37 * patch + 101) * patch % 251, np.uint8)


def answers(trial: Trial) -> dict[str, int]:
    """The word that the program prints for each checksum. A timed test has none."""
    if trial.timing:
        return {}
    simulator, picture = Simulator(trial.data, "reference", threads=1), grey_picture(*trial.picture)
    return {
        word: zlib.crc32(simulator.with_rounding(rounding).run([picture])[0].astype("<f4").tobytes())
        for word, rounding in _readings(trial).items()
    }


def _readings(trial: Trial) -> dict[str, Rounding]:
    if trial.pattern is Pattern.MEAN_POOL:
        return {word: Rounding(mean=word) for word in get_args(MeanRounding)}
    if trial.name == "negative_slope":
        return {word: Rounding(negative_slope=word) for word in get_args(SlopeRounding)}
    return {PASSED: EMULATED}
