"""Models that are already quantized. Their weights become floats, and their ranges are kept as known."""

from dataclasses import replace

import numpy as np

from kpuc.toolchain.importer import formulas
from kpuc.toolchain.importer.algebra import (
    add,
    binary,
    concat,
    curve,
    divide,
    matrix_product,
    multiply,
    subtract,
    transpose,
)
from kpuc.toolchain.importer.node import NodeValue, OnnxNode
from kpuc.toolchain.importer.operators.convolution import NOTE, convolve
from kpuc.toolchain.importer.operators.normalization import softmax_of
from kpuc.toolchain.importer.operators.pooling import averaged
from kpuc.toolchain.importer.operators.reduction import reduce
from kpuc.toolchain.importer.problems import GIVE_FLOAT_MODEL, Refusal, Unsupported
from kpuc.toolchain.importer.registry import imports
from kpuc.toolchain.importer.tensors import FLOAT, Dtype, element_type
from kpuc.toolchain.ir.arrays import Array, Floats, Shape, along
from kpuc.toolchain.ir.expression import SIGMOID, X, clamp
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Binary, Clipping, Constant, KnownRange, Pool
from kpuc.toolchain.ir.moves import Move, Pad

_NOTE = "Keeps the range; kpuc rounds by itself"
_MOST_MOVES = 32
_SMALL_RANGES = {"int2": (-2, 1), "uint2": (0, 3), "int4": (-8, 7), "uint4": (0, 15)}


@imports("QuantizeLinear", "com.microsoft.QuantizeLinear", note=_NOTE, any_type=True)
def quantize_linear(node: OnnxNode) -> NodeValue:
    node.ignore("saturate", "precision")  # They concern 8-bit floats, and the type of the division.
    stated = node.attribute("output_dtype", 0)
    dtype = node.dtype(2) if node.has_input(2) else element_type(stated) if stated else np.dtype(np.uint8)
    x = node.value(0)
    if isinstance(x, Layer):
        return quantized(node, x, 1, dtype)
    scale, zero = _grid(node, 1, x.shape)
    return np.asarray(np.clip(np.rint(node.floats(0) / scale) + zero, *_code_range(dtype))).astype(dtype)


@imports("DequantizeLinear", "com.microsoft.DequantizeLinear", note=_NOTE, any_type=True)
def dequantize_linear(node: OnnxNode) -> Layer:
    node.ignore("output_dtype")  # Every float is float32.
    node.result_type = FLOAT
    return dequantized(node, 0)


@imports("QLinearConv", note=NOTE, any_type=True)
def quantized_conv(node: OnnxNode) -> Layer:
    x, codes = dequantized(node, 0), node.floats(3)
    scale, zero = _grid(node, 4, codes.shape, axis=0)
    bias = node.floats(8) * node.floats(1).item() * scale.ravel() if node.has_input(8) else None
    return quantized(node, convolve(node, x, (codes - zero) * scale, bias), 6, node.dtype(7))


@imports("QLinearMatMul", any_type=True)
def quantized_matmul(node: OnnxNode) -> Layer:
    y = matrix_product(dequantized(node, 0, axis=-2), dequantized(node, 3, axis=-1))
    return quantized(node, y, 6, node.dtype(7))


@imports("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul", any_type=True)
def quantized_arithmetic(node: OnnxNode) -> Layer:
    combine = add if node.proto.op_type == "QLinearAdd" else multiply
    return quantized(node, combine(dequantized(node, 0), dequantized(node, 3)), 6, node.dtype(0))


@imports("com.microsoft.QLinearSigmoid", "com.microsoft.QLinearLeakyRelu", any_type=True)
def quantized_curve(node: OnnxNode) -> Layer:
    is_sigmoid = node.proto.op_type == "QLinearSigmoid"
    function = SIGMOID if is_sigmoid else formulas.leaky_relu(node.attribute("alpha", 0.01))
    return quantized(node, curve(dequantized(node, 0), function), 3, node.dtype(0))


@imports("com.microsoft.QLinearSoftmax", any_type=True)
def quantized_softmax(node: OnnxNode) -> Layer:
    return quantized(node, softmax_of(node, dequantized(node, 0), node.needed("opset")), 3, node.dtype(0))


@imports("com.microsoft.QLinearAveragePool", any_type=True)
def quantized_pool(node: OnnxNode) -> Layer:
    node.choice("channels_last", 0)
    return quantized(node, averaged(node, dequantized(node, 0)), 3, node.dtype(0))


@imports("com.microsoft.QLinearGlobalAveragePool", any_type=True)
def quantized_global_pool(node: OnnxNode) -> Layer:
    node.choice("channels_last", 0)
    x = dequantized(node, 0)
    return quantized(node, reduce(x, "mean", range(2, len(x.shape))), 3, node.dtype(0))


