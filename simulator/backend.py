"""What `Simulator` asks of a set of kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from numpy.typing import NDArray

from kpuc.emitters.kmodel.model import Kmodel, Layer
from kpuc.emitters.kmodel.regions import Region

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
    noise_seed: int | None = None
    """If set, both memories start as noise and KPU layers destroy their output's slack. Else all is 0."""
    threads: int = 1
    half: bool = False

    @property
    def layers(self) -> Sequence[Layer]:
        """Those that have to run."""
        return self.model.layers[: max((probe.layers_run for probe in self.probes), default=0)]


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
