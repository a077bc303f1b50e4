"""Order and addresses for a problem."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from kpuc.allocator.solver.checker import plan_faults
from kpuc.allocator.solver.ordering import choose_order
from kpuc.allocator.solver.packing import CLOSE_TO_BOUND, Box, live_bound, pack
from kpuc.allocator.solver.pieces import Piece, cut_pieces, reserved_early
from kpuc.allocator.solver.problem import Memory, Plan, Problem, Span, Tie, Usage
from kpuc.toolchain.chip import ceil_div

_MOST_BOXES = 256
_Lifetime = tuple[Span, int, int]


class _Group(NamedTuple):
    """What lies in one memory: by anchor, where its shape starts, in granules; and the shapes."""

    floors: dict[int, int]
    shapes: list[list[Box]]
    bound: int


def allocate(problem: Problem, *, reorder: bool = True) -> Plan:
    """The plan may exceed a capacity: the caller decides what to do then. In all else it has been checked."""
    pieces, plans = cut_pieces(problem), list[Plan]()
    for order in _orders(problem, pieces, reorder):
        if any(plan.order == tuple(order) for plan in plans):
            continue
        plans.append(_placed(problem, pieces, order))
        if all(size <= CLOSE_TO_BOUND * bound for size, bound in plans[-1].usage):
            break
    plan = min(plans, key=lambda each: _rank(problem, each))
    if fault := next(plan_faults(problem, plan), None):
        raise AssertionError(f"the memory plan is unsound: {fault}")
    return plan


def _orders(problem: Problem, pieces: Sequence[Piece], reorder: bool) -> Iterator[list[int]]:
    """Ties can make the order with the least live impossible to pack, so more cautious ones follow it."""
    if reorder and pieces:
        yield choose_order(problem, pieces)
        yield choose_order(problem, reserved_early(pieces, [x for x, _ in _anchors(problem, problem.ties)]))
    yield list(range(len(problem.steps)))


def _rank(problem: Problem, plan: Plan) -> tuple[int, ...]:
    """What overflows, the unlimited memories, all of them, and then what lies idle."""
    sizes = [
        (usage.size, memory.capacity) for usage, memory in zip(plan.usage, problem.memories, strict=True)
    ]
    return (
        sum(max(size - capacity, 0) for size, capacity in sizes if capacity is not None),
        sum(size for size, capacity in sizes if capacity is None),
        sum(size for size, _ in sizes),
        sum(size - bound for size, bound in plan.usage),
    )


def _placed(problem: Problem, pieces: Sequence[Piece], order: Sequence[int]) -> Plan:
    times = {step: time for time, step in enumerate(order)}
    anchors = _anchors(problem, [*problem.ties, *_in_place_ties(problem, pieces, times)])
    boxes: list[defaultdict[int, list[Box]]] = [defaultdict(list) for _ in problem.memories]
    for (tensor, start, stop), first, last in _lifetimes(problem, pieces, times):
        memory, (anchor, offset) = problem.tensors[tensor].memory, anchors[tensor]
        granule = problem.memories[memory].granule
        boxes[memory][anchor].append(
            Box((offset + start) // granule, ceil_div(offset + stop, granule), first, last)
        )

    groups = [_group(memory, by_anchor) for memory, by_anchor in zip(problem.memories, boxes, strict=True)]
    # Where the order alone overflows a memory, no placement is worth improving.
    climb = all(
        m.capacity is None or g.bound <= m.capacity for m, g in zip(problem.memories, groups, strict=True)
    )
    bases: defaultdict[int, int] = defaultdict(int)
    usage = []
    for (_, granule, _), (floors, shapes, bound) in zip(problem.memories, groups, strict=True):
        top = 0
        for (anchor, floor), shape, base in zip(
            floors.items(), shapes, pack(shapes, climb=climb), strict=True
        ):
            bases[anchor] = (base - floor) * granule
            top = max(top, base + max(box.high for box in shape))
        usage.append(Usage(top * granule, bound))

    return Plan(tuple(order), tuple(bases[anchor] + offset for anchor, offset in anchors), tuple(usage))


def _group(memory: Memory, by_anchor: dict[int, list[Box]]) -> _Group:
    if memory.capacity is None:
        by_anchor = {anchor: _coarsened(each) for anchor, each in by_anchor.items()}
    floors = {anchor: min(box.low for box in each) for anchor, each in by_anchor.items()}
    shapes = list(map(_disjoint, by_anchor.values(), floors.values()))
    return _Group(floors, shapes, live_bound(shapes) * memory.granule)


def _lifetimes(problem: Problem, pieces: Sequence[Piece], times: dict[int, int]) -> Iterator[_Lifetime]:
    for span, writer, readers in pieces:
        yield span, times[writer], max(times[step] for step in (writer, *readers))
    for index, step in enumerate(problem.steps):
        for span in (*step.touches, *step.spills):
            yield span, times[index], times[index]


def _in_place_ties(problem: Problem, pieces: Sequence[Piece], times: dict[int, int]) -> Iterator[Tie]:
    """A result that is free to move takes the place of an operand that dies with its step."""
    tied = {tensor for tie in problem.ties for tensor in (tie.tensor, tie.anchor)}
    last_read: defaultdict[int, int] = defaultdict(int)
    for span, _, readers in pieces:
        last_read[span.tensor] = max([last_read[span.tensor], *(times[step] for step in readers)])
    for index, step in enumerate(problem.steps):
        if not step.in_place or (result := step.writes[0]) in tied:
            continue
        for span in step.reads:
            if (
                span == (span.tensor, 0, problem.tensors[result].size)
                and last_read[span.tensor] == times[index]
                and problem.tensors[span.tensor].alignment >= problem.tensors[result].alignment
                and all(other == span for other in step.reads if other.tensor == span.tensor)
            ):
                yield Tie(result, span.tensor, 0)
                break


def _anchors(problem: Problem, ties: Sequence[Tie]) -> list[tuple[int, int]]:
    """For each tensor, the most strictly aligned of those that it is tied to, and its offset from that."""
    links: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for tensor, anchor, offset in ties:
        links[anchor].append((tensor, offset))
        links[tensor].append((anchor, -offset))
    found: dict[int, tuple[int, int]] = {}
    everything = range(len(problem.tensors))
    for anchor in sorted(everything, key=lambda tensor: -problem.tensors[tensor].alignment):
        waiting = [(anchor, 0)]
        while waiting:
            tensor, offset = waiting.pop()
            if tensor not in found:
                found[tensor] = anchor, offset
                waiting += [(other, offset + distance) for other, distance in links[tensor]]
    return [found[tensor] for tensor in everything]


def _coarsened(boxes: list[Box]) -> list[Box]:
    """Each box meets every tensor in its time, so the concat of a recurrence would take quadratic work."""
    ordered, count = sorted(boxes), ceil_div(len(boxes), _MOST_BOXES)
    runs = (zip(*ordered[start : start + count], strict=True) for start in range(0, len(boxes), count))
    return [Box(min(lows), max(highs), min(firsts), max(lasts)) for lows, highs, firsts, lasts in runs]


def _disjoint(boxes: Sequence[Box], floor: int) -> list[Box]:
    """The same area, counted from `floor`, in boxes that do not overlap."""
    cuts = sorted({edge for box in boxes for edge in (box.low, box.high)})
    periods: list[list[tuple[int, int]]] = [[] for _ in cuts[1:]]
    for box in sorted(boxes, key=lambda box: box.first):
        for used in periods[bisect_left(cuts, box.low) : bisect_left(cuts, box.high)]:
            if used and box.first <= used[-1][1] + 1:
                used[-1] = used[-1][0], max(used[-1][1], box.last)
            else:
                used.append((box.first, box.last))
    # A stretch that has the period of the one below it extends that box.
    lows: dict[tuple[int, tuple[int, int]], int] = {}
    for (low, high), used in zip(pairwise(cuts), periods, strict=True):
        for period in used:
            lows[high, period] = lows.pop((low, period), low)
    return [Box(low - floor, high - floor, *period) for (high, period), low in lows.items()]
