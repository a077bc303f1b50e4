"""What the board supplies for each of a model's inputs. It depends on the model and the flags alone."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from kpuc.toolchain.ir.arrays import Array, Floats, Shape

Layout = Literal["nchw", "nhwc", "plain"]
Resize = Literal["stretch", "crop", "letterbox"]


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """The model sees (pixel - mean) / std. Both are on the 0-255 scale, in the model's channel order."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (255.0,)
    bgr: bool = False
    resize: Resize = "stretch"


@dataclass(frozen=True, kw_only=True)
class InputSpec:
    """Arrays given to its methods have a first axis over samples."""

    name: str
    shape: Shape
    """As the model declares it."""
    layout: Layout
    """How the model stores a map; "plain" for any other tensor."""
    coded: bool
    """Whether the board supplies planar RGB uint8. Otherwise it supplies the model's own tensor."""
    preprocessing: Preprocessing = Preprocessing()

    @property
    def map_shape(self) -> Shape:
        """1×C×H×W, for an input that is a map."""
        if len(self.shape) == 3:
            return 1, *self.shape
        return (1, self.shape[3], *self.shape[1:3]) if self.layout == "nhwc" else self.shape

    @property
    def board_shape(self) -> Shape:
        return self.map_shape if self.coded else self.shape

    @property
    def swaps_colours(self) -> bool:
        return self.preprocessing.bgr and self.map_shape[1] == 3

    def pixel_grid(self) -> tuple[Floats, Floats]:
        """The scale and zero that turn each plane's pixels, in RGB order, into the model's values."""
        order = slice(None, None, -1 if self.swaps_colours else 1)
        mean, std = (
            np.broadcast_to(values, self.map_shape[1])[order]
            for values in (self.preprocessing.mean, self.preprocessing.std)
        )
        return 1 / std, mean.astype(float)

    def to_planar(self, tensors: Array) -> Array:
        """The model's tensors as RGB planes."""
        maps = np.moveaxis(tensors, -1, 2) if self.layout == "nhwc" else tensors.reshape(-1, *self.map_shape)
        return maps[:, :, ::-1] if self.swaps_colours else maps

    def from_planar(self, planes: Array) -> Array:
        maps = planes[:, :, ::-1] if self.swaps_colours else planes
        return np.moveaxis(maps, 2, -1) if self.layout == "nhwc" else maps.reshape(-1, *self.shape)

    def to_board(self, tensors: Array) -> Array:
        """The model's tensors in the order of the board's bytes, which is what a Program takes."""
        return self.to_planar(tensors) if self.coded else tensors
