"""The stock firmwares, and every way in which they differ. Code asks a field, never which firmware it has."""

from dataclasses import dataclass, replace
from typing import Literal

Version = Literal[3, 4]

_MIB = 1 << 20
_CAMERA_BYTES, _DISPLAY_BYTES = 384_000, 153_600


@dataclass(frozen=True, kw_only=True)
class Firmware:
    name: str
    title: str
    versions: tuple[Version, ...]
    budget_bytes: int
    """Heap that is likely to be free, before `camera_bytes` and `display_bytes` are taken from it."""
    downloads_by_dma: bool
    """In v3. Such downloads pass through a heap buffer, and hang on some shapes."""
    copies_dense_weights: bool
    """v3's FULLY_CONNECTED takes a heap copy of its weights on every run."""
    applies_dense_activation: bool
    drops_last_download_byte: bool = False
    """In v3, of a download whose width is a multiple of 64."""
    reads_every_output: bool = True
    """False gives only output 0."""
    output_type: Literal["own", "float", "last layer"] = "own"
    """How it reads an output's bytes. "last layer" is that layer's type for all in v3, and float in v4."""
    needs_output_shapes: bool = False
    """It runs a v4 file only once the program has declared each output as floats in three dimensions."""
    checks_input_shape: bool = False
    """It compares a picture with the shape that a v3 file's first layer declares."""
    api: Literal["c", "maixpy", "canmv"] = "c"
    """What programs are written against: the SDK's C, or one of the two MicroPython modules."""
    has_file_system: bool = False
    """At the end of the flash, where models must not go."""
    camera_bytes: int = 0
    """What a 320×240 camera takes from the budget. The SDK's was measured beside a camera and an LCD."""
    display_bytes: int = 0
    python_heap_bytes: int | None = None
    """MicroPython's own heap, apart from the budget. A user can move bytes from the one to the other."""
    lists_outputs: bool = False
    """It gives an output only as a list of Python floats."""
    most_v4_outputs: int | None = None
    streams_from_flash: bool = False
    """It has `load_flash`, which reads a model's layers from flash on every run."""


SDK = Firmware(
    name="sdk",
    title="Standalone SDK",
    versions=(3, 4),
    budget_bytes=5 * _MIB,
    downloads_by_dma=True,
    copies_dense_weights=True,
    applies_dense_activation=True,
)
MAIXPY = Firmware(
    name="maixpy",
    title="MaixPy",
    versions=(3, 4),
    budget_bytes=7 * _MIB // 4,
    downloads_by_dma=False,
    copies_dense_weights=False,
    applies_dense_activation=False,
    drops_last_download_byte=True,
    output_type="last layer",
    needs_output_shapes=True,
    checks_input_shape=True,
    api="maixpy",
    has_file_system=True,
    camera_bytes=_CAMERA_BYTES,
    display_bytes=_DISPLAY_BYTES,
    python_heap_bytes=524_288,
    most_v4_outputs=16,
    streams_from_flash=True,
)
MAIXPY_MINIMUM = replace(
    MAIXPY, name="maixpy-minimum", title="MaixPy minimum", versions=(3,), budget_bytes=3 * _MIB
)
# Nobody has published its free heap. This allows the v4 runtime 256 KiB of the minimum build's.
MAIXPY_MINIMUM_V4 = replace(
    MAIXPY, name="maixpy-minimum-v4", title="MaixPy minimum with v4", budget_bytes=11 * _MIB // 4
)
CANMV = Firmware(
    name="canmv",
    title="CanMV",
    versions=(3, 4),
    # Its own examples need 1.75 MiB beside the camera and the LCD.
    budget_bytes=7 * _MIB // 4 + _CAMERA_BYTES + _DISPLAY_BYTES,
    downloads_by_dma=True,
    copies_dense_weights=True,
    applies_dense_activation=True,
    reads_every_output=False,
    output_type="float",
    api="canmv",
    has_file_system=True,
    camera_bytes=_CAMERA_BYTES,
    display_bytes=_DISPLAY_BYTES,
    python_heap_bytes=768_432,
    lists_outputs=True,
)
FIRMWARES = {firmware.name: firmware for firmware in (SDK, MAIXPY, MAIXPY_MINIMUM, MAIXPY_MINIMUM_V4, CANMV)}
