"""Resize and Upsample: by the runtimes' own layers where the grids agree, else by picking and weighting."""

import functools
import math

import numpy as np

from kpuc.toolchain.importer.algebra import add, multiply
from kpuc.toolchain.importer.limits import LAYERS, check_shape
from kpuc.toolchain.importer.node import OnnxNode, wrap_axis
from kpuc.toolchain.importer.operators import resize_grid
from kpuc.toolchain.importer.operators.resize_grid import Stretch, Taps
from kpuc.toolchain.importer.operators.sliding import as_maps
from kpuc.toolchain.importer.problems import Refusal
from kpuc.toolchain.importer.registry import imports
from kpuc.toolchain.ir.arrays import Array, along
from kpuc.toolchain.ir.layer import Layer, require_shape
from kpuc.toolchain.ir.layers import Bilinear, Conv
from kpuc.toolchain.ir.moves import Nearest, nearest_sources, pick, reshape
from kpuc.toolchain.ir.windows import Window

_SAME_POSITION = 1e-4
_LARGEST_BLURRED_FACTOR = 8


@imports("Resize", "Upsample", note="Nearest, linear and cubic, on every grid")
def resize(node: OnnxNode) -> Layer:
    x = node.input(0)
    # Before opset 11 there was one grid and one rounding, and the scales came second.
    is_old = node.proto.op_type == "Upsample" or len(node.values) == 2
    mode = node.choice("mode", "nearest", "linear", "bilinear", "cubic").removeprefix("bi")
    grid = "asymmetric" if is_old else node.choice("coordinate_transformation_mode", *resize_grid.GRIDS)
    rounding = node.choice("nearest_mode", *resize_grid.ROUNDINGS)
    filtering = resize_grid.Filter(
        cubic_a=node.attribute("cubic_coeff_a", -0.75),
        is_cubic=mode == "cubic",
        antialias=bool(node.attribute("antialias", 0)),
        exclude_outside=bool(node.attribute("exclude_outside", 0)),
    )
    outside_value = node.attribute("extrapolation_value", 0.0)
    stretches = _stretches(node, is_old, grid)
    check_shape(tuple(stretch.count for stretch in stretches))
    require_shape(min(stretch.count for stretch in stretches) > 0, "its result has no elements")

    positions = [resize_grid.positions(grid, stretch) for stretch in stretches]
    if mode == "nearest":
        indices = [
            resize_grid.nearest(
                at, stretch, ("floor" if stretch.scale >= 1 else "ceil") if is_old else rounding
            )
            for at, stretch in zip(positions, stretches, strict=True)
        ]
        y = nearest(x, indices)
    elif mode == "linear" and not filtering.antialias and (direct := _linear_on_maps(x, positions)):
        y = direct
    else:
        y = x
        for axis, stretch in enumerate(stretches):
            if not _is_unchanged(positions[axis], stretch.length):
                y = _weighted(y, axis, filtering.taps(positions[axis], stretch))
    return _extrapolated(y, positions, stretches, outside_value) if grid == "tf_crop_and_resize" else y


def _stretches(node: OnnxNode, is_old: bool, grid: str) -> list[Stretch]:
    shape = node.shape(0)
    axes = [wrap_axis(axis, len(shape)) for axis in node.attribute("axes", range(len(shape)))]
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    lengths = [shape[axis] for axis in axes]
    if node.has_attribute("height_scale"):  # Upsample before opset 7
        stated: Array | None = np.array([1, 1, node.needed("height_scale"), node.needed("width_scale")])
    else:
        stated = node.setting("scales", 1 if is_old else 2)
    counts = node.integers("sizes", 3, ())
    if counts:
        scales = [count / length for count, length in zip(counts, lengths, strict=True)]
        if policy != "stretch":
            scales = [min(scales) if policy == "not_larger" else max(scales)] * len(axes)
            counts = tuple(int(scales[0] * length + 0.5) for length in lengths)
    elif stated is not None and stated.size:
        scales = [float(scale) for scale in stated]
        counts = tuple(
            math.floor(np.float32(s) * np.float32(n)) for s, n in zip(scales, lengths, strict=True)
        )
    else:
        raise Refusal("it has neither scales nor sizes")
    node.ignore(1)  # The region only counts on one grid.
    region = node.floats(1) if grid == "tf_crop_and_resize" else np.repeat([0.0, 1.0], len(axes))
    stretches = [Stretch(length, length) for length in shape]
    for axis, count, scale, ends in zip(axes, counts, scales, region.reshape(2, -1).T, strict=True):
        stretches[axis] = Stretch(shape[axis], count, scale, (float(ends[0]), float(ends[1])))
    return stretches


