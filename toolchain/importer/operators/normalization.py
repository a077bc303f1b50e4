"""Softmax, and the normalizations."""

import math
from collections.abc import Sequence

import numpy as np

from kpuc.toolchain.importer import formulas
from kpuc.toolchain.importer.algebra import add, curve, divide, multiply, shaped, subtract
from kpuc.toolchain.importer.node import OnnxNode, wrap_axis
from kpuc.toolchain.importer.operators.pooling import pool
from kpuc.toolchain.importer.operators.reduction import log_of_summed_exponentials, lp_norm, reduce
from kpuc.toolchain.importer.operators.sliding import Slide
from kpuc.toolchain.importer.problems import Refusal
from kpuc.toolchain.importer.registry import imports
from kpuc.toolchain.ir.arrays import Floats
from kpuc.toolchain.ir.expression import X, apply, clamp
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import ChannelAffine, Moments, Softmax
from kpuc.toolchain.ir.moves import reshape

EVAL_MODE = "Export the model in eval mode."


@imports("Softmax", "LogSoftmax")
def softmax(node: OnnxNode) -> Layer:
    return softmax_of(node, node.input(0), node.opset)


def softmax_of(node: OnnxNode, x: Layer, opset: int) -> Layer:
    rows, rank = x, len(x.shape)
    axis = node.axis(-1 if opset >= 13 or rank == 1 else 1, rank)
    if opset < 13 and math.prod(x.shape[axis + 1 :]) > 1:  # It then covered all later axes too.
        rows = reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    if node.proto.op_type != "LogSoftmax":
        return reshape(Softmax(x=rows, axis=axis), x.shape)
    lowered = subtract(rows, reduce(rows, "max", [axis]))
    return reshape(subtract(lowered, log_of_summed_exponentials(lowered, [axis])), x.shape)


@imports("BatchNormalization", note="Inference only")
def batch_normalization(node: OnnxNode) -> Layer:
    node.require("training_mode", 0, remedy=EVAL_MODE)
    node.ignore("momentum", "is_test", "spatial")  # `spatial` shows in the shape of the statistics.
    x = node.input(0)
    if any(isinstance(value, Layer) for value in node.values[1:]):
        return _with_computed_statistics(node, x)
    gamma, beta, mean, variance = (node.floats(index).astype(np.float64) for index in (1, 2, 3, 4))
    variance = variance + node.attribute("epsilon", 1e-5)
    if np.any(variance <= 0):
        raise Refusal(f"the variance '{node.proto.input[4]}' is not positive, which would give NaN")
    scale = gamma / np.sqrt(variance)
    offset = beta - mean * scale
    if scale.ndim > 1 or len(x.shape) == 1:
        return add(multiply(x, scale), offset)
    return _affine(x, scale, offset, Moments(mean, variance))


def _with_computed_statistics(node: OnnxNode, x: Layer) -> Layer:
    """That is how tf2onnx writes Keras's LayerNormalization."""
    gamma, beta, mean, variance = (
        shaped(each, each.shape + (1,) * (len(x.shape) - 1 - len(each.shape))) for each in node.inputs()[1:]
    )
    inverse_deviation = curve(variance, apply("rsqrt", X + node.attribute("epsilon", 1e-5)))
    return add(multiply(subtract(x, mean), multiply(inverse_deviation, gamma)), beta)


@imports("ImageScaler", note="Left ONNX with opset 10; old Tiny YOLO files have it")
def image_scaler(node: OnnxNode) -> Layer:
    x = node.input(0)
    offset = np.array(node.attribute("bias", (0.0,) * x.shape[1]))
    return _affine(x, np.full(x.shape[1], node.attribute("scale", 1.0)), offset)


@imports("InstanceNormalization")
def instance_normalization(node: OnnxNode) -> Layer:
    x = node.input(0)
    y, _, _ = standardized(node, x, range(2, len(x.shape)))
    return _affine(y, node.floats(1), node.floats(2))


