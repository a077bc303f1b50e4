"""Small tables as editors, spreadsheets and scripts save them."""

import ast
import csv
import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from kpuc.data.text import Warn, read_text
from kpuc.toolchain.errors import DataError

Rows = list[list[str]]
_CLASS = "(true|ground|display)?(label|class|category|target|species|truth|y|name)(e?s|id|index|names?)?"
BOOKKEEPING = "k?fold|split|(sub)?set|(sample)?weight|score|confidence|count|width|height|time(stamp)?|date"


class Column(NamedTuple):
    title: str
    cells: tuple[str, ...]
    is_class: bool
    is_numbers: bool


def read_lines(path: Path, warn: Warn) -> list[str]:
    """Without blank rows and comments. A JSON or Python list or dict becomes quoted rows with tabs."""
    text = unicodedata.normalize("NFC", read_text(path, warn)).replace("\ufeff", "").replace("\xa0", " ")
    lines = [line.strip(" \x1a") for line in text.splitlines()]
    lines = [line for line in lines if line.strip() and not re.match(r"# |sep=|```|[,;\t| ]{2,}$", line)]
    literal = re.sub(r"^\w+ *= *", "", "\n".join(lines))
    for parse in (json.loads, ast.literal_eval) if literal.startswith(("[", "(", "{")) else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if isinstance(document := parse(literal), dict | list | tuple):
                lines, literal = _record_lines(document), ""
    if re.search(r"""^(.*=)? *[\[({][\s\[({]*["']\w|^names:( *\[|\n-)""", literal, re.MULTILINE):
        raise DataError(f"{path} is not one valid list", "Give the list alone. Check its commas and quotes.")
    if not without_filler(lines):
        raise DataError(f"{path} is empty", "Give a text file with one row on each line.")
    return lines


def without_filler(lines: list[str]) -> list[str]:
    return [line for line in lines if not re.fullmatch(r'#.*|(""(?!")|[,;\t| ])*', line)]


def separated(lines: list[str]) -> Rows:
    """At the separator that most lines have. The comma comes last, since numbers and names hold it too."""
    separator = next((each for each in "\t;|" if 2 * sum(each in line for line in lines) >= len(lines)), ",")
    with suppress(csv.Error):
        rows = csv.reader((f"{line} " for line in lines), delimiter=separator, skipinitialspace=True)
        return [list(map(unquoted, row)) for row in rows]
    return [[line] for line in lines]


def spaced(lines: list[str]) -> Iterator[Rows]:
    """The tables that blanks could separate. Names hold blanks too, so most have only two columns."""
    words = [] if re.search(r"\d", lines[0]) else lines[0].split()
    is_headed = any(is_heading(word, f"{_CLASS}|{BOOKKEEPING}|id|file(name)?|image|path") for word in words)
    most = -1 if re.fullmatch(r"\S+[\d .e+-]+", lines[-1]) else len(words) - 1 if is_headed else 1
    for split, splits in ((str.rsplit, most), (str.rsplit, 1), (str.split, 1)):
        yield [[unquoted(cell.removesuffix(":")) for cell in split(line, None, splits)] for line in lines]


def columns(above: Rows, rows: Rows) -> Iterator[Column]:
    """Those that hold anything but bookkeeping. Headings may stand in any of the rows `above`."""
    for whole in zip_longest(*above, *rows, fillvalue=""):
        heads, cells = ("", *whole[: len(above)]), whole[len(above) :]
        is_class, is_numbers = any(map(is_heading, heads)), None not in map(whole_number, set(cells) - {""})
        if any(cells) and (is_class or not any(is_heading(head, BOOKKEEPING) for head in heads)):
            yield Column(heads[-1], cells, is_class, is_numbers)


def is_heading(cell: str, pattern: str = _CLASS) -> bool:
    return bool(re.fullmatch(pattern, "".join(filter(str.isalnum, cell.casefold()))))


def whole_number(cell: str) -> int | None:
    """Spreadsheets and numpy.savetxt write 3 as "3.0", "3,0" or "3.000e+00"."""
    is_number = re.fullmatch(r"[+-]?\d{1,9}([.,]\d+)?([eE][+-]?\d{1,2})?", cell)
    return int(number) if is_number and (number := float(cell.replace(",", "."))).is_integer() else None


def unquoted(cell: str) -> str:
    quoted = re.fullmatch(r"""(["'])(.*)\1""", cell.strip(), re.DOTALL)
    return quoted[2].replace('""', '"') if quoted else cell.strip()


def _record_lines(document: Any) -> list[str]:
    records = [dict(_fields(item)) for item in (document.items() if isinstance(document, dict) else document)]
    keys = list({key: None for record in records for key in record})
    # JSON can spell half of a surrogate pair, which no file takes.
    rows = [[record.get(key, "").encode(errors="replace").decode() for key in keys] for record in records]
    header = [keys] if any(map(str.isalpha, "".join(keys))) else []
    return ["\t".join('"' + cell.replace('"', '""') + '"' for cell in row) for row in header + rows]


def _fields(value: object, key: str = "") -> list[tuple[str, str]]:
    if not isinstance(value, dict | list | tuple):
        return [(key.lstrip("0123456789 ") or key, "" if value is None else str(value))]
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return [field for name, item in items for field in _fields(item, f"{key} {name}")]
