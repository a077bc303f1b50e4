"""Bytes to text, for every text file that users give."""

import math
import warnings
from collections.abc import Callable
from pathlib import Path

from kpuc.files import explaining_os_errors
from kpuc.toolchain.errors import DataError

Warn = Callable[[str], None]

_MOST_BYTES = 64 << 20
_LONGEST_EXAMPLE = 40
_UNICODE = ("utf_8", "utf_16", "utf_32")
# A few short names cannot tell apart more code pages than these.
_CODE_PAGES = {"gb18030": "GBK", "cp932": "Shift-JIS", "cp1252": "Windows Western"}


def read_text(path: Path, warn: Warn = warnings.warn) -> str:
    """The file's text, with its own line ends. A code page is only ever a guess, so `warn` is told of it."""
    from charset_normalizer import from_bytes

    with explaining_os_errors(DataError, "read", path), path.open("rb") as file:
        content = file.read(_MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        raise DataError(f"{path} has over {_MOST_BYTES >> 20} MiB of text", "Give a shorter file, or a .npy.")
    # The library rates lists of symbols as noise, so it may neither drop Unicode nor rank it lower.
    matches = from_bytes(content, cp_isolation=[*_UNICODE, *_CODE_PAGES], threshold=math.inf)
    match = min(matches, key=lambda each: each.encoding not in _UNICODE, default=None)
    if match is None or "\0" in str(match):
        raise DataError(f"{path} is not a text file", "Save it as CSV or plain text, in UTF-8.")
    if title := _CODE_PAGES.get(match.encoding):
        word = next((each for each in str(match).split() if not each.isascii()), "")[:_LONGEST_EXAMPLE]
        warn(f"{path} was read as {title} ({match.encoding}). If '{word}' is wrong, save it as UTF-8.")
    return str(match)
