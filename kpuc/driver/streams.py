"""Shapes a program for MaixPy's `load_flash`: few enough layers, and no body too large for its buffers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from kpuc.allocator.file_size import most_file_bytes
from kpuc.allocator.memory_map import MemoryMap
from kpuc.allocator.storage import Job
from kpuc.emitters.kmodel.kpu import TABLE_ALIGNMENT
from kpuc.emitters.kmodel.sizes import HEADER_BYTES
from kpuc.toolchain.pricing.work import Work, clamp_work, copy_work, step_work
from kpuc.toolchain.program.cpu_steps import Clamp, is_alias
from kpuc.toolchain.program.kpu_steps import KpuLayer
from kpuc.toolchain.program.program import Program
from kpuc.toolchain.streaming import KEPT_BYTES, Stream
from kpuc.toolchain.target import Target
from kpuc.validation.script_memory import Rooms

if TYPE_CHECKING:
    from kpuc.driver.candidates import Candidate

_LAYER_PRICES_US = (300.0, 3000.0, 30_000.0)
# A body's padding depends on where it starts.
_PADDING_BYTES = sum(TABLE_ALIGNMENT)
# A KPU layer's body holds these beside its weights: up to 1,024 batch norms, the activation and the padding.
_BESIDE_WEIGHTS_BYTES = 10 << 10
_LEAST_PIECE_BYTES = 16 << 10


def planned_stream(program: Program, memory: MemoryMap) -> Stream:
    """Every size is that of the file, or more."""
    works = [_work(program, job) for job in memory.jobs]
    bodies = [work.file_bytes - work.pooled_bytes + _PADDING_BYTES for work in works] or [0]
    layers = sum(work.layers for work in works)
    ends_on_kpu = bool(works) and isinstance(memory.jobs[-1].step, KpuLayer)
    pooled_bytes = sum(work.pooled_bytes for work in works)
    return Stream(
        version=program.target.version,
        table_bytes=most_file_bytes(program, ()) + pooled_bytes + HEADER_BYTES * layers,
        layers=layers,
        largest_body_bytes=max(bodies),
        queried_body_bytes=max(bodies[0], bodies[-1] * ends_on_kpu),
        working_bytes=memory.main_bytes,
    )


def streamable(
    first: Candidate, rooms: Rooms | None, place: Callable[[Target], Candidate | None]
) -> Candidate:
    """Or, where nothing helps, the nearest to it. `place` lowers the same graph for another target."""
    tried = [first]
    for price in _LAYER_PRICES_US:
        stream = _stream(tried[-1])
        if stream.tables_fit or stream.table_bytes - HEADER_BYTES * stream.layers > KEPT_BYTES:
            break
        tried += filter(None, [place(replace(first.program.target, us_per_layer=price))])
    whole = min(tried, key=lambda candidate: _stream(candidate).table_bytes)
    if rooms is None or not _stream(whole).tables_fit:
        return whole
    return _with_small_bodies(whole, rooms, place)


def _with_small_bodies(
    whole: Candidate, rooms: Rooms, place: Callable[[Target], Candidate | None]
) -> Candidate:
    """Room for the LCD and the camera comes first, and then a second buffer."""
    stream, best = _stream(whole), whole
    for room in dict.fromkeys(rooms):
        for buffers in range(stream.most_buffers, 0, -1):
            if _stream(best).heap_bytes(buffers) <= room and buffers <= _stream(best).most_buffers:
                return best
            excess = stream.heap_bytes(buffers) - room
            most_bytes = stream.largest_body_bytes - excess // buffers - _BESIDE_WEIGHTS_BYTES
            if most_bytes < _LEAST_PIECE_BYTES:
                continue
            split = place(replace(whole.program.target, most_weight_bytes=most_bytes))
            if split and _stream(split).tables_fit and split.heap_bytes < best.heap_bytes:
                best = split
            if _stream(best).heap_bytes(buffers) <= room:
                return best
    return best


def _stream(candidate: Candidate) -> Stream:
    assert candidate.stream is not None
    return candidate.stream


def _work(program: Program, job: Job) -> Work:
    if job.copied or is_alias(job.step):
        return copy_work(0, program.target, ranges=len(job.copied) or 1)
    if isinstance(job.step, Clamp):
        return clamp_work(job.step, program.target)
    return step_work(job.step, program.target, coded=job.step in program.coded)
