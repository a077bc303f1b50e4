"""Runs a kmodel's layers in file order on this computer's CPU, with the reference or the fast kernels."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from kpuc.emitters.kmodel import v3
from kpuc.emitters.kmodel.model import KpuConv, Layer, layer_label
from kpuc.emitters.kmodel.ranges import Memory
from kpuc.emitters.kmodel.regions import Access, Region, access
from kpuc.simulator.backend import Array, Job
from kpuc.simulator.checks import overflow_error
from kpuc.simulator.kernels import v3_cpu, v4_cpu
from kpuc.simulator.kernels.arithmetic import Arithmetic
from kpuc.simulator.kernels.fast_kpu import fast_kernel, reference_kernel
from kpuc.simulator.kernels.scratch import Scratch
from kpuc.simulator.machine import Machine
from kpuc.toolchain.chip import ceil_div, round_up

# A thread takes as many samples at once as keep its largest tensor and its memories within these.
_BATCH_ELEMENTS = 1 << 21
_BATCH_MEMORY_BYTES = 1 << 25
_MOST_SAMPLES = 64
# Several batches for each thread in one call, so that none waits long for the last.
_BATCHES_PER_THREAD = 4
# A concat of more parts than this is a gather, and runs as one.
_MANY_PARTS = 32


@dataclass(frozen=True)
class _Worker:
    machine: Machine
    scratch: Scratch
    seconds: list[float]


class Interpreter:
    """A `Backend`. Threads share the prepared kernels, and each runs whole samples on its own machine."""

    def __init__(self, job: Job, *, fast: bool) -> None:
        self._job = job
        self._steps = [(layer, access(layer)) for layer in job.layers]
        prepare = fast_kernel if fast else reference_kernel
        self._kpu_kernels = {
            index: prepare(layer.kpu, job.rounding)
            for index, layer in enumerate(job.layers)
            if isinstance(layer, KpuConv)
        }
        self._gathers = {
            index: _gathered_addresses(used.reads)
            for index, (_, used) in enumerate(self._steps)
            if len(used.reads) > _MANY_PARTS and all(map(_is_one_run, used.reads))
        }
        # A last bit of a float can change a code, so only models without codes may add in BLAS's order.
        has_codes = any(access(layer).writes[0].dtype == np.uint8 for layer in job.model.layers)
        self._arithmetic = Arithmetic(on_device=job.variant == "device", in_order=has_codes or not fast)

        largest = max(
            (region.count for region in job.regions if region.memory != Memory.CONSTANTS), default=0
        )
        memory_bytes = sum(map(len, job.spans.values()))
        fitting = min(_BATCH_ELEMENTS // max(largest, 1), _BATCH_MEMORY_BYTES // max(memory_bytes, 1))
        self._samples_per_thread = max(1, min(fitting if fast else fitting // 8, _MOST_SAMPLES))
        self._workers: list[_Worker] = []
        self._idle: SimpleQueue[_Worker] = SimpleQueue()

        threads = "1 thread" if job.threads == 1 else f"{job.threads} threads"
        self.description = f"{'fast' if fast else 'reference'} kernels on the CPU, {threads}"
        self.batch_size = self._samples_per_thread * (
            job.threads * _BATCHES_PER_THREAD if job.threads > 1 else 1
        )

    @property
    def layer_seconds(self) -> list[float]:
        return [sum(worker.seconds[index] for worker in self._workers) for index in range(len(self._steps))]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        samples, threads = len(inputs[0]) if inputs else 1, self._job.threads
        results = [np.empty((samples, *probe.region.shape), probe.region.dtype) for probe in self._job.probes]
        step = ceil_div(samples, round_up(ceil_div(samples, self._samples_per_thread), threads))
        batches = [slice(first, min(first + step, samples)) for first in range(0, samples, step)]
        threads_in_use = min(threads, len(batches))
        with _blas().limit(limits=threads // threads_in_use, user_api="blas"):
            if threads_in_use == 1:
                for batch in batches:
                    self._run_batch(inputs, results, batch)
            else:
                with ThreadPoolExecutor(threads_in_use) as pool:
                    list(pool.map(lambda batch: self._run_batch(inputs, results, batch), batches))
        return results

    def _idle_worker(self) -> _Worker:
        try:
            return self._idle.get_nowait()
        except Empty:
            job = self._job
            machine = Machine(job.spans, job.model.constants, self._samples_per_thread, job.noise_seed)
            self._workers.append(worker := _Worker(machine, Scratch(), [0.0] * len(self._steps)))
            return worker

    def _run_batch(self, inputs: Sequence[Array], results: Sequence[Array], batch: slice) -> None:
        worker = self._idle_worker()
        machine = worker.machine

        def hand_back(layers_run: int) -> None:
            for index in self._job.probes_after[layers_run]:
                results[index][batch] = machine.read(self._job.probes[index].region)

        try:
            machine.reset(batch.stop - batch.start)
            for region, values in zip(self._job.inputs, inputs, strict=True):
                machine.write(region, values[batch])
            hand_back(0)
            # NaN and infinity are values like any other on the board.
            with np.errstate(all="ignore"):
                for index, (layer, used) in enumerate(self._steps):
                    started = time.perf_counter()
                    if isinstance(layer, KpuConv):
                        self._run_kpu_layer(index, used, worker)
                    elif index in self._gathers:
                        gathered = machine.gather(Memory.MAIN, self._gathers[index])
                        machine.write(used.writes[0], gathered.view(used.writes[0].dtype))
                    elif used.writes[0].count:
                        self._run_cpu_layer(layer, used, machine)
                    worker.seconds[index] += time.perf_counter() - started
                    hand_back(index + 1)
        finally:
            self._idle.put(worker)

    def _run_kpu_layer(self, index: int, used: Access, worker: _Worker) -> None:
        if not used.reads[0].count:
            return
        images = worker.machine.read(used.reads[0]).reshape(-1, *used.reads[0].shape[-3:])
        try:
            codes = self._kpu_kernels[index](images, worker.scratch)
        except OverflowError:
            raise overflow_error(layer_label(index, self._steps[index][0])) from None
        for region in used.writes:
            worker.machine.spoil(region)
            worker.machine.write(region, codes)

    def _run_cpu_layer(self, layer: Layer, used: Access, machine: Machine) -> None:
        inputs, out = [machine.read(region) for region in used.reads], used.writes[0]
        if isinstance(layer, v3.Body):
            result = v3_cpu.compute(layer, inputs, self._arithmetic)
        else:
            result = v4_cpu.compute(layer, inputs, out.shape, self._arithmetic)
        if isinstance(layer, v3.KpuAddPadding):
            # The other fifteen pixels keep what they held.
            pixels, result = result, machine.read(out).copy()
            result[:, :, 0, 0] = pixels
        elif out.overrun_bytes:
            machine.spoil(out)
        machine.write(out, result)


def _is_one_run(part: Region) -> bool:
    return part.memory == Memory.MAIN and part.count == part.shape[-1]


def _gathered_addresses(parts: Sequence[Region]) -> Array:
    starts, sizes = np.array([(part.start, part.size_bytes) for part in parts]).T
    shifts: Array = np.repeat(starts + sizes - sizes.cumsum(), sizes)
    return shifts + np.arange(len(shifts))


@cache
def _blas() -> Any:
    return ThreadpoolController()
