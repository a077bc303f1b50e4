"""The rewrites that can go either way: list the equal forms, then choose by cost."""

from dataclasses import dataclass

from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.lowering.quotes import Quotes
from kpuc.toolchain.rewrites.egraph import linear, moving
from kpuc.toolchain.rewrites.egraph.egraph import EGraph
from kpuc.toolchain.rewrites.egraph.extract import extract
from kpuc.toolchain.rewrites.egraph.saturate import Equation, Stop, saturate

EQUATIONS: tuple[Equation, ...] = (
    moving.cancel_moves,
    moving.lift_transpose,
    moving.sink_transpose,
    moving.lift_reshape,
    moving.sink_reshape,
    linear.sum_of_products,
    linear.merge_convs_in_series,
    linear.merge_convs_in_parallel,
    linear.merge_matrices,
)


@dataclass(frozen=True)
class Exploration:
    graph: Graph
    """The one given, unless another is cheaper."""
    stop: Stop
    forms: int


def explore(graph: Graph, quotes: Quotes) -> Exploration:
    egraph = EGraph(graph)
    written = len(egraph)
    stop = saturate(egraph, EQUATIONS)
    is_unchanged = stop is Stop.SATURATED and len(egraph) == written
    return Exploration(graph if is_unchanged else extract(egraph, graph, quotes), stop, len(egraph))
