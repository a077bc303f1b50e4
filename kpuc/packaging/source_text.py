"""Puts names and numbers into generated code, where a name must never become code."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from importlib import resources
from string import Template

C_TYPES = {"uint8": "uint8_t", "float32": "float"}
_MOST_LETTERS = 40


def fill(template: str, **values: object) -> str:
    path = resources.files("kpuc.packaging").joinpath("templates", *f"{template}.template".split("/"))
    return Template(path.read_text(encoding="utf-8")).substitute(values)


def identifiers(names: Sequence[str]) -> list[str]:
    """For each name a different word that is safe in C, in Python and as a file name."""
    words: list[str] = []
    for name in names:
        stem = re.sub("[^a-z0-9]+", "_", name.lower().removesuffix(".kmodel")).strip("_")[:_MOST_LETTERS]
        if not stem[:1].isalpha() or re.fullmatch(r"con|prn|aux|nul|(com|lpt)\d", stem):
            stem = f"model_{stem}".rstrip("_")
        candidates = (stem, *(f"{stem}_{n}" for n in range(2, len(names) + 1)))
        words.append(next(word for word in candidates if word not in words))
    return words


def one_line(label: str) -> str:
    return " ".join(label.replace("\0", " ").split())


def python_bytes(text: str) -> str:
    """Of its UTF-8."""
    return "b" + c_string(text).replace("\\012", "\\n")


def c_string(text: str) -> str:
    # Octal escapes end after three digits, unlike hexadecimal ones. "?" could start a trigraph.
    characters = (
        chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}"
        for byte in text.encode("utf-8", "replace")
    )
    return '"' + "".join(characters) + '"'


def number_lines(numbers: Iterable[float], *, indent: int = 4) -> str:
    """Each number is followed by a comma. Nine digits give a float32 back exactly."""
    text = " ".join(f"{number:.9g}," for number in numbers)
    return textwrap.fill(
        text, 100, initial_indent=" " * indent, subsequent_indent=" " * indent, break_on_hyphens=False
    )
