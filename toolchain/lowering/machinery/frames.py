"""Where a map's cells lie in the physical map that holds it, one axis at a time."""

from __future__ import annotations

from dataclasses import dataclass

from kpuc.toolchain.chip import COLUMNS, ROWS, round_up, slot_bytes
from kpuc.toolchain.program.kpu_steps import Fill


@dataclass(frozen=True)
class Axis:
    extent: int
    """The physical length."""
    valid: range
    """The cells that hold the map. A step above 1 is a stride that no layer has applied yet."""
    fill: Fill = "junk"
    """What the other cells hold."""

    @staticmethod
    def holding(length: int) -> Axis:
        """The smallest that the KPU accepts."""
        return Axis(max(length, ROWS.least), range(length))

    @property
    def length(self) -> int:
        return len(self.valid)

    @property
    def first(self) -> int:
        return self.valid[0]

    @property
    def stop(self) -> int:
        return self.valid[-1] + 1

    @property
    def span(self) -> int:
        """From the first valid cell to the last, with those that a pending stride skips."""
        return self.stop - self.first

    @property
    def step(self) -> int:
        return self.valid.step if self.length > 1 else 1

    def holds(self, fill: Fill) -> bool:
        return fill in ("junk", self.fill) or self.length == self.extent

    def moved_to(self, first: int) -> Axis:
        return Axis(self.extent, range(first, first + self.span, self.step))

    def resized(self, extent: int) -> Axis:
        """Cells that a map gains are junk."""
        return Axis(extent, self.valid, self.fill if extent <= self.extent else "junk")

    def filled(self, fill: Fill) -> Axis:
        return Axis(self.extent, self.valid, fill)

    def picked(self, cells: slice) -> Axis:
        valid = self.valid[cells]
        return self if valid == self.valid else Axis(self.extent, valid)

    @property
    def can_halve(self) -> bool:
        return self.length == 1 or self.step % 2 == 0

    def ready_to_halve(self, *, even: bool) -> Axis:
        """Grown until a pool of stride 2, which rounds down, keeps every cell and leaves a legal map."""
        extent = max(self.extent, 2 * ROWS.least, round_up(self.stop, 2))
        return self.resized(round_up(extent, 2) if even else extent)

    def halved(self) -> Axis:
        return Axis(self.extent // 2, range(self.first // 2, (self.stop + 1) // 2, max(self.step // 2, 1)))


def same_layout(width: int, other: int) -> bool:
    """Whether the same lines can be read at either width, which crops or widens a map for nothing."""
    return slot_bytes(width) == slot_bytes(other)


def narrowest(columns: Axis) -> Axis:
    """With as much of its right margin cropped as the line layout allows."""
    widths = range(max(columns.stop, COLUMNS.least), columns.extent + 1)
    return columns.resized(next(width for width in widths if same_layout(width, columns.extent)))


def slides(axis: Axis, goal: Axis) -> list[int]:
    """The one-cell offsets that take a map to `goal`, of the same extent.

    Each slide drops a cell at one edge and takes in the pad value at the other, so sliding a map against
    both edges replaces all its junk.
    """
    routes: list[tuple[int, ...]] = [(goal.first,)]
    if not axis.holds(goal.fill):
        far = axis.extent - axis.span
        near_stops, far_stops = (0,) * (axis.first > 0), (far,) * (axis.first < far)
        routes = [(*near_stops, *far_stops, goal.first), (*far_stops, *near_stops, goal.first)]
    return min((_offsets(axis.first, route) for route in routes), key=len)


def _offsets(first: int, stops: tuple[int, ...]) -> list[int]:
    offsets: list[int] = []
    for stop in stops:
        offsets += [1 if stop < first else -1] * abs(stop - first)
        first = stop
    return offsets
