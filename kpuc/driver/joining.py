"""Makes a model's outputs one, for a firmware that gives only the first."""

from collections.abc import Sequence
from dataclasses import replace

from kpuc.toolchain.camera import has_picture_shape
from kpuc.toolchain.firmwares import Firmware
from kpuc.toolchain.inputs import InputSpec
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.moves import Concat, reshape
from kpuc.validation.script_memory import most_listed_values


def needs_joining(graph: Graph, specs: Sequence[InputSpec], firmware: Firmware) -> bool:
    """Not where the whole would be too long to return: then the first output alone is more use."""
    if firmware.reads_every_output or len(graph.outputs) < 2:
        return False
    beside_picture = any(spec.coded and has_picture_shape(spec.board_shape) for spec in specs)
    values = sum(x.size for x in graph.outputs)
    return not firmware.lists_outputs or 0 < values <= most_listed_values(beside_picture=beside_picture)


def with_joined_outputs(graph: Graph) -> Graph:
    """Flat and in order, so that the first is where a program for the unjoined model expects it."""
    parts = tuple(reshape(x, (1, x.size)) for x in graph.outputs if x.size)
    whole = Concat(parts=parts, axis=1, origin=("joined outputs",))
    return replace(graph, outputs=(whole,), output_names=("joined outputs",))
