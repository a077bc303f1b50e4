"""Operators that change a tensor's shape or the order of its elements."""

import itertools
import math

import numpy as np

from kpuc.toolchain.chip import ceil_div
from kpuc.toolchain.importer.algebra import concat, expand, transpose
from kpuc.toolchain.importer.limits import check_shape
from kpuc.toolchain.importer.node import OTHER_OPERATORS, NodeValue, OnnxNode, wrap_axis
from kpuc.toolchain.importer.operators.normalization import EVAL_MODE
from kpuc.toolchain.importer.problems import Refusal, Unsupported
from kpuc.toolchain.importer.registry import imports
from kpuc.toolchain.ir.arrays import Shape, shape_text
from kpuc.toolchain.ir.layer import Layer, require_shape
from kpuc.toolchain.ir.moves import Gather, reshape, slice_axis, with_length

_MOST_CONCATENATED_COPIES = 4


@imports("Identity", any_type=True)
def identity(node: OnnxNode) -> NodeValue:
    return node.value(0)


@imports("Dropout", note="Inference only")
def dropout(node: OnnxNode) -> list[NodeValue]:
    if node.has_input(2) and node.constant(2).any() and (not node.has_input(1) or node.constant(1).any()):
        raise Refusal("it is in training mode, and drops values at random", EVAL_MODE)
    node.ignore("ratio", "seed", "is_test", 1)
    return [node.value(0), np.broadcast_to(True, node.shape(0))][: len(node.proto.output)]


@imports("Reshape", any_type=True)
def reshape_to(node: OnnxNode) -> Layer:
    x, dims = node.input(0), node.integers("shape", 1)
    if not node.attribute("allowzero", 0):
        dims = tuple(length or x.shape[axis] for axis, length in enumerate(dims))
    known = math.prod(length for length in dims if length != -1)
    if dims.count(-1) == 1 and known and x.size % known == 0:
        dims = with_length(dims, dims.index(-1), x.size // known)
    return reshape(x, dims)


@imports("Flatten", any_type=True)
def flatten(node: OnnxNode) -> Layer:
    x, axis = node.input(0), node.attribute("axis", 1)
    require_shape(abs(axis) <= len(x.shape), f"{shape_text(x.shape)} has no axis {axis}")
    return reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@imports("Squeeze", any_type=True)
def squeeze(node: OnnxNode) -> Layer:
    x = node.input(0)
    axes = [wrap_axis(axis, len(x.shape)) for axis in node.integers("axes", 1, ())]
    axes = axes or [axis for axis, length in enumerate(x.shape) if length == 1]
    return reshape(x, tuple(length for axis, length in enumerate(x.shape) if axis not in axes))


@imports("Unsqueeze", any_type=True)
def unsqueeze(node: OnnxNode) -> Layer:
    x, axes = node.input(0), node.integers("axes", 1)
    dims = list(x.shape)
    for axis in sorted(wrap_axis(axis, len(x.shape) + len(axes)) for axis in axes):
        dims.insert(axis, 1)
    return reshape(x, tuple(dims))


@imports("Transpose", any_type=True)
def permute(node: OnnxNode) -> Layer:
    x = node.input(0)
    rank = len(x.shape)
    return transpose(x, [wrap_axis(axis, rank) for axis in node.attribute("perm", range(rank)[::-1])])


@imports("Concat", any_type=True)
def join(node: OnnxNode) -> Layer:
    parts = node.inputs()
    parts = [part for part in parts if part.size] or parts
    return concat(parts, node.axis(1, len(parts[0].shape)))


@imports("Split", any_type=True)
def split(node: OnnxNode) -> list[Layer]:
    x, count = node.input(0), node.attribute("num_outputs", len(node.proto.output))
    require_shape(count == len(node.proto.output), "its num_outputs is not the number of its outputs")
    axis = node.axis(0, len(x.shape))
    length = x.shape[axis]
    if sizes := node.integers("split", 1, ()):
        require_shape(sum(sizes) == length and min(sizes) >= 0, f"cannot split {length} into {sizes}")
        borders = [0, *itertools.accumulate(sizes)]
    else:
        borders = [min(length, index * ceil_div(length, count)) for index in range(count + 1)]
    return [slice_axis(x, axis, range(*ends)) for ends in itertools.pairwise(borders)]


@imports("SplitToSequence", note="Read by SequenceAt at constant positions", any_type=True)
def piece_of_split(node: OnnxNode) -> Layer:
    """The third input is the position: see `structure.without_sequences`."""
    if not node.has_input(2):
        raise Unsupported("its sequence is used as a whole, and a kmodel only holds tensors", OTHER_OPERATORS)
    x, keeps_axis = node.input(0), node.attribute("keepdims", 1) or node.has_input(1)
    axis = node.axis(0, len(x.shape))
    length, sizes = x.shape[axis], node.constant(1) if node.has_input(1) else np.array(1)
    borders = [0, *itertools.accumulate(sizes)] if sizes.ndim else [*range(0, length, sizes), length]
    start, stop = list(itertools.pairwise(borders))[int(node.constant(2).item())]
    y = slice_axis(x, axis, range(start, stop))
    return y if keeps_axis else reshape(y, x.shape[:axis] + x.shape[axis + 1 :])


@imports("Expand", any_type=True)
def broadcast(node: OnnxNode) -> Layer:
    x = node.input(0)
    return expand(x, np.broadcast_shapes(x.shape, node.integers("shape", 1)))


@imports("Tile", any_type=True)
def tile(node: OnnxNode) -> Layer:
    x, repeats = node.input(0), node.integers("repeats", 1)
    if node.has_input(2):  # Before opset 6 it took one count and one axis.
        repeats = with_length((1,) * len(x.shape), int(node.constant(2).item()), repeats[0])
    check_shape(tuple(length * count for length, count in zip(x.shape, repeats, strict=True)))
    for axis, count in enumerate(repeats):
        if 0 < count <= _MOST_CONCATENATED_COPIES:
            x = concat([x] * count, axis)
        else:
            x = Gather(x=x, axis=axis, indices=np.tile(np.arange(x.shape[axis]), count))
    return x


@imports("DepthToSpace", any_type=True)
def depth_to_space(node: OnnxNode) -> Layer:
    x, block = node.input(0), node.needed("blocksize")
    batch, depth, height, width = x.shape
    channels = depth // block**2
    result = (batch, channels, height * block, width * block)
    if node.choice("mode", "DCR", "CRD") == "DCR":
        return _shuffled(x, (batch, block, block, channels, height, width), (0, 3, 4, 1, 5, 2), result)
    return _shuffled(x, (batch, channels, block, block, height, width), (0, 1, 4, 2, 5, 3), result)


@imports("SpaceToDepth", any_type=True)
def space_to_depth(node: OnnxNode) -> Layer:
    x, block = node.input(0), node.needed("blocksize")
    batch, channels = x.shape[:2]
    height, width = (length // block for length in x.shape[2:])
    order = (0, 3, 5, 1, 2, 4) if node.choice("mode", "DCR", "CRD") == "DCR" else (0, 1, 3, 5, 2, 4)
    blocks = (batch, channels, height, block, width, block)
    return _shuffled(x, blocks, order, (batch, channels * block**2, height, width))


def _shuffled(x: Layer, parts: Shape, order: Shape, result: Shape) -> Layer:
    return reshape(transpose(reshape(x, parts), order), result)
