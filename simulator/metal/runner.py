"""The `Backend` that runs a job on one GPU."""

from collections.abc import Sequence

import numpy as np

from kpuc.emitters.kmodel.model import layer_label
from kpuc.simulator.backend import Array, Job
from kpuc.simulator.checks import overflow_error
from kpuc.simulator.metal.adapter import Gpu, driver_failures
from kpuc.simulator.metal.executable import Executable, Rows, most_samples
from kpuc.simulator.metal.plan import Tensor
from kpuc.simulator.metal.recording import Recording

# Enough to fill a GPU with the smallest models, and far below the limit on workgroups.
_MOST_SAMPLES = 256


class GpuRunner:
    layer_seconds = None
    """The layers are one submission, so the host cannot time them apart."""

    def __init__(self, gpu: Gpu, job: Job) -> None:
        self._gpu = gpu
        self._job = job
        self._recording = Recording(job, half=job.half and gpu.has_half)
        self._executable: Executable | None = None
        self.batch_size = min(most_samples(self._recording.plan), _MOST_SAMPLES)

    @property
    def description(self) -> str:
        text = f"GPU kernels on {self._gpu.name}"
        if not self._job.half:
            return text
        if not self._gpu.has_half:
            return f"{text}, in 32-bit floats: the adapter has no 16-bit ones"
        steps = (step for stage in self._recording.plan.stages for step in stage.dispatches)
        if any(step.kernel.uses_half for step in steps):
            return f"{text}, with products in 16-bit floats"
        return f"{text}; --half changes nothing in this model"

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        recording = self._recording
        samples = len(inputs[0]) if inputs else 1
        rows = np.zeros((samples, recording.plan.inputs.stride), np.uint8)
        for tensor, values in zip(recording.inputs, inputs, strict=True):
            _view(rows, tensor)[...] = values
        with driver_failures(self._gpu):
            # Buffers are sized for the largest batch so far: most runs take one picture.
            if self._executable is None or self._executable.capacity < samples:
                self._executable = Executable(self._gpu, recording.plan, samples)
            results = self._executable.run(rows)
        for index, flag in recording.overflow_flags.items():
            if results[flag.area][:, flag.offset].any():
                raise overflow_error(layer_label(index, self._job.layers[index]))
        return [_view(results[tensor.place.area], tensor) for tensor in recording.probes]


def _view(rows: Rows, tensor: Tensor) -> Array:
    start, region = tensor.place.offset, tensor.region
    return rows[:, start : start + region.size_bytes].view(region.dtype).reshape(len(rows), *region.shape)
