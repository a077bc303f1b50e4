"""`image`, `sensor` and `lcd`, which MaixPy and CanMV share: omv/sensor.c and omv/py/ in either's source."""

from dataclasses import dataclass, field

import numpy as np

from tests.support.stand_in_board import Crash

_RGB565_LEVELS = np.array([31, 63, 31])[:, None, None]
_LCD_BUFFER_BYTES = 320 * 240 * 2


@dataclass(eq=False)
class Block:
    """Memory that an image points to."""

    size_bytes: int
    on_python_heap: bool = True
    freed: bool = False
    planes: np.ndarray | None = field(default=None, repr=False)


def _whole(*numbers):
    if not all(isinstance(number, int) for number in numbers):
        raise TypeError("can't convert to int")


def _through_rgb565(planes):
    if len(planes) == 1:
        return planes
    return np.rint(np.rint(planes / 255 * _RGB565_LEVELS) * 255 / _RGB565_LEVELS).astype(np.uint8)


class Image:
    """RGB565 or grey pixels, and a separate planar copy for the KPU."""

    def __init__(self, planes, memory, pix_ai=None):
        self.shape, self._planes, self.memory, self.pix_ai = planes.shape, planes, memory, pix_ai
        self.texts, self.rectangles = [], []

    @property
    def blocks(self):
        return [block for block in (self.memory, self.pix_ai) if block and block.on_python_heap]

    @property
    def pixels(self):
        channels, height, width = self.shape
        if self.memory is None:
            raise Crash("the frame buffer is NULL, so the pixels lie at address 0")
        if self.memory.freed or self.memory.size_bytes < min(channels, 2) * height * width:
            raise Crash("the pixels lie outside the frame buffer")
        return self._planes

    def width(self):
        return self.shape[2]

    def height(self):
        return self.shape[1]

    def to_grayscale(self):
        self._planes = self.pixels.mean(axis=0, keepdims=True).astype(np.uint8)
        self.shape = self._planes.shape
        return Image(self._planes, self.memory, self.pix_ai)

    def set_pixel(self, x, y, color):
        return self.draw_rectangle(x, y, 1, 1, color=color, fill=True)

    def draw_rectangle(self, x, y, w, h, color=(255, 255, 255), thickness=1, fill=False):
        _whole(x, y, w, h, thickness)
        inside = self.pixels[:, max(y, 0) : max(y + h, 0), max(x, 0) : max(x + w, 0)]
        kept = inside[:, thickness:-thickness, thickness:-thickness].copy()
        inside[:] = self._colour(color)
        if not fill:
            self.rectangles.append((x, y, x + w, y + h))
            inside[:, thickness:-thickness, thickness:-thickness] = kept
        return self

    def draw_string(self, x, y, text, color=(255, 255, 255), scale=1):
        _whole(x, y)
        if not isinstance(text, str):
            raise TypeError("can't convert to str implicitly")
        self.texts.append(text)
        return self.draw_rectangle(x, y, round(8 * scale) * len(text), round(12 * scale), color, fill=True)

    def draw_image(self, other, x, y, x_scale=1.0, y_scale=1.0):
        """The firmware's "round" truncates, in float32. A pixel beyond the source's edge is white."""
        _whole(x, y)
        if len(other.pixels) != len(self.pixels):
            raise Crash("draw_image copies pixels without converting them")
        source = np.pad(other.pixels, ((0, 0), (0, 1), (0, 1)), constant_values=255)
        places = []
        for start, scale, theirs, ours in zip(
            (y, x), (y_scale, x_scale), other.shape[1:], self.shape[1:], strict=True
        ):
            steps = np.arange(int(np.float32(theirs) * np.float32(scale)))
            steps = steps[(start + steps >= 0) & (start + steps < ours)]
            sources = steps.astype(np.float32) * (1 / np.float32(scale))
            places.append((start + steps, sources.astype(int).clip(max=theirs)))
        (rows, from_rows), (columns, from_columns) = places
        self.pixels[:, rows[:, None], columns] = source[:, from_rows[:, None], from_columns]
        return self

    def resize(self, width, height):
        channels, rows, columns = self.shape
        picked = self.pixels[
            :, np.arange(height)[:, None] * rows // height, np.arange(width) * columns // width
        ]
        return Image(picked, Block(min(channels, 2) * width * height))

    def pix_to_ai(self):
        channels, height, width = self.shape
        self.pix_ai = self.pix_ai or Block(height * (width if channels == 1 else 3 * (width + 63 & ~63)))
        self.pix_ai.planes = self.pixels.copy()

    def _colour(self, color):
        if isinstance(color, int):
            if len(self.pixels) == 3:
                raise Crash("a number is taken as RGB565 with its bytes swapped")
            return color
        _whole(*color)
        planes = _through_rgb565(np.array(color).reshape(3, 1, 1))
        return planes if len(self.pixels) == 3 else planes.mean()


