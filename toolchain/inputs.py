"""What the board supplies for each of a model's inputs. It depends on the model and the flags alone."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from kpuc.toolchain.chip import COLUMNS, ROWS
from kpuc.toolchain.errors import OptionError
from kpuc.toolchain.ir.arrays import Array, Floats, Shape
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Conv, Input, Pool
from kpuc.toolchain.ir.moves import Gather, Reshape, Transpose, reshape

Layout = Literal["nchw", "nhwc", "plain"]
Resize = Literal["stretch", "crop", "letterbox"]

_PICTURE_CHANNELS = (1, 3)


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
    def _swaps_colours(self) -> bool:
        return self.preprocessing.bgr and self.map_shape[1] == 3

    def pixel_grid(self) -> tuple[Floats, Floats]:
        """The scale and zero that turn each plane's pixels, in RGB order, into the model's values."""
        order = slice(None, None, -1 if self._swaps_colours else 1)
        mean, std = (
            np.broadcast_to(values, self.map_shape[1])[order]
            for values in (self.preprocessing.mean, self.preprocessing.std)
        )
        return 1 / std, mean.astype(float)

    def to_planar(self, tensors: Array) -> Array:
        """The model's tensors as RGB planes."""
        maps = np.moveaxis(tensors, -1, 2) if self.layout == "nhwc" else tensors.reshape(-1, *self.map_shape)
        return maps[:, :, ::-1] if self._swaps_colours else maps

    def from_planar(self, planes: Array) -> Array:
        maps = planes[:, :, ::-1] if self._swaps_colours else planes
        return np.moveaxis(maps, 2, -1) if self.layout == "nhwc" else maps.reshape(-1, *self.shape)

    def to_board(self, tensors: Array) -> Array:
        """The model's tensors in the order of the board's bytes, which is what a Program takes."""
        return self.to_planar(tensors) if self.coded else tensors

    def model_tensor(self, board: Layer) -> Layer:
        """The layers that turn what the board supplies into the model's tensor."""
        if not self.coded:
            return board
        maps = Gather(x=board, axis=1, indices=np.arange(3)[::-1]) if self._swaps_colours else board
        return Transpose(x=maps, order=(0, 2, 3, 1)) if self.layout == "nhwc" else reshape(maps, self.shape)


def describe_inputs(graph: Graph, preprocessing: Preprocessing, *, quantized: bool) -> tuple[InputSpec, ...]:
    specs = []
    for x in graph.inputs:
        layout = _layout(graph, x)
        coded = quantized and layout != "plain"
        raw = x.whole and (preprocessing.mean, preprocessing.std) == (Preprocessing.mean, Preprocessing.std)
        steps = replace(preprocessing, std=(1.0,)) if raw else preprocessing
        specs.append(InputSpec(name=x.name, shape=x.shape, layout=layout, coded=coded, preprocessing=steps))
        if layout != "plain":
            _check_channel_counts(specs[-1])
    return tuple(specs)


def with_board_inputs(graph: Graph, specs: tuple[InputSpec, ...]) -> Graph:
    """The same model, fed as the board feeds it."""
    inputs = tuple(Input(name=spec.name, dims=spec.board_shape) for spec in specs)
    new: dict[Layer, Layer] = {
        old: spec.model_tensor(board) for old, spec, board in zip(graph.inputs, specs, inputs, strict=True)
    }
    for layer in graph.layers[len(inputs) :]:
        new[layer] = layer.with_inputs([new[x] for x in layer.inputs])
    return Graph(inputs=inputs, outputs=tuple(new[x] for x in graph.outputs), output_names=graph.output_names)


def _layout(graph: Graph, x: Input) -> Layout:
    if len(x.shape) not in (3, 4) or x.shape[0] != 1:
        return "plain"
    if len(x.shape) == 3:
        # Keras models often take a grey picture without its channel axis.
        as_maps = ((1, *x.shape), (*x.shape, 1))
        readers = graph.readers[x]
        if not readers or not all(isinstance(r, Reshape) and r.shape in as_maps for r in readers):
            return "plain"
        layout: Layout = "nchw"
    else:
        layout = "nhwc" if _has_channels_last(graph, x) else "nchw"
    height, width = x.shape[1:3] if layout == "nhwc" else x.shape[-2:]
    return layout if height >= ROWS.least and width >= COLUMNS.least else "plain"


def _has_channels_last(graph: Graph, x: Input) -> bool:
    """The first layer that cares about the layout decides; failing that, the shape."""
    same_layout: set[Layer] = {x}
    for layer in graph.layers:
        if same_layout.isdisjoint(layer.inputs):
            continue
        if isinstance(layer, Conv | Pool):
            return False
        if isinstance(layer, Transpose) and layer.order == (0, 3, 1, 2):
            return True
        if layer.shape == x.shape:
            same_layout.add(layer)
    return x.shape[3] in _PICTURE_CHANNELS and x.shape[1] not in _PICTURE_CHANNELS


def _check_channel_counts(spec: InputSpec) -> None:
    channels = spec.map_shape[1]
    for flag, given in (("--mean", spec.preprocessing.mean), ("--std", spec.preprocessing.std)):
        if len(given) not in (1, channels):
            raise OptionError(
                f"{flag} has {len(given)} values, but input '{spec.name}' has {channels} channel(s)",
                "Give one value, or one for each channel with commas between.",
            )
