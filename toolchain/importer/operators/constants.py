"""Operators that make constants, and changes of element type."""

import math

import numpy as np
from onnx import TensorProto

from kpuc.toolchain.importer import formulas
from kpuc.toolchain.importer.algebra import curve
from kpuc.toolchain.importer.limits import check_shape
from kpuc.toolchain.importer.node import NodeValue, OnnxNode
from kpuc.toolchain.importer.problems import Refusal, Unsupported
from kpuc.toolchain.importer.registry import imports
from kpuc.toolchain.importer.tensors import BOOL, Dtype, element_type, is_float, is_whole, to_array
from kpuc.toolchain.ir.arrays import Array
from kpuc.toolchain.ir.layer import Layer

_FOLDED = "Computed while compiling"
_LITERALS = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


@imports("Constant", note="Dense or sparse", any_type=True)
def constant(node: OnnxNode) -> Array:
    for name in ("value", "sparse_value"):
        if node.has_attribute(name):
            return to_array(node.needed(name))
    for name, dtype in _LITERALS.items():
        if node.has_attribute(name):
            return np.array(node.needed(name), dtype)
    raise Refusal("it holds no numbers")


@imports("ConstantOfShape", note=_FOLDED, any_type=True)
def constant_of_shape(node: OnnxNode) -> Array:
    dims = node.integers("shape", 0)
    check_shape(dims)
    value = to_array(node.needed("value")) if node.has_attribute("value") else np.zeros((), np.float32)
    return np.broadcast_to(value.reshape(()), dims)


@imports("Range", note=_FOLDED, any_type=True)
def count(node: OnnxNode) -> Array:
    node.ignore("stash_type")  # It is computed in 64 bits.
    start, stop, step = (node.constant(index).item() for index in range(3))
    length = max(0, math.ceil((stop - start) / step))
    check_shape((length,))
    return np.asarray(start + np.arange(length) * step, node.dtype(0))


@imports("Shape", note=_FOLDED, any_type=True)
def shape(node: OnnxNode) -> Array:
    dims = node.shape(0)
    return np.array(dims[node.attribute("start", 0) : node.attribute("end", len(dims))], np.int64)


@imports("Size", note=_FOLDED, any_type=True)
def size(node: OnnxNode) -> Array:
    return np.array(math.prod(node.shape(0)), np.int64)


@imports("Cast", "CastLike", note="Floats of 16 bits or more, integers and booleans", any_type=True)
def cast(node: OnnxNode) -> NodeValue:
    node.ignore("saturate", "round_mode")  # They only affect 8-bit floats.
    x, source = node.value(0), node.dtype(0)
    target = node.result_type = node.dtype(1) if node.proto.op_type == "CastLike" else _stated_type(node)
    wraps = is_whole(source) and is_whole(target) and target != BOOL and not np.can_cast(source, target)
    if not (is_float(target) or is_whole(target)) or (isinstance(x, Layer) and wraps and target.itemsize < 4):
        raise Unsupported(
            f"a cast from {source} to {target} is not supported", "Export the model in float32."
        )
    if not isinstance(x, Layer):
        return x.astype(target)
    if target == BOOL != source:
        return curve(x, formulas.IS_NONZERO)
    return curve(x, formulas.TRUNCATE) if is_float(source) and is_whole(target) else x


def _stated_type(node: OnnxNode) -> Dtype:
    code = node.needed("to")  # Before opset 6 it was a name.
    return element_type(TensorProto.DataType.NodeValue(code) if isinstance(code, str) else code)
