"""The values of nodes whose inputs are all constant."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from kpuc.toolchain.importer.limits import check_shape
from kpuc.toolchain.importer.node import OTHER_OPERATORS, OnnxNode
from kpuc.toolchain.importer.problems import Unsupported
from kpuc.toolchain.importer.tensors import Dtype
from kpuc.toolchain.ir.arrays import Array
from kpuc.toolchain.ir.graph import upstream
from kpuc.toolchain.ir.layer import Layer

_REFERENCE_ELEMENTS = 1 << 20
"""onnx.reference loops in Python, so it only gets small tensors."""


def _divide(a: Array, b: Array) -> Array:
    return np.asarray((a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b)


# Exporters compute sizes with these, so they have to be exact and keep their type, which layers would not.
EXACT: dict[str, Callable[..., Array]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Div": _divide,
    "Equal": np.equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": lambda *xs: functools.reduce(np.maximum, xs),
    "Min": lambda *xs: functools.reduce(np.minimum, xs),
    "Mod": np.mod,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Pow": lambda a, b: np.power(a, b.astype(np.float64)).astype(a.dtype),
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Where": np.where,
    "Xor": np.logical_xor,
}


def fold_exactly(node: OnnxNode) -> Array:
    operands = [node.constant(index) for index in range(len(node.values))]
    check_shape(np.broadcast_shapes(*(x.shape for x in operands)))
    return np.asarray(EXACT[node.proto.op_type](*operands))


def evaluated(result: Layer, dtype: Dtype) -> Array:
    """The value of what an entry made from constants."""
    layers = list(upstream([result]))
    for layer in layers:
        check_shape(layer.shape)
    values: dict[Layer, Array] = {}
    for layer in layers:
        values[layer] = layer.compute(*(values[x] for x in layer.inputs))
    return np.asarray(values[result][0], dtype)


def fold_by_reference(node: OnnxNode) -> list[Array]:
    """For operators and element types that have no entry."""
    from onnx.reference import ReferenceEvaluator  # Slow to import, and rarely needed.

    feeds = {name: node.constant(index) for index, name in enumerate(node.proto.input) if name}
    sizes = [np.size(x) for x in feeds.values()] + [np.prod(shape, dtype=float) for shape in _shapes(node)]
    if max(sizes, default=0) > _REFERENCE_ELEMENTS:
        raise Unsupported(
            f"it is only computed for constants of up to {_REFERENCE_ELEMENTS:,} elements",
            "Export the model with constant folding on.",
        )
    try:
        results = ReferenceEvaluator(node.proto, opsets={"": node.opset}).run(None, feeds)
    except Exception as error:  # It raises anything at all.
        raise Unsupported(f"its constant result cannot be computed ({error})", OTHER_OPERATORS) from error
    if not all(isinstance(result, np.ndarray | np.generic) for result in results):
        raise Unsupported("its result is not a tensor", OTHER_OPERATORS)
    return [np.asarray(result) for result in results]


def _shapes(node: OnnxNode) -> list[Sequence[int]]:
    return [
        [dim.dim_value or 1 for dim in each.tensor_type.shape.dim] for each in inferred_types(node).values()
    ]


def inferred_types(node: OnnxNode) -> dict[str, onnx.TypeProto]:
    """What ONNX's own shape inference says of the outputs; nothing where it fails."""
    types, data = {}, {}
    for index, name in enumerate(node.proto.input):
        if name:
            value = node.value(index)
            types[name] = helper.make_tensor_type_proto(
                helper.np_dtype_to_tensor_dtype(node.dtype(index)), value.shape
            )
            if not isinstance(value, Layer) and value.size <= _REFERENCE_ELEMENTS:
                data[name] = numpy_helper.from_array(value, name)
    try:
        schema = onnx.defs.get_schema(node.proto.op_type, node.opset, node.proto.domain)
        return onnx.shape_inference.infer_node_outputs(schema, node.proto, types, data)
    except (
        ValueError,
        onnx.defs.SchemaError,
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
    ):
        return {}
