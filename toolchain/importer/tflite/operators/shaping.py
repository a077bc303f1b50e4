"""Operators that change a tensor's shape or the order of its elements, and those that make shapes."""

import itertools
import math

import numpy as np

from kpuc.toolchain.importer.algebra import concat, expand, shaped, transpose
from kpuc.toolchain.importer.limits import check_shape
from kpuc.toolchain.importer.node import NodeValue, OnnxNode, wrap_axis
from kpuc.toolchain.importer.tflite.entries import as_onnx, builtin, integers, layer_of, on_maps, operands
from kpuc.toolchain.ir.arrays import Array
from kpuc.toolchain.ir.layer import Layer, require_shape
from kpuc.toolchain.ir.moves import reshape, slice_axis

_FOLDED = "Computed while compiling"
_AS_IN_ONNX = {"EXPAND_DIMS": "Unsqueeze", "TILE": "Tile", "BROADCAST_TO": "Expand"}


@builtin(*_AS_IN_ONNX)
def as_in_onnx(node: OnnxNode) -> NodeValue:
    return as_onnx(node, _AS_IN_ONNX[node.proto.op_type], *operands(node))


@builtin("RESHAPE")
def reshape_to(node: OnnxNode) -> NodeValue:
    stated: tuple[int, ...] = node.attribute("new_shape", ())
    if node.has_input(1) and len(node.shape(1)) == 1:
        dims = integers(node, 1)
    else:
        dims = () if stated == (0,) else stated  # The first converters wrote a scalar so.
    return as_onnx(node, "Reshape", node.value(0), np.array(dims, np.int64), allowzero=1)


@builtin("SQUEEZE")
def squeeze(node: OnnxNode) -> NodeValue:
    return as_onnx(node, "Squeeze", node.value(0), np.array(node.attribute("squeeze_dims", ()), np.int64))


@builtin("TRANSPOSE")
def permute(node: OnnxNode) -> Layer:
    x = node.input(0)
    return transpose(x, [wrap_axis(axis, len(x.shape)) for axis in integers(node, 1)])


@builtin("CONCATENATION")
def join(node: OnnxNode) -> NodeValue:
    return as_onnx(node, "Concat", *operands(node), axis=node.attribute("axis", 0))


@builtin("PACK")
def stack(node: OnnxNode) -> Layer:
    axis = node.axis(0, len(node.shape(0)) + 1)
    return concat([shaped(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in node.inputs()], axis)


@builtin("UNPACK")
def unstack(node: OnnxNode) -> list[Layer]:
    x = node.input(0)
    axis = node.axis(0, len(x.shape))
    parts = _pieces(x, axis, [1] * len(node.proto.output))
    return [reshape(part, x.shape[:axis] + x.shape[axis + 1 :]) for part in parts]


@builtin("SPLIT")
def split_evenly(node: OnnxNode) -> list[Layer]:
    x, count = node.input(1), len(node.proto.output)
    axis = wrap_axis(node.constant(0).item(), len(x.shape))
    return _pieces(x, axis, [x.shape[axis] // count] * count)


@builtin("SPLIT_V")
def split(node: OnnxNode) -> list[Layer]:
    x, sizes = node.input(0), integers(node, 1)
    axis = wrap_axis(node.constant(2).item(), len(x.shape))
    return _pieces(x, axis, [x.shape[axis] - sum(sizes) - 1 if size == -1 else size for size in sizes])


def _pieces(x: Layer, axis: int, sizes: list[int]) -> list[Layer]:
    length = x.shape[axis]
    require_shape(sum(sizes) == length and min(sizes) >= 0, f"cannot split {length} into {sizes[:8]}")
    borders = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [slice_axis(x, axis, range(*ends)) for ends in borders]


@builtin("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def shuffle_depth(node: OnnxNode) -> Layer:
    operator = "DepthToSpace" if node.proto.op_type == "DEPTH_TO_SPACE" else "SpaceToDepth"
    return on_maps(node, operator, node.input(0), blocksize=node.needed("block_size"))


@builtin("SPACE_TO_BATCH_ND")
def space_to_batch(node: OnnxNode) -> Layer:
    blocks = integers(node, 1)
    x, count = _with_margins(node, node.input(0), node.constant(2)), len(blocks)
    coarse = [length // block for length, block in zip(x.shape[1:-1], blocks, strict=True)]
    apart = shaped(x, (x.shape[0], *itertools.chain(*zip(coarse, blocks, strict=True)), x.shape[-1]))
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)]
    return shaped(transpose(apart, order), (x.shape[0] * math.prod(blocks), *coarse, x.shape[-1]))


@builtin("BATCH_TO_SPACE_ND")
def batch_to_space(node: OnnxNode) -> Layer:
    x, blocks = node.input(0), integers(node, 1)
    batch, count = x.shape[0] // math.prod(blocks), len(blocks)
    order = [count, *itertools.chain(*((count + 1 + axis, axis) for axis in range(count))), 2 * count + 1]
    woven = transpose(shaped(x, (*blocks, batch, *x.shape[1:])), order)
    fine = [length * block for length, block in zip(x.shape[1:-1], blocks, strict=True)]
    return _with_margins(node, shaped(woven, (batch, *fine, x.shape[-1])), -node.constant(2))


def _with_margins(node: OnnxNode, x: Layer, margins: Array) -> Layer:
    """Pads or crops the axes between the batch and the channels."""
    return layer_of(as_onnx(node, "Pad", x, np.pad(margins, ((1, 1), (0, 0))).T))


@builtin("SHAPE", "RANK", note=_FOLDED)
def shape(node: OnnxNode) -> Array:
    return np.array(node.shape(0) if node.proto.op_type == "SHAPE" else len(node.shape(0)))


@builtin("BROADCAST_ARGS", note=_FOLDED)
def common_shape(node: OnnxNode) -> Array:
    return np.array(np.broadcast_shapes(integers(node, 0), integers(node, 1)))


@builtin("RANGE", note=_FOLDED)
def count(node: OnnxNode) -> NodeValue:
    return as_onnx(node, "Range", *operands(node))


@builtin("ZEROS_LIKE", note=_FOLDED)
def zeros(node: OnnxNode) -> Array:
    return np.zeros(node.shape(0), node.layer_type())


@builtin("FILL")
def fill(node: OnnxNode) -> Layer:
    check_shape(dims := integers(node, 0))
    return expand(node.input(1), dims)
