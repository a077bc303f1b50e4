"""`--labels` of `build`, `run` and `package`: a name for each class."""

import os
from collections.abc import Sequence
from pathlib import Path

from kpuc.api.options import PathLike, Warn
from kpuc.data.class_names import read_class_names
from kpuc.reports.ports import class_count
from kpuc.toolchain.errors import DataError, OptionError
from kpuc.toolchain.ir.arrays import Shape

ClassNames = PathLike | Sequence[str]
"""A file, or the names themselves."""


def read_labels(given: ClassNames | None, outputs: Sequence[Shape], warn: Warn) -> tuple[str, ...]:
    if given is None:
        return ()
    if not (classes := class_count(outputs)):
        raise OptionError("the first output is not one score for each class", "Leave out --labels.")
    if isinstance(given, str | os.PathLike):
        return tuple(read_class_names(Path(given), classes, warn))
    if len(given) != classes:
        raise DataError(
            f"there are {len(given)} labels for {classes} classes", "Give one for each, in order."
        )
    return tuple(map(str, given))
