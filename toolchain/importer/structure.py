"""Which nodes a model needs, in which order, and under which opset."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import onnx

from kpuc.toolchain.importer.limits import NODES
from kpuc.toolchain.importer.node import node_name
from kpuc.toolchain.importer.problems import Refusal

ONNX_DOMAINS = ("", "ai.onnx")
TFLITE_DOMAIN = "tflite"

# The last opset in which each operator had this attribute.
_LAST_OPSET = {
    ("Clip", "max"): 10,
    ("Clip", "min"): 10,
    ("Dropout", "ratio"): 11,
    ("Pad", "pads"): 10,
    ("ReduceSum", "axes"): 12,
    ("Slice", "starts"): 9,
    ("Split", "split"): 12,
    ("Squeeze", "axes"): 12,
    ("Unsqueeze", "axes"): 12,
    ("Upsample", "mode"): 9,
}


def true_opset(model: onnx.ModelProto) -> int:
    """The stamped opset, or an older one where a tool raised the stamp and left the nodes as they were."""
    stamps = [each.version for each in model.opset_import if each.domain in ONNX_DOMAINS]
    forms = ((n.op_type, a.name) for n in model.graph.node if n.domain in ONNX_DOMAINS for a in n.attribute)
    return int(min([max(stamps, default=1), *(_LAST_OPSET[form] for form in forms if form in _LAST_OPSET)]))


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """These nodes and those of their subgraphs."""
    waiting = list(nodes)
    while waiting:
        yield (node := waiting.pop())
        for graph in subgraphs(node):
            waiting.extend(graph.node)


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.type == onnx.AttributeProto.GRAPH]


def tensors_read(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs take from outside."""
    if not subgraphs(node):
        return [name for name in node.input if name]
    read, inner = [], {""}
    for each in all_nodes([node]):
        read.extend(each.input)
        inner.update(each.output)
        for graph in subgraphs(each):
            read.extend(value.name for value in graph.output)
            inner.update(value.name for value in graph.input)
            inner.update(tensor.name for tensor in graph.initializer)
    return [name for name in read if name not in inner]


def needed_nodes(
    nodes: Iterable[onnx.NodeProto], outputs: Sequence[str], is_given: Callable[[str], bool]
) -> list[onnx.NodeProto]:
    """The nodes that lead from the given tensors to the outputs, each after those that it reads."""
    listed = list(nodes)
    producers = {name: index for index, node in enumerate(listed) for name in node.output}
    finished: dict[int, bool] = {}
    order = []
    stack = [(name, "the model's outputs", False) for name in reversed(outputs)]
    while stack:
        name, reader, ready = stack.pop()
        if name not in producers:
            if is_given(name):
                continue
            raise Refusal(f"nothing produces tensor '{name}', which {reader} read")
        index = producers[name]
        if ready:
            finished[index] = True
            order.append(listed[index])
        elif index not in finished:
            finished[index] = False
            stack.append((name, reader, True))
            reader = f"the inputs of node '{node_name(listed[index])}'"
            stack.extend((source, reader, False) for source in reversed(tensors_read(listed[index])))
        elif not finished[index]:
            raise Refusal(f"tensor '{name}' depends on itself")
    return order


def without_sequences(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """PyTorch writes `chunk` and `unbind` as a sequence and picks from it. Each pick becomes one node."""
    splits = {name: node for node in nodes if node.op_type == "SplitToSequence" for name in node.output}
    result = []
    for node in nodes:
        if node.op_type == "SequenceAt" and len(node.input) == 2 and (split := splits.get(node.input[0])):
            inputs = [*[*split.input, ""][:2], node.input[1]]
            node = onnx.helper.make_node(split.op_type, inputs, node.output, node_name(node))
            node.attribute.extend(split.attribute)
        result.append(node)
    return result


def with_functions_inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """Also holds the model to the limit on nodes, before nested functions can multiply them."""
    NODES.check(len(model.graph.node))
    bodies = {(f.domain, f.name, f.overload): f.node for f in model.functions}
    count, waiting = 0, [model.graph.node]
    while waiting:
        for node in all_nodes(waiting.pop()):
            count += 1
            if (call := (node.domain, node.op_type, node.overload)) in bodies:
                waiting.append(bodies[call])
        NODES.check(count)
    if not bodies:
        return model
    from onnx import inliner

    try:
        inlined = inliner.inline_local_functions(model)
        # Functions written for another opset are left for the version converter.
        return inliner.inline_local_functions(inlined, convert_version=True) if inlined.functions else inlined
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise Refusal(f"its functions cannot be inlined ({error})") from error


def operator_name(proto: onnx.NodeProto) -> str:
    """An operator of another domain is domain.Name."""
    return str(proto.op_type if proto.domain in ONNX_DOMAINS else f"{proto.domain}.{proto.op_type}")


def is_tflite(model: onnx.ModelProto) -> bool:
    return any(each.domain == TFLITE_DOMAIN for each in model.opset_import)
