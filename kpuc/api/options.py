"""Reads the keywords that several functions share."""

import os
import re
from collections.abc import Callable, Collection
from typing import TypeVar

from kpuc.toolchain.errors import OptionError
from kpuc.toolchain.firmwares import FIRMWARES, Firmware

PathLike = str | os.PathLike[str]
Size = int | str
"""Bytes, text such as "2.5M", or "unlimited"."""
Warn = Callable[[str], None]

_Choice = TypeVar("_Choice")


def one_of(flag: str, given: _Choice, choices: Collection[_Choice]) -> _Choice:
    if given not in choices:
        raise OptionError(f"{flag} is {given!r}", f"Use one of {', '.join(map(str, choices))}.")
    return given


def read_firmware(name: str) -> Firmware:
    return FIRMWARES[one_of("--firmware", name, FIRMWARES)]


def read_ram(size: Size | None, firmware: Firmware) -> int | None:
    """In bytes, or None for no limit. K and M are powers of 1024, however they are spelled."""
    if size is None:
        return firmware.budget_bytes
    text = re.sub(r"[\s_]|,(?=\d{3})", "", str(size).lower())
    if text == "unlimited":
        return None
    match = re.fullmatch(r"(\d{1,12}(?:\.\d+)?)(?:([kmg])i?)?b?", text)
    if not match or not float(match[1]):
        raise OptionError(f"--ram is {size!r}", "Give a size such as 1500K or 2.5M, or unlimited.")
    return round(float(match[1]) * (1 << 10 * " kmg".index(match[2] or " ")))
