"""Reads a mean and a deviation on whichever scale the user wrote them."""

import math
from collections.abc import Sequence
from typing import get_args

import numpy as np

from kpuc.toolchain.errors import OptionError
from kpuc.toolchain.inputs import Preprocessing, Resize

Numbers = float | str | Sequence[float]
"""One value, or one for each channel: as a sequence, or as text with commas."""


def read_preprocessing(
    mean: Numbers | None, std: Numbers | None, *, bgr: bool, resize: Resize
) -> tuple[Preprocessing, str]:
    """The preprocessing on the 0-255 scale, and a note for the summary if anything was assumed."""
    if resize not in get_args(Resize):
        raise OptionError(f"--resize is '{resize}'", f"Use one of {', '.join(get_args(Resize))}.")
    default = Preprocessing()
    means = default.mean if mean is None else _numbers("--mean", mean)
    deviations = default.std if std is None else _numbers("--std", std)
    if min(deviations) <= 0:
        raise OptionError(f"--std is {std}, but it must be above 0", "Use --std 1 to leave the scale alone.")
    note = "the default; set --mean and --std to match training" if mean is None and std is None else ""
    if max(deviations) < 1 and all(0 <= value <= 1 for value in means):
        means, deviations = (tuple(value * 255 for value in values) for values in (means, deviations))
        note = "--mean and --std were read on torchvision's 0-1 scale"
    return Preprocessing(mean=means, std=deviations, bgr=bgr, resize=resize), note


def _numbers(flag: str, given: Numbers) -> tuple[float, ...]:
    parts = given.strip("[]() ").replace(",", " ").split() if isinstance(given, str) else np.ravel(given)
    try:
        values = tuple(map(float, parts))
    except (TypeError, ValueError):
        values = ()
    if not values or not all(map(math.isfinite, values)):
        raise OptionError(
            f"{flag} is '{given}', which is not a list of numbers",
            f"Give one value, or one for each channel with commas between: {flag} 123.7,116.3,103.5",
        )
    return values
