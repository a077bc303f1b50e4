"""The way in to the metal backend."""

from functools import cache

from kpuc.simulator.backend import Backend, Job
from kpuc.simulator.metal.adapter import Gpu, open_gpu
from kpuc.simulator.metal.runner import GpuRunner
from kpuc.simulator.metal.self_check import require_sound
from kpuc.toolchain.errors import HostError


def open_backend(job: Job) -> Backend:
    return GpuRunner(checked_gpu(half=job.half), job)


@cache
def checked_gpu(*, half: bool) -> Gpu:
    gpu = open_gpu(allow_int64=True)
    try:
        require_sound(gpu, half=half)
    except HostError:
        if not gpu.has_int64:
            raise
        # 64-bit integers are the least used part of a shader compiler, and we can do without them.
        gpu = open_gpu(allow_int64=False)
        require_sound(gpu, half=half)
    return gpu
