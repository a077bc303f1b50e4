"""TensorFlow writes a dilated convolution as a plain one over a batch of the map's phases."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from kpuc.toolchain.importer.structure import TFLITE_DOMAIN
from kpuc.toolchain.importer.tensors import to_array

_ON_MAPS = (["CONV_2D"], ["DEPTHWISE_CONV_2D"])
_ON_SEQUENCES = [[last, *conv, "EXPAND_DIMS"] for last in ("RESHAPE", "SQUEEZE") for conv in _ON_MAPS]
_UNDILATED = {"padding": 1, "stride_h": 1, "stride_w": 1, "dilation_h_factor": 1, "dilation_w_factor": 1}


def restore_dilations(graph: onnx.GraphProto) -> None:
    """Computes each such result by a dilated convolution. The tensors in between stay, for a cut."""
    producers = {name: node for node in graph.node for name in node.output}
    stored = {tensor.name: tensor for tensor in graph.initializer}
    nodes = [
        each
        for node in graph.node
        for each in (node.op_type == "BATCH_TO_SPACE_ND" and _dilated(node, producers, stored)) or [node]
    ]
    if len(nodes) > len(graph.node):
        copies = [onnx.NodeProto.FromString(node.SerializeToString()) for node in nodes]
        del graph.node[:]
        graph.node.extend(copies)


def _dilated(
    last: onnx.NodeProto, producers: Mapping[str, onnx.NodeProto], stored: Mapping[str, onnx.TensorProto]
) -> list[onnx.NodeProto] | None:
    def integers(name: str) -> list[int]:
        return list(map(int, to_array(stored[name]).ravel())) if name in stored else []

    chain = [last]
    while chain[-1].op_type != "SPACE_TO_BATCH_ND":
        if len(chain) > 4 or chain[-1].input[0] not in producers:
            return None
        chain.append(producers[chain[-1].input[0]])
    first, between = chain[-1], chain[1:-1]
    blocks, kinds = integers(last.input[1]), [node.op_type for node in between]
    is_sequence = kinds in _ON_SEQUENCES and len(blocks) == 1 and integers(between[2].input[1]) in ([1], [-3])
    if not (is_sequence or (kinds in _ON_MAPS and len(blocks) == 2)) or blocks != integers(first.input[1]):
        return None
    conv = between[is_sequence]
    options = {each.name: helper.get_attribute_value(each) for each in conv.attribute}
    if any(options.get(name) != value for name, value in _UNDILATED.items()):
        return None
    options["dilation_h_factor"], options["dilation_w_factor"] = [1, *blocks][-2:]

    nodes: list[onnx.NodeProto] = []

    def add(kind: str, *operands: str | list[int], **attributes: Any) -> str:
        names = [x if isinstance(x, str) else constant(x) for x in operands]
        result, domain = f"{last.name}/dilated_{len(nodes)}", TFLITE_DOMAIN if kind.isupper() else ""
        nodes.append(helper.make_node(kind, names, [result], conv.name, domain=domain, **attributes))
        return result

    def constant(values: list[int]) -> str:
        return add("Constant", value=numpy_helper.from_array(np.array(values, np.int64)))

    # Cropping the result is padding the input less.
    margins = add("Pad", add("Sub", first.input[2], last.input[2]), [1, 0, 1, 0])
    y = add("PAD", first.input[0], margins, result_type=onnx.TensorProto.FLOAT)
    y = add(conv.op_type, add("Unsqueeze", y, [1]) if is_sequence else y, *conv.input[1:], **options)
    if is_sequence:
        add("Squeeze", y, [1])
    nodes[-1].output[0] = last.output[0]
    return nodes
