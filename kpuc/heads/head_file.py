"""Reads `--head` and `--anchors`: a kind's name, or a TOML file with the keys of a Head."""

import difflib
import math
import os
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np

from kpuc.data.text import Warn, read_text
from kpuc.heads.head import (
    AUTO,
    CENTRE_AND_SIZE,
    CUSTOM,
    FIELD_NAMES,
    KINDS,
    OTHER_NAMES,
    PRESET_NAMES,
    SIDES,
    Activation,
    Centre,
    Head,
    Size,
    Unit,
)
from kpuc.toolchain.errors import OptionError

HeadSource = str | os.PathLike[str]
Anchors = str | Sequence[float] | Sequence[Sequence[float]]
"""Widths and heights in turn, as numbers, as pairs or as text with commas."""

_LARGEST = 1e6


def read_head(given: HeadSource | None, anchors: Anchors | None, warn: Warn) -> Head | None:
    if given is None:
        if anchors is not None:
            raise OptionError("--anchors has no head to belong to", "Add --head, such as --head yolov2.")
        return None
    kind = kind_named(str(given))
    head = KINDS[kind] if kind else _from_file(Path(given), warn)
    try:
        return head if anchors is None else replace(head, anchors=_anchors(anchors))
    except TypeError as expected:
        raise OptionError(f"--anchors is {anchors!r}", f"Give {expected}.") from None


def kind_named(text: str) -> str | None:
    name = text.strip().lower()
    return OTHER_NAMES.get(name, name if name in (AUTO, *PRESET_NAMES) else None)


def head_from(document: Mapping[str, Any], source: str) -> Head:
    settings: dict[str, Any] = {}
    for key, value in document.items():
        keyword = key.replace("-", "_").replace("center", "centre")
        if keyword not in _KEYS:
            raise OptionError(f"{source} has '{key}', which is no key of a head", _hint(keyword, value))
        if keyword in settings:
            raise OptionError(f"{source} gives '{key}' twice", "Keep one of the lines.")
        try:
            settings[keyword] = _KEYS[keyword](value)
        except TypeError as expected:
            raise OptionError(f"in {source}, {key} is {value!r}", f"Give {expected}.") from None
    if not settings.keys() & {"kind", "fields"}:
        remedy = (
            """Add a line such as kind = "yolov5", or fields = ["x", "y", "width", "height", "classes"]."""
        )
        raise OptionError(f"{source} has neither 'kind' nor 'fields'", remedy)
    return replace(KINDS[settings.get("kind", CUSTOM)], **settings)


def head_document(head: Head) -> dict[str, Any]:
    """What `head_from` takes to make it again."""
    values = {each.name: getattr(head, each.name) for each in fields(head)}
    changed = {key: value for key, value in values.items() if value != getattr(KINDS[head.kind], key)}
    return ({"fields": head.fields} if head.kind == CUSTOM else {"kind": head.kind}) | changed


def read_share(flag: str, value: float | None) -> float | None:
    try:
        return None if value is None else _share(value)
    except TypeError as expected:
        raise OptionError(f"{flag} is {value!r}", f"Give {expected}.") from None


def _from_file(path: Path, warn: Warn) -> Head:
    if path.suffix.lower() != ".toml" and not os.path.isfile(path):  # noqa: PTH113, as it never raises.
        kinds = ", ".join((AUTO, *PRESET_NAMES))
        raise OptionError(f"--head is '{path}'", f"Use one of {kinds}, or give a .toml file.")
    try:
        return head_from(tomllib.loads(read_text(path, warn)), str(path))
    except (ValueError, RecursionError) as error:
        remedy = 'Write lines such as centre = "sigmoid".'
        raise OptionError(f"{path} is not valid TOML: {error}", remedy) from None


def _hint(keyword: str, value: Any) -> str:
    if isinstance(value, dict):
        return "Put the keys at the top of the file, under no [heading]."
    close = difflib.get_close_matches(keyword.lower(), _KEYS, 1)
    names = [name.replace("_", "-") for name in close or _KEYS]
    return f"Did you mean {names[0]}?" if close else f"Use {', '.join(names)}."


