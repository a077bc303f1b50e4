"""From a float Program to all of its integers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from kpuc.data.samples import Samples
from kpuc.quantize.fitting import Fitter
from kpuc.quantize.grid import Grid
from kpuc.quantize.grid_choice import find_input_grid, solve_grids
from kpuc.quantize.headroom import FreeMargins
from kpuc.quantize.observe import Ends, Observer
from kpuc.quantize.planning import SlotRanges
from kpuc.quantize.program import QuantizedProgram
from kpuc.quantize.sharing import Sharing
from kpuc.quantize.streams import peak_bytes, run_steps, steady_arithmetic
from kpuc.quantize.techniques import ALL_TECHNIQUES, Techniques
from kpuc.toolchain.ir.arrays import Array
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.program.crossings import CodedInput
from kpuc.toolchain.program.kpu_steps import KpuConv
from kpuc.toolchain.program.program import Program

_UNLIKE_RATIO = 4
_FITTING_BYTES = 320 << 20
# Large maps give many values each, so a few samples teach as much as many small ones.
_FITTING_VALUES = 100_000_000
_LEAST_FITTING_SAMPLES, _MOST_FITTING_SAMPLES = 24, 256


def quantize(
    program: Program,
    samples: Samples,
    input_grids: Mapping[Layer, Grid],
    progress: Callable[[int, int], None] | None = None,
    *,
    generated: bool = False,
    carries_planes: bool = False,
    techniques: Techniques = ALL_TECHNIQUES,
    margins: FreeMargins | None = None,
) -> QuantizedProgram:
    """Ranges come from all samples but the extreme ones. Weights are then fitted on as many of them as pay.

    `input_grids` has the CodedInputs whose grids are fixed. `progress` is given the work done and its
    total. `generated` says that the samples only resemble the model's real input.
    """
    if not program.coded:
        return QuantizedProgram(program=program)
    # The grids of these owe nothing to the samples.
    unjudged = set(input_grids)
    if carries_planes:
        # Upper planes hold the peaks but are seldom busy. So any sample would look extreme in them, and the
        # search for steps would clip the weights that read them.
        unjudged |= {step for step in program.layers if not step.tensor}
        techniques = replace(techniques, weight_clipping=False)
    done, total = 0, 2 * len(samples) * len(program.layers)

    def advance(work: int) -> None:
        nonlocal done
        done += work
        if progress is not None:
            progress(done, total)

    def fit(step: Layer, inputs: Sequence[Array]) -> Array:
        result = fitter.compute(step, inputs)
        advance(len(samples))
        return result

    with steady_arithmetic():
        sharing, observer = _observed(
            program, samples, input_grids, lambda count: advance(count * len(program.layers))
        )
        extreme = observer.extreme_samples(unjudged) if techniques.discounting and not generated else []
        discounted = tuple(sorted(observer.samples.names[index] for index in extreme))
        if extreme:
            usual, ends = observer.samples.without(extreme), observer.ends_without(extreme)
            del observer
            sharing, observer = _observed(program, usual, input_grids, lambda _: None, ends)
        plan = SlotRanges(
            program, sharing, observer.observations, techniques, margins or FreeMargins(), generated=generated
        )
        slots = solve_grids(sharing, plan, _fixed_grids(program, observer, input_grids))
        fitter = Fitter(program, sharing, observer, slots, plan.importance, techniques)
        run_steps(program, observer.samples.batch(range(observer.fitting)), fit)
    return QuantizedProgram(
        program=program, kpu=fitter.kpu, grids=fitter.grids, lookups=fitter.lookups, discounted=discounted
    )


def _observed(
    program: Program,
    samples: Samples,
    fixed: Iterable[Layer],
    advance: Callable[[int], None],
    ends: Ends | None = None,
) -> tuple[Sharing, Observer]:
    sharing = Sharing(program, {*fixed, *_with_unlike_planes(program, samples)})
    fitting = _fitting_count(program, len(samples))
    order = _spread_first(samples, fitting)
    observer = Observer(program, sharing, samples.subset(order), fitting)
    observer.run(advance, ends and {step: each[:, order] for step, each in ends.items()})
    return sharing, observer


def _with_unlike_planes(program: Program, samples: Samples) -> list[Layer]:
    """The inputs whose planes are too different to share a grid, as those of several sensors may be."""
    found: list[Layer] = []
    for index, x in enumerate(program.inputs):
        if isinstance(x, CodedInput):
            planes = (batch[index][0, 0] for batch in samples.spread(_LEAST_FITTING_SAMPLES).batches(1))
            ends = np.array([(plane.min(axis=(1, 2)), plane.max(axis=(1, 2))) for plane in planes])
            widths = np.ptp(ends, axis=(0, 1))
            if np.ptp(ends) > _UNLIKE_RATIO * widths[widths > 0].min(initial=np.inf):
                found.append(x)
    return found


def _fitting_count(program: Program, samples: int) -> int:
    per_sample = max(peak_bytes(program, code_bytes=1), 8 * sum(x.size for x in program.inputs))
    values = sum(step.size for step in program.layers if isinstance(step, KpuConv))
    worthwhile = min(max(_FITTING_VALUES // max(values, 1), _LEAST_FITTING_SAMPLES), _MOST_FITTING_SAMPLES)
    return max(1, min(samples, worthwhile, _FITTING_BYTES // per_sample))


def _spread_first(samples: Samples, count: int) -> list[int]:
    """An order of the samples with an even spread of them first."""
    first = dict.fromkeys(samples.spread_indices(count))
    return [*first, *(index for index in range(len(samples)) if index not in first)]


def _fixed_grids(program: Program, observer: Observer, given: Mapping[Layer, Grid]) -> dict[Layer, Grid]:
    grids: dict[Layer, Grid] = {}
    for x in program.inputs:
        if isinstance(x, CodedInput) and (grid := given.get(x) or find_input_grid(observer.observations[x])):
            grids[x] = grid
    return grids
