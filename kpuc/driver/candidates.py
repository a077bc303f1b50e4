"""Finds the fastest program that fits, over the formats and the ways of saving memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kpuc.allocator.memory_map import MemoryMap, plan_memory
from kpuc.driver.options import BuildOptions
from kpuc.toolchain.chip import KPU_RAM_BYTES, V3_CPU_RUN
from kpuc.toolchain.errors import FitError
from kpuc.toolchain.ir.arrays import shape_text
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layers import Conv
from kpuc.toolchain.lowering.lower import SPLITTINGS
from kpuc.toolchain.passes import Context, lowered
from kpuc.toolchain.pricing.costs import program_cost
from kpuc.toolchain.program.program import Inexpressible, Program
from kpuc.toolchain.target import Target

# Prices on memory, as multiples of the usual one, for models that do not fit at that.
_THRIFT = (1, 4, 16, 512)


@dataclass(frozen=True)
class Candidate:
    program: Program
    memory: MemoryMap
    context: Context
    """What it was lowered with."""


def require_room_for_weights(graph: Graph, options: BuildOptions) -> None:
    """Refuses at once what no lowering could fit."""
    count = sum(layer.weights.size for layer in graph.layers if isinstance(layer, Conv))
    size = count * (options.weights_bits // 8 if options.quantized else 4)
    if options.ram_bytes is not None and size > options.ram_bytes:
        raise _too_large(f"the model's weights alone need {size:,} bytes", graph, options, size, 0)


def best_candidate(graph: Graph, context: Context, options: BuildOptions) -> Candidate:
    search = _Search(graph, context)
    for targets in options.targets():
        for thrift in _THRIFT:
            found = search.placed([replace(t, us_per_kib=t.us_per_kib * thrift) for t in targets])
            if found is not None:
                return found
            if not search.oversized:
                break
    if search.oversized:
        least = min(search.oversized, key=lambda candidate: candidate.memory.heap_bytes)
        file_bytes, working = least.memory.file_bytes, least.memory.heap_bytes - least.memory.file_bytes
        need = (
            f"the model needs {least.memory.heap_bytes:,} bytes "
            f"({file_bytes:,} for its weights and layers, {working:,} to work in)"
        )
        raise _too_large(need, graph, options, file_bytes, working)
    if search.kpu_bytes:
        raise FitError(
            f"the model's maps need {min(search.kpu_bytes):,} bytes of KPU memory at once, however they are "
            f"split; the chip has {KPU_RAM_BYTES:,}",
            _smaller_input(graph, KPU_RAM_BYTES / min(search.kpu_bytes)) or "Use fewer channels.",
        )
    raise search.refusals[-1]


class _Search:
    """Remembers what went wrong, to explain a failure."""

    def __init__(self, graph: Graph, context: Context) -> None:
        self._graph, self._context = graph, context
        self.refusals: list[Inexpressible] = []
        self.kpu_bytes: list[int] = []
        self.oversized: list[Candidate] = []
        self._first_levels = {3: 0, 4: 0}
        """By format, past the splittings that have overflowed KPU RAM."""

    def placed(self, targets: Sequence[Target]) -> Candidate | None:
        """Placing is the slow part, so it is done for the cheapest program first, until one fits."""
        starts = [(target, self._first_levels[target.version]) for target in targets]
        queue = [(program, level) for target, level in starts if (program := self._lowered(target, level))]
        while queue:
            queue.sort(key=lambda entry: -program_cost(entry[0]))
            program, level = queue.pop()
            candidate = Candidate(program, plan_memory(program), self._context_for(program.target, level))
            if (step := candidate.memory.overflows_stack) is not None:
                reason = (
                    f"it would come after {V3_CPU_RUN.most} {V3_CPU_RUN.quantity}, too many for the stack"
                )
                self.refusals.append(Inexpressible(step, 3, reason))
                continue
            budget = program.target.ram_bytes
            if not candidate.memory.fits_kpu_ram:
                self.kpu_bytes.append(candidate.memory.kpu_bytes)
                if level + 1 < len(SPLITTINGS) and (finer := self._lowered(program.target, level + 1)):
                    queue.append((finer, level + 1))
            elif budget is not None and candidate.memory.heap_bytes > budget:
                self.oversized.append(candidate)
                self._first_levels[program.target.version] = level
            else:
                return candidate
        return None

    def _context_for(self, target: Target, level: int) -> Context:
        return replace(self._context, target=target, splitting=SPLITTINGS[level])

    def _lowered(self, target: Target, level: int) -> Program | None:
        try:
            return lowered(self._graph, self._context_for(target, level))
        except Inexpressible as refusal:
            self.refusals.append(refusal)
            return None


def _too_large(
    need: str, graph: Graph, options: BuildOptions, file_bytes: int, working_bytes: int
) -> FitError:
    budget = options.ram_bytes or 0
    if not options.quantized:
        remedy = "Leave out --float; or, to run it only on this computer, add --ram unlimited."
    elif options.weights_bits == 16 and file_bytes // 2 + working_bytes < budget:
        remedy = "Use --weights-bits 8."
    else:
        smaller = _smaller_input(graph, (budget - file_bytes) / working_bytes) if working_bytes else None
        remedy = smaller or "Use a model with fewer weights."
        remedy += " If your firmware has more memory free, say so with --firmware or --ram."
    return FitError(f"{need} of main memory, and the budget is {budget:,}", remedy)


def _smaller_input(graph: Graph, share: float) -> str | None:
    """Maps shrink with the input's area. The sides are rounded down to sizes that networks take."""
    maps = [x for x in graph.inputs if len(x.shape) == 4]
    if not maps or share <= 0:
        return None
    largest = max(maps, key=lambda x: x.size)
    sides = [int(side * math.sqrt(0.9 * share)) for side in largest.shape[2:]]
    sides = [side - side % (32 if side >= 64 else 8) for side in sides]
    if not min(sides):
        return None
    return f"Export the model with an input of about {shape_text(tuple(sides))} (rows x columns), which fits."