@imports("com.microsoft.QLinearConcat", any_type=True)
def quantized_concat(node: OnnxNode) -> Layer:
    parts = [dequantized(node, index) for index in range(2, len(node.values), 3)]
    return quantized(node, concat(parts, node.axis(1, len(parts[0].shape))), 0, node.dtype(1))


@imports("com.microsoft.QGemm", any_type=True)
def quantized_gemm(node: OnnxNode) -> Layer:
    node.choice("transA", 0)
    node.choice("alpha", 1.0)
    swapped = node.attribute("transB", 0)
    weights = transpose(dequantized(node, 3, axis=0 if swapped else 1), (1, 0) if swapped else (0, 1))
    y = matrix_product(dequantized(node, 0), weights)
    if node.has_input(6):
        y = add(y, node.floats(6) * node.floats(1) * node.floats(4))
    node.result_type = FLOAT
    return quantized(node, y, 7, node.dtype(8)) if node.has_input(7) else y


def quantized(node: OnnxNode, x: Layer, scale_index: int, dtype: Dtype) -> Layer:
    """The codes of x. They are only rounded where the model shows them as numbers."""
    node.result_type = dtype
    scale, zero = _grid(node, scale_index, x.shape)
    lowest, highest = _code_range(dtype)
    low, high = (lowest - zero) * scale, (highest - zero) * scale
    if highest - lowest == 255 and (low.size == 1 or low.shape[1:2] == (low.size,)):
        x = KnownRange(x=x, low=low.ravel(), high=high.ravel(), clips=Clipping.OUTLIERS_OR_AS_RELU)
    else:
        x = binary("min", binary("max", x, low), high)
    steps = divide(x, scale)
    if {"", "Cast"}.intersection(node.readers):
        # The range may not last until lowering, and no code lies outside its type.
        return curve(add(curve(steps, formulas.ROUND_TO_EVEN), zero), clamp(X, lowest, highest))
    return add(steps, zero)


def dequantized(node: OnnxNode, index: int, axis: int = 1) -> Layer:
    """The values of the codes in this input, whose scale and zero point are the next two inputs."""
    codes = node.input(index)
    scale, zero = _grid(node, index + 1, codes.shape, axis)
    if isinstance(codes, Constant):
        return Constant(value=np.asarray((codes.value - zero) * scale, np.float32))
    return _before_quantizing(codes, scale, zero, {}) or multiply(subtract(codes, zero), scale)


def _before_quantizing(
    codes: Layer, scale: Floats, zero: Floats, seen: dict[Layer, Layer | None]
) -> Layer | None:
    """The values that were quantized to this grid, moved and pooled as their codes have been since."""
    match codes:
        case Binary(op="add", a=Binary(op="div", a=x, b=Constant(value=step)), b=Constant(value=shift)):
            return x if np.all(step == scale) and np.all(shift == zero) else None
        case Move() | Pool(kind="max") if codes in seen:
            return seen[codes]
        case Move() | Pool(kind="max") if scale.size == 1 and len(seen) < _MOST_MOVES:
            seen[codes] = None
            operands = [_before_quantizing(x, scale, zero, seen) for x in codes.inputs]
            if any(operands):
                pairs = zip(operands, codes.inputs, strict=True)
                moved = codes.with_inputs([x or multiply(subtract(own, zero), scale) for x, own in pairs])
                seen[codes] = (
                    replace(moved, value=float((moved.value - zero) * scale))
                    if isinstance(moved, Pad)
                    else moved
                )
            return seen[codes]
    return None


def _grid(node: OnnxNode, index: int, shape: Shape, axis: int = 1) -> tuple[Floats, Floats]:
    """The scale in this input and the zero point in the next, shaped to broadcast."""
    scale = node.floats(index)
    zero = node.floats(index + 1) if node.has_input(index + 1) else np.zeros_like(scale)
    if np.any(scale < 0) or (not node.is_constant and np.any(scale == 0)):
        raise Refusal(f"the scale '{node.proto.input[index]}' is not positive")
    axis, block = node.attribute("axis", axis), node.attribute("block_size", 0)

    def spread(values: Array) -> Array:
        if values.size == 1:
            return values.reshape(())
        if block:
            return np.asarray(values.take(np.arange(shape[axis]) // block, axis))
        return along(values, axis % len(shape), len(shape)) if values.ndim == 1 else values

    return spread(scale), spread(zero)


def _code_range(dtype: Dtype) -> tuple[int, int]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    if dtype.name not in _SMALL_RANGES:
        raise Unsupported(f"it quantizes to {dtype}", GIVE_FLOAT_MODEL)
    return _SMALL_RANGES[dtype.name]
