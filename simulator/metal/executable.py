"""A plan on the GPU: its buffers, and the one submission that runs it on a batch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kpuc.emitters.kmodel.ranges import Memory
from kpuc.simulator.metal.adapter import (
    MAX_BINDING_BYTES,
    MAX_GROUPS_PER_AXIS,
    BINDING_ALIGNMENT,
    USE_THE_CPU,
    Gpu,
)
from kpuc.simulator.metal.plan import Area, Place, Plan
from kpuc.simulator.metal.shaders import bindings, pack_parameters, pipeline
from kpuc.toolchain.chip import ceil_div, round_up
from kpuc.toolchain.errors import HostError


def most_samples(plan: Plan) -> int:
    """How many samples fit in one binding."""
    shared_bytes = round_up(len(plan.constants), 4)
    sample_bytes = sum(area.stride for area in plan.areas)
    if shared_bytes + sample_bytes > MAX_BINDING_BYTES:
        raise HostError(
            f"One sample needs {shared_bytes + sample_bytes:,} bytes of working memory and constants; "
            f"a GPU buffer holds {MAX_BINDING_BYTES:,}.",
            f"Build the model for a smaller input. {USE_THE_CPU}",
        )
    return min((MAX_BINDING_BYTES - shared_bytes) // max(sample_bytes, 1), MAX_GROUPS_PER_AXIS)


class Executable:
    def __init__(self, gpu: Gpu, plan: Plan, capacity: int) -> None:
        from wgpu import BufferUsage

        self.capacity = capacity
        self._device = device = gpu.device
        self._plan = plan
        self._bases: dict[Area, int] = {}
        size_bytes = 0
        for area in plan.areas:
            self._bases[area] = size_bytes
            size_bytes += round_up(area.size_bytes, 4) * (1 if area.shared else capacity)
        for words, place in plan.links:
            words[:] = self._resolve(place)

        copies = BufferUsage.COPY_SRC | BufferUsage.COPY_DST
        self._memory = device.create_buffer(size=max(size_bytes, 4), usage=BufferUsage.STORAGE | copies)
        self._write(plan.memories[Memory.CONSTANTS], plan.constants + bytes(-len(plan.constants) % 4))
        self._read_back = device.create_buffer(
            size=plan.results.stride * capacity, usage=BufferUsage.MAP_READ | BufferUsage.COPY_DST
        )
        blocks = b"".join(
            pack_parameters(
                step.kernel, {name: self._resolve(value) for name, value in step.parameters.items()}
            )
            for step in plan.dispatches
        )
        parameters = device.create_buffer_with_data(
            data=blocks or bytes(BINDING_ALIGNMENT), usage=BufferUsage.STORAGE
        )
        pages = []
        for page in plan.pages:
            words = np.concatenate(page.tables) if page.words else np.zeros(1, np.uint32)
            tables = device.create_buffer_with_data(data=words, usage=BufferUsage.STORAGE)
            resources = [
                {"buffer": self._memory},
                {"buffer": tables},
                {"buffer": parameters, "size": BINDING_ALIGNMENT},
            ]
            entries = [{"binding": index, "resource": resource} for index, resource in enumerate(resources)]
            pages.append(device.create_bind_group(layout=bindings(gpu), entries=entries))
        self._steps = [
            (pipeline(gpu, step.kernel), pages[step.page], _grid(step.groups)) for step in plan.dispatches
        ]

    def run(self, inputs: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Each sample's `plan.results`, from its `plan.inputs`."""
        samples, results = len(inputs), self._plan.results
        self._write(self._plan.inputs, inputs)
        encoder = self._device.create_command_encoder()
        size_bytes = samples * results.stride
        encoder.clear_buffer(self._memory, self._bases[results], size_bytes)
        compute = encoder.begin_compute_pass()
        for index, (kernel, resources, grid) in enumerate(self._steps):
            compute.set_pipeline(kernel)
            compute.set_bind_group(0, resources, [index * BINDING_ALIGNMENT])
            compute.dispatch_workgroups(*grid, samples)
        compute.end()
        encoder.copy_buffer_to_buffer(self._memory, self._bases[results], self._read_back, 0, size_bytes)
        self._device.queue.submit([encoder.finish()])
        self._read_back.map_sync("READ", 0, size_bytes)
        try:
            return np.frombuffer(self._read_back.read_mapped(), np.uint8).reshape(samples, results.stride)
        finally:
            self._read_back.unmap()

    def _write(self, area: Area, data: bytearray | NDArray[np.uint8]) -> None:
        if area.size_bytes:
            self._device.queue.write_buffer(self._memory, self._bases[area], data)

    def _resolve(self, value: Any) -> Any:
        if isinstance(value, Place):
            return self._bases[value.area] + value.offset, value.area.stride
        return value


def _grid(workgroups: int) -> tuple[int, int]:
    rows = ceil_div(workgroups, MAX_GROUPS_PER_AXIS)
    return ceil_div(workgroups, rows), rows
