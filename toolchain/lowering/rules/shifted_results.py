"""A large or dilated kernel as 3×3 parts, whose results are slid into place and added up.

Shifted copies of the input must all be held at once, with every channel. These parts need only a few output
channels at a time, and each costs one more rounding.
"""

import math
from itertools import product

import numpy as np

from kpuc.toolchain.chip import KPU_LINES, channels_per_line, tensor_lines
from kpuc.toolchain.ir.arrays import Floats, Pair, Shape
from kpuc.toolchain.ir.windows import Window
from kpuc.toolchain.lowering.machinery.builder import Builder, Unavailable
from kpuc.toolchain.lowering.machinery.copies import slid
from kpuc.toolchain.lowering.machinery.frames import Axis
from kpuc.toolchain.lowering.machinery.linear import Linear, dense
from kpuc.toolchain.lowering.machinery.maps import Map
from kpuc.toolchain.lowering.machinery.reframing import joined
from kpuc.toolchain.lowering.rules.arithmetic import added

_MOST_PARTS = 49
_ROOM_LINES = KPU_LINES * 15 // 16


def chunk_channels(in_shape: Shape, outputs: int, window: Window) -> int:
    """How many output channels can be done at a time; 0 if this way does not apply."""
    _, height, width = in_shape
    if window.strides != (1, 1) or window.counts(height, width) != (height, width):
        return 0
    rows, columns = (len(_shifts(window, index)) for index in (0, 1))
    room = _ROOM_LINES - tensor_lines(*in_shape) - tensor_lines(outputs, height, width)
    # A row of parts, the rows' sums, and a slide's two copies.
    groups = room // ((rows + columns + 2) * tensor_lines(1, height, width))
    return max(groups, 0) * channels_per_line(width) * (1 < rows * columns <= _MOST_PARTS)


def by_shifted_results(b: Builder, x: Map, weights: Floats, bias: Floats, window: Window) -> Map:
    size = chunk_channels(x.shape, len(bias), window)
    if not size or x.extents != x.shape[1:]:
        raise Unavailable(f"the parts of its {window} kernel do not fit in KPU RAM")
    size = math.ceil(len(bias) / math.ceil(len(bias) / size))
    chunks = [slice(start, start + size) for start in range(0, len(bias), size)]
    return joined(b, [_chunk(b, x, weights[kept], bias[kept], window) for kept in chunks])


def _chunk(b: Builder, x: Map, weights: Floats, bias: Floats, window: Window) -> Map:
    rows, columns = _shifts(window, 0), _shifts(window, 1)
    reads, row_sums = np.arange(len(x.planes))[None], []
    for down, row_taps in rows.items():
        parts = []
        for across, column_taps in columns.items():
            kernel = np.zeros((*weights.shape[:2], 3, 3), np.float32)
            for (row, y), (column, across_by) in product(row_taps.items(), column_taps.items()):
                kernel[:, :, y + 1, across_by + 1] = weights[:, :, row, column]
            is_centre = not any((*row_taps.values(), *column_taps.values()))
            part = dense(
                b,
                x,
                Linear(kernel[:, :, 1:2, 1:2] if is_centre else kernel, bias * (down == across == 0), reads),
            )
            parts.append(_moved(b, part, (0, across)))
        row_sums.append(_moved(b, _total(b, parts), (down, 0)))
    return _total(b, row_sums)


def _total(b: Builder, parts: list[Map]) -> Map:
    return parts[0] if len(parts) == 1 else added(b, parts, [1.0] * len(parts), len(parts))


def _moved(b: Builder, x: Map, shift: Pair) -> Map:
    for _ in range(abs(sum(shift))):
        x = slid(b, x, (int(np.sign(shift[0])), int(np.sign(shift[1]))), "zero")
    return x.framed(*map(Axis.holding, x.extents))


def _shifts(window: Window, index: int) -> dict[int, dict[int, int]]:
    """For each shift of a part, the taps that it serves, and with which of -1, 0 and 1.

    A part may look only away from the cell: past the edge it is zero, though what it would see there is not.
    """
    offsets = [tap * window.dilations[index] - window.pads[index][0] for tap in range(window.size[index])]
    shifts: dict[int, dict[int, int]] = {0: {}}
    for tap, offset in sorted(enumerate(offsets), key=lambda pair: abs(pair[1])):
        inner = offset - int(np.sign(offset))
        shift = inner if inner in shifts else offset
        shifts.setdefault(shift, {})[tap] = offset - shift
    return shifts
