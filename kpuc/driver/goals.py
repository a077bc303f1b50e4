"""What accuracy is worth in device time, and the search for `--goal accuracy`."""

from collections.abc import Callable
from dataclasses import replace

from kpuc.driver.candidates import Candidate, NothingFits
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layers import Conv
from kpuc.toolchain.passes import Context, run_passes
from kpuc.toolchain.pricing.costs import program_us
from kpuc.toolchain.pricing.work import kpu_work, step_work
from kpuc.toolchain.program.kpu_steps import Geometry, KpuLayer
from kpuc.toolchain.statistics import ROUNDINGS_IN_ALL
from kpuc.toolchain.target import Target

# One per cent less noise is worth this many per cent of the time, which at first is that of the convolutions.
_WORTH = 1.0
# Nobody misses a few microseconds, however fast the model.
_LEAST_US = 2500.0
# A plan whose KPU layers take this many times its convolutions is made again, and may be a little slower.
_UNDERPRICED, _MOST_SLOWING = 5.0, 1.25
# The file's estimate is a little above the sum of its steps'.
_MOST_TIMES, _ENOUGH_TIMES = 1.97, 1.75
_FIRST_WORTH, _STEP, _TRIALS = 10.0, 3.0, 5
# Planes in deep layers take little time but many weights, and would fill the RAM before the time is spent.
_THRIFT = 3.0

_Placer = Callable[[Graph, Context], Candidate]
_Plan = tuple[Graph, Candidate]


def rounding_price(graph: Graph, target: Target) -> float:
    """For `Target.us_per_rounding`, where the goal is speed."""
    convs = (layer for layer in graph.layers if isinstance(layer, Conv))
    us = sum(kpu_work(_geometry(conv), target).us for conv in convs)
    return _WORTH * max(us, _LEAST_US) / ROUNDINGS_IN_ALL


def is_underpriced(first: Candidate) -> bool:
    """Whether convolutions are little of the KPU's work, which is then mostly gates and means."""
    if not first.context.statistics:
        return False
    target, steps = first.context.target, first.program.layers
    kpu_us = sum(step_work(x, target, coded=True).us for x in steps if isinstance(x, KpuLayer))
    return kpu_us >= _UNDERPRICED * target.us_per_rounding * ROUNDINGS_IN_ALL / _WORTH


def repriced(graph: Graph, context: Context, first: Candidate, place: _Placer) -> _Plan | None:
    """A plan at the price that the time of `first` gives. The graph is from before the "ranges" passes."""
    first_us = program_us(first.program)
    for worth in (_WORTH, _WORTH / 2):
        target = replace(first.context.target, us_per_rounding=worth * first_us / ROUNDINGS_IN_ALL)
        if found := _tried(graph, replace(context, target=target), place, _MOST_SLOWING * first_us):
            return found
    return None


def most_accurate(graph: Graph, context: Context, fast: Candidate, place: _Placer) -> _Plan | None:
    """The plan with the highest price on noise that `place` can fit, in at most twice the time of `fast`.

    The graph is from before the "ranges" passes.
    """
    fast_us, best = program_us(fast.program), None
    price, fitting, failing = _FIRST_WORTH * fast_us / ROUNDINGS_IN_ALL, 0.0, 0.0
    for _ in range(_TRIALS):
        target = replace(
            fast.context.target, us_per_rounding=price, us_per_kib=_THRIFT * fast.context.target.us_per_kib
        )
        trial = replace(context, target=target, carries_planes=True)
        if found := _tried(graph, trial, place, _MOST_TIMES * fast_us):
            best, fitting = found, price
            if program_us(found[1].program) > _ENOUGH_TIMES * fast_us:
                break
        else:
            failing = price
        price = (fitting * failing) ** 0.5 or fitting * _STEP or failing / _STEP
    return best


def _tried(graph: Graph, context: Context, place: _Placer, most_us: float) -> _Plan | None:
    finer = run_passes(graph, "ranges", context)
    try:
        found = place(finer, context)
    except NothingFits:
        return None
    return (finer, found) if program_us(found.program) <= most_us else None


def _geometry(conv: Conv) -> Geometry:
    _, channels, height, width = conv.x.shape
    kernel = 1 if conv.window.size == (1, 1) else 3
    return Geometry((channels, height, width), conv.shape[1], kernel, conv.is_depthwise)
