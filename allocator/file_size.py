"""The size of a file, known before its program is quantized."""

from collections.abc import Sequence
from hashlib import blake2b

from kpuc.allocator.storage import Job
from kpuc.emitters.kmodel.descriptor import DESCRIPTOR_BYTES
from kpuc.emitters.kmodel.kpu import TABLE_ALIGNMENT, table_sizes
from kpuc.toolchain.chip import round_up
from kpuc.toolchain.cpu.costs import BINARY_BODY_BYTES, HEADER_BYTES, Work, copy_work, step_work
from kpuc.toolchain.ir.layers import Constant
from kpuc.toolchain.program.cpu_steps import Clamp, Dense, is_alias
from kpuc.toolchain.program.kpu_steps import KpuLayer, Upload
from kpuc.toolchain.program.program import Program

# By format.
_UPLOAD_BODY_BYTES = {3: 24, 4: 48}
_TABLE_ORDER = {3: ("weights", "batch_norm", "activation"), 4: ("batch_norm", "activation", "weights")}
_BEFORE_DESCRIPTOR_BYTES = 24


def most_file_bytes(program: Program, jobs: Sequence[Job]) -> int:
    """Every part is counted in full or more, so none is aligned to an earlier place than in the file."""
    inputs, outputs = len(program.inputs), len(program.outputs)
    works = [_work(program, job) for job in jobs]
    position = 32 + 8 * outputs if program.target.version == 3 else 40 + 32 * inputs + 16 * outputs
    position += _pool_bytes(program, jobs, works) + HEADER_BYTES * sum(work.layers for work in works)
    for job, work in zip(jobs, works, strict=True):
        if isinstance(job.step, KpuLayer):
            position = _after_kpu_layer(program, job.step, position)
        else:
            position += work.file_bytes - work.pooled_bytes - HEADER_BYTES * work.layers
    return position


def _work(program: Program, job: Job) -> Work:
    step, version = job.step, program.target.version
    if job.copied or is_alias(step):
        return copy_work(0, version, ranges=len(job.copied) or 1, loops=0)
    if isinstance(step, KpuLayer):
        return Work()
    if isinstance(step, Upload | Clamp):
        body = _UPLOAD_BODY_BYTES[version] if isinstance(step, Upload) else BINARY_BODY_BYTES
        return Work(file_bytes=HEADER_BYTES + body)
    return step_work(step, program.target, coded=step in program.coded)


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


def _after_kpu_layer(program: Program, step: KpuLayer, position: int) -> int:
    weights_shape = step.shape[0], 1 if step.depthwise else step.x.shape[0], step.kernel, step.kernel
    sizes = table_sizes(weights_shape, program.target.weight_bytes)
    position += _BEFORE_DESCRIPTOR_BYTES + DESCRIPTOR_BYTES
    for table in _TABLE_ORDER[program.target.version]:
        position = round_up(position, getattr(TABLE_ALIGNMENT, table)) + getattr(sizes, table)
    return round_up(position, HEADER_BYTES)
