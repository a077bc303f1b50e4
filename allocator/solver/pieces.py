"""Tensors cut where their readers differ, so that each part can be freed when its last reader has run."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from kpuc.allocator.solver.problem import Problem, Span


class Piece(NamedTuple):
    span: Span
    writer: int
    readers: list[int]


def cut_pieces(problem: Problem) -> list[Piece]:
    """In the order of their writers."""
    borders = [{0, tensor.size} for tensor in problem.tensors]
    for step in problem.steps:
        for tensor, start, stop in step.reads:
            borders[tensor].update((start, stop))
    cuts = [sorted(each) for each in borders]
    pieces: dict[int, list[Piece]] = {}
    for index, step in enumerate(problem.steps):
        for tensor, start, stop in step.reads:
            for piece in pieces[tensor][bisect_left(cuts[tensor], start) : bisect_left(cuts[tensor], stop)]:
                piece.readers.append(index)
        for tensor in step.writes:
            pieces[tensor] = [Piece(Span(tensor, *ends), index, []) for ends in pairwise(cuts[tensor])]
    return [piece for each in pieces.values() for piece in each]


def reserved_early(pieces: Sequence[Piece], groups: Sequence[int]) -> list[Piece]:
    """As if each piece were live from when the first tensor of its group is written.

    The originals stay, empty, because they say which step must precede which.
    """
    firsts: dict[int, int] = {}
    early = []
    for span, writer, readers in pieces:
        first = firsts.setdefault(groups[span.tensor], writer)
        early.append(Piece(span, first, readers if first == writer else [writer, *readers]))
    return early + [piece._replace(span=piece.span._replace(stop=piece.span.start)) for piece in pieces]
