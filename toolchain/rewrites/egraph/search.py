"""Chooses one option for each needed node of an and-or graph, so that their summed cost is low.

A node that several others read is paid for once, which makes the exact problem NP-hard. This search
follows Kernighan and Lin: from a valid choice it makes a short run of switches, even some that lose,
and keeps the run up to its cheapest point. So the result never costs more than the start.
"""

import heapq
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import networkx as nx

TRIALS_PER_NODE = 4
SPARE_TRIALS = 20_000
_MOST_PASSES = 3
_MOST_SWITCHES_IN_A_RUN = 12
_MOST_CANDIDATES = 8
# A switch that changes more nodes than this is given up, which keeps the search linear.
_MOST_STEPS_IN_A_SWITCH = 64
_LEAST_GAIN = 0.5


@dataclass(frozen=True, eq=False)
class Option:
    """A way to obtain `node`, from other nodes."""

    node: int
    cost: float
    needs: tuple[int, ...]


def improve(
    options: Sequence[Sequence[Option]],
    start: Mapping[int, Option],
    roots: Sequence[int],
    leads: Iterable[Option],
) -> dict[int, Option]:
    """`start` has an option for all that the roots need. A run begins with one of the `leads`."""
    choice = _Choice(options, start, roots)
    leads = list(leads)
    for _ in range(_MOST_PASSES):
        if not sum(choice.run_from(lead) for lead in leads):
            break
    return choice.chosen


class _Choice:
    def __init__(
        self, options: Sequence[Sequence[Option]], start: Mapping[int, Option], roots: Sequence[int]
    ) -> None:
        self.chosen: dict[int, Option] = {}
        self._cost = 0.0
        self._roots = frozenset(roots)
        self._readers: list[dict[int, None]] = [{} for _ in options]
        # Each entry is a node and the option that it had before.
        self._log: list[tuple[int, Option | None]] = []
        self._steps_left = 0
        waiting = list(roots)
        for node in waiting:
            if node not in self.chosen:
                self._assign(node, start[node])
                waiting += start[node].needs
        self._trials_left = TRIALS_PER_NODE * len(self.chosen) + SPARE_TRIALS
        self._options = _nearest_first(options, self.chosen)
        self._loops = _loop_numbers(options)

    def run_from(self, lead: Option) -> bool:
        """Returns whether the choice got cheaper."""
        if self._trials_left <= 0 or self.chosen.get(lead.node, lead) is lead:
            return False
        self._log.clear()
        best_cost, best_mark = self._cost, 0
        switched: set[int] = set()
        option: Option | None = lead
        while option is not None and len(switched) < _MOST_SWITCHES_IN_A_RUN and self._switch(option):
            switched.add(option.node)
            if self._cost < best_cost - _LEAST_GAIN:
                best_cost, best_mark = self._cost, len(self._log)
            option = self._best_switch(self._neighbours(switched))
        self._undo(best_mark)
        return best_mark > 0

    def _neighbours(self, switched: set[int]) -> list[int]:
        """The nodes whose best option this run may have changed, the latest first."""
        found: dict[int, None] = {}
        for node, before in reversed(self._log):
            for near in (node, *(before.needs if before else ())):
                if near in self.chosen and len(self._readers[near]) <= _MOST_CANDIDATES:
                    nearby = (near, *self._readers[near])
                    found.update({n: None for n in nearby if n not in switched and len(self._options[n]) > 1})
            if len(found) >= _MOST_CANDIDATES:
                break
        return list(found)

    def _best_switch(self, nodes: list[int]) -> Option | None:
        costs: dict[Option, float] = {}
        mark = len(self._log)
        for node in nodes:
            for option in self._options[node][:_MOST_CANDIDATES]:
                if option is not self.chosen[node] and self._switch(option):
                    costs[option] = round(self._cost, 3)
                self._undo(mark)
        return min(costs, key=costs.__getitem__, default=None)

    def _switch(self, option: Option) -> bool:
        """After a failure, the caller must undo."""
        self._trials_left -= 1
        self._steps_left = _MOST_STEPS_IN_A_SWITCH
        unread = list(self.chosen[option.node].needs)
        if not self._take(option, (option.node,)):
            return False
        for node in unread:
            if node in self.chosen and not self._readers[node] and node not in self._roots:
                self._steps_left -= 1
                if self._steps_left < 0:
                    return False
                unread += self.chosen[node].needs
                self._set(node, None)
        return True

    def _take(self, option: Option, path: tuple[int, ...]) -> bool:
        if not all(self._obtain(node, path) for node in option.needs):
            return False
        self._set(option.node, option)
        return True

    def _obtain(self, node: int, path: tuple[int, ...]) -> bool:
        """Make `node` available without any node of `path`, which is waiting for it."""
        if node in path:
            return False
        if node in self.chosen:
            return not self._depends_on(node, path[0])
        mark = len(self._log)
        for option in self._options[node]:
            self._steps_left -= 1
            if self._steps_left < 0:
                break
            if self._take(option, (*path, node)):
                return True
            self._undo(mark)
        return False

    def _depends_on(self, node: int, target: int) -> bool:
        waiting, seen = [node], set()
        for each in waiting:
            if each == target:
                return True
            if self._loops[each] == self._loops[target] and each not in seen:
                seen.add(each)
                waiting += self.chosen[each].needs
        return False

    def _set(self, node: int, option: Option | None) -> None:
        self._log.append((node, self.chosen.get(node)))
        self._assign(node, option)

    def _undo(self, mark: int) -> None:
        while len(self._log) > mark:
            self._assign(*self._log.pop())

    def _assign(self, node: int, option: Option | None) -> None:
        if (before := self.chosen.pop(node, None)) is not None:
            self._cost -= before.cost
            for needed in before.needs:
                self._readers[needed].pop(node, None)
        if option is not None:
            self.chosen[node] = option
            self._cost += option.cost
            for needed in option.needs:
                self._readers[needed][node] = None


def _nearest_first(options: Sequence[Sequence[Option]], free: Iterable[int]) -> list[list[Option]]:
    """Each node's feasible options, by what they would add to the `free` nodes (Knuth's shortest paths)."""
    flat = [option for each in options for option in each]
    missing = {option: len(set(option.needs)) for option in flat}
    waiting_for: list[list[Option]] = [[] for _ in options]
    for option in flat:
        for node in dict.fromkeys(option.needs):
            waiting_for[node].append(option)
    totals = {option: option.cost for option in flat}
    heap = sorted([(0.0, node) for node in free] + [(o.cost, o.node) for o in flat if not o.needs])
    reached: set[int] = set()
    while heap:
        distance, node = heapq.heappop(heap)
        if node not in reached:
            reached.add(node)
            for option in waiting_for[node]:
                totals[option] += distance
                missing[option] -= 1
                if not missing[option]:
                    heapq.heappush(heap, (totals[option], option.node))
    return [sorted((o for o in each if not missing[o]), key=totals.__getitem__) for each in options]


def _loop_numbers(options: Sequence[Sequence[Option]]) -> dict[int, int]:
    """Only nodes with the same number can each be obtained from the other."""
    needs: nx.DiGraph[int] = nx.DiGraph()
    needs.add_nodes_from(range(len(options)))
    needs.add_edges_from((option.node, n) for each in options for option in each for n in option.needs)
    return {
        node: number for number, loop in enumerate(nx.strongly_connected_components(needs)) for node in loop
    }
