"""Every pass from an imported graph to a finished Program, in order. Each result is verified."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, cast

from kpuc.toolchain.ir.arrays import Floats
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layers import Input
from kpuc.toolchain.lowering.finishing import (
    with_direct_runs,
    with_fused_clamps,
    within_counts,
    without_constants,
)
from kpuc.toolchain.lowering.lower import SPLITTINGS, Splitting, lower
from kpuc.toolchain.lowering.opening import with_opening
from kpuc.toolchain.lowering.quotes import Quotes
from kpuc.toolchain.program.program import Program
from kpuc.toolchain.program.verify import program_faults
from kpuc.toolchain.rewrites import affines
from kpuc.toolchain.rewrites.bilinear import with_blurred_upsampling
from kpuc.toolchain.rewrites.cellwise.sinking import with_work_on_maps
from kpuc.toolchain.rewrites.chunks import in_chunks
from kpuc.toolchain.rewrites.driver import Rule, rewrite
from kpuc.toolchain.rewrites.egraph.explore import explore
from kpuc.toolchain.rewrites.l2 import with_l2_layers
from kpuc.toolchain.rewrites.neighbours import with_consistent_views
from kpuc.toolchain.rewrites.ordered import ordered_rules
from kpuc.toolchain.rewrites.ordinary import with_ordinary_counts
from kpuc.toolchain.rewrites.phases import with_phases
from kpuc.toolchain.rewrites.pixel_grids import with_even_planes
from kpuc.toolchain.rewrites.ranges import split_by_range
from kpuc.toolchain.rewrites.series import merged_by_noise
from kpuc.toolchain.rewrites.sparsity import drop_idle_channels, zero_negligible_weights
from kpuc.toolchain.rewrites.stripes import in_stripes
from kpuc.toolchain.statistics import Statistics
from kpuc.toolchain.target import Target

Stage = Literal["simplify", "pixels", "ranges", "lower"]
"""By what the driver must know first: the flags; the kind of samples; their ranges; the candidate."""


@dataclass(frozen=True, kw_only=True)
class Context:
    """What passes know beside the graph."""

    target: Target
    coded_inputs: Sequence[bool] = ()
    pixel_grids: Mapping[int, tuple[Floats, Floats]] = field(default_factory=dict)
    """The scales and zeros of the inputs that take pixels, by their index."""
    statistics: Statistics = field(default_factory=dict)
    carries_planes: bool = False
    """Whether a channel may be carried as several planes, which is slower and more accurate."""
    splitting: Splitting = SPLITTINGS[0]
    warn: Callable[[str], None] = lambda _: None
    dump: Callable[[str, Graph], None] = lambda _name, _graph: None
    """Is given each pass's name and result."""
    finish: Callable[[Program], Program] = lambda program: program
    """A head's last steps, after which outputs need not be floats."""

    @cached_property
    def quotes(self) -> Quotes:
        return Quotes(self.target)

    def rewritten(self, graph: Graph, *rules: Rule) -> Graph:
        """By these rules, or else by all that always pay."""
        return rewrite(graph, rules or ordered_rules(self.quotes), self.warn)

    def tidied(self, before: Graph, after: Graph) -> Graph:
        return before if after is before else self.rewritten(after)


@dataclass(frozen=True)
class Pass:
    name: str
    stage: Stage
    run: Callable[[Graph, Context], Graph]
    applies: Callable[[Target], bool] = lambda _: True


def _quantized(target: Target) -> bool:
    return target.quantized


def _v3(target: Target) -> bool:
    return target.version == 3


def _on_program(change: Callable[[Program], Program]) -> Callable[[Graph, Context], Graph]:
    return lambda program, _: change(cast(Program, program))


def _lower(graph: Graph, c: Context) -> Program:
    return lower(graph, c.statistics, c.target, coded_inputs=c.coded_inputs, splitting=c.splitting)


def _even_planes(graph: Graph, c: Context) -> Graph:
    return with_even_planes(graph, {graph.inputs[index]: grid for index, grid in c.pixel_grids.items()})


def _spend_on_noise(graph: Graph, c: Context) -> Graph:
    merged, statistics = merged_by_noise(graph, c.statistics, c.quotes)
    return split_by_range(merged, statistics, c.quotes, planes=c.carries_planes)


def _normalise(graph: Graph, c: Context) -> Graph:
    return c.rewritten(graph, affines.line_to_affine, affines.normalise_in_floats)


PASSES = (
    Pass("bilinear", "simplify", lambda g, c: with_blurred_upsampling(g, c.quotes), _quantized),
    Pass("rewrite", "simplify", lambda g, c: c.rewritten(g)),
    Pass("work-on-maps", "simplify", lambda g, c: c.tidied(g, with_work_on_maps(g, c.quotes)), _quantized),
    Pass("explore", "simplify", lambda g, c: c.tidied(g, explore(g, c.quotes).graph)),
    Pass("zero-weights", "simplify", lambda g, c: c.rewritten(g, zero_negligible_weights), _quantized),
    Pass("drop-channels", "simplify", lambda g, c: c.tidied(g, drop_idle_channels(g))),
    Pass("normalise", "simplify", _normalise, _quantized),
    Pass("even-planes", "pixels", _even_planes, _quantized),
    Pass("split-by-range", "ranges", _spend_on_noise, _quantized),
    Pass("phases", "lower", lambda g, _: with_phases(g), _quantized),
    Pass("stripes", "lower", lambda g, c: in_stripes(g, c.splitting.stripe_lines), _quantized),
    Pass("l2-layers", "lower", lambda g, _: with_l2_layers(g), _v3),
    Pass("lower", "lower", _lower),
    Pass("neighbours", "lower", _on_program(with_consistent_views), _quantized),
    Pass("ordinary-counts", "lower", _on_program(with_ordinary_counts), _quantized),
    Pass("chunks", "lower", _on_program(in_chunks)),
    Pass("fuse-clamps", "lower", _on_program(with_fused_clamps), lambda target: not _v3(target)),
    Pass("direct-runs", "lower", _on_program(with_direct_runs), _v3),
    Pass("no-constants", "lower", _on_program(without_constants), _v3),
    Pass("opening", "lower", _on_program(with_opening), _v3),
    Pass("counts", "lower", _on_program(within_counts), _quantized),
)


def run_passes(graph: Graph, stage: Stage, context: Context) -> Graph:
    for each in PASSES:
        if each.stage == stage and each.applies(context.target):
            result = each.run(graph, context)
            if result is not graph and (fault := next(_faults(graph, result), None)):
                raise AssertionError(f"after the pass '{each.name}', {fault}")
            context.dump(each.name, graph := result)
    return graph


def simplify(graph: Graph, target: Target) -> Graph:
    """The same function, in the form that is cheapest for the target."""
    return run_passes(graph, "simplify", Context(target=target))


def lowered(graph: Graph, context: Context) -> Program:
    """Raises Inexpressible if the target's format cannot run the graph."""
    return context.finish(cast(Program, run_passes(graph, "lower", context)))


def _faults(before: Graph, after: Graph) -> Iterator[str]:
    if _ports(before) != _ports(after):
        yield "the inputs or outputs have changed"
    if any(isinstance(layer, Input) for layer in after.layers[len(after.inputs) :]):
        yield "a layer reads an input that the graph does not have"
    if isinstance(after, Program):
        yield from program_faults(after)


def _ports(graph: Graph) -> tuple[object, ...]:
    return [(x.name, x.shape) for x in graph.inputs], [x.shape for x in graph.outputs], graph.output_names
