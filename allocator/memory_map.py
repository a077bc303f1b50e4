"""The order of a program's layers, and where everything lies. None of it depends on quantization."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter

import numpy as np

from kpuc.allocator.file_size import most_file_bytes
from kpuc.allocator.solver.allocate import allocate
from kpuc.allocator.solver.problem import Memory, Plan, Problem, Step, Tie
from kpuc.allocator.storage import KPU, MAIN, WORD_BYTES, Job, Storage
from kpuc.toolchain.chip import KPU_LINES, LINE_BYTES, V3_CPU_RUN, round_up
from kpuc.toolchain.ir.arrays import FLOAT_BYTES
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Constant
from kpuc.toolchain.pricing.work import step_work
from kpuc.toolchain.program.cpu_steps import Dense
from kpuc.toolchain.program.crossings import CodedInput
from kpuc.toolchain.program.kpu_steps import KpuLayer, Upload
from kpuc.toolchain.program.program import Program

_MEMORIES = Memory("working memory", WORD_BYTES), Memory("KPU RAM", capacity=KPU_LINES)


@dataclass(frozen=True, eq=False, kw_only=True)
class MemoryMap:
    """It may exceed the chip's memories: the driver decides. A bound is the most that is live at once."""

    main_bytes: int
    main_bound_bytes: int
    kpu_lines: int
    kpu_bound_lines: int
    temporary_bytes: int
    """The most that the target's firmware takes from the heap during a run."""
    file_bytes: int
    """At most: the file is smaller where neighbouring channels turn out to share a grid."""

    jobs: tuple[Job, ...]
    tensor_addresses: tuple[int, ...]
    addresses: Mapping[Layer, int]
    """Bytes in working memory, or lines in KPU RAM, for every step that a job reads or writes."""
    uploaded_inputs: frozenset[Layer]
    """The inputs that the runtime itself puts in KPU RAM."""
    output_addresses: tuple[int, ...]
    main_peak: str
    kpu_peak: str
    """The model's layer during which that memory is fullest."""
    overflows_stack: Layer | None
    """In v3, the step at which a run of CPU layers is too long in every order that was tried."""

    @property
    def kpu_bytes(self) -> int:
        return self.kpu_lines * LINE_BYTES

    @property
    def kpu_bound_bytes(self) -> int:
        return self.kpu_bound_lines * LINE_BYTES

    @property
    def fits_kpu_ram(self) -> bool:
        return self.kpu_lines <= KPU_LINES

    @property
    def heap_bytes(self) -> int:
        """All that counts towards the firmware's budget."""
        return self.file_bytes + self.main_bytes + self.temporary_bytes


def plan_memory(program: Program) -> MemoryMap:
    storage = Storage(program)
    jobs = _needed_jobs(storage)
    jobs, plan = _plan_v3(storage, jobs) if program.target.version == 3 else _plan(storage, jobs)
    main, kpu = plan.usage
    # Like the vendor's files, leave the low end of KPU RAM to the application.
    shifts = {MAIN: 0, KPU: max(KPU_LINES - kpu.size, 0)}
    addresses = tuple(at + shifts[t.memory] for at, t in zip(plan.addresses, storage.tensors, strict=True))
    uploaded = [x for x in program.inputs if storage.tensors[storage.places[x].anchor].memory == KPU]
    return MemoryMap(
        # An empty allocation may count as a failed one.
        main_bytes=max(main.size, WORD_BYTES),
        main_bound_bytes=max(main.bound, WORD_BYTES),
        kpu_lines=kpu.size,
        kpu_bound_lines=kpu.bound,
        temporary_bytes=_temporary_bytes(program, jobs),
        file_bytes=most_file_bytes(program, jobs),
        jobs=tuple(jobs),
        tensor_addresses=addresses,
        addresses={step: addresses[place.anchor] + place.offset for step, place in storage.places.items()},
        uploaded_inputs=frozenset(uploaded),
        output_addresses=tuple(addresses[place.anchor] + place.offset for place in storage.outputs),
        main_peak=_peak(storage, jobs, MAIN),
        kpu_peak=_peak(storage, jobs, KPU),
        overflows_stack=_too_deep(program, jobs) if program.target.version == 3 else None,
    )


