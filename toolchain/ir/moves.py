"""The primitives that only move elements. They work on floats, on 8-bit codes and on indices alike."""

import math

import numpy as np

from kpuc.toolchain.ir.arrays import Array, Ints, Pair, Shape, as_slice, shape_text
from kpuc.toolchain.ir.layer import Layer, ShapeError, require_shape
from kpuc.toolchain.ir.layers import require_axes, require_maps


class Move(Layer):
    """Every element of the result is an element of an input, or padding."""


class Reshape(Move):
    x: Layer
    dims: Shape

    def derive_shape(self) -> Shape:
        if math.prod(self.dims) != self.x.size or min(self.dims, default=0) < 0:
            raise ShapeError(f"cannot reshape {shape_text(self.x.shape)} to {shape_text(self.dims)}")
        return self.dims

    def compute(self, *inputs: Array) -> Array:
        return inputs[0].reshape(len(inputs[0]), *self.dims)


class Transpose(Move):
    """Axis i of the result is axis `order[i]` of the input."""

    x: Layer
    order: tuple[int, ...]

    def derive_shape(self) -> Shape:
        require_shape(
            sorted(self.order) == list(range(len(self.x.shape))),
            f"{self.order} is no order of the axes of {shape_text(self.x.shape)}",
        )
        return tuple(self.x.shape[axis] for axis in self.order)

    def compute(self, *inputs: Array) -> Array:
        return inputs[0].transpose(0, *(axis + 1 for axis in self.order))


class Concat(Move):
    parts: tuple[Layer, ...]
    axis: int

    def derive_shape(self) -> Shape:
        require_axes(self.parts[0], self.axis)
        shapes = [part.shape for part in self.parts]
        distinct = dict.fromkeys(shapes)
        require_shape(
            len({(len(shape), with_length(shape, self.axis, 0)) for shape in distinct}) == 1,
            f"cannot join {', '.join(map(shape_text, distinct))} along axis {self.axis}",
        )
        return with_length(shapes[0], self.axis, sum(shape[self.axis] for shape in shapes))

    def compute(self, *inputs: Array) -> Array:
        samples = max(map(len, inputs))  # A constant has one.
        return np.concatenate([np.broadcast_to(x, (samples, *x.shape[1:])) for x in inputs], self.axis + 1)


class Slice(Move):
    """The indices to keep along every axis, none of them negative. A range may run backwards."""

    x: Layer
    ranges: tuple[range, ...]

    @property
    def cut_axes(self) -> list[int]:
        return [axis for axis, kept in enumerate(self.ranges) if kept != range(self.x.shape[axis])]

    def derive_shape(self) -> Shape:
        if len(self.ranges) != len(self.x.shape) or any(
            kept and not (0 <= kept[0] < length and 0 <= kept[-1] < length)
            for kept, length in zip(self.ranges, self.x.shape, strict=True)
        ):
            raise ShapeError(f"the slice lies outside {shape_text(self.x.shape)}")
        return tuple(map(len, self.ranges))

    def compute(self, *inputs: Array) -> Array:
        return inputs[0][:, *map(as_slice, self.ranges)]


class Gather(Move):
    """Picks along one axis. `indices` has one axis, and none is negative."""

    x: Layer
    axis: int
    indices: Ints

    def derive_shape(self) -> Shape:
        require_axes(self.x, self.axis)
        require_shape(
            bool(np.all((self.indices >= 0) & (self.indices < self.x.shape[self.axis]))),
            f"an index lies outside axis {self.axis} of {shape_text(self.x.shape)}",
        )
        return with_length(self.x.shape, self.axis, len(self.indices))

    def compute(self, *inputs: Array) -> Array:
        return np.asarray(inputs[0].take(self.indices, self.axis + 1))


class Pad(Move):
    """Adds (before, after) cells of `value` along every axis. No amount is negative."""

    x: Layer
    pads: tuple[Pair, ...]
    value: float = 0.0

    def derive_shape(self) -> Shape:
        require_shape(
            len(self.pads) == len(self.x.shape) and all(min(pad) >= 0 for pad in self.pads),
            f"cannot pad {shape_text(self.x.shape)} by {self.pads}",
        )
        return tuple(length + sum(pad) for length, pad in zip(self.x.shape, self.pads, strict=True))

    def compute(self, *inputs: Array) -> Array:
        return np.pad(inputs[0], ((0, 0), *self.pads), constant_values=self.value)


class Nearest(Move):
    """Resizes N×C×H×W on the runtimes' grid, which `nearest_sources` gives."""

    x: Layer
    dims: Pair

    def derive_shape(self) -> Shape:
        require_maps(self.x)
        return *self.x.shape[:2], *self.dims

    def compute(self, *inputs: Array) -> Array:
        rows, columns = map(nearest_sources, self.x.shape[2:], self.dims)
        return np.asarray(inputs[0].take(rows, -2).take(columns, -1))


def nearest_sources(length: int, count: int) -> Ints:
    """The input index for each of `count` outputs, with the runtimes' float32 rounding."""
    positions = np.arange(count, dtype=np.float32) * (np.float32(length) / np.float32(count))
    return np.minimum(positions.astype(np.int64), length - 1)


def with_length(shape: Shape, axis: int, length: int) -> Shape:
    return *shape[:axis], length, *shape[axis + 1 :]


def reshape(x: Layer, dims: Shape) -> Layer:
    """A Reshape, unless it would do nothing; two in a row become one."""
    if x.shape == dims:
        return x
    source = x.x if isinstance(x, Reshape) else x
    return source if source.shape == dims else Reshape(x=source, dims=dims)


def slice_axis(x: Layer, axis: int, kept: range) -> Layer:
    """A Slice along one axis, unless it would do nothing."""
    whole = tuple(map(range, x.shape))
    return x if kept == whole[axis] else Slice(x=x, ranges=(*whole[:axis], kept, *whole[axis + 1 :]))


def as_rising_range(indices: Ints) -> range | None:
    steps = np.diff(indices)
    step = int(steps[0]) if len(steps) else 1
    is_even = len(indices) and step > 0 and (steps == step).all()
    return range(int(indices[0]), int(indices[-1]) + 1, step) if is_even else None


def pick(x: Layer, axis: int, indices: Ints) -> Layer:
    """A Gather, or a Slice where the indices rise evenly."""
    if (kept := as_rising_range(indices)) is not None:
        return slice_axis(x, axis, kept)
    return Gather(x=x, axis=axis, indices=indices.astype(np.int64))
