"""The board's camera, and how its frame becomes a model's input."""

import math
from dataclasses import dataclass

from kpuc.toolchain.chip import round_up
from kpuc.toolchain.inputs import Resize
from kpuc.toolchain.ir.arrays import Shape

FRAME_WIDTH, FRAME_HEIGHT = 320, 240
LETTERBOX_GREY = 114
_WINDOW_STEP = 8
_NEARLY_WHOLE_VIEW = 0.8
_LEAST_STRIP_SIDE = 16


@dataclass(frozen=True)
class Framing:
    """The middle of the frame, scaled and centred on the input. Pairs are width, then height."""

    size: tuple[int, int]
    window: tuple[int, int]
    scale: float

    @property
    def is_direct(self) -> bool:
        """The window is the input, so nothing is copied and the colours keep all their bits."""
        return self.window == self.size and self.scale == 1

    @property
    def drawn(self) -> tuple[int, int]:
        return round(self.window[0] * self.scale), round(self.window[1] * self.scale)

    @property
    def corner(self) -> tuple[int, int]:
        """Where the scaled window starts in the input. Negative where a little of it is cut off."""
        return (self.size[0] - self.drawn[0]) // 2, (self.size[1] - self.drawn[1]) // 2


def framing(shape: Shape, resize: Resize) -> Framing:
    """Proportions are always kept: a letterbox holds the whole frame, and any other input its middle."""
    height, width = shape[-2:]
    shares = width / FRAME_WIDTH, height / FRAME_HEIGHT
    if resize == "letterbox":
        return Framing((width, height), (FRAME_WIDTH, FRAME_HEIGHT), min(shares))
    scale = 1 if _NEARLY_WHOLE_VIEW < max(shares) <= 1 else max(shares)
    across, down = (round_up(math.ceil(round(side / scale, 6)), _WINDOW_STEP) for side in (width, height))
    return Framing((width, height), (across, down), scale)


def has_picture_shape(shape: Shape) -> bool:
    """One grey or RGB map. A thin strip, such as 49 frames of 10 audio features, is not a picture."""
    if len(shape) < 3 or math.prod(shape[:-3]) != 1 or shape[-3] not in (1, 3):
        return False
    short, long = sorted(shape[-2:])
    return short > 1 and (short >= _LEAST_STRIP_SIDE or long <= 2 * short)
