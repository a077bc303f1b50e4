from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kpuc.allocator.solver import packing
from kpuc.allocator.solver.allocate import allocate
from kpuc.allocator.solver.checker import plan_faults
from kpuc.allocator.solver.problem import Memory, Problem, Span, Step, Tensor, Tie, Usage


def problem_of(sizes, operands, *, outputs=None, ties=(), granule=1, alignment=1, **flags):
    """Step i writes tensor i, from all of the tensors `operands[i]` or from spans."""

    def spans(sources):
        return tuple(x if isinstance(x, Span) else Span(x, 0, sizes[x]) for x in sources)

    steps = [Step(name="input", writes=(0,))]
    steps += [
        Step(name=f"step {i}", writes=(i,), reads=spans(x), **flags) for i, x in enumerate(operands) if i
    ]
    steps.append(Step(name="output", reads=spans(outputs or [len(sizes) - 1])))
    tensors = tuple(Tensor(0, size, alignment) for size in sizes)
    return Problem(
        memories=(Memory("memory", granule),), tensors=tensors, ties=tuple(ties), steps=tuple(steps)
    )


def chain(sizes, **options):
    return problem_of(sizes, [[index - 1] for index in range(len(sizes))], **options)


def with_step(problem, index, **changes):
    steps = list(problem.steps)
    steps[index] = replace(steps[index], **changes)
    return replace(problem, steps=tuple(steps))


def test_a_long_chain_needs_its_two_largest_neighbours():
    sizes = np.random.default_rng(0).integers(1, 1000, 5000).tolist()
    most = max(map(sum, pairwise(sizes)))
    assert allocate(chain(sizes)).usage == (Usage(most, most),)


def test_chunks_run_one_after_another():
    # Four wide results, each read only by a narrow one, are given in the worst order.
    problem = problem_of([10] + [100] * 4 + [5] * 4 + [1], [[], *[[0]] * 4, [1], [2], [3], [4], [5, 6, 7, 8]])
    assert allocate(problem, reorder=False).usage[0].size >= 410
    assert allocate(problem).usage[0].size == 125


def test_a_capacity_outranks_an_unlimited_memory():
    problem = problem_of([1, 60, 60, 5, 1, 9, 1], [[], [0], [0], [1], [2], [0], [3, 4, 5]])
    tensors = tuple(t._replace(memory=int(t.size == 60)) for t in problem.tensors)
    memories = Memory("large"), Memory("small", capacity=100)
    assert allocate(replace(problem, tensors=tensors, memories=memories)).usage[1].size == 60


def test_the_leading_steps_stay():
    problem = problem_of([1, 50, 100, 1, 1], [[], [0], [0], [2], [1, 3]])
    assert allocate(problem).order[1] == 2
    assert allocate(replace(problem, leading=2)).order[1] == 1


def test_tied_tensors_keep_their_own_lifetimes():
    # The large tensor 2 fits where tensor 4 will be, before that is written.
    problem = problem_of([1, 10, 50, 1, 50, 1], [[], [0], [1], [2], [3], [1, 4]], ties=[Tie(4, 1, 10)])
    plan = allocate(problem)
    assert plan.addresses[4] == plan.addresses[1] + 10
    assert plan.usage[0].size == 61


def test_a_part_is_freed_after_its_own_last_reader():
    problem = problem_of([100, 1, 50, 1], [[], [Span(0, 0, 50)], [1], [2, Span(0, 50, 100)]])
    assert allocate(problem).usage[0].size == 101


def test_in_place_only_over_an_operand_that_dies():
    assert allocate(chain([40] * 4, in_place=True)).usage[0].size == 40
    assert allocate(problem_of([40] * 3, [[], [0], [0, 1]], in_place=True)).usage[0].size == 80


def test_what_is_touched_lies_inside_memory_and_outside_the_result():
    plan = allocate(with_step(chain([10, 10]), 1, touches=(Span(0, -3, 14),)))
    assert plan.usage[0].size == 27
    assert plan.addresses[0] >= 3


@st.composite
def problems(draw):
    sizes = draw(st.lists(st.integers(1, 60), min_size=2, max_size=14))
    operands = [
        draw(st.lists(st.integers(0, max(i - 1, 0)), min_size=1, max_size=3)) for i in range(len(sizes))
    ]
    sizes = [4 * size for size in sizes]
    tied = draw(st.lists(st.integers(0, len(sizes) - 1), unique=True, max_size=5))
    ties = [Tie(b, a, sizes[a]) for a, b in pairwise(tied)]
    return problem_of(sizes, operands, ties=ties, granule=8, alignment=4, in_place=draw(st.booleans()))


