"""The way in to the metal backend."""

from kpuc.simulator.backend import Backend, Job
from kpuc.simulator.metal.adapter import open_gpu
from kpuc.simulator.metal.runner import GpuRunner
from kpuc.simulator.metal.self_check import require_sound


def open_backend(job: Job) -> Backend:
    gpu = open_gpu()
    runner = GpuRunner(gpu, job)
    require_sound(gpu, half=job.half and gpu.has_half)
    return runner
