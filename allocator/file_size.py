"""The size of a file, known before its program is quantized."""

from collections.abc import Sequence
from hashlib import blake2b

from kpuc.allocator.storage import Job
from kpuc.emitters.kmodel.sizes import HEADER_BYTES, after_kpu_body
from kpuc.toolchain.ir.layers import Constant
from kpuc.toolchain.pricing.work import Work, clamp_work, copy_work, kpu_table_sizes, step_work
from kpuc.toolchain.program.cpu_steps import Clamp, Dense, is_alias
from kpuc.toolchain.program.kpu_steps import KpuLayer
from kpuc.toolchain.program.program import Program


def most_file_bytes(program: Program, jobs: Sequence[Job]) -> int:
    """Every part is counted in full or more, so none is aligned to an earlier place than in the file."""
    inputs, outputs = len(program.inputs), len(program.outputs)
    works = [_work(program, job) for job in jobs]
    position = 32 + 8 * outputs if program.target.version == 3 else 40 + 32 * inputs + 16 * outputs
    position += _pool_bytes(program, jobs, works) + HEADER_BYTES * sum(work.layers for work in works)
    for job, work in zip(jobs, works, strict=True):
        if isinstance(job.step, KpuLayer):
            sizes = kpu_table_sizes(job.step.geometry, program.target)
            position = after_kpu_body(position, sizes, program.target.version)
        else:
            position += work.file_bytes - work.pooled_bytes - HEADER_BYTES * work.layers
    return position


def _work(program: Program, job: Job) -> Work:
    step, target = job.step, program.target
    if job.copied or is_alias(step):
        return copy_work(0, target, ranges=len(job.copied) or 1)
    if isinstance(step, Clamp):
        return clamp_work(step, target)
    return step_work(step, target, coded=step in program.coded)


def _pool_bytes(program: Program, jobs: Sequence[Job], works: Sequence[Work]) -> int:
    """Equal constants and weights are stored once."""
    sizes: dict[object, int] = {}
    for step in program.layers:
        if isinstance(step, Constant):
            sizes[blake2b(step.value.tobytes()).digest()] = step_work(
                step, program.target, coded=False
            ).pooled_bytes
    for job, work in zip(jobs, works, strict=True):
        weights = job.step.weights if isinstance(job.step, Dense) and not job.copied else None
        key = job if weights is None else (weights.shape, blake2b(weights.tobytes()).digest())
        sizes[key] = work.pooled_bytes
    return sum(sizes.values())
