"""Answers for one picture, in the pixels of that picture as it was given."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from kpuc.data.pictures import eight_bit, open_picture
from kpuc.heads.decoder import Decoder
from kpuc.heads.decoding import Detections, Fields, decode_boxes, decode_classes, decode_mask
from kpuc.heads.drawing import drawn
from kpuc.toolchain.inputs import Resize
from kpuc.toolchain.ir.arrays import Array, Floats, Pair

_TOP_CLASSES = 5


@dataclass(frozen=True)
class ClassScore:
    index: int
    score: float
    label: str | None = None

    @property
    def title(self) -> str:
        return f"class {self.index}" if self.label is None else self.label

    def to_json(self) -> dict[str, Any]:
        return {"class": self.index, "score": self.score, "label": self.label}


@dataclass(frozen=True, kw_only=True)
class Box(ClassScore):
    corners: tuple[float, float, float, float]
    """Left, top, right and bottom."""

    def to_json(self) -> dict[str, Any]:
        return {"corners": [round(each, 2) for each in self.corners], **super().to_json()}


@dataclass(frozen=True)
class Placement:
    """How a picture was brought to the input's size. Pairs are width and height."""

    picture_size: Pair
    input_size: Pair
    resize: Resize = "stretch"

    @cached_property
    def _scale_and_corner(self) -> tuple[Floats, Floats]:
        """input = picture * scale + corner"""
        picture, size = np.array(self.picture_size), np.array(self.input_size)
        if self.resize == "stretch":
            return size / picture, np.zeros(2)
        if self.resize == "crop":
            scale = np.full(2, (size / picture).max())
            return scale, (size - picture * scale) / 2
        drawn = np.maximum(np.rint(picture * (size / picture).min()), 1)
        return drawn / picture, (size - drawn) // 2

    def in_picture(self, found: Detections) -> Detections:
        scale, corner = (np.tile(each, 2) for each in self._scale_and_corner)
        return found._replace(corners=((found.corners - corner) / scale).clip(0, self.picture_size * 2))

    def spread(self, cells: Array) -> Array:
        """For each of the picture's pixels, its cell's value; 0 where it was cropped off."""
        scale, corner = self._scale_and_corner
        places = []
        for axis, count in enumerate(cells.shape[::-1]):
            centres = (np.arange(self.picture_size[axis]) + 0.5) * scale[axis] + corner[axis]
            places.append(np.floor(centres * count / self.input_size[axis]).astype(int).clip(-1, count) + 1)
        return np.asarray(np.pad(cells, 1)[places[1][:, None], places[0]])


@dataclass(frozen=True, kw_only=True)
class Mask:
    cells: Array
    """Each cell's class, on the model's own grid."""
    placement: Placement = field(repr=False)
    labels: tuple[str, ...] = field(default=(), repr=False)

    @property
    def pixels(self) -> Array:
        """Each pixel's class, as rows × columns of the picture."""
        return self.placement.spread(self.cells)

    @property
    def shares(self) -> tuple[ClassScore, ...]:
        """The classes that appear, largest first. Each one's score is its share of the picture."""
        counts = np.bincount(self.pixels.ravel())
        return best_classes(counts / counts.sum(), self.labels, int(np.count_nonzero(counts)))


@dataclass(frozen=True, kw_only=True)
class Result:
    """Whatever the model does not give is None."""

    input: str
    classes: tuple[ClassScore, ...] | None = None
    boxes: tuple[Box, ...] | None = None
    mask: Mask | None = None

    def draw(self, picture: str | os.PathLike[str] | Image.Image) -> Image.Image:
        """A copy of the picture that it was found in, with the boxes or the mask."""
        opened = picture if isinstance(picture, Image.Image) else open_picture(Path(picture))
        return drawn(self, eight_bit(opened))

    def to_json(self) -> dict[str, Any]:
        document: dict[str, Any] = {"input": self.input}
        for key, found in (("classes", self.classes), ("boxes", self.boxes)):
            if found is not None:
                document[key] = [each.to_json() for each in found]
        if self.mask:
            shares = [{"class": x.index, "share": x.score, "label": x.label} for x in self.mask.shares]
            document["mask"] = {"grid": list(self.mask.cells.shape), "classes": shares}
        return document


def best_classes(scores: Array, labels: Sequence[str], most: int = _TOP_CLASSES) -> tuple[ClassScore, ...]:
    values = np.nan_to_num(scores.ravel().astype(float))
    order = np.argsort(-values, kind="stable")[:most].tolist()
    return tuple(ClassScore(n, float(values[n]), labels[n] if labels else None) for n in order)


def result_of(
    name: str, decoder: Decoder, fields: Sequence[Fields], placement: Placement, labels: tuple[str, ...]
) -> Result:
    if decoder.task == "classes":
        return Result(input=name, classes=best_classes(decode_classes(decoder, fields), labels))
    if decoder.task == "mask":
        cells = decode_mask(decoder, fields).astype(np.uint8)
        return Result(input=name, mask=Mask(cells=cells, placement=placement, labels=labels))
    found = placement.in_picture(decode_boxes(decoder, fields))
    boxes = (
        Box(index, score, labels[index] if labels else None, corners=tuple(corners))
        for corners, score, index in zip(*(each.tolist() for each in found), strict=True)
    )
    return Result(input=name, boxes=tuple(boxes))