def replays(problem, plan):
    """A second opinion, address by address."""
    memory = [None] * plan.usage[0].size
    for step in (problem.steps[index] for index in plan.order):
        read = [(plan.addresses[t] + i, (t, i)) for t, start, stop in step.reads for i in range(start, stop)]
        if any(not 0 <= at < len(memory) or memory[at] != value for at, value in read):
            return False
        for tensor in step.writes:
            start, size = plan.addresses[tensor], problem.tensors[tensor].size
            if start < 0 or start + size > len(memory):
                return False
            memory[start : start + size] = [(tensor, i) for i in range(size)]
        if not step.in_place and any(memory[at] != value for at, value in read):
            return False
    return True


@settings(max_examples=40, deadline=None, derandomize=True)
@given(problems(), st.data())
def test_plans_are_sound_and_the_checker_misses_no_damage(problem, data):
    plan = allocate(problem)
    assert replays(problem, plan)
    assert plan.usage[0].size >= plan.usage[0].bound
    for _ in range(8):
        addresses = list(plan.addresses)
        addresses[data.draw(st.integers(0, len(addresses) - 1))] += 4 * data.draw(st.integers(-40, 40))
        damaged = replace(plan, addresses=tuple(addresses))
        assert replays(problem, damaged) or list(plan_faults(problem, damaged))


def test_the_climb_reaches_what_greedy_orders_miss_and_repeats_itself():
    ratios = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        operands = [[index - 1, int(rng.integers(max(index - 6, 0), max(index, 1)))] for index in range(40)]
        problem = problem_of(rng.integers(1, 100, 40).tolist(), operands)
        plan = allocate(problem)
        ratios.append(plan.usage[0].size / plan.usage[0].bound)
    assert max(ratios) <= 1.05
    assert allocate(problem) == plan


def interleaved_stripes(capacity=None):
    """Twelve maps of 30 tied stripes each, of uneven sizes, which are read long after they are written."""
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 200, 360).tolist()
    operands = [[index - 1, int(rng.integers(max(index - 150, 0), max(index, 1)))] for index in range(360)]
    ties = [Tie(index + 12, index, sizes[index] + 300) for index in range(348)]
    return replace(problem_of(sizes, operands, ties=ties), memories=(Memory("memory", 1, capacity),))


@pytest.fixture
def conflicts_seen(monkeypatch):
    """How many conflicts each placement looks at."""
    seen, base = [], packing._Packer._base

    def counted(self, shape, *rest):
        seen.append(self._conflicts[shape].shape[1])
        return base(self, shape, *rest)

    monkeypatch.setattr(packing._Packer, "_base", counted)
    return seen


def test_the_climb_counts_the_conflicts_of_intricate_shapes(conflicts_seen, monkeypatch):
    monkeypatch.setattr(packing, "_EFFORT", 300)
    problem = interleaved_stripes()
    assert replays(problem, allocate(problem, reorder=False))
    assert len(conflicts_seen) > 3 * 12
    assert sum(conflicts_seen) < 300 * packing._CONFLICTS_PER_PLACEMENT + 12 * max(conflicts_seen)


def test_there_is_no_climb_where_the_bound_exceeds_the_capacity(conflicts_seen):
    ((size, bound),) = allocate(interleaved_stripes(capacity=100), reorder=False).usage
    assert size > bound > 100
    assert len(conflicts_seen) == 3 * 12


SOUND = problem_of([8, 8, 8], [[], [0], [0, 1]], alignment=4, granule=4)
PLAN = replace(allocate(SOUND), addresses=(0, 8, 16), usage=(Usage(32, 24),))


@pytest.mark.parametrize(
    ("problem", "changes", "fault"),
    [
        (SOUND, {"order": (0, 1, 1, 3)}, "every step once"),
        (SOUND, {"order": (0, 2, 1, 3)}, "do not hold tensor 1"),
        (SOUND, {"order": (0, 1, 3, 2)}, "has moved"),
        (SOUND, {"addresses": (0, 8, 12)}, "its own input"),
        (SOUND, {"addresses": (0, 8, 18)}, "alignment"),
        (SOUND, {"addresses": (0, 8, 28)}, "outside memory"),
        (SOUND, {"addresses": (-8, 8, 16)}, "outside memory"),
        (replace(SOUND, ties=(Tie(2, 0, 8),)), {}, "does not lie 8 after"),
        (with_step(SOUND, 1, touches=(Span(0, 0, 9),)), {}, "its own input"),
        (with_step(SOUND, 1, touches=(Span(0, -1, 8),)), {}, "outside memory"),
        (with_step(SOUND, 1, spills=(Span(1, 8, 12),)), {"addresses": (8, 0, 16)}, "do not hold tensor 0"),
        (with_step(SOUND, 2, in_place=True), {"addresses": (0, 8, 12)}, "its own input"),
    ],
)
def test_the_checker_reports(problem, changes, fault):
    assert not list(plan_faults(SOUND, PLAN))
    assert any(fault in each for each in plan_faults(problem, replace(PLAN, **changes)))
