"""A table of numbers, such as a sensor's log, as the samples of one input."""

import math
import re
import unicodedata
from collections.abc import Sequence
from itertools import pairwise, zip_longest
from pathlib import Path

import numpy as np

from kpuc.data import tables
from kpuc.data.text import Warn
from kpuc.toolchain.errors import DataError
from kpuc.toolchain.inputs import InputSpec
from kpuc.toolchain.ir.arrays import Array, shape_text

TABLE_SUFFIXES = frozenset({".csv", ".tsv"})

_NOT_A_READING = "id|index|unnamed0|label|class|target|species|time(stamp)?(s|ms|us)?|date(time)?"
_MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def read_sensor_rows(path: Path, spec: InputSpec, warn: Warn) -> Array:
    """Samples × `spec.shape`. A row is a whole sample, or one step of a window over time."""
    rows = tables.separated(tables.without_filler(tables.read_lines(path, warn)))
    if len(rows[-1]) == 1:
        rows = [" ".join(row).split() for row in rows]
    start = next((index for index, row in enumerate(rows) if _is_readings(row)), len(rows))
    if _has_counting_header(rows):
        warn(f"The first row of {path} counts 0, 1, 2, as pandas heads its columns, and was left out.")
        start = 1
    columns = {
        number: cells[start:]
        for number, cells in enumerate(zip_longest(*rows, fillvalue=""), 1)
        if _holds_readings(cells[:start], cells[start:], is_first=number == 1)
    }
    if not columns:
        raise DataError(f"{path} has no rows of numbers", "Write one row of numbers for each sample.")
    for header in rows[:start]:
        _check_axis_order(header, path, warn)
    readings = [_readings(cells, f"column {number} of {path}") for number, cells in columns.items()]
    _require_plain_commas([cell for cells in columns.values() for cell in cells], path)
    return _as_samples(np.array(readings).T, spec, path)


def _is_readings(row: Sequence[str]) -> bool:
    """Rather than a title, headings or units. A line such as "Rate,100" has its words first."""
    is_number = [_number(cell) is not None for cell in row if cell]
    return any(is_number) and not (is_number == [False, True] and row[0][:1].isalpha())


def _has_counting_header(rows: tables.Rows) -> bool:
    """Above whole numbers, "0, 1, 2" may as well be readings."""
    numbers = [cell for cell in rows[0] if _number(cell) is not None]
    is_counting = len(numbers) > 1 and numbers == list(map(str, range(len(numbers))))
    return is_counting and (not rows[0][0] or not any(cell.isdigit() for cell in rows[-1][: len(numbers)]))


def _holds_readings(headings: Sequence[str], cells: Sequence[str], *, is_first: bool) -> bool:
    is_pandas_index = is_first and len(headings) == 1 and not headings[0]
    is_left_out = is_pandas_index or any(tables.is_heading(each, _NOT_A_READING) for each in headings[-2:])
    return not is_left_out and any(_number(cell) is not None for cell in cells)


def _check_axis_order(header: Sequence[str], path: Path, warn: Warn) -> None:
    """A model does not name its readings, so only headings such as "az, ay" can show a wrong order."""
    for one, other in pairwise(cell.lower() for cell in header):
        if one[:-1] == other[:-1] and one > other and {one[-1:], other[-1:]} <= set("xyz0123456789"):
            warn(
                f"{path} has '{one}' before '{other}'. Its columns are given to the model in their own order."
            )
            return


def _require_plain_commas(cells: Sequence[str], path: Path) -> None:
    with_commas = [cell for cell in cells if "," in cell]
    if with_commas and (all(map(_MAY_BE_THOUSANDS.fullmatch, with_commas)) or any("." in c for c in cells)):
        raise DataError(
            f"the comma of '{with_commas[0]}' in {path} may mark decimals or thousands",
            "Save the numbers with a decimal point and no commas.",
        )


def _readings(cells: Sequence[str], place: str) -> list[float]:
    readings = []
    for row, cell in enumerate(cells, 1):
        if (reading := _number(cell)) is None or not math.isfinite(reading):
            raise DataError(
                f"{place} has '{cell}' in row {row} of its readings, which is not a number",
                "Mend or remove that row.",
            )
        readings.append(reading)
    return readings


def _number(cell: str) -> float | None:
    try:
        return float(unicodedata.normalize("NFKC", cell).replace(",", ".").replace("−", "-"))
    except ValueError:
        return None


def _as_samples(table: Array, spec: InputSpec, path: Path) -> Array:
    rows, width = table.shape
    count = math.prod(spec.shape)
    axes = [length for length in spec.shape if length > 1]
    is_window = len(axes) == 2 and table.size % count == 0
    if width == count or (rows, width) == (count, 1) or (is_window and width == axes[1] != axes[0]):
        return table.reshape(-1, *spec.shape)
    if is_window and width == axes[0] != axes[1]:
        return table.reshape(-1, axes[1], width).swapaxes(1, 2).reshape(-1, *spec.shape)
    raise DataError(
        f"{path} has {rows:,} rows of {width:,} numbers, but input '{spec.name}' is {shape_text(spec.shape)}",
        f"Write {count:,} numbers in each row. Columns headed 'time' or 'label' are left out.",
    )
