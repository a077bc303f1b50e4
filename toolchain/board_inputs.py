"""Finds each input's layout from the graph, and feeds the graph as the board will."""

from dataclasses import replace

import numpy as np

from kpuc.toolchain.chip import COLUMNS, ROWS
from kpuc.toolchain.errors import OptionError
from kpuc.toolchain.inputs import InputSpec, Layout, Preprocessing
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Conv, Input, Pool
from kpuc.toolchain.ir.moves import Gather, Reshape, Transpose, reshape

_PICTURE_CHANNELS = (1, 3)
_PIXELS_AS_CODES = (((0.0,), (1.0,)), ((128.0,), (1.0,)))
"""The means and deviations that make uint8 and int8 codes of pixels."""


def describe_inputs(graph: Graph, preprocessing: Preprocessing, *, quantized: bool) -> tuple[InputSpec, ...]:
    specs = []
    for x in graph.inputs:
        layout = input_layout(graph, x)
        coded = quantized and layout != "plain"
        steps = _preprocessing(x, preprocessing)
        specs.append(InputSpec(name=x.name, shape=x.shape, layout=layout, coded=coded, preprocessing=steps))
        if layout != "plain":
            _check_channel_counts(specs[-1])
    return tuple(specs)


def with_board_inputs(graph: Graph, specs: tuple[InputSpec, ...]) -> Graph:
    """The same model, fed as the board feeds it."""
    inputs = tuple(
        Input(name=spec.name, dims=spec.board_shape, span=x.span)
        for x, spec in zip(graph.inputs, specs, strict=True)
    )
    new: dict[Layer, Layer] = {
        old: _model_tensor(spec, board) for old, spec, board in zip(graph.inputs, specs, inputs, strict=True)
    }
    for layer in graph.layers[len(inputs) :]:
        new[layer] = layer.with_inputs([new[x] for x in layer.inputs])
    return Graph(inputs=inputs, outputs=tuple(new[x] for x in graph.outputs), output_names=graph.output_names)


def _preprocessing(x: Input, given: Preprocessing) -> Preprocessing:
    """An input of 8 bits takes the camera's 256 levels as its codes, unless the flags say something else."""
    stated = given.mean, given.std
    # Flags that were given make new tuples, even where they spell the defaults.
    is_unstated = given.mean is Preprocessing.mean and given.std is Preprocessing.std
    is_raw = x.whole and (stated == (Preprocessing.mean, Preprocessing.std) or stated in _PIXELS_AS_CODES)
    if x.span and (is_unstated or is_raw):
        low, high = x.span
        std = 255 / (high - low)
        return replace(given, mean=(round(-low * std, 3) + 0.0,), std=(float(f"{std:.7g}"),))
    return replace(given, std=(1.0,)) if is_raw else given


def input_layout(graph: Graph, x: Input) -> Layout:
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
    first, last = (x.shape[axis] in _PICTURE_CHANNELS for axis in (1, 3))
    return (last or not first) if x.from_tflite else (last and not first)


def _check_channel_counts(spec: InputSpec) -> None:
    channels = spec.map_shape[1]
    for flag, given in (("--mean", spec.preprocessing.mean), ("--std", spec.preprocessing.std)):
        if len(given) not in (1, channels):
            raise OptionError(
                f"{flag} has {len(given)} values, but input '{spec.name}' has {channels} channel(s)",
                "Give one value, or one for each channel with commas between.",
            )


def _model_tensor(spec: InputSpec, board: Layer) -> Layer:
    """The layers that turn what the board supplies into the model's tensor."""
    if not spec.coded:
        return board
    maps = Gather(x=board, axis=1, indices=np.arange(3)[::-1]) if spec.swaps_colours else board
    return Transpose(x=maps, order=(0, 2, 3, 1)) if spec.layout == "nhwc" else reshape(maps, spec.shape)
