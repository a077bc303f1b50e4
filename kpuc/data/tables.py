"""Small text tables as editors and spreadsheets save them."""

import codecs
import csv
import json
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from kpuc.toolchain.errors import DataError

Rows = list[list[str]]

_MOST_BYTES = 64 << 20
_SEPARATORS = ",;\t|"
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_REMEDY = "Give a text file with one row on each line."


def read_lines(path: Path) -> list[str]:
    """Stripped, without blank rows and comments. A JSON list or object becomes rows with tabs."""
    text = unicodedata.normalize("NFC", _decode(path)).replace("\ufeff", "").replace("\xa0", " ")
    lines = (line.strip(" \x1a") for line in _json_lines(text) or text.splitlines())
    kept = [line for line in lines if line.strip(_SEPARATORS + ' "') and not line.startswith(("#", "sep="))]
    if not kept:
        raise DataError(f"{path} is empty", _REMEDY)
    return kept


def readings(lines: list[str]) -> Iterator[Rows]:
    """The table under each separator that it could have. The content must decide between them."""
    for separator in _SEPARATORS:
        if any(separator in line for line in lines):
            yield [_cells(line, separator) for line in lines]
    yield [[_bare(cell) for cell in line.rsplit(maxsplit=1)] for line in lines]
    yield [[_bare(cell) for cell in line.split(maxsplit=1)] for line in lines]


def whole_number(cell: str) -> int | None:
    """Spreadsheets and numpy.savetxt write 3 as "3.0", "3,0" or "3.000e+00"."""
    if not re.fullmatch(r"[+-]?\d{1,9}([.,]\d+)?([eE][+-]?\d{1,2})?", cell):
        return None
    number = float(cell.replace(",", "."))
    return int(number) if number.is_integer() else None


def _cells(line: str, separator: str) -> list[str]:
    try:
        return [_bare(cell) for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return [line]


def _bare(cell: str) -> str:
    cell = cell.strip().removesuffix(":").strip()
    return cell[1:-1] if len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "'\"" else cell


def _decode(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}", "Check the path.") from error
    marked = [encoding for mark, encoding in _MARKS if content.startswith(mark)][:1]
    for encoding in marked or ["utf-8", "cp1252"]:
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text and len(content) <= _MOST_BYTES:
            return text
    raise DataError(f"{path} is not a text file of labels", "Save it as CSV or plain text, in UTF-8.")


def _json_lines(text: str) -> list[str]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        return []
    if isinstance(document, dict):
        return [f"{key}\t{_json_cells(value)}" for key, value in document.items()]
    if not isinstance(document, list) or not document:
        return []
    header = [_json_cells(list(document[0]))] if isinstance(document[0], dict) else []
    return header + [_json_cells(item) for item in document]


def _json_cells(value: object) -> str:
    cells = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
    return "\t".join(map(str, cells))
