"""Draws a result on its picture."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw, ImageFont

if TYPE_CHECKING:
    from kpuc.heads.results import Box, Mask, Result

COLOURS = (
    *((255, 56, 56), (0, 200, 80), (40, 120, 255), (255, 200, 0), (200, 60, 255)),
    *((0, 210, 220), (255, 130, 0), (255, 110, 190), (160, 220, 40), (150, 150, 255)),
)
"""A detector's class n has colour n, and a mask's has colour n - 1, round and round."""
_LEAST_SIDE = 320
_MASK_OPACITY = 0.5


def drawn(result: Result, picture: Image.Image) -> Image.Image:
    """At the picture's own size."""
    canvas = _tinted(picture, result.mask) if result.mask else picture.convert("RGB")
    pen = _Pen(canvas)
    for box in reversed(result.boxes or ()):
        pen.frame(box)
    for box in reversed(result.boxes or ()):
        pen.tag(box.index, f"{box.title}: {box.score:.0%}", box.corners[0], box.corners[1] - pen.line_height)
    legend = [each for each in result.mask.shares if each.index] if result.mask else []
    for row, each in enumerate(legend):
        pen.tag(each.index - 1, each.title, 0, row * pen.line_height)
    return canvas


def _tinted(picture: Image.Image, mask: Mask) -> Image.Image:
    classes, pixels = mask.pixels.astype(np.int16), np.array(picture.convert("RGB"))
    colours = np.array(COLOURS)[(classes[classes > 0] - 1) % len(COLOURS)]
    pixels[classes > 0] = pixels[classes > 0] * (1 - _MASK_OPACITY) + colours * _MASK_OPACITY
    return Image.fromarray(pixels)


class _Pen:
    def __init__(self, canvas: Image.Image) -> None:
        self._size, self._draw = canvas.size, ImageDraw.Draw(canvas)
        self._zoom = max(max(canvas.size) / _LEAST_SIDE, 1)
        self._font = ImageFont.load_default(round(11 * self._zoom))
        self.line_height = round(14 * self._zoom)

    def frame(self, box: Box) -> None:
        left, top, right, bottom = box.corners
        corners = left, top, max(right - 1, left), max(bottom - 1, top)
        self._draw.rectangle(
            corners, outline=COLOURS[box.index % len(COLOURS)], width=round(1.5 * self._zoom)
        )

    def tag(self, colour: int, text: str, left: float, top: float) -> None:
        line, margin = " ".join(text.split()), 2 * self._zoom
        width = self._draw.textlength(line, self._font) + 2 * margin
        left, top = max(min(left, self._size[0] - width), 0), max(top, 0)
        corners = left, top, left + width, top + self.line_height
        self._draw.rectangle(corners, fill=COLOURS[colour % len(COLOURS)])
        self._draw.text((left + margin, top), line, fill="black", font=self._font)