def _choice(choices: Sequence[str], value: Any) -> str:
    if not isinstance(value, str) or value.strip().lower() not in choices:
        raise TypeError("one of " + ", ".join(f'"{choice}"' for choice in choices))
    return value.strip().lower()


def _kind(value: Any) -> str:
    return kind_named(str(value)) or _choice((AUTO, *PRESET_NAMES), value)


def _number(value: Any, expected: str = "a number", low: float = -_LARGEST, high: float = _LARGEST) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float | np.number) or not low <= value <= high:
        raise TypeError(expected)
    return float(value)


def _positive(value: Any, expected: str = "a number above 0") -> float:
    return _number(value, expected, low=1 / _LARGEST)


def _share(value: Any) -> float:
    return _number(value, "a number from 0 to 1", 0, 1)


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError("true or false, without quotes")
    return value


def _bins(value: Any) -> int:
    if type(value) is not int or value < 1:
        raise TypeError("a whole number, such as 16")
    return value


def _flattened(value: Any) -> list[Any]:
    if isinstance(value, list | tuple | np.ndarray):
        return [number for part in value for number in _flattened(part)]
    return [value]


def _anchors(value: Any) -> tuple[float, ...]:
    expected = "widths and heights in turn, all above 0, such as 10,14,23,27"
    try:
        given = (
            [float(word) for word in re.findall(r"[^\s,;()\[\]]+", value)] if type(value) is str else value
        )
    except ValueError:
        raise TypeError(expected) from None
    numbers = tuple(_positive(number, expected) for number in _flattened(given))
    if not numbers or len(numbers) % 2:
        raise TypeError(expected)
    return numbers


def _strides(value: Any) -> str | tuple[float, ...]:
    if value in ("powers of two", "even"):
        return str(value)
    expected = 'a stride for each grid, such as [8, 16, 32], or "even"'
    return tuple(sorted(_positive(each, expected) for each in _flattened(value) or [math.nan]))


def _powers(value: Any) -> tuple[float, ...]:
    expected = "two numbers above 0, for the objectness and the class, such as [0.5, 0.5]"
    if len(powers := tuple(_positive(each, expected) for each in _flattened(value))) != 2:
        raise TypeError(expected)
    return powers


def _fields(value: Any) -> tuple[str | int, ...]:
    items = value if isinstance(value, list | tuple) else [value]
    names = [each for each in items if type(each) is not int or each < 1]
    box = sorted(str(name) for name in names if name not in ("objectness", "classes"))
    if (
        any(name not in FIELD_NAMES for name in names)
        or len(set(names)) < len(names)
        or box not in (sorted(CENTRE_AND_SIZE), sorted(SIDES))
        or len(box) == len(names)
    ):
        raise TypeError(
            'a list with "x", "y", "width" and "height", or "left", "top", "right" and "bottom"; with '
            '"objectness", "classes" or both; and with a number for any channels to skip'
        )
    return tuple(items)


def _labels(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list | tuple) or not all(isinstance(name, str) for name in value):
        raise TypeError('a list of names, such as ["cat", "dog"]')
    return tuple(value)


_KEYS: dict[str, Callable[[Any], Any]] = {
    "kind": _kind,
    "fields": _fields,
    "centre": partial(_choice, get_args(Centre)),
    "centre_offset": _number,
    "centre_gain": _positive,
    "centre_unit": partial(_choice, get_args(Unit)),
    "size": partial(_choice, get_args(Size)),
    "size_gain": _positive,
    "size_unit": partial(_choice, get_args(Unit)),
    "bins": _bins,
    "anchors": _anchors,
    "anchor_unit": partial(_choice, ("cell", "input", "pixel")),
    "strides": _strides,
    "classes": partial(_choice, get_args(Activation)),
    "background": _flag,
    "powers": _powers,
    "threshold": _share,
    "iou": _share,
    "labels": _labels,
}
