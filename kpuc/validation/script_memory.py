"""What a MicroPython script needs beside the model, of Python's heap and of the firmware's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kpuc.heads.decoder import MOST_YOLOV2_CANDIDATES, Decoder
from kpuc.toolchain.camera import framing
from kpuc.toolchain.chip import round_up
from kpuc.toolchain.firmwares import Firmware
from kpuc.toolchain.inputs import Resize
from kpuc.toolchain.ir.arrays import Shape

BYTE_IMAGE_WIDTH = 256
"""CanMV takes only images from memory, so other data goes in as a grey one of this width."""
# What the firmware starts with, a script's text and code, and the holes that compiling it leaves.
_SCRIPT_BYTES = 84 << 10
# A head's code and its candidates, and each row of its table.
_DECODING_BYTES, _ANCHOR_BYTES = 48 << 10, 2 << 10
_BYTES_PER_LETTER = 4
_FLOAT_OBJECT_BYTES, _REFERENCE_BYTES = 32, 8
_MOST_LISTED, _MOST_LISTED_BESIDE_PICTURE = 16_384, 8_192
_VGA_PIXELS = 640 * 480
_FRAME_BYTES_PER_PIXEL = 5
_SMALLEST_FRAME_BYTES = 6 << 10
_HEAP_STEP = 16 << 10


@dataclass(frozen=True, kw_only=True)
class Exchange:
    """What a script hands to a model, and takes from it."""

    input_shape: Shape
    input_bytes: int
    is_picture: bool
    resize: Resize
    first_output_values: int
    """Of the file's output 0."""
    joined: bool
    labels: Sequence[str]
    decoder: Decoder | None = None
    """Of the model's head."""

    def decoder_bytes(self, firmware: Firmware) -> int:
        """What the firmware's own YOLOv2 decoder keeps of its heap, where a script leaves the work to it."""
        if not (self.decoder and self.decoder.has_yolov2_formulas and firmware.lists_outputs):
            return 0
        if self.decoder.candidates > MOST_YOLOV2_CANDIDATES:
            return 0
        return self.decoder.candidates * (48 + 8 * self.decoder.classes)

    @property
    def most_listed_values(self) -> int:
        return most_listed_values(beside_picture=self.is_picture)

    def overflows_list(self, firmware: Firmware) -> bool:
        return firmware.lists_outputs and self.first_output_values > self.most_listed_values


class Rooms(NamedTuple):
    """The bytes of a budget that are left for the model."""

    with_display: int
    with_camera: int
    with_script: int
    alone: int


@dataclass(frozen=True, kw_only=True)
class ScriptMemory:
    """A Python heap is None where the stock one is enough. Reserves come out of the firmware's budget."""

    python_heap_bytes: int | None = None
    """For a script that makes its own input."""
    camera_python_heap_bytes: int | None = None
    borrows_frame: bool = False
    """That script draws its picture in a frame buffer, which it frees before it loads the model."""
    reserve_bytes: int = 0
    camera_reserve_bytes: int = 0
    display_reserve_bytes: int = 0
    """With the camera, if the input is a picture."""

    def rooms(self, budget_bytes: int) -> Rooms:
        return Rooms(
            budget_bytes - self.display_reserve_bytes,
            budget_bytes - self.camera_reserve_bytes,
            budget_bytes - self.reserve_bytes,
            budget_bytes,
        )


def most_listed_values(*, beside_picture: bool) -> int:
    """That CanMV's list can hold: one more, and it doubles."""
    return _MOST_LISTED_BESIDE_PICTURE if beside_picture else _MOST_LISTED


def script_memory(exchange: Exchange | None, firmware: Firmware, budget_bytes: int | None) -> ScriptMemory:
    stock = firmware.python_heap_bytes
    if exchange is None or stock is None:
        return ScriptMemory()

    def grown(need: int) -> int | None:
        return round_up(need, _HEAP_STEP) if need > stock else None

    def growth(need: int) -> int:
        return (grown(need) or stock) - stock

    base = _SCRIPT_BYTES + _decoding_bytes(exchange.decoder) + _result_bytes(exchange, firmware)
    labelled = base + _BYTES_PER_LETTER * sum(len(ascii(label)) for label in exchange.labels)
    if not exchange.is_picture:
        need = labelled + _data_bytes(exchange.input_bytes, firmware)
        # MaixPy copies the list once more.
        reserve = growth(need) + round_up(exchange.input_bytes, 4) * (firmware.api == "maixpy")
        return ScriptMemory(
            python_heap_bytes=grown(need),
            reserve_bytes=reserve,
            camera_reserve_bytes=reserve,
            display_reserve_bytes=reserve + firmware.display_bytes,
        )
    pixels, planes = _image_bytes(exchange.input_shape)
    can_borrow = math.prod(exchange.input_shape[-2:]) <= _VGA_PIXELS and (
        budget_bytes is None or budget_bytes >= _FRAME_BYTES_PER_PIXEL * _VGA_PIXELS + firmware.display_bytes
    )
    borrows = can_borrow and labelled + planes <= stock < labelled + planes + pixels
    still = labelled + planes + (0 if borrows else pixels)
    live = (
        labelled if framing(exchange.input_shape, exchange.resize).is_direct else labelled + planes + pixels
    )
    # A heap that was enlarged for the test stays so.
    with_camera = firmware.camera_bytes + max(growth(live), growth(still)) + exchange.decoder_bytes(firmware)
    return ScriptMemory(
        python_heap_bytes=grown(still),
        camera_python_heap_bytes=grown(live),
        borrows_frame=borrows,
        reserve_bytes=growth(still) + _SMALLEST_FRAME_BYTES * borrows + exchange.decoder_bytes(firmware),
        camera_reserve_bytes=with_camera,
        display_reserve_bytes=with_camera + firmware.display_bytes,
    )


def _decoding_bytes(decoder: Decoder | None) -> int:
    if decoder is None or decoder.task == "classes":
        return 0
    return _DECODING_BYTES + _ANCHOR_BYTES * sum(len(level.priors) for level in decoder.levels)


def _image_bytes(shape: Shape) -> tuple[int, int]:
    """Of an image's pixels, which start as RGB565, and of its planar copy for the KPU."""
    channels, height, width = shape[-3:]
    return 2 * height * width, (3 * round_up(width, 64) if channels == 3 else width) * height


def _data_bytes(input_bytes: int, firmware: Firmware) -> int:
    """The input's bytes, the values that they were made from, and the form that the firmware takes."""
    if firmware.api == "maixpy":
        return 3 * input_bytes + round_up(input_bytes, 4) // 4 * (_FLOAT_OBJECT_BYTES + _REFERENCE_BYTES)
    return 3 * input_bytes + 3 * round_up(input_bytes, BYTE_IMAGE_WIDTH)


def _result_bytes(exchange: Exchange, firmware: Firmware) -> int:
    """MaixPy's outputs cost nothing, as they point into working memory, until a script cuts them up."""
    count = exchange.first_output_values
    parts = _REFERENCE_BYTES * count * exchange.joined
    if not firmware.lists_outputs:
        return parts + _FLOAT_OBJECT_BYTES * count * exchange.joined
    if exchange.overflows_list(firmware):
        return 0
    # The list doubles as it grows, and each smaller one leaves a hole.
    capacity = 1 << max(count - 1, 0).bit_length()
    return _FLOAT_OBJECT_BYTES * count + 3 * _REFERENCE_BYTES * capacity // 2 + parts
