"""Translates one node: by its entry, or by computing it if its inputs are constant."""

from collections.abc import Sequence

import numpy as np
import onnx

from kpuc.toolchain.importer import folding
from kpuc.toolchain.importer.node import NodeValue, OnnxNode
from kpuc.toolchain.importer.problems import Refusal, Unsupported
from kpuc.toolchain.importer.refusals import RANDOM, unsupported
from kpuc.toolchain.importer.registry import Operator, operator_table
from kpuc.toolchain.importer.structure import operator_name, subgraphs
from kpuc.toolchain.importer.tensors import is_float
from kpuc.toolchain.ir.layer import Layer, ShapeError
from kpuc.toolchain.ir.layers import Input


def find_operator(proto: onnx.NodeProto) -> Operator | None:
    return operator_table().get(operator_name(proto))


def translate_node(node: OnnxNode) -> list[NodeValue]:
    """The node's outputs. Constants give constants."""
    try:
        with np.errstate(all="ignore"):
            return _fold(node) if node.is_constant else _run_entry(node)
    except ShapeError as error:
        raise Refusal(
            str(error),
            "If you gave --input-shape, use a size that the model was made for; else export it again.",
        ) from error
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        # Entries trust the standard for the types and lengths of attributes. A damaged node ends up here.
        raise Refusal(f"its inputs and attributes do not fit together ({error})") from error


def _fold(node: OnnxNode) -> list[NodeValue]:
    name, operator = operator_name(node.proto), find_operator(node.proto)
    if name in folding.EXACT and not node.proto.attribute:
        return [folding.fold_exactly(node)]
    if operator and (operator.any_type or is_float(node.dtype(0))):
        return [
            folding.evaluated(y, node.layer_type()) if isinstance(y, Layer) else y for y in _run_entry(node)
        ]
    if name in RANDOM or subgraphs(node.proto) or not onnx.defs.has(name):
        raise unsupported(node.proto)
    return list(folding.fold_by_reference(node))


def _run_entry(node: OnnxNode) -> list[NodeValue]:
    if (operator := find_operator(node.proto)) is None:
        raise unsupported(node.proto)
    if not operator.any_type and not is_float(node.dtype(0)):
        raise Unsupported(
            f"it computes with {node.dtype(0)}, and the K210's runtimes only compute with floats",
            "Convert the tensor to float before this step, and export the model again.",
        )
    results = operator.entry(node)
    node.check_all_read()
    return list(results) if isinstance(results, Sequence) else [results]


def stand_ins(node: OnnxNode) -> dict[str, Layer]:
    """Layers in the place of a refused node's float outputs, so that later nodes can be checked too."""
    found: dict[str, Layer] = {}
    for name, inferred in folding.inferred_types(node).items():
        tensor = inferred.tensor_type
        dims = tuple(dim.dim_value for dim in tensor.shape.dim)
        if tensor.elem_type == onnx.TensorProto.FLOAT and dims and min(dims) > 0:
            found[name] = Input(name=name, dims=dims)
    return found