def _peak(storage: Storage, jobs: Sequence[Job], memory: int) -> str:
    firsts = {tensor: time for time, job in enumerate(jobs) for tensor in job.needs.writes}
    lasts = {span.tensor: time for time, job in enumerate(jobs) for span in job.needs.reads}
    lasts |= {span.tensor: len(jobs) - 1 for place in storage.outputs for span in place.spans}
    live = np.zeros(len(jobs), np.int64)
    for tensor, last in lasts.items():
        if storage.tensors[tensor].memory == memory:
            live[firsts.get(tensor, 0) : last + 1] += storage.tensors[tensor].size
    named = [
        (size, job.step.origin[0]) for size, job in zip(live.tolist(), jobs, strict=True) if job.step.origin
    ]
    return max(named, key=itemgetter(0), default=(0, ""))[1]


def _needed_jobs(storage: Storage) -> list[Job]:
    """Without those whose results are all sliced away."""
    needed = {span.tensor for place in storage.outputs for span in place.spans}
    jobs = []
    for job in reversed(storage.jobs):
        if job.step is storage.program.opening or not needed.isdisjoint(job.needs.writes):
            needed.update(span.tensor for span in job.needs.reads)
            jobs.append(job)
    return jobs[::-1]


def _needed_ties(storage: Storage, jobs: Sequence[Job]) -> tuple[Tie, ...]:
    """The parts of a concat or a stack need not lie together if they are only ever read apart."""
    operands = [x for job in jobs for x in job.copied or job.step.inputs if not isinstance(x, Constant)]
    needed = {place.anchor for place in (*storage.outputs, *(storage.places[x] for x in operands))}
    ties = []
    for tie in reversed(storage.ties):
        if tie.anchor in needed:
            needed.add(tie.tensor)
            ties.append(tie)
    return tuple(ties)


def _plan(
    storage: Storage, jobs: list[Job], *, first: int = 0, reorder: bool = True
) -> tuple[list[Job], Plan]:
    """The jobs in their final order, in which the `first` ones stay."""
    inputs = Step(name="the input", writes=tuple(storage.places[x].anchor for x in storage.program.inputs))
    outputs = Step(name="the output", reads=tuple(span for place in storage.outputs for span in place.spans))
    problem = Problem(
        memories=_MEMORIES,
        tensors=tuple(storage.tensors),
        ties=_needed_ties(storage, jobs),
        steps=(inputs, *(job.needs for job in jobs), outputs),
        leading=1 + first,
    )
    plan = allocate(problem, reorder=reorder)
    return [jobs[step - 1] for step in plan.order[1:-1]], plan


def _plan_v3(storage: Storage, jobs: list[Job]) -> tuple[list[Job], Plan]:
    program = storage.program
    jobs = sorted(jobs, key=lambda job: job.step is not program.opening)
    ordered, plan = _plan(storage, jobs, first=1)
    if _too_deep(program, ordered) is None:
        return ordered, plan
    return _plan(storage, _with_eager_cpu(jobs), reorder=False)


def _too_deep(program: Program, jobs: Sequence[Job]) -> Layer | None:
    """The step at which a run of CPU layers becomes too long."""
    run = 0
    for job in jobs:
        if isinstance(job.step, KpuLayer):
            run = 0
        elif job.copied or isinstance(job.step, Upload):
            run += 1
        else:
            run += step_work(job.step, program.target, coded=job.step in program.coded).layers
        if not V3_CPU_RUN.allows(run):
            return job.step
    return None


def _with_eager_cpu(jobs: Sequence[Job]) -> list[Job]:
    """Each CPU job follows the last KPU layer that it needs, which spreads them between those."""
    ready: dict[int, int] = {}
    times = {}
    for index, job in enumerate(jobs):
        fixed = isinstance(job.step, KpuLayer | Upload)
        times[job] = (
            index if fixed else max((ready.get(span.tensor, 0) for span in job.needs.reads), default=0)
        )
        ready |= dict.fromkeys(job.needs.writes, times[job])
    return sorted(jobs, key=times.__getitem__)


def _temporary_bytes(program: Program, jobs: Sequence[Job]) -> int:
    firmware, sizes = program.target.firmware, [0]
    if program.target.version == 4:
        return 0
    if firmware.copies_dense_weights:
        dense = [job.step for job in jobs if isinstance(job.step, Dense)]
        sizes += [FLOAT_BYTES * (step.weights.size + step.bias.size) for step in dense]
    if firmware.downloads_by_dma:
        downloaded = [job.step for job in jobs if isinstance(job.step, KpuLayer) and job.extra is not None]
        sizes += [round_up(step.size, WORD_BYTES) for step in downloaded]
        sizes += [
            x.size for x in program.inputs if isinstance(x, CodedInput) and x.shape[3] % LINE_BYTES == 0
        ]
    return max(sizes)
