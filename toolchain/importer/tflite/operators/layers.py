"""Convolutions, dense layers, pools and resizes."""

from typing import Any

import numpy as np

from kpuc.toolchain.chip import ceil_div
from kpuc.toolchain.importer import formulas
from kpuc.toolchain.importer.algebra import add, curve, matrix_product, shaped, transpose
from kpuc.toolchain.importer.limits import check_shape
from kpuc.toolchain.importer.node import OnnxNode
from kpuc.toolchain.importer.operators.resize import nearest
from kpuc.toolchain.importer.tflite.entries import builtin, integers, on_maps
from kpuc.toolchain.ir.arrays import Floats
from kpuc.toolchain.ir.layer import Layer, require_shape
from kpuc.toolchain.rewrites.axes import TO_CHANNELS_FIRST, TO_CHANNELS_LAST

_CONSTANT_WEIGHTS = "Constant weights"
_PADDINGS = ("SAME_UPPER", "VALID")


@builtin("CONV_2D", "DEPTHWISE_CONV_2D", note=_CONSTANT_WEIGHTS)
def conv(node: OnnxNode) -> Layer:
    x, order = node.input(0), (0, 3, 1, 2) if node.proto.op_type == "CONV_2D" else (3, 0, 1, 2)
    weights = np.ascontiguousarray(node.floats(1).transpose(order))
    dilations = [node.attribute(f"dilation_{axis}_factor", 1) for axis in "hw"]
    groups = max(x.shape[3] // weights.shape[1], 1)
    return on_maps(
        node, "Conv", x, weights, _bias(node, 2), group=groups, dilations=dilations, **_window(node)
    )


@builtin("TRANSPOSE_CONV", note=_CONSTANT_WEIGHTS)
def transposed_conv(node: OnnxNode) -> Layer:
    """It cuts off what a convolution from its result would pad, which goes by the stated shape alone."""
    size, weights, x = integers(node, 0)[1:3], node.floats(1).transpose(3, 0, 1, 2), node.input(2)
    window = _window(node)
    befores, afters, extras = [], [], []
    for count, length, kernel, stride in zip(
        size, x.shape[1:3], weights.shape[2:], window["strides"], strict=True
    ):
        steps = ceil_div(count, stride) if window["auto_pad"] != "VALID" else (count - kernel) // stride + 1
        require_shape(steps == length, f"its input of length {length} cannot give one of {count}")
        spare = (length - 1) * stride + kernel - count
        befores.append(max(spare, 0) // 2)
        afters.append(max(spare, 0) - befores[-1])
        extras.append(max(-spare, 0))
    geometry = {"strides": window["strides"], "pads": befores + afters, "output_padding": extras}
    return on_maps(node, "ConvTranspose", x, weights, _bias(node, 3), **geometry)


@builtin("FULLY_CONNECTED")
def dense(node: OnnxNode) -> Layer:
    node.choice("weights_format", 0)
    x, weights = node.input(0), node.input(1)
    depth = weights.shape[1]
    if not node.attribute("keep_num_dims", 0):
        require_shape(x.size % depth == 0, f"its weights take {depth} values, but its input has {x.size}")
        x = shaped(x, (x.size // depth, depth))
    y = matrix_product(x, transpose(weights, (1, 0)))
    return add(y, node.input(2)) if node.has_input(2) else y


@builtin("BATCH_MATMUL")
def matmul(node: OnnxNode) -> Layer:
    factors = []
    for x, option in zip(node.inputs(), ("adj_x", "adj_y"), strict=True):
        *outer, rows, columns = range(len(x.shape))
        factors.append(transpose(x, [*outer, columns, rows]) if node.attribute(option, 0) else x)
    return matrix_product(*factors)


@builtin("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def pool(node: OnnxNode) -> Layer:
    x, kind = node.input(0), node.proto.op_type
    window = _window(node) | {"kernel_shape": [node.needed("filter_height"), node.needed("filter_width")]}
    if kind == "L2_POOL_2D":
        return curve(on_maps(node, "AveragePool", curve(x, formulas.SQUARE), **window), formulas.SQRT)
    return on_maps(node, "MaxPool" if kind == "MAX_POOL_2D" else "AveragePool", x, **window)


@builtin("RESIZE_BILINEAR")
def resize_bilinear(node: OnnxNode) -> Layer:
    x, (corners, centres) = node.input(0), _grid(node)
    grid = "align_corners" if corners else "half_pixel" if centres else "asymmetric"
    sizes = np.array([x.shape[0], x.shape[3], *integers(node, 1)], np.int64)
    return on_maps(node, "Resize", x, None, None, sizes, mode="linear", coordinate_transformation_mode=grid)


@builtin("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest(node: OnnxNode) -> Layer:
    """In float32 like LiteRT, because the rounding decides which neighbour is nearest."""
    x, (corners, centres) = transpose(node.input(0), TO_CHANNELS_FIRST), _grid(node)
    size = integers(node, 1)
    check_shape((*x.shape[:2], *size))
    require_shape(min(size) > 0, "its result has no elements")
    indices = list(map(np.arange, x.shape[:2]))
    for length, count in zip(x.shape[2:], size, strict=True):
        shrink = corners and count > 1
        step = np.float32(length - shrink) / np.float32(count - shrink)
        at = (np.arange(count, dtype=np.float32) + np.float32(centres / 2)) * step
        indices.append(np.minimum((at.astype(float) + corners / 2).astype(np.int64), length - 1))
    return transpose(nearest(x, indices), TO_CHANNELS_LAST)


def _window(node: OnnxNode) -> dict[str, Any]:
    strides = [node.needed("stride_h"), node.needed("stride_w")]
    return {"strides": strides, "auto_pad": _PADDINGS[node.choice("padding", 0, 1)]}


def _bias(node: OnnxNode, index: int) -> Floats | None:
    return node.floats(index).ravel() if node.has_input(index) else None


def _grid(node: OnnxNode) -> tuple[int, int]:
    return node.attribute("align_corners", 0), node.attribute("half_pixel_centers", 0)
