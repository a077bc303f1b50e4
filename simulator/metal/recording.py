"""Turns a job into a plan: take the inputs in, run the layers, and copy each probe out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kpuc.emitters.kmodel import v3, v4
from kpuc.emitters.kmodel.model import KpuConv, Layer, layer_label
from kpuc.emitters.kmodel.regions import Region, access
from kpuc.simulator.backend import Job
from kpuc.simulator.metal.layers import kpu, moves
from kpuc.simulator.metal.layers.products import Arithmetic
from kpuc.simulator.metal.layers.v3 import record_v3
from kpuc.simulator.metal.layers.v4 import record_v4
from kpuc.simulator.metal.plan import GpuWork, Place, Tensor
from kpuc.toolchain.errors import OptionError

_BYTE, _WORD = np.dtype(np.uint8), np.dtype(np.uint32)


class Recording:
    """`inputs` lie in `plan.inputs`; `probes` and `overflow_flags` in the results of the plan's stages."""

    def __init__(self, job: Job, *, half: bool) -> None:
        self.plan = GpuWork(job.model.constants, job.spans, fused=job.variant == "device")
        self.overflow_flags: dict[int, Place] = {}
        """For each KPU layer, a word that is set if its values overflow."""
        self._seed, self._rounding = job.noise_seed, job.rounding

        for memory, span in job.spans.items():
            self._scramble(Region(memory, span.start, _WORD, (len(span) // _WORD.itemsize,)))
        self.inputs = [self._take_in(region) for region in job.inputs]
        due = job.probes_after
        copies = {number: self._copy_out(job.probes[number].region) for number in due[0]}
        # Layers that are not run count too, so that a partial run gives the values of a whole one.
        last_quantize = _last_quantize(job.model.layers)
        ordinary = Arithmetic.HALF if half else Arithmetic.SINGLE
        for index, layer in enumerate(job.layers):
            self._record(index, layer, Arithmetic.EXACT if index < last_quantize else ordinary)
            copies |= {number: self._copy_out(job.probes[number].region) for number in due[index + 1]}
        self.probes = [copies[number] for number in range(len(job.probes))]

    def _take_in(self, region: Region) -> Tensor:
        dense = replace(region, in_lines=False)
        staged = Tensor(self.plan.inputs.append(dense.size_bytes), dense)
        (kpu.upload if region.in_lines else moves.copy)(self.plan, staged, self.plan.tensor(region))
        return staged

    def _copy_out(self, region: Region) -> Tensor:
        dense = replace(region, in_lines=False)
        copy = Tensor(self.plan.result(dense.size_bytes), dense)
        (kpu.download if region.in_lines else moves.copy)(self.plan, self.plan.tensor(region), copy)
        return copy

    def _record(self, index: int, layer: Layer, arithmetic: Arithmetic) -> None:
        if isinstance(layer, v4.ChannelsLast):
            raise OptionError(
                f"The metal backend has no kernel for {layer_label(index, layer)}: it is one of the five "
                "NHWC opcodes, which no K210 compiler writes.",
                "Run this file with --backend cpu.",
            )
        used = access(layer)
        out = self.plan.tensor(used.writes[0])
        if not out.count:
            return
        reads = self._apart_from(out.region, used.reads)
        if isinstance(layer, KpuConv):
            self.overflow_flags[index] = self.plan.result(_WORD.itemsize)
            kpu.convolve(self.plan, layer.kpu, reads[0], out, self.overflow_flags[index], self._rounding)
            self._scramble(out.region)
            for download in used.writes[1:]:
                (source,) = self._apart_from(download, [out.region])
                kpu.download(self.plan, source, self.plan.tensor(download))
        elif isinstance(layer, v3.Body):
            record_v3(self.plan, layer, reads, out, arithmetic)
        else:
            record_v4(self.plan, layer, reads, out, arithmetic)
        for region in used.writes:
            self._scramble(Region(region.memory, region.stop, _BYTE, (region.overrun_bytes,)))

    def _apart_from(self, out: Region, sources: Sequence[Region]) -> list[Tensor]:
        """Threads run in any order, so a source that `out` overlaps is read from a copy."""
        tensors = []
        spare_bytes = 0
        for region in sources:
            tensor = self.plan.tensor(region)
            if region.overlaps(out):
                copy = Tensor(self.plan.spare.cover(spare_bytes, region.size_bytes), region)
                moves.copy(self.plan, tensor, copy)
                spare_bytes += region.size_bytes + -region.size_bytes % _WORD.itemsize
                tensor = copy
            tensors.append(tensor)
        return tensors

    def _scramble(self, region: Region) -> None:
        if self._seed is not None:
            self._seed += 1
            kpu.scramble(self.plan, self.plan.tensor(region), self._seed)


def _last_quantize(layers: Sequence[Layer]) -> int:
    return max(
        (i for i, layer in enumerate(layers) if isinstance(layer, v3.Quantize | v4.Quantize)), default=0
    )