class Sensor:
    """A GC0328, the only one whose window the firmware centres."""

    _SIZES = ((40, 30), (160, 120), (320, 240), (640, 480))

    def __init__(self, board):
        self.constants = {"QQQQVGA": 0, "QQVGA": 1, "QVGA": 2, "VGA": 3, "GRAYSCALE": 11, "RGB565": 13}
        self.board, self.has_camera = board, board.frames > 0
        self.pixels = self.pix_ai = self.frame = self.window = self.channels = None
        self.is_reset = self.is_sized = False

    def reset(self):
        self._free()
        if not self.has_camera:
            raise OSError("Reset Failed")
        self.is_reset = True

    def set_pixformat(self, kind):
        self.channels = {11: 1, 13: 3}[kind]

    def set_framesize(self, size, set_regs=True):
        self.is_sized = False
        if set_regs and not self.is_reset:
            raise OSError(5)
        self._free()
        width, height = self.frame = self.window = self._SIZES[size]
        if not self.board.take(5 * width * height):
            raise OSError(12)
        self.pixels, self.pix_ai = (Block(each * width * height, on_python_heap=False) for each in (2, 3))
        self.is_sized = True

    def set_windowing(self, size):
        _whole(*size)
        if min(size) < 8 or size[0] > self.frame[0] or size[1] > self.frame[1]:
            raise ValueError("The selected window is too small, or outside the bounds of the frame")
        if size[0] % 8 or size[1] % 8:
            raise ValueError("value must be multiple of 8")
        self.window = size

    def run(self, on):
        _whole(on)

    def snapshot(self):
        if not (self.is_reset and self.channels and self.frame == (320, 240)):
            raise RuntimeError("Not init!")
        scene = self.board.next_frame()
        if scene is None:
            raise KeyboardInterrupt
        (width, height), (left, top) = self.window, np.subtract(self.frame, self.window) // 2
        planes = scene[:, top : top + height, left : left + width].copy()
        if self.channels == 1:
            self.pix_ai.planes = planes.mean(axis=0, keepdims=True).astype(np.uint8)
            return Image(self.pix_ai.planes, self.pix_ai, self.pix_ai)
        self.pix_ai.planes = planes
        return Image(_through_rgb565(planes), self.pixels, self.pix_ai)

    def _free(self):
        for block in filter(None, (self.pixels, self.pix_ai)):
            block.freed = True
            self.board.give_back(block.size_bytes)
        self.pixels = self.pix_ai = None


class ImageModule:
    def __init__(self, sensor):
        self.sensor = sensor

    def Image(self, *, size, copy_to_fb=False):
        _whole(*size)
        width, height = size
        memory = self.sensor.pixels if copy_to_fb else Block(2 * width * height)
        return Image(np.zeros((3, height, width), np.uint8), memory)


class Lcd:
    """The firmware's welcome screen has left it started, with its buffer on the heap."""

    def __init__(self, board):
        self.board, self.is_on = board, board.take(_LCD_BUFFER_BYTES)

    def init(self):
        self.deinit()
        if not self.board.take(_LCD_BUFFER_BYTES):
            raise Crash("lcd.init() clears the screen before it reports that it has no buffer")
        self.is_on = True

    def deinit(self):
        self.board.give_back(_LCD_BUFFER_BYTES * self.is_on)
        self.is_on = False

    def display(self, picture):
        if self.is_on and picture.pixels.size:
            self.board.shown.append("\n".join(picture.texts))
            self.board.rectangles += picture.rectangles
            self.board.screen = picture.pixels.copy()
