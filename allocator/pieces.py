"""Tensors cut where their readers differ, so that each part can be freed when its last reader has run."""

from bisect import bisect_left
from itertools import groupby, pairwise
from typing import NamedTuple

from kpuc.allocator.problem import Problem, Span


class Piece(NamedTuple):
    span: Span
    writer: int
    readers: list[int]


def whole_pieces(pieces: list[Piece]) -> list[Piece]:
    """One for each tensor."""
    joined = []
    for tensor, run in groupby(pieces, key=lambda piece: piece.span.tensor):
        parts = list(run)
        readers = list(dict.fromkeys(reader for part in parts for reader in part.readers))
        joined.append(Piece(Span(tensor, 0, parts[-1].span.stop), parts[0].writer, readers))
    return joined


def cut_pieces(problem: Problem) -> list[Piece]:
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
