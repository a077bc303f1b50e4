"""Operators that pick elements by constant indices, and padding."""

from typing import Literal, cast, get_args

import numpy as np

from kpuc.toolchain.importer.algebra import expand
from kpuc.toolchain.importer.limits import check_shape
from kpuc.toolchain.importer.node import OnnxNode, wrap_axis
from kpuc.toolchain.importer.problems import NotConstant
from kpuc.toolchain.importer.registry import imports
from kpuc.toolchain.importer.tensors import FLOAT
from kpuc.toolchain.ir.arrays import Array
from kpuc.toolchain.ir.layer import Layer, require_shape
from kpuc.toolchain.ir.layers import Constant
from kpuc.toolchain.ir.moves import Gather, Pad, Slice, pick, reshape

_CONSTANT_INDICES = "Constant indices"
_Repeating = Literal["reflect", "edge", "wrap"]


@imports("Slice", any_type=True)
def take_slice(node: OnnxNode) -> Layer:
    x, starts, ends = node.input(0), node.integers("starts", 1), node.integers("ends", 2)
    axes, steps = node.integers("axes", 3, range(len(starts))), node.integers("steps", 4, [1] * len(starts))
    ranges = list(map(range, x.shape))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        axis = wrap_axis(axis, len(x.shape))
        # Unlike Python, ONNX moves a start before the first element onto it, also when going backwards.
        ranges[axis] = ranges[axis][max(start, -x.shape[axis]) : end : step]
    return sliced(x, ranges)


@imports("Gather", note=_CONSTANT_INDICES, any_type=True)
def take(node: OnnxNode) -> Layer:
    x, indices = node.input(0), _indices(node)
    axis = node.axis(0, len(x.shape))
    y = pick(x, axis, _wrapped(indices, x.shape[axis]).ravel())
    return reshape(y, x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


@imports("GatherElements", note=_CONSTANT_INDICES, any_type=True)
def take_elements(node: OnnxNode) -> Layer:
    x = node.input(0)
    flat = np.asarray(np.ravel_multi_index(element_coordinates(node), x.shape))
    return reshape(pick(reshape(x, (x.size,)), 0, flat.ravel()), flat.shape)


def element_coordinates(node: OnnxNode) -> list[Array]:
    """For each axis of the first input, where the indices in the second point."""
    shape, indices = node.shape(0), _indices(node)
    axis = node.axis(0, len(shape))
    coordinates: list[Array] = list(np.indices(indices.shape, sparse=True))
    coordinates[axis] = _wrapped(indices, shape[axis])
    return coordinates


@imports("GatherND", note=_CONSTANT_INDICES, any_type=True)
def take_points(node: OnnxNode) -> Layer:
    x, indices, shared = node.input(0), _indices(node), node.attribute("batch_dims", 0)
    points, depth = indices.shape[:-1], shared + indices.shape[-1]
    coordinates: list[Array] = [*np.indices(points, sparse=True)[:shared]]
    coordinates += [_wrapped(indices[..., axis - shared], x.shape[axis]) for axis in range(shared, depth)]
    flat = np.asarray(np.ravel_multi_index(coordinates, x.shape[:depth]))
    rows = reshape(x, (int(np.prod(x.shape[:depth])), *x.shape[depth:]))
    return reshape(pick(rows, 0, flat.ravel()), points + x.shape[depth:])


@imports("Pad", note="All modes", any_type=True, takes_infinity=True)
def pad(node: OnnxNode) -> Layer:
    x, mode = node.input(0), node.choice("mode", "constant", *get_args(_Repeating))
    amounts = node.integers("paddings" if node.has_attribute("paddings") else "pads", 1)
    axes, value = node.integers("axes", 3, range(len(x.shape))), node.setting("value", 2)
    pads = [(0, 0)] * len(x.shape)
    for axis, before, after in zip(axes, amounts[: len(axes)], amounts[len(axes) :], strict=True):
        pads[wrap_axis(axis, len(x.shape))] = before, after
    dims = tuple(length + sum(ends) for length, ends in zip(x.shape, pads, strict=True))
    check_shape(dims)
    # Negative amounts crop.
    x = sliced(x, [range(max(0, -a), n - max(0, -b)) for n, (a, b) in zip(x.shape, pads, strict=True)])
    pads = [(max(0, before), max(0, after)) for before, after in pads]
    if mode == "constant":
        fill = 0.0 if value is None or not value.size else float(value.item())
        if not x.size:
            return expand(
                Constant(value=np.asarray(fill, node.dtype(0) if node.is_constant else FLOAT)), dims
            )
        return Pad(x=x, pads=tuple(pads), value=fill) if any(map(any, pads)) else x
    for axis, ends in enumerate(pads):
        if any(ends):
            indices = np.pad(np.arange(x.shape[axis]), ends, cast(_Repeating, mode))
            x = Gather(x=x, axis=axis, indices=indices)
    return x


def sliced(x: Layer, ranges: list[range]) -> Layer:
    # A range of one element may have any step, and an empty one any ends.
    plain = tuple(r if len(r) > 1 else range(r[0], r[0] + 1) if r else range(0) for r in ranges)
    return x if plain == tuple(map(range, x.shape)) else Slice(x=x, ranges=plain)


def _indices(node: OnnxNode) -> Array:
    if isinstance(node.value(1), Layer):
        name = node.proto.input[1]
        raise NotConstant(
            name,
            f"it looks up by '{name}', which comes with the data; the K210's runtimes have no such layer, "
            "so an index has to be a constant",
            "Do the look-up in your firmware. For an embedding, export only the layers that follow it.",
        )
    return node.constant(1)


def _wrapped(indices: Array, length: int) -> Array:
    inside = bool(np.all((indices >= -length) & (indices < length)))
    require_shape(inside, f"an index lies outside an axis of length {length}")
    return indices.astype(np.int64) % max(length, 1)
