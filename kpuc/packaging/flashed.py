"""What generated code needs to know of a model in flash."""

from dataclasses import dataclass

from kpuc.emitters.flash import Placement
from kpuc.packaging.known_answer import KnownAnswer
from kpuc.reports.ports import Port


@dataclass(frozen=True, kw_only=True)
class FlashedModel:
    name: str
    """Safe as an identifier. The names of the ports are not."""
    placement: Placement
    version: int
    working_bytes: int
    input: Port
    outputs: tuple[Port, ...]
    test: KnownAnswer
    readable: tuple[int, ...]
    """The outputs that the firmware hands to a program intact."""
