"""What generated code needs to know of a model in flash."""

from dataclasses import dataclass

from kpuc.emitters.flash import Placement
from kpuc.heads.decoder import Decoder
from kpuc.packaging.known_answer import KnownAnswer
from kpuc.reports.ports import Port, class_count
from kpuc.toolchain.camera import FRAME_HEIGHT, FRAME_WIDTH, Framing, framing
from kpuc.validation.heap import Heap

_MOST_UNNAMED_CLASSES = 2048


@dataclass(frozen=True, kw_only=True)
class FlashedModel:
    name: str
    """Safe as an identifier. The names of the ports and the labels are not."""
    placement: Placement
    version: int
    working_bytes: int
    input: Port
    outputs: tuple[Port, ...]
    """The model's, which the file may join."""
    file_output_bytes: tuple[int, ...]
    labels: tuple[str, ...]
    test: KnownAnswer
    readable: tuple[int, ...]
    """The `outputs` that the firmware hands to a program intact."""
    heap: Heap
    decoder: Decoder | None = None
    """Of its head."""
    suits_yolo2: bool = False
    """The firmware has a YOLOv2 decoder, and the file meets its demands."""

    @property
    def is_joined(self) -> bool:
        return len(self.outputs) > len(self.file_output_bytes)

    @property
    def is_classifier(self) -> bool:
        """An autoencoder also gives a vector."""
        classes = class_count([port.shape for port in self.outputs]) if 0 in self.readable else 0
        return classes > 0 and (bool(self.labels) or _MOST_UNNAMED_CLASSES >= classes != self.input.elements)

    @property
    def uses_camera(self) -> bool:
        return self.input.is_picture and self.heap.fits_with_camera

    @property
    def framing(self) -> Framing:
        return framing(self.input.shape, self.input.resize)

    @property
    def framing_text(self) -> str:
        if self.input.resize == "letterbox":
            return "The model sees the whole frame, centred on grey as it was in calibration."
        part = "the whole" if self.framing.window == (FRAME_WIDTH, FRAME_HEIGHT) else "a window of the"
        return f"The model sees {part} frame, in its own proportions."

    @property
    def input_grid(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """The scales and the zero points: one of each where all planes share them."""
        scale, zero = self.input.scale, self.input.zero
        return (scale[:1], zero[:1]) if len({*zip(scale, zero, strict=True)}) == 1 else (scale, zero)
