"""How a 3×3 kernel over shifted copies of a map reaches the taps of any window, one axis at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from kpuc.toolchain.chip import COLUMNS
from kpuc.toolchain.ir.windows import Window
from kpuc.toolchain.lowering.machinery.frames import Axis, narrowest, same_layout, slides
from kpuc.toolchain.patterns import Pattern

# A copy costs input channels in the layer that reads it; a slide is one cheap layer.
_SLIDES_PER_COPY = 3


@dataclass(frozen=True)
class TapPlan:
    source: Axis
    """The frame that the input must have."""
    result: Axis
    """Where the results are computed."""
    copies: dict[int, dict[int, int]]
    """For each shift of the input, the taps of the window that it serves, and with which of -1, 0 and 1."""

    def effort(self) -> int:
        return _SLIDES_PER_COPY * len(self.copies) + max(0, *self.copies) - min(0, *self.copies)


@cache
def best_plan(
    axis: Axis, window: Window, index: int, *, halve: bool, patterns: frozenset[Pattern]
) -> TapPlan:
    """For the window's axis `index`. With `halve`, a pool of stride 2 can pick the results."""

    def effort(plan: TapPlan) -> tuple[bool, int, int, int]:
        is_free = (
            index == 1 and Pattern.OTHER_WIDTH in patterns and same_layout(plan.source.extent, axis.extent)
        )
        cleaning = len(slides(axis.resized(plan.source.extent), plan.source))
        return (
            plan.source.extent != axis.extent and not is_free,
            plan.effort() + cleaning,
            plan.source.extent,
            abs(plan.result.first - axis.first),
        )

    return min(_plans(axis, window, index, halve=halve, patterns=patterns), key=effort)


def _plans(
    axis: Axis, window: Window, index: int, *, halve: bool, patterns: frozenset[Pattern]
) -> Iterator[TapPlan]:
    count, stride = window.count(index, axis.length), window.strides[index]
    centre = axis.first + (window.span(index) - 1) // 2 - window.pads[index][0]
    tightest = narrowest(axis).extent
    extents = (axis.extent,) if index == 0 else (axis.extent, tightest, min(tightest + 1, COLUMNS.most))
    for first in sorted({0, *range(max(centre - 2, 0), max(centre + 3, 0))}):
        if halve and index == 0 and first % 2:
            continue
        for extent in dict.fromkeys(extents):
            result = Axis(extent, range(first, first + (count - 1) * stride + 1, stride))
            result = result.resized(max(extent, result.stop))
            if halve:
                result = result.ready_to_halve(even=index == 1 or Pattern.ODD_HEIGHT not in patterns)
            yield _plan(axis.resized(result.extent), result, window, index)


def _plan(source: Axis, result: Axis, window: Window, index: int) -> TapPlan:
    stride, length = window.strides[index], source.length
    shifts: dict[int, tuple[int, range]] = {}
    reads_margin = False
    for tap in range(window.size[index]):
        first = tap * window.dilations[index] - window.pads[index][0]
        cells = range(first, first + result.length * stride, stride)
        outside = [cell for cell in cells if not 0 <= cell < length]
        if len(outside) == len(cells):
            continue
        reads_margin |= any(0 <= source.first + cell < source.extent for cell in outside)
        # At the physical edge the kernel sees padding, where a shifted copy should show more of the map.
        may_look_back = result.first > 0 or not 0 <= cells[0] < length
        may_look_ahead = result.stop < result.extent or not 0 <= cells[-1] < length
        offset = source.first + first - result.first
        shifts[tap] = offset, range(offset - may_look_ahead, offset + may_look_back + 1)
    copies: dict[int, dict[int, int]] = {}
    # From the outside in, each copy as near the original as will do: this needs the fewest.
    for tap, (offset, usable) in sorted(shifts.items(), key=lambda item: -min(map(abs, item[1][1]))):
        shift = next((shift for shift in copies if shift in usable), min(usable, key=abs))
        copies.setdefault(shift, {})[tap] = offset - shift
    return TapPlan(source.filled("zero" if reads_margin else "junk"), result, copies or {0: {}})
