"""A whole kmodel, as read from a file or as about to be written."""

from typing import ClassVar, Literal

from kpuc.emitters.kmodel import v3, v4
from kpuc.emitters.kmodel.fields import record
from kpuc.emitters.kmodel.ranges import Memory, Range
from kpuc.toolchain.chip import KPU_LINES, KPU_RAM_BYTES

Layer = v3.Layer | v4.Layer
KpuConv = v3.KpuConv | v4.KpuConv2D
"""The layers that the KPU runs. Both have `kpu` and `downloads`."""

EIGHT_BIT_WEIGHTS = 1
"""The bit of v3's header flags."""

REBUILD = "Build the model again with `kpuc build`."


@record
class _Kmodel:
    main_memory_bytes: int
    trailer: bytes = b""
    """Bytes after the last body. Loaders ignore them."""
    missing_bytes: int = 0
    """How much of the last body's padding the file lacks, as some vendor files do."""
    bodies: tuple[range, ...] = ()
    """The file offsets of each layer's body, as read. The writer works them out afresh."""


@record
class KmodelV3(_Kmodel):
    version: ClassVar[Literal[3]] = 3
    constants: ClassVar[bytes] = b""

    layers: tuple[v3.Layer, ...]
    outputs: tuple[tuple[int, int], ...]
    """The start and size of each output, in bytes of working memory."""
    flags: int = EIGHT_BIT_WEIGHTS
    arch: int = 0
    lowest_kpu_line: int = KPU_LINES
    """No runtime reads it."""

    @property
    def weight_bytes(self) -> int:
        return v3_weight_bytes(self.flags)


@record
class KmodelV4(_Kmodel):
    version: ClassVar[Literal[4]] = 4
    weight_bytes: ClassVar[int] = 1

    layers: tuple[v4.Layer, ...]
    inputs: tuple[Range, ...]
    input_shapes: tuple[tuple[int, ...], ...]
    outputs: tuple[Range, ...]
    constants: bytes = b""
    flags: int = 0
    target: int = 1
    reserved: int = 0


Kmodel = KmodelV3 | KmodelV4


def layer_label(index: int, layer: Layer | type[Layer]) -> str:
    return f"layer {index} ({layer.NAME})"


def v3_weight_bytes(flags: int) -> int:
    return 1 if flags & EIGHT_BIT_WEIGHTS else 2


def capacity_bytes(model: Kmodel, memory: Memory) -> int:
    if memory == Memory.CONSTANTS:
        return len(model.constants)
    return KPU_RAM_BYTES if memory == Memory.KPU else model.main_memory_bytes
