"""What `Simulator` asks of a set of kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Protocol

from numpy.typing import NDArray

from kpuc.emitters.kmodel.model import Kmodel, Layer
from kpuc.emitters.kmodel.ranges import Memory
from kpuc.emitters.kmodel.regions import Region, access
from kpuc.simulator.rounding import EMULATED, Rounding
from kpuc.toolchain.chip import LINE_BYTES, round_up

Array = NDArray[Any]
Variant = Literal["device", "pc"]
"""The board fuses multiply-adds and rounds v4's quantize to even. The vendor's PC build does neither."""


@dataclass(frozen=True)
class Probe:
    """A tensor to hand back, as it is once `layers_run` layers have run."""

    layers_run: int
    region: Region


@dataclass(frozen=True, kw_only=True)
class Job:
    """A model that has passed `checks.require_runnable`, so a backend need check no address or range."""

    model: Kmodel
    inputs: tuple[Region, ...]
    probes: tuple[Probe, ...]
    """The model's outputs, or the tensors of a trace."""
    variant: Variant = "device"
    rounding: Rounding = EMULATED
    noise_seed: int | None = None
    """If set, both memories start as noise and KPU layers destroy their output's slack. Else all is 0."""
    threads: int = 1
    half: bool = False

    @property
    def layers(self) -> Sequence[Layer]:
        """Those that have to run."""
        return self.model.layers[: max((probe.layers_run for probe in self.probes), default=0)]

    @cached_property
    def regions(self) -> tuple[Region, ...]:
        """All that the run reads or writes."""
        of_layers = (region for used in map(access, self.layers) for region in (*used.reads, *used.writes))
        return *of_layers, *self.inputs, *(probe.region for probe in self.probes)

    @cached_property
    def spans(self) -> dict[Memory, range]:
        """The bytes in use of each writable memory, out to whole lines so that floats stay aligned."""
        spans = {}
        for memory in (Memory.MAIN, Memory.KPU):
            inside = [region for region in self.regions if region.memory == memory]
            start = min((region.start for region in inside), default=0) // LINE_BYTES * LINE_BYTES
            stop = max((region.touched_stop for region in inside), default=0)
            spans[memory] = range(start, round_up(stop, LINE_BYTES))
        return spans

    @cached_property
    def probes_after(self) -> dict[int, list[int]]:
        """The indices of the probes, by how many layers have run."""
        due: dict[int, list[int]] = {count: [] for count in range(len(self.layers) + 1)}
        for index, probe in enumerate(self.probes):
            due[probe.layers_run].append(index)
        return due


class Backend(Protocol):
    @property
    def description(self) -> str:
        """For people: the kernels, and what they run on."""

    @property
    def batch_size(self) -> int:
        """The most samples that one call of `run` takes."""

    @property
    def layer_seconds(self) -> Sequence[float] | None:
        """The host time that each layer has taken so far, or None where it cannot be measured."""

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """One dense array per input and per probe, each samples × `region.shape` of `region.dtype`."""
