"""What the allocator is given, and what it answers. Sizes and addresses are in each memory's own unit."""

from dataclasses import dataclass
from typing import NamedTuple


class Memory(NamedTuple):
    name: str
    granule: int = 1
    """Tensors that are not tied together never share one of these."""
    capacity: int | None = None
    """Where there is one, only fitting matters much. Elsewhere every unit saved counts."""


class Tensor(NamedTuple):
    """One step writes all of it. One of size 0 that nothing writes can serve as an anchor."""

    memory: int
    size: int
    alignment: int = 1
    """It divides the memory's granule."""


class Span(NamedTuple):
    """Counted from the start of a tensor."""

    tensor: int
    start: int
    stop: int


class Tie(NamedTuple):
    """`tensor` starts `offset` after `anchor`. Each keeps its own lifetime."""

    tensor: int
    anchor: int
    offset: int


@dataclass(frozen=True, kw_only=True)
class Step:
    name: str
    writes: tuple[int, ...] = ()
    reads: tuple[Span, ...] = ()
    """What the result depends on."""
    touches: tuple[Span, ...] = ()
    """Also read, to no effect: it may hold anything, but must exist and lie outside what is written."""
    spills: tuple[Span, ...] = ()
    """Also overwritten, with junk."""
    in_place: bool = False
    """Whether its one result may lie exactly on something that it reads."""


@dataclass(frozen=True, kw_only=True)
class Problem:
    memories: tuple[Memory, ...]
    tensors: tuple[Tensor, ...]
    ties: tuple[Tie, ...] = ()
    steps: tuple[Step, ...]
    """In an order that works. The last, which reads the outputs, stays last."""
    leading: int = 1
    """How many steps stay at the front, beginning with the one that writes the inputs."""


class Usage(NamedTuple):
    size: int
    """From 0 to the end of the highest thing used."""
    bound: int
    """The most that is live at once, in whole granules. No placement for this order can use less."""


@dataclass(frozen=True)
class Plan:
    order: tuple[int, ...]
    addresses: tuple[int, ...]
    usage: tuple[Usage, ...]
