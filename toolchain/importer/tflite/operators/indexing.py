"""Operators that pick or replace elements at constant places, and padding."""

import numpy as np

from kpuc.toolchain.importer.algebra import concat, shaped
from kpuc.toolchain.importer.limits import check_shape
from kpuc.toolchain.importer.node import OTHER_OPERATORS, NodeValue, OnnxNode, wrap_axis
from kpuc.toolchain.importer.operators.indexing import sliced
from kpuc.toolchain.importer.problems import Unsupported
from kpuc.toolchain.importer.tflite.entries import as_onnx, builtin, integers, operands
from kpuc.toolchain.ir.layer import Layer, require_shape
from kpuc.toolchain.ir.moves import pick, reshape, slice_axis

_CONSTANT_INDICES = "Constant indices"


@builtin("SLICE")
def take_block(node: OnnxNode) -> Layer:
    x = node.input(0)
    places = zip(x.shape, integers(node, 1), integers(node, 2), strict=True)
    return sliced(x, [range(start, length if size == -1 else start + size) for length, start, size in places])


@builtin("STRIDED_SLICE")
def take_slice(node: OnnxNode) -> Layer:
    """Each bit of a mask says how to read one entry: together they spell a NumPy index."""
    x, entries = node.input(0), list(zip(*(integers(node, index) for index in (1, 2, 3)), strict=True))
    from_start, to_end, ellipsis, new_axis, shrink = (
        node.attribute(f"{name}_mask", 0) for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    )
    is_relative = node.attribute("offset", 0)
    named_axes = sum(not (ellipsis | new_axis) >> bit & 1 for bit in range(len(entries)))
    ranges: list[range] = []
    dims: list[int] = []
    for bit, (start, stop, step) in enumerate(entries):
        if ellipsis >> bit & 1:
            skipped = x.shape[len(ranges) :][: len(x.shape) - named_axes]
            ranges += map(range, skipped)
            dims += skipped
        elif new_axis >> bit & 1:
            dims.append(1)
        elif shrink >> bit & 1:
            index = range(x.shape[len(ranges)])[0 if from_start >> bit & 1 else start]
            ranges.append(range(index, index + 1))
        else:
            whole = range(x.shape[len(ranges)])
            first = None if from_start >> bit & 1 else start
            last = None if to_end >> bit & 1 else stop + is_relative * whole[first::step].start
            ranges.append(whole[first:last:step])
            dims.append(len(ranges[-1]))
    rest = x.shape[len(ranges) :]
    return reshape(sliced(x, [*ranges, *map(range, rest)]), (*dims, *rest))


@builtin("REVERSE_V2")
def reverse(node: OnnxNode) -> Layer:
    x = node.input(0)
    axes = {wrap_axis(axis, len(x.shape)) for axis in integers(node, 1)}
    return sliced(x, [range(length)[:: -1 if axis in axes else 1] for axis, length in enumerate(x.shape)])


@builtin("GATHER", note=_CONSTANT_INDICES)
def take(node: OnnxNode) -> NodeValue:
    x, indices, axis = node.value(0), node.value(1), node.axis(0, len(node.shape(0)))
    shared = node.attribute("batch_dims", 0)
    shared += len(indices.shape) * (shared < 0)
    if any(length != 1 for length in x.shape[:shared]):
        raise Unsupported("each of its batches has indices of its own", OTHER_OPERATORS)
    if shared:
        indices = node.constant(1).reshape(indices.shape[shared:])
    return as_onnx(node, "Gather", x, indices, axis=axis)


@builtin("EMBEDDING_LOOKUP", note=_CONSTANT_INDICES)
def take_rows(node: OnnxNode) -> NodeValue:
    return as_onnx(node, "Gather", node.value(1), node.value(0))


@builtin("GATHER_ND", note=_CONSTANT_INDICES)
def take_points(node: OnnxNode) -> NodeValue:
    return as_onnx(node, "GatherND", *operands(node))


@builtin("SCATTER_ND", note="Constant indices, none twice")
def scatter(node: OnnxNode) -> NodeValue:
    indices = node.constant(0)
    points = indices.reshape(-1, indices.shape[-1])
    if len(np.unique(points, axis=0)) < len(points):
        raise Unsupported("it adds several values at one place", OTHER_OPERATORS)
    check_shape(dims := integers(node, 2))
    return as_onnx(node, "ScatterND", np.zeros(dims, node.layer_type()), indices, node.value(1))


@builtin("DYNAMIC_UPDATE_SLICE", note=_CONSTANT_INDICES)
def update_block(node: OnnxNode) -> Layer:
    x, block = node.input(0), node.input(1)
    places = zip(integers(node, 2), x.shape, block.shape, strict=True)
    starts = [max(0, min(start, length - size)) for start, length, size in places]
    ranges = [range(start, start + size) for start, size in zip(starts, block.shape, strict=True)]
    for axis, length in enumerate(x.shape):
        taken, ranges[axis] = ranges[axis], range(length)
        around = sliced(x, ranges)
        before, after = (slice_axis(around, axis, r) for r in (range(taken.start), range(taken.stop, length)))
        block = concat([part for part in (before, block, after) if part.size], axis)
    return block


@builtin("ONE_HOT")
def one_hot(node: OnnxNode) -> NodeValue:
    x, (depth,) = node.input(0), integers(node, 1)
    axis = node.axis(0, len(x.shape) + 1)
    check_shape((*x.shape, depth))
    classes = np.arange(depth).reshape(depth, *(1,) * (len(x.shape) - axis))
    is_hot = as_onnx(node, "Equal", shaped(x, (*x.shape[:axis], 1, *x.shape[axis:])), classes)
    return as_onnx(node, "Where", is_hot, node.value(2), node.value(3))


@builtin("PAD", "PADV2", takes_infinity=True)
def pad(node: OnnxNode) -> NodeValue:
    return as_onnx(
        node, "Pad", node.value(0), node.constant(1).T, node.value(2) if node.has_input(2) else None
    )


@builtin("MIRROR_PAD")
def mirror_pad(node: OnnxNode) -> Layer:
    x, repeats_edge = node.input(0), node.choice("mode", 0, 1)
    for axis, ends in enumerate(node.constant(1).reshape(len(x.shape), 2)):
        require_shape(0 <= ends.min() <= ends.max() <= x.shape[axis], "it pads by more than it can mirror")
        x = pick(x, axis, np.pad(np.arange(x.shape[axis]), ends, "symmetric" if repeats_edge else "reflect"))
        check_shape(x.shape)
    return x
