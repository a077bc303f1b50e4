"""Restates a TFLite file as an ONNX model, node for node and under the file's own names."""

import inspect
import io
import lzma
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import tflite
from flatbuffers import flexbuffers
from onnx import helper, numpy_helper

from kpuc.toolchain.importer.limits import CONSTANT_ELEMENTS, NODES
from kpuc.toolchain.importer.structure import TFLITE_DOMAIN
from kpuc.toolchain.importer.tflite.dilation import restore_dilations
from kpuc.toolchain.importer.tflite.tensors import Damaged, Flatbuffer, Tensor, enum_names, read_tensors
from kpuc.toolchain.ir.layer import DEQUANTIZED

_OPSET = 21
_OPERATORS = enum_names(tflite.BuiltinOperator)
_OPTIONS = enum_names(tflite.BuiltinOptions)
_OPTIONS_OF_NO_EFFECT = {
    # How LiteRT rounds.
    "asymmetric_quantize_inputs",
    "pot_scale_int16",
    "quantized_bias_type",
    # What the tensors say too.
    "depth_multiplier",
    "in_data_type",
    "num",
    "num_splits",
    "out_data_type",
    "out_type",
    "values_count",
}
_TAKE_HYBRID_WEIGHTS = re.compile("CONV_2D|FULLY_CONNECTED|.*_SEQUENCE_(LSTM|RNN)")
_MOST_OPTION_VALUES = 64
_MOST_ZIPPED_FILES, _MOST_ZIPPED_BYTES = 16, 1 << 20

# flatbuffers checks nothing: a wrong offset ends in one of these.
_PARSING_ERRORS = (struct.error, ValueError, TypeError, LookupError, ArithmeticError, AttributeError)
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, OSError, EOFError, RuntimeError, ValueError)


def tflite_as_onnx(data: bytes) -> onnx.ModelProto:
    """The main subgraph, or Damaged. Tensors keep their layout, and hold real values in place of codes.

    A node is named after its first output. It has its operator's options as attributes, in lower case with
    underscores, and also `result_type` and, where the file keeps the result in 8 bits, `result_range`.
    The files that are zipped onto the model become `metadata_props`, by their names.
    """
    try:
        graph = _graph(Flatbuffer(data))
        restore_dilations(graph)
    except _PARSING_ERRORS as error:
        raise Damaged("an offset or a length in it leads nowhere") from error
    opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid(TFLITE_DOMAIN, 1)]
    model = helper.make_model(graph, opset_imports=opsets)
    helper.set_model_props(model, _zipped_texts(data))
    return model


def _graph(file: Flatbuffer) -> onnx.GraphProto:
    if not file.model.SubgraphsLength():
        raise Damaged("it holds no graph")
    subgraph = file.model.Subgraphs(0)
    tensors = read_tensors(file, subgraph)
    inputs, outputs = (
        list(dict.fromkeys(_required(tensors, file.vector(subgraph, side)))) for side in ("Inputs", "Outputs")
    )
    if not outputs:
        raise Damaged("it has no outputs")
    names = {x: x.name + DEQUANTIZED * (x in inputs and x.is_quantized) for x in tensors}
    nodes = [_dequantizing(x, names[x]) for x in inputs if x.is_quantized]
    computed, read, hybrid = set(inputs), dict.fromkeys(outputs), set()
    operators = file.tables(subgraph, "Operators")
    NODES.check(len(operators))
    for operator in operators:
        operands = _optional(tensors, file.vector(operator, "Inputs"))
        results = _required(tensors, file.vector(operator, "Outputs"))
        if not computed.isdisjoint(results):
            raise Damaged(f"tensor '{results[0].name}' is written twice")
        computed.update(results)
        read |= dict.fromkeys(filter(None, operands))
        if results:
            nodes.append(_node(file, operator, [names[x] if x else "" for x in operands], results))
            if _TAKE_HYBRID_WEIGHTS.fullmatch(nodes[-1].op_type) and not results[0].is_quantized:
                hybrid.update(operands)
    stored = [x for x in read if x not in computed and x.is_stored]
    CONSTANT_ELEMENTS.check(sum(x.size for x in stored))
    return helper.make_graph(
        nodes,
        "main",
        [helper.make_tensor_value_info(x.name, x.onnx_type, x.declared_shape) for x in inputs],
        [helper.make_empty_tensor_value_info(names[x]) for x in outputs],
        [numpy_helper.from_array(x.real_values(is_hybrid=x in hybrid), x.name) for x in stored],
        value_info=[
            helper.make_tensor_value_info(x.name, onnx.TensorProto.UNDEFINED, x.shape)
            for x in tensors
            if x in computed and x.has_fixed_shape
        ],
    )


