"""`--labels` of `build`, `run` and `package`: a name for each class."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from kpuc.api.options import PathLike, Warn
from kpuc.data.class_names import read_class_names
from kpuc.heads.decoder import Decoder
from kpuc.reports.ports import class_count
from kpuc.toolchain.errors import DataError, OptionError
from kpuc.toolchain.ir.arrays import Shape

ClassNames = PathLike | Sequence[str]
"""A file, or the names themselves."""
_BACKGROUNDS = ("background", "bg", "???", "unlabeled", "none")


def read_labels(given: ClassNames | None, outputs: Sequence[Shape], warn: Warn) -> tuple[str, ...]:
    if given is None:
        return ()
    if not (classes := class_count(outputs)):
        raise OptionError(
            "the first output is not one score for each class", "Add --head, or leave out --labels."
        )
    return _names(given, classes, warn)


def head_labels(given: ClassNames | None, decoder: Decoder, warn: Warn) -> tuple[str, ...]:
    """Some lists name the background first, and some leave it out."""
    if given is None:
        return ()
    try:
        return _names(given, decoder.classes, warn)
    except DataError:
        with suppress(DataError):
            if decoder.task == "mask":
                return ("background", *_names(given, decoder.classes - 1, warn))
            first, *others = _names(given, decoder.classes + 1, warn)
            if decoder.task == "boxes" and first.lower().strip("_ ") in _BACKGROUNDS:
                return tuple(others)
        raise


def _names(given: ClassNames, classes: int, warn: Warn) -> tuple[str, ...]:
    if isinstance(given, str | os.PathLike):
        return tuple(read_class_names(Path(given), classes, warn))
    if len(given) != classes:
        raise DataError(
            f"there are {len(given)} labels for {classes} classes", "Give one for each, in order."
        )
    return tuple(map(str, given))