def _is_unchanged(positions: Array, length: int) -> bool:
    return np.array_equal(positions, np.arange(length))


def _resized_maps(x: Layer, positions: list[Array]) -> Layer | None:
    """The tensor as N×C×H×W, if only the last axis of three or the last two of four are resized."""
    if len(x.shape) not in (3, 4) or not all(map(_is_unchanged, positions[:2], x.shape)):
        return None
    return reshape(x, as_maps(x.shape))


def nearest(x: Layer, indices: list[Array]) -> Layer:
    dims = tuple(map(len, indices))
    on_grid = all(
        np.array_equal(at, nearest_sources(n, len(at))) for at, n in zip(indices, x.shape, strict=True)
    )
    if on_grid and dims != x.shape and (maps := _resized_maps(x, indices)):
        return reshape(Nearest(x=maps, dims=(dims[2] if len(dims) == 4 else 1, dims[-1])), dims)
    for axis, picked in enumerate(indices):
        x = pick(x, axis, picked)
    return x


def _linear_on_maps(x: Layer, positions: list[Array]) -> Layer | None:
    """The grids that cost less than weighting in floats."""
    dims = tuple(map(len, positions))
    if dims == x.shape or not (maps := _resized_maps(x, positions)):
        return None
    size = (dims[2] if len(dims) == 4 else 1, dims[-1])

    def lies_on(grid: str) -> bool:
        return all(
            np.abs(at - resize_grid.positions(grid, Stretch(n, m, m / n))).max() < _SAME_POSITION
            for at, n, m in zip(positions, x.shape, dims, strict=True)
        )

    for grid in ("asymmetric", "align_corners"):
        if lies_on(grid):
            return reshape(Bilinear(x=maps, dims=size, align_corners=grid == "align_corners"), dims)
    factors, rests = np.divmod(size, maps.shape[2:])
    if not rests.any() and factors.max() <= _LARGEST_BLURRED_FACTOR and lies_on("half_pixel"):
        return reshape(_blurred(Nearest(x=maps, dims=size), factors), dims)
    return None


def _blurred(x: Layer, factors: Array) -> Layer:
    """Averaging over one source cell's width turns repeated cells into PyTorch's usual bilinear result."""
    boxes = []
    for axis, factor in enumerate(factors, start=2):
        x = pick(x, axis, np.pad(np.arange(x.shape[axis]), factor // 2, "edge"))
        # An even width is centred by taking half of the cell at each end.
        boxes.append(np.convolve(np.ones(factor) / factor, [1] if factor % 2 else [0.5, 0.5]))
    weights = np.tile(np.outer(*boxes).astype(np.float32), (x.shape[1], 1, 1, 1))
    window = Window(size=(len(boxes[0]), len(boxes[1])))
    return Conv(x=x, weights=weights, bias=np.zeros(len(weights), np.float32), window=window)


def _weighted(x: Layer, axis: int, taps: Taps) -> Layer:
    LAYERS.check(len(taps.indices), "its filter")
    terms = [
        multiply(pick(x, axis, indices), along(weights, axis, len(x.shape)))
        for indices, weights in zip(taps.indices, taps.weights, strict=True)
        if weights.any()
    ]
    return functools.reduce(add, terms)


def _extrapolated(y: Layer, positions: list[Array], stretches: list[Stretch], value: float) -> Layer:
    for axis, (at, stretch) in enumerate(zip(positions, stretches, strict=True)):
        outside = along((at < 0) | (at > stretch.length - 1), axis, len(y.shape))
        if outside.any():
            y = add(multiply(y, ~outside), outside * value)
    return y