@imports("GroupNormalization")
def group_normalization(node: OnnxNode) -> Layer:
    node.ignore("stash_type")  # Everything is float32.
    x, groups = node.input(0), node.needed("num_groups")
    y, _, _ = standardized(node, reshape(x, (x.shape[0], groups, math.prod(x.shape[1:]) // groups)), [2])
    # Opset 18 has one scale for each group, and opset 21 one for each channel.
    scale, offset = (node.floats(index).repeat(x.shape[1] // node.shape(index)[0]) for index in (1, 2))
    return _affine(reshape(y, x.shape), scale, offset)


@imports("LayerNormalization")
def layer_normalization(node: OnnxNode) -> list[Layer]:
    y, mean, inverse_deviation = standardized(node, node.input(0), _trailing_axes(node))
    y = multiply(y, node.input(1))
    return [add(y, node.input(2)) if node.has_input(2) else y, mean, inverse_deviation]


@imports("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(node: OnnxNode) -> Layer:
    x = node.input(0)
    return multiply(multiply(x, _inverse_rms(node, x, _trailing_axes(node))), node.input(1))


@imports("MeanVarianceNormalization")
def mean_variance_normalization(node: OnnxNode) -> Layer:
    x = node.input(0)
    axes = [wrap_axis(axis, len(x.shape)) for axis in node.attribute("axes", (0, 2, 3))]
    centred = subtract(x, reduce(x, "mean", axes))
    variance = reduce(curve(centred, formulas.SQUARE), "mean", axes)
    return divide(centred, curve(variance, formulas.SQRT + node.attribute("epsilon", 1e-9)))


@imports("LpNormalization")
def lp_normalization(node: OnnxNode) -> Layer:
    x = node.input(0)
    norm = lp_norm(x, float(node.choice("p", 2, 1)), [node.axis(-1, len(x.shape))])
    # A vector of zeros stays one.
    return divide(x, curve(norm, clamp(X, float(np.finfo(np.float32).tiny))))


@imports("LRN")
def local_response_normalization(node: OnnxNode) -> Layer:
    x, size = node.input(0), node.needed("size")
    channels_as_rows = (x.shape[0], 1, x.shape[1], math.prod(x.shape[2:]))
    squares = reshape(curve(x, formulas.SQUARE), channels_as_rows)
    sums = pool(squares, "sum", [Slide(size=size, pads=((size - 1) // 2, size // 2)), Slide()])
    energy = node.attribute("bias", 1.0) + node.attribute("alpha", 1e-4) / size * X
    gain = formulas.power(-node.attribute("beta", 0.75)).after(energy)
    return multiply(x, curve(reshape(sums, x.shape), gain))


def _trailing_axes(node: OnnxNode) -> range:
    node.ignore("stash_type")  # Everything is float32.
    rank = len(node.shape(0))
    return range(node.axis(-1, rank), rank)


def standardized(
    node: OnnxNode, x: Layer, axes: Sequence[int], epsilon: float = 1e-5
) -> tuple[Layer, Layer, Layer]:
    """The result, the mean, and the inverse of the deviation."""
    mean = reduce(x, "mean", axes)
    centred = subtract(x, mean)
    inverse_deviation = _inverse_rms(node, centred, axes, epsilon)
    return multiply(centred, inverse_deviation), mean, inverse_deviation


def _inverse_rms(node: OnnxNode, x: Layer, axes: Sequence[int], epsilon: float = 1e-5) -> Layer:
    mean_square = reduce(curve(x, formulas.SQUARE), "mean", axes)
    return curve(mean_square, apply("rsqrt", X + node.attribute("epsilon", epsilon)))


def _affine(x: Layer, scale: Floats, offset: Floats, running: Moments | None = None) -> Layer:
    return ChannelAffine(
        x=x, scale=scale.astype(np.float32), offset=offset.astype(np.float32), running=running
    )
