"""A plan on the GPU: its buffers, and the one submission that runs it on a batch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kpuc.emitters.kmodel.ranges import Memory
from kpuc.simulator.metal.adapter import (
    BINDING_ALIGNMENT,
    MAX_BINDING_BYTES,
    MAX_GROUPS_PER_AXIS,
    USE_THE_CPU,
    Gpu,
)
from kpuc.simulator.metal.plan import Area, GpuWork, Place
from kpuc.simulator.metal.shaders import bindings, pack_parameters, pipeline
from kpuc.toolchain.chip import ceil_div
from kpuc.toolchain.errors import HostError

Rows = NDArray[np.uint8]
"""The bytes of an area, one row for each sample."""


def most_samples(plan: GpuWork) -> int:
    """How many samples fit in one binding, without making more results than would."""
    shared_bytes = plan.memories[Memory.CONSTANTS].padded_bytes
    working_bytes = sum(area.stride for area in plan.working_areas)
    result_bytes = [stage.results.stride for stage in plan.stages]
    least_bytes = shared_bytes + working_bytes + max(result_bytes)
    if least_bytes > MAX_BINDING_BYTES:
        raise HostError(
            f"One sample needs {least_bytes:,} bytes of working memory and constants; "
            f"a GPU buffer holds {MAX_BINDING_BYTES:,}.",
            f"Build the model for a smaller input. {USE_THE_CPU}",
        )
    return max(1, (MAX_BINDING_BYTES - shared_bytes) // max(working_bytes + sum(result_bytes), 1))


class Executable:
    def __init__(self, gpu: Gpu, plan: GpuWork, capacity: int) -> None:
        from wgpu import BufferUsage

        self.capacity = capacity
        self._device = gpu.device
        self._plan = plan
        self._bases: dict[Area, int] = {}
        end = 0
        for area in plan.working_areas:
            self._bases[area] = end
            end += area.padded_bytes * (1 if area.shared else capacity)
        # Each stage's results leave before the next stage's arrive, so they share a place.
        self._bases |= {stage.results: end for stage in plan.stages}
        sizes = [max(capacity * stage.results.stride, 4) for stage in plan.stages]

        usage = BufferUsage.STORAGE | BufferUsage.COPY_SRC | BufferUsage.COPY_DST
        self._memory = self._device.create_buffer(size=end + max(sizes), usage=usage)
        self._write(plan.memories[Memory.CONSTANTS], plan.constants + bytes(-len(plan.constants) % 4))
        usage = BufferUsage.MAP_READ | BufferUsage.COPY_DST
        self._read_backs = [self._device.create_buffer(size=size, usage=usage) for size in sizes]
        pages = self._bind_pages(gpu)
        self._stages = [
            [
                (pipeline(gpu, step.kernel, plan.fused), pages[step.page], _grid(step.groups))
                for step in stage.dispatches
            ]
            for stage in plan.stages
        ]

    def run(self, inputs: Rows) -> dict[Area, Rows]:
        """The results of each stage, from the contents of `plan.inputs`."""
        samples = len(inputs)
        self._write(self._plan.inputs, inputs)
        encoder = self._device.create_command_encoder()
        self._clear(encoder, self._plan.memories[Memory.MAIN], samples)
        self._clear(encoder, self._plan.memories[Memory.KPU], samples)
        areas = [stage.results for stage in self._plan.stages]
        parameters_at = 0
        for area, steps, read_back in zip(areas, self._stages, self._read_backs, strict=True):
            self._clear(encoder, area, samples)
            compute = encoder.begin_compute_pass()
            for kernel, resources, grid in steps:
                compute.set_pipeline(kernel)
                compute.set_bind_group(0, resources, [parameters_at])
                compute.dispatch_workgroups(*grid, samples)
                parameters_at += BINDING_ALIGNMENT
            compute.end()
            size_bytes = max(samples * area.stride, 4)
            encoder.copy_buffer_to_buffer(self._memory, self._bases[area], read_back, 0, size_bytes)
        self._device.queue.submit([encoder.finish()])
        return {
            area: _read(buffer, samples, area) for area, buffer in zip(areas, self._read_backs, strict=True)
        }

    def _bind_pages(self, gpu: Gpu) -> list[Any]:
        for words, place in self._plan.links:
            words[:] = self._resolve(place)
        blocks = b"".join(
            pack_parameters(
                step.kernel, {name: self._resolve(value) for name, value in step.parameters.items()}
            )
            for stage in self._plan.stages
            for step in stage.dispatches
        )
        parameters = {"buffer": self._read_only(blocks), "size": BINDING_ALIGNMENT}
        groups = []
        for page in self._plan.pages:
            tables = self._read_only(b"".join(table.data for table in page.tables))
            resources = [{"buffer": self._memory}, {"buffer": tables}, parameters]
            entries = [{"binding": index, "resource": resource} for index, resource in enumerate(resources)]
            groups.append(self._device.create_bind_group(layout=bindings(gpu), entries=entries))
        return groups

    def _read_only(self, data: bytes) -> Any:
        return self._device.create_buffer_with_data(
            data=data.ljust(BINDING_ALIGNMENT, b"\0"), usage="STORAGE"
        )

    def _write(self, area: Area, data: bytearray | Rows) -> None:
        if area.size_bytes:
            self._device.queue.write_buffer(self._memory, self._bases[area], data)

    def _clear(self, encoder: Any, area: Area, samples: int) -> None:
        if area.size_bytes:
            encoder.clear_buffer(self._memory, self._bases[area], samples * area.stride)

    def _resolve(self, value: Any) -> Any:
        if isinstance(value, Place):
            return self._bases[value.area] + value.offset, value.area.stride
        return value


def _read(buffer: Any, samples: int, area: Area) -> Rows:
    buffer.map_sync("READ")
    try:
        return np.frombuffer(buffer.read_mapped(), np.uint8, samples * area.stride).reshape(
            samples, area.stride
        )
    finally:
        buffer.unmap()


def _grid(workgroups: int) -> tuple[int, int]:
    rows = ceil_div(workgroups, MAX_GROUPS_PER_AXIS)
    return ceil_div(workgroups, rows), rows
