"""Translates one node: by its entry, or by computing it if its inputs are constant."""

from collections.abc import Sequence

import numpy as np
import onnx

from kpuc.toolchain.importer import folding
from kpuc.toolchain.importer.node import OTHER_OPERATORS, NodeValue, OnnxNode
from kpuc.toolchain.importer.problems import GIVE_FLOAT_MODEL, Refusal, Unsupported
from kpuc.toolchain.importer.registry import Operator, operator_table
from kpuc.toolchain.importer.structure import ONNX_DOMAINS, subgraphs
from kpuc.toolchain.importer.tensors import is_float
from kpuc.toolchain.ir.layer import Layer, ShapeError
from kpuc.toolchain.ir.layers import Input

_DO_IN_FIRMWARE = "Export the model without this step, and do it in your firmware."
_RANDOM = (
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
)

NEVER_RUN: tuple[tuple[tuple[str, ...], str, str], ...] = (
    (
        ("Compress", "NonMaxSuppression", "NonZero", "Unique"),
        "the size of its result depends on the data, and a kmodel has fixed sizes",
        _DO_IN_FIRMWARE,
    ),
    (
        ("ArgMax", "ArgMin", "Hardmax", "TopK"),
        "the K210's runtimes have no layer that searches or sorts",
        _DO_IN_FIRMWARE,
    ),
    (
        ("If", "Loop", "Scan"),
        "a kmodel is a fixed list of layers, with no branches or loops",
        "Export the model by tracing, with fixed input sizes.",
    ),
    (
        _RANDOM,
        "the K210's runtimes have no random numbers",
        "Export the model in eval mode, or make the noise an input.",
    ),
    (
        ("ConvInteger", "DynamicQuantizeLinear", "MatMulInteger"),
        "it belongs to dynamic quantization, which chooses ranges at run time",
        GIVE_FLOAT_MODEL,
    ),
)
"""Operators that users meet and the chip cannot run, with the cause and the remedy."""


def find_operator(proto: onnx.NodeProto) -> Operator | None:
    """Operators of other domains are listed as domain.Name."""
    return operator_table().get(operator_name(proto))


def operator_name(proto: onnx.NodeProto) -> str:
    return str(proto.op_type if proto.domain in ONNX_DOMAINS else f"{proto.domain}.{proto.op_type}")


def unsupported(proto: onnx.NodeProto) -> Unsupported:
    if proto.domain not in ONNX_DOMAINS:
        return Unsupported(
            "this operator is not part of standard ONNX",
            "Give the model as it was before any runtime optimised it, or export it with standard operators.",
        )
    for names, cause, remedy in NEVER_RUN:
        if proto.op_type in names:
            return Unsupported(cause, remedy)
    return Unsupported("this operator is not supported", OTHER_OPERATORS)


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
    if name in _RANDOM or subgraphs(node.proto) or not onnx.defs.has(name):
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
