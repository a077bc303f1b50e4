"""Finds the fastest program that fits, over the formats and the ways of saving memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

from kpuc.allocator.memory_map import MemoryMap, plan_memory
from kpuc.driver.streams import planned_stream, streamable
from kpuc.toolchain.chip import V3_CPU_RUN
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.lowering.lower import SPLITTINGS
from kpuc.toolchain.passes import Context, lowered
from kpuc.toolchain.pricing.costs import program_cost
from kpuc.toolchain.program.program import Inexpressible, Program
from kpuc.toolchain.streaming import Stream
from kpuc.toolchain.target import Target
from kpuc.validation.script_memory import Rooms

THRIFTS = (1, 4, 16, 512)
"""Prices on memory, as multiples of the usual one, for models that do not fit at that."""


@dataclass(frozen=True)
class Candidate:
    program: Program
    memory: MemoryMap
    context: Context
    """What it was lowered with."""
    stream: Stream | None = None
    """For a build that is to run from flash."""

    @property
    def heap_bytes(self) -> int:
        """The least that it can run in."""
        return self.stream.heap_bytes(1) if self.stream else self.memory.heap_bytes


@dataclass
class NothingFits(Exception):
    """All that went wrong in a search, for `refusals` to explain."""

    oversized: list[Candidate] = field(default_factory=list)
    unstreamable: list[Stream] = field(default_factory=list)
    kpu_bytes: list[int] = field(default_factory=list)
    inexpressible: list[Inexpressible] = field(default_factory=list)
    too_large_bytes: int = 0
    """Of a file, or of its weights alone, that has no room whatever else it needs."""
    weight_bytes: int = 0


def best_candidate(
    graph: Graph,
    context: Context,
    targets: Sequence[Sequence[Target]],
    rooms: Rooms | None,
    *,
    from_flash: bool = False,
    thrifts: Sequence[int] = THRIFTS,
) -> Candidate:
    """One that leaves room for the camera if there is any, and otherwise the fastest that fits without."""
    search = _Search(graph, context, rooms, from_flash)
    failures = search.failures
    for rivals in targets:
        for thrift in thrifts:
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


class _Search:
    def __init__(self, graph: Graph, context: Context, rooms: Rooms | None, from_flash: bool) -> None:
        self._graph, self._context, self._rooms, self._from_flash = graph, context, rooms, from_flash
        self.failures = NothingFits()
        self._first_levels = {3: 0, 4: 0}
        """By format, past the splittings that have overflowed KPU RAM."""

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
        """Placing is the slow part, so it is done for the cheapest program first, and only on demand."""
        starts = [(target, self._first_levels[target.version]) for target in targets]
        queue = [(program, level) for target, level in starts if (program := self._lowered(target, level))]
        while queue:
            queue.sort(key=lambda entry: -program_cost(entry[0]))
            program, level = queue.pop()
            memory = plan_memory(program)
            if (step := memory.overflows_stack) is not None:
                reason = (
                    f"it would come after {V3_CPU_RUN.most} {V3_CPU_RUN.quantity}, too many for the stack"
                )
                self.failures.inexpressible.append(Inexpressible(step, 3, reason))
            elif not memory.fits_kpu_ram:
                self.failures.kpu_bytes.append(memory.kpu_bytes)
                if level + 1 < len(SPLITTINGS) and (finer := self._lowered(program.target, level + 1)):
                    queue.append((finer, level + 1))
            else:
                self._first_levels[program.target.version] = level
                stream = planned_stream(program, memory) if self._from_flash else None
                yield Candidate(program, memory, self._context_for(program.target, level), stream)

    def _context_for(self, target: Target, level: int) -> Context:
        return replace(self._context, target=target, splitting=SPLITTINGS[level])

    def _lowered(self, target: Target, level: int) -> Program | None:
        try:
            return lowered(self._graph, self._context_for(target, level))
        except Inexpressible as refusal:
            self.failures.inexpressible.append(refusal)
            return None