def _optional(tensors: list[Tensor], indices: list[int]) -> list[Tensor | None]:
    if not all(-1 <= index < len(tensors) for index in indices):
        raise Damaged("it refers to a tensor that it does not have")
    return [tensors[index] if index >= 0 else None for index in indices]


def _required(tensors: list[Tensor], indices: list[int]) -> list[Tensor]:
    return list(filter(None, _optional(tensors, [index if index >= 0 else -2 for index in indices])))


def _dequantizing(x: Tensor, name: str) -> onnx.NodeProto:
    grid: dict[str, Any] = {"scale": float(x.scales[0]), "zero_point": float(x.zeros[0])}
    grid |= {"result_type": onnx.TensorProto.FLOAT, "result_range": x.real_range}
    return helper.make_node("DEQUANTIZE", [x.name], [name], x.name, domain=TFLITE_DOMAIN, **grid)


def _node(file: Flatbuffer, operator: Any, operands: list[str], results: list[Tensor]) -> onnx.NodeProto:
    if operator.OpcodeIndex() >= file.model.OperatorCodesLength():
        raise Damaged("it refers to an operator that it does not list")
    code, first = file.model.OperatorCodes(operator.OpcodeIndex()), results[0]
    kind = _OPERATORS.get(code.BuiltinCode(), f"operator {code.BuiltinCode()}")
    if kind == "CUSTOM":
        kind = file.text(code.CustomCode())
    options = dict(_options(file, operator))
    if kind == "TFLite_Detection_PostProcess":
        options = dict(_custom_options(operator))
    options["result_type"] = onnx.TensorProto.FLOAT if first.is_quantized else first.onnx_type
    if first.is_quantized and first.dtype.itemsize == 1:
        options["result_range"] = first.real_range
        # Only the converter of uint8 files drops activations, but anyone may leave one off a layer.
        options["range_may_rectify"] = first.dtype == np.uint8 or "CONV" in kind or kind == "FULLY_CONNECTED"
    node = helper.make_node(kind, operands, [x.name for x in results], first.name, domain=TFLITE_DOMAIN)
    node.attribute.extend(helper.make_attribute(*each) for each in options.items())
    return node


def _options(file: Flatbuffer, operator: Any) -> Iterator[tuple[str, Any]]:
    """Every field of the options, found by its accessor, so that an entry has to read or ignore each."""
    table, kind = operator.BuiltinOptions(), _OPTIONS.get(operator.BuiltinOptionsType(), "NONE")
    if table is None or kind == "NONE":
        return
    options = getattr(tflite, kind)()
    options.Init(table.Bytes, table.Pos)
    for accessor, function in vars(type(options)).items():
        if not inspect.isfunction(function) or accessor.endswith(("Init", "AsNumpy", "Length", "IsNone")):
            continue
        is_vector = hasattr(options, f"{accessor}Length")
        value = file.vector(options, accessor) if is_vector else function(options)
        name = re.sub(r"(?<!^)(?=[A-Z])", "_", accessor).lower()
        if name not in _OPTIONS_OF_NO_EFFECT and isinstance(value, int | float | list) and value != []:
            yield name, value


def _custom_options(operator: Any) -> Iterator[tuple[str, float]]:
    """The numbers in a FlexBuffers map."""
    if not operator.CustomOptionsLength():
        return
    options = flexbuffers.GetRoot(operator.CustomOptionsAsNumpy().tobytes()).AsMap
    for index in range(min(len(options), _MOST_OPTION_VALUES)):
        if (value := options[index]).IsNumeric or value.IsBool:
            number = float(np.float32(value.Value)) if value.IsFloat else int(value.Value)
            yield options.Keys[index].AsKey, number


def _zipped_texts(data: bytes) -> dict[str, str]:
    """Labels, and Ultralytics's description. The model does not need them, so damage here is passed over."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            small = [each for each in archive.infolist() if 0 < each.file_size <= _MOST_ZIPPED_BYTES]
            texts = {}
            for each in small[:_MOST_ZIPPED_FILES]:
                with archive.open(each) as file:
                    texts[each.filename] = file.read(each.file_size).decode("utf-8-sig", errors="replace")
            return texts
    except _ZIP_ERRORS:
        return {}
