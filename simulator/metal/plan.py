"""A run as a list of dispatches and their tables. Addresses stay symbolic until the batch is known."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kpuc.emitters.kmodel.ranges import Memory
from kpuc.emitters.kmodel.regions import Region
from kpuc.simulator.metal.adapter import MAX_BINDING_BYTES, USE_THE_CPU
from kpuc.simulator.metal.shaders import GROUP_THREADS, Kernel
from kpuc.toolchain.chip import ceil_div, round_up
from kpuc.toolchain.errors import HostError

# Lavapipe silently stops a thread's loops after 65,535 iterations between them all. A thread may make
# four passes over its taps, one for each byte of a word.
TAPS_PER_PASS = 8192

# Only the trace of a large model has more results than this for one sample.
_STAGE_BYTES = MAX_BINDING_BYTES // 8

Words = NDArray[np.uint32]


@dataclass(eq=False)
class Area:
    """A part of the GPU's memory buffer. Each sample has its own copy, unless it is shared."""

    size_bytes: int = 0
    shared: bool = False

    @property
    def padded_bytes(self) -> int:
        return round_up(self.size_bytes, 4)

    @property
    def stride(self) -> int:
        return 0 if self.shared else self.padded_bytes

    def cover(self, start: int, size_bytes: int) -> "Place":
        self.size_bytes = max(self.size_bytes, start + size_bytes)
        return Place(self, start)

    def append(self, size_bytes: int) -> "Place":
        return self.cover(self.padded_bytes, size_bytes)


@dataclass(frozen=True)
class Place:
    area: Area
    offset: int


@dataclass(frozen=True)
class Tensor:
    """A region, and where it lies on the GPU."""

    place: Place
    region: Region

    @property
    def shape(self) -> tuple[int, ...]:
        """With leading 1s up to four axes."""
        return (1,) * (4 - len(self.region.shape)) + self.region.shape

    @property
    def count(self) -> int:
        return self.region.count

    @property
    def element_bytes(self) -> int:
        return self.region.dtype.itemsize


@dataclass(frozen=True)
class Dispatch:
    kernel: Kernel
    groups: int
    page: int
    parameters: dict[str, Any]


@dataclass
class Page:
    """As many tables as one binding takes."""

    tables: list[Words] = field(default_factory=list)
    words: int = 0


@dataclass
class Stage:
    """Dispatches, and what is read back after them."""

    dispatches: list[Dispatch] = field(default_factory=list)
    results: Area = field(default_factory=Area)


class GpuWork:
    def __init__(self, constants: bytes, spans: dict[Memory, range], *, fused: bool) -> None:
        """`spans` are the bytes of the two memories that the run touches. Only those are allocated."""
        self.fused = fused
        """Whether the simulated multiply-adds round once."""
        self.constants = bytearray(constants)
        self._starts = {Memory.CONSTANTS: 0} | {memory: span.start for memory, span in spans.items()}
        self.memories = {Memory.CONSTANTS: Area(len(constants), shared=True)}
        self.memories |= {memory: Area(len(span)) for memory, span in spans.items()}
        self.scratch = Area()
        """Intermediate values, which last for one layer."""
        self.spare = Area()
        """Copies of the sources that a layer overwrites."""
        self.inputs = Area()
        self.pages = [Page()]
        self.stages = [Stage()]
        self.links: list[tuple[Words, Place]] = []
        """Pairs of words in tables that are to hold a place."""

    @property
    def working_areas(self) -> list[Area]:
        return [*self.memories.values(), self.scratch, self.spare, self.inputs]

    def tensor(self, region: Region) -> Tensor:
        return Tensor(Place(self.memories[region.memory], region.start - self._starts[region.memory]), region)

    def temporary(self, like: Region, start: int = 0) -> Tensor:
        return Tensor(self.scratch.cover(start, like.size_bytes), like)

    def result(self, size_bytes: int) -> Place:
        """Room for something that the next dispatches write, and the host reads."""
        held_bytes = self.stages[-1].results.size_bytes
        if held_bytes and held_bytes + size_bytes > _STAGE_BYTES:
            self.stages.append(Stage())
        return self.stages[-1].results.append(size_bytes)

    def constant(self, data: bytes) -> Place:
        place = self.memories[Memory.CONSTANTS].append(len(data))
        self.constants += bytes(place.offset - len(self.constants)) + data
        return place

    def tables(self, *arrays: NDArray[Any]) -> list[int]:
        """Stores tables for the dispatches that come next, and gives each one's first word."""
        tables = [_as_words(array) for array in arrays]
        size_bytes = sum(table.nbytes for table in tables)
        if size_bytes > MAX_BINDING_BYTES:
            raise HostError(
                f"One layer has {size_bytes:,} bytes of weights; a GPU buffer holds {MAX_BINDING_BYTES:,}.",
                USE_THE_CPU,
            )
        if 4 * self.pages[-1].words + size_bytes > MAX_BINDING_BYTES:
            self.pages.append(Page())
        page = self.pages[-1]
        starts = []
        for table in tables:
            starts.append(page.words)
            page.tables.append(table)
            page.words += table.size
        return starts

    def dispatch(self, kernel: Kernel, workgroups: int, /, **parameters: Any) -> None:
        if workgroups:
            self.stages[-1].dispatches.append(Dispatch(kernel, workgroups, len(self.pages) - 1, parameters))

    def fill(self, kernel: Kernel, out: Tensor, /, **parameters: Any) -> None:
        """Runs a kernel of wgsl/elements over `out`: over every byte of its lines, if it is in lines."""
        size_bytes = out.region.size_bytes
        words = ceil_div(out.place.offset % 4 + size_bytes, 4) if size_bytes else 0
        self.dispatch(
            kernel,
            ceil_div(words, GROUP_THREADS),
            destination=out.place,
            count=size_bytes // out.element_bytes,
            element_bytes=out.element_bytes,
            **parameters,
        )


def passes(taps: int) -> list[dict[str, int]]:
    """The parameters that split a long sum between dispatches. An empty sum still takes one."""
    return [
        {"first_tap": first, "stop_tap": min(first + TAPS_PER_PASS, taps)}
        for first in range(0, max(taps, 1), TAPS_PER_PASS)
    ]


def _as_words(array: NDArray[Any]) -> Words:
    """A view where it can be, so that a link into the array is a link into the table."""
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    if data.size % 4:
        data = np.concatenate([data, np.zeros(-data.size % 4, np.uint8)])
    return data.view(np.uint32)
