"""Feeds users' samples to the simulator, and gives its outputs their names and shapes."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

import numpy as np

from kpuc.data.reader import Reader, Source
from kpuc.data.values import CodeGrid, Sample, stack_samples
from kpuc.emitters.sidecar import Sidecar
from kpuc.reports.ports import Port, input_ports, output_ports
from kpuc.simulator.simulate import BackendName, Simulator
from kpuc.simulator.trace import Trace, record_trace
from kpuc.toolchain.inputs import InputSpec, Preprocessing
from kpuc.toolchain.ir.arrays import Array

MOST_TRACED_SAMPLES = 16
_BATCH_BYTES = 2 << 20
# Enough to keep every core busy.
_LEAST_IN_BATCH = 64
_MOST_CLASSES = 2048
_UNSCALED: CodeGrid = np.ones(1), np.zeros(1)


@dataclass(frozen=True)
class Results:
    samples: list[str]
    outputs: list[Array]


class Runner:
    """Without a sidecar, arrays go in as they are."""

    def __init__(
        self,
        data: bytes,
        sidecar: Sidecar | None,
        *,
        backend: BackendName = "cpu",
        threads: int | None = None,
        half: bool = False,
    ) -> None:
        self.sidecar = sidecar
        self.simulator = Simulator(data, backend=backend, threads=threads, half=half)
        kmodel = self.simulator.model
        self.inputs, self.outputs = input_ports(kmodel, sidecar), output_ports(kmodel, sidecar)
        self._grids: list[CodeGrid | None]
        if sidecar:
            self.specs = tuple(note.spec for note in sidecar.inputs)
            self._grids = [(n.grid.scale, n.grid.zero) if n.grid else None for n in sidecar.inputs]
        else:
            self.specs = tuple(map(_bare_spec, self.inputs))
            self._grids = [_UNSCALED] * len(self.specs)

    @property
    def classes(self) -> int:
        """How many, if the first output is one score for each class. Otherwise 0."""
        shape = self.outputs[0].shape if self.outputs else ()
        count = math.prod(shape)
        return count if count > 1 and count in shape else 0

    @property
    def looks_like_classifier(self) -> bool:
        """An autoencoder also gives a vector, as does any model whose sidecar is missing."""
        return 0 < self.classes <= _MOST_CLASSES and all(
            port.elements != self.classes for port in self.inputs
        )

    def taking(self, specs: tuple[InputSpec, ...]) -> Self:
        """The same kmodel, given the meaning of its inputs."""
        runner = copy.copy(self)
        runner.specs, runner._grids = specs, [None] * len(specs)
        return runner

    def run(
        self, source: Source, warn: Callable[[str], None], on_file: Callable[[int, int], None]
    ) -> Results:
        names, rows = [], []
        for sample, outputs in self.stream(Reader(self.specs, warn, on_file).read(source)):
            names.append(sample.name)
            rows.append(outputs)
        return Results(names, list(stack_samples(rows)))

    def stream(self, samples: Iterable[Sample]) -> Iterator[tuple[Sample, list[Array]]]:
        """Each sample with its outputs. Only one batch is held at a time."""
        sample_bytes = sum(port.size_bytes for port in self.inputs)
        size = min(self.simulator.batch_size, max(_BATCH_BYTES // max(sample_bytes, 1), _LEAST_IN_BATCH))
        supply = iter(samples)
        while batch := list(islice(supply, size)):
            outputs = self.simulator.run(self._device_inputs(batch))
            for index, sample in enumerate(batch):
                yield sample, [y[index].reshape(p.shape) for y, p in zip(outputs, self.outputs, strict=True)]

    def trace(
        self, samples: Iterable[Sample], device_ms: Sequence[float] = (), until: int | str | None = None
    ) -> Trace:
        notes = self.sidecar.layers if self.sidecar else ()
        return record_trace(
            self.simulator,
            self._device_inputs(islice(samples, MOST_TRACED_SAMPLES)),
            notes=notes,
            device_ms=device_ms,
            until=until,
        )

    def _device_inputs(self, samples: Iterable[Sample]) -> tuple[Array, ...]:
        return stack_samples([self._device_arrays(sample) for sample in samples])

    def _device_arrays(self, sample: Sample) -> list[Array]:
        return [
            value.device_array(spec, grid).reshape(port.region.shape)
            for value, spec, grid, port in zip(
                sample.values, self.specs, self._grids, self.inputs, strict=True
            )
        ]

    def model_tensors(self, sample: Sample) -> list[Array]:
        """What the float model takes, with a first axis of one sample."""
        tensors = []
        for value, spec, grid in zip(sample.values, self.specs, self._grids, strict=True):
            board = value.board_floats(spec, grid)[None]
            tensors.append(spec.from_planar(board) if spec.coded else board)
        return tensors


def _bare_spec(port: Port) -> InputSpec:
    is_map = len(port.shape) >= 3 and math.prod(port.shape[:-3]) == 1
    shape = (1, *port.shape[-3:]) if is_map else (1, 1, 1, port.elements)
    spec = InputSpec(name=port.name, shape=shape, layout="nchw", coded=port.dtype == "uint8")
    if spec.coded:
        return replace(spec, preprocessing=Preprocessing(std=(1.0,)))
    return spec if is_map else replace(spec, shape=port.shape, layout="plain")
