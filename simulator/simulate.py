"""Running the bytes of a kmodel on this computer."""

import copy
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal, NamedTuple, Self, get_args

import numpy as np
from numpy.typing import ArrayLike

from kpuc.emitters.kmodel.file import read_kmodel
from kpuc.emitters.kmodel.regions import Region, access, input_regions, output_regions
from kpuc.simulator.backend import Array, Backend, Job, Probe, Variant
from kpuc.simulator.checks import require_inside, require_runnable
from kpuc.simulator.interpreter import Interpreter
from kpuc.simulator.rounding import EMULATED, Rounding
from kpuc.toolchain.errors import DataError, HostError, OptionError

BackendName = Literal["cpu", "reference", "metal"]


class Probed(NamedTuple):
    tensors: list[Array]
    layer_seconds: Sequence[float] | None
    """Host time over all samples, where the backend can measure it."""
    description: str


class Simulator:
    """A kmodel, decoded and checked once, to be run many times.

    Inputs are the device's own: one array for each, in its data type, with a first axis over samples.
    `threads` defaults to every core. With `noise_seed`, both memories start as noise and KPU layers
    destroy their output's slack, which must not change the outputs of a sound file.
    """

    def __init__(
        self,
        data: bytes,
        backend: BackendName = "cpu",
        *,
        threads: int | None = None,
        half: bool = False,
        variant: Variant = "device",
        rounding: Rounding = EMULATED,
        noise_seed: int | None = None,
    ) -> None:
        _require_options(backend, threads, half, variant)
        self.model = read_kmodel(data)
        require_runnable(self.model)
        self.inputs = input_regions(self.model)
        self.outputs = output_regions(self.model)
        self._backend_name = backend
        self._job = Job(
            model=self.model,
            inputs=self.inputs,
            probes=tuple(Probe(len(self.model.layers), region) for region in self.outputs),
            variant=variant,
            rounding=rounding,
            noise_seed=noise_seed,
            threads=threads or _usable_cores(),
            half=half,
        )

    def with_rounding(self, rounding: Rounding) -> Self:
        """The same file, on a chip that rounds so."""
        other = copy.copy(self)
        other._job = replace(self._job, rounding=rounding)
        vars(other).pop("_backend", None)
        return other

    @property
    def description(self) -> str:
        return self._backend.description

    @property
    def batch_size(self) -> int:
        """How many samples to pass to `run` at once for full speed. More only take more memory."""
        return self._backend.batch_size

    def run(self, inputs: Sequence[ArrayLike]) -> list[Array]:
        """Each output, flat, as samples × elements."""
        return self._run_on(self._backend, self._job.probes, inputs)

    def run_to(self, layer: int, inputs: Sequence[ArrayLike]) -> Array:
        """Run up to and including a layer, and read what it wrote. Negative indices count from the end."""
        index = self.layer_index(layer)
        return self.probe([Probe(index + 1, access(self.model.layers[index]).writes[0])], inputs).tensors[0]

    def layer_index(self, layer: int) -> int:
        count = len(self.model.layers)
        if not -count <= layer < count:
            raise OptionError(f"The kmodel has no layer {layer}.", f"Choose one from 0 to {count - 1}.")
        return layer % count

    def probe(self, probes: Sequence[Probe], inputs: Sequence[ArrayLike]) -> Probed:
        """Read any regions of the memories at any points of a run. Later layers do not run."""
        require_inside(self.model, probes)
        backend = self._open(replace(self._job, probes=tuple(probes)))
        tensors = self._run_on(backend, probes, inputs)
        return Probed(tensors, backend.layer_seconds, backend.description)

    @cached_property
    def _backend(self) -> Backend:
        return self._open(self._job)

    def _open(self, job: Job) -> Backend:
        if self._backend_name != "metal":
            return Interpreter(job, fast=self._backend_name == "cpu")
        from kpuc.simulator.metal.backend import open_backend  # It needs an optional package.

        return open_backend(job)

    def _run_on(self, backend: Backend, probes: Sequence[Probe], inputs: Sequence[ArrayLike]) -> list[Array]:
        arrays = _checked_inputs(self.inputs, inputs)
        samples, step = len(arrays[0]) if arrays else 1, backend.batch_size
        try:
            results = [np.empty((samples, *probe.region.shape), probe.region.dtype) for probe in probes]
            for first in range(0, samples, step):
                batch = backend.run([array[first : first + step] for array in arrays])
                for result, values in zip(results, batch, strict=True):
                    result[first : first + step] = values
        except MemoryError:
            raise HostError(
                f"Out of memory here, for a kmodel that uses {self.model.main_memory_bytes:,} bytes.",
                "Use fewer threads, or fewer samples at once.",
            ) from None
        return results


def _require_options(backend: str, threads: int | None, half: bool, variant: str) -> None:
    for what, value, known in (("backend", backend, BackendName), ("variant", variant, Variant)):
        if value not in get_args(known):
            raise OptionError(f"There is no {what} {value!r}.", f"Choose from {', '.join(get_args(known))}.")
    if threads is not None and threads < 1:
        raise OptionError(f"The simulator cannot run on {threads} threads.", "Give --threads 1 or more.")
    if half and backend != "metal":
        raise OptionError("Only the GPU runs in 16-bit floats.", "Add --backend metal, or leave out --half.")


def _usable_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def _checked_inputs(regions: Sequence[Region], inputs: Sequence[ArrayLike]) -> list[Array]:
    if isinstance(inputs, np.ndarray):
        inputs = [inputs]
    if len(inputs) != len(regions):
        raise DataError(
            f"The kmodel has {len(regions)} inputs, and was given {len(inputs)}.", "Give one array for each."
        )
    arrays = []
    for index, (region, array) in enumerate(zip(regions, map(np.asarray, inputs), strict=True)):
        wanted = f"{'×'.join(map(str, region.shape))} {region.dtype}"
        samples = array.size // region.count if region.count else len(array)
        if array.dtype != region.dtype and not array.dtype.kind == region.dtype.kind == "f":
            raise DataError(
                f"Input {index} is {array.dtype}; the kmodel takes {wanted}.", "Convert it first."
            )
        if array.size != samples * region.count:
            raise DataError(
                f"Input {index} has the shape {array.shape}; the kmodel takes {wanted}.",
                f"Give {region.count:,} values for each sample.",
            )
        arrays.append(array.astype(region.dtype, copy=False).reshape(samples, *region.shape))
    if len(counts := sorted({len(array) for array in arrays})) > 1:
        raise DataError(
            f"The inputs hold different numbers of samples: {counts}.", "Give the same number for each."
        )
    return arrays
