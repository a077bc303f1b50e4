"""Replays a plan, to prove that every step finds its operands where they were written.

It shares no lifetimes with the allocator: it only tracks which tensor each address holds.
"""

from collections.abc import Iterator

import numpy as np

from kpuc.allocator.solver.problem import Plan, Problem, Span, Step

_JUNK = -1


def plan_faults(problem: Problem, plan: Plan) -> Iterator[str]:
    steps = list(range(len(problem.steps)))
    if sorted(plan.order) != steps:
        yield "the order does not have every step once"
        return
    if list(plan.order[: problem.leading]) != steps[: problem.leading] or plan.order[-1] != steps[-1]:
        yield "a step that must be first or last has moved"
    for tensor, anchor, offset in problem.ties:
        if plan.addresses[tensor] != plan.addresses[anchor] + offset:
            yield f"tensor {tensor} does not lie {offset} after tensor {anchor}"
    replay = _Replay(problem, plan)
    for index in plan.order:
        yield from replay.run(problem.steps[index])


class _Replay:
    def __init__(self, problem: Problem, plan: Plan) -> None:
        self._tensors, self._plan = problem.tensors, plan
        # One cell for each stretch between two addresses that occur, so that the memory's size is no matter.
        edges = {
            edge
            for step in problem.steps
            for span in (*self._written(step), *step.reads, *step.touches, *step.spills)
            for edge in self._edges(span)
        }
        self._cell_at = {edge: cell for cell, edge in enumerate(sorted(edges))}
        self._holder = np.full(len(edges), _JUNK)

    def run(self, step: Step) -> Iterator[str]:
        written = self._written(step)
        for span in (*written, *step.touches, *step.spills):
            (memory, start), (_, stop) = self._edges(span)
            if start < 0 or stop > self._plan.usage[memory].size:
                yield f"{step.name} reaches outside memory"
        for span in step.reads:
            if (self._holder[self._cells(span)] != span.tensor).any():
                yield f"{step.name} reads addresses that do not hold tensor {span.tensor}"
        for span in written:
            if self._plan.addresses[span.tensor] % self._tensors[span.tensor].alignment:
                yield f"{step.name} writes tensor {span.tensor} out of alignment"
            out = self._cells(span)
            for source in map(self._cells, (*step.reads, *step.touches)):
                overlap = max(source.start, out.start) < min(source.stop, out.stop)
                if overlap and not (step.in_place and source == out):
                    yield f"{step.name} writes over its own input"
            self._holder[out] = span.tensor
        for span in step.spills:
            self._holder[self._cells(span)] = _JUNK

    def _written(self, step: Step) -> list[Span]:
        return [Span(tensor, 0, self._tensors[tensor].size) for tensor in step.writes]

    def _edges(self, span: Span) -> tuple[tuple[int, int], tuple[int, int]]:
        memory, address = self._tensors[span.tensor].memory, self._plan.addresses[span.tensor]
        return (memory, address + span.start), (memory, address + span.stop)

    def _cells(self, span: Span) -> slice:
        start, stop = self._edges(span)
        return slice(self._cell_at[start], self._cell_at[stop])
