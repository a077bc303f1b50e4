"""Finds the fastest program that fits, over the formats and the ways of saving memory."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

from kpuc.allocator.memory_map import MemoryMap, plan_memory
from kpuc.driver.streams import planned_stream, streamable
from kpuc.toolchain.chip import V3_CPU_RUN
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layers import Conv
from kpuc.toolchain.lowering.lower import SPLITTINGS
from kpuc.toolchain.passes import Context, lowered
from kpuc.toolchain.patterns import Pattern
from kpuc.toolchain.pricing.costs import program_cost, step_cost
from kpuc.toolchain.pricing.work import step_work
from kpuc.toolchain.program.crossings import CodedInput
from kpuc.toolchain.program.kpu_steps import KpuConv, KpuLayer, Upload
from kpuc.toolchain.program.program import Inexpressible, Program
from kpuc.toolchain.streaming import Stream
from kpuc.toolchain.target import Target
from kpuc.validation.script_memory import Rooms

THRIFTS = (1, 4, 16, 512)
"""Prices on memory, as multiples of the usual one, for models that do not fit at that."""

# Of the KPU layers that only move and combine maps, v4's CPU might do the rest for less.
_KEPT_SHARE = 0.75
# Small models lower quickly, and differ most between the formats.
_QUICK_US = 3000
_HOPELESS_TIMES = 2
_MOST_BYTES_PER_WEIGHT, _SMALL_FILE_BYTES = 8, 4096


@dataclass(frozen=True)
class Candidate:
    program: Program
    memory: MemoryMap
    context: Context
    """What it was lowered with."""
    stream: Stream | None = None
    """For a build that is to run from flash."""
    why_v4: str = ""
    """What v3 could not do, if that decided the format."""

    @property
    def heap_bytes(self) -> int:
        """The least that it can run in."""
        return self.stream.heap_bytes(1) if self.stream else self.memory.heap_bytes


@dataclass
class NothingFits(Exception):
    """All that went wrong in a search, for `refusals` to explain."""

    oversized: list[Candidate] = field(default_factory=list)
    unstreamable: list[Stream] = field(default_factory=list)
    overflowing: list[MemoryMap] = field(default_factory=list)
    """KPU RAM."""
    inexpressible: list[Inexpressible] = field(default_factory=list)
    too_large_bytes: int = 0
    """Of a file, or of its weights alone, that has no room whatever else it needs."""
    output_bytes: int = 0
    """Where they and the weights rule the model out."""
    weight_bytes: int = 0


def best_candidate(
    graph: Graph,
    context: Context,
    targets: Sequence[Sequence[Target]],
    rooms: Rooms | None,
    thrifts: Sequence[int],
    *,
    from_flash: bool = False,
) -> Candidate:
    """One that leaves room for the camera if there is any, and otherwise the fastest that fits without."""
    search = _Search(graph, context, rooms, from_flash)
    failures = search.failures
    for rivals in targets:
        # Where memory is what is short, a last resort is worth trying only at its smallest.
        for thrift in thrifts[-1:] if failures.oversized else thrifts:
            known = len(failures.oversized)
            for found in search.loadable([replace(t, us_per_kib=t.us_per_kib * thrift) for t in rivals]):
                if rooms is None or found.heap_bytes <= rooms.with_camera:
                    return found
                failures.oversized.append(found)
            if len(failures.oversized) == known:
                break
        for room, found in product(rooms or (), failures.oversized):
            if found.heap_bytes <= room:
                return found
    raise failures


@dataclass(frozen=True, eq=False)
class _Option:
    cost: float
    """Until it is lowered, about the least that it can cost."""
    target: Target
    level: int
    program: Program | None = None


class _Search:
    def __init__(self, graph: Graph, context: Context, rooms: Rooms | None, from_flash: bool) -> None:
        self._graph, self._context, self._rooms, self._from_flash = graph, context, rooms, from_flash
        self.failures = NothingFits()
        self._first_levels: dict[tuple[int, frozenset[Pattern]], int] = defaultdict(int)
        """By format and patterns, past the splittings that have overflowed KPU RAM."""

    def loadable(self, targets: Sequence[Target]) -> Iterator[Candidate]:
        """At most one for each target, cheapest first. Given enough heap, each would run."""
        for candidate in self._placed(targets):
            if self._from_flash:
                candidate = streamable(candidate, self._rooms, lambda t: next(self._placed([t]), None))
            if candidate.stream and not candidate.stream.tables_fit:
                self.failures.unstreamable.append(candidate.stream)
            else:
                yield candidate

    def _placed(self, targets: Sequence[Target]) -> Iterator[Candidate]:
        """Lowering and placing are slow, so each is done on demand, for the most promising first."""
        first, *others = (
            _Option(0.0, target, self._first_levels[target.version, target.patterns]) for target in targets
        )
        queue = self._priced(first)
        known = queue[0].program if queue else None
        queue += [replace(x, cost=_least_cost(known, x.target) if known else 0.0) for x in others]
        while queue:
            option = min(queue, key=lambda each: each.cost)
            queue.remove(option)
            program, level = option.program, option.level
            if program is None:
                queue += self._priced(option)
                continue
            memory, context = plan_memory(program), self._context_for(program.target, level)
            if (step := memory.overflows_stack) is not None:
                reason = (
                    f"it would come after {V3_CPU_RUN.most} {V3_CPU_RUN.quantity}, too many for the stack"
                )
                self.failures.inexpressible.append(Inexpressible(step, 3, reason))
            elif not memory.fits_kpu_ram and self._is_hopeless(memory):
                self.failures.oversized.append(Candidate(program, memory, context))
            elif not memory.fits_kpu_ram:
                self.failures.overflowing.append(memory)
                if level + 1 < len(SPLITTINGS):
                    queue.append(replace(option, level=level + 1, program=None))
            else:
                self._first_levels[program.target.version, program.target.patterns] = level
                stream = planned_stream(program, memory) if self._from_flash else None
                yield Candidate(
                    program, memory, context, stream, self._why_v4 * (program.target.version == 4)
                )

    def _is_hopeless(self, memory: MemoryMap) -> bool:
        """Finer splittings save KPU RAM, but make a larger file, and each is slower to plan."""
        least_bytes = memory.main_bytes if self._from_flash else memory.heap_bytes
        return self._rooms is not None and least_bytes > _HOPELESS_TIMES * max(self._rooms)

    @property
    def _why_v4(self) -> str:
        return next((each.cause for each in self.failures.inexpressible if each.version == 3), "")

    def _context_for(self, target: Target, level: int) -> Context:
        return replace(self._context, target=target, splitting=SPLITTINGS[level])

    def _priced(self, option: _Option) -> list[_Option]:
        try:
            program = lowered(self._graph, self._context_for(option.target, option.level))
        except Inexpressible as refusal:
            self.failures.inexpressible.append(refusal)
            return []
        return [replace(option, cost=program_cost(program) * self._bloat(program), program=program)]

    def _bloat(self, program: Program) -> float:
        """Each doubling of a file that is far larger than the model must gain 7% of the time."""
        coded, target = program.coded, program.target
        file_bytes = sum(step_work(step, target, coded=step in coded).file_bytes for step in program.layers)
        weights = sum(layer.weights.size for layer in self._graph.layers if isinstance(layer, Conv))
        return float(max(file_bytes / max(_MOST_BYTES_PER_WEIGHT * weights, _SMALL_FILE_BYTES), 1) ** 0.1)


def _least_cost(v3: Program, v4: Target) -> float:
    """v4 has more ways to work on the CPU, but takes longer over its input and over each KPU layer."""
    total = 0.0
    for step in v3.layers:
        if isinstance(step, KpuConv) or (isinstance(step, Upload) and isinstance(step.x, CodedInput)):
            total += step_cost(step, v4, coded=True)
        elif isinstance(step, KpuLayer):
            total += _KEPT_SHARE * step_cost(step, v4, coded=True)
    return total if total > _QUICK_US else 0.0
