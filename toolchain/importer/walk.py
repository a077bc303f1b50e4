"""Goes through a graph's nodes in order, making layers and collecting every problem on the way."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper

from kpuc.toolchain.importer import dispatch, limits
from kpuc.toolchain.importer.node import NodeValue, OnnxNode, node_name
from kpuc.toolchain.importer.problems import NotConstant, Problem, Refusal, Unsupported
from kpuc.toolchain.importer.refusals import unsupported
from kpuc.toolchain.importer.structure import TFLITE_DOMAIN, needed_nodes, operator_name, tensors_read
from kpuc.toolchain.importer.tensors import FLOAT, Dtype, is_float, to_array
from kpuc.toolchain.ir.graph import upstream
from kpuc.toolchain.ir.layer import CHANNELS_FIRST, DEQUANTIZED, Layer
from kpuc.toolchain.ir.layers import Input, KnownRange
from kpuc.toolchain.rewrites.patterns import is_turned

_TRAIN_AGAIN = "Training diverged, or the export is broken. Export an earlier checkpoint, or train again."
_MASKS = ("Add", "Where", "ADD", "SELECT", "SELECT_V2")
_MASKED_SCORE = np.float32(-1e4)


class Walk:
    def __init__(self, opset: int, outputs: Sequence[str]) -> None:
        self.inputs: list[Input] = []
        self.values: dict[str, NodeValue] = {}
        self.dtypes: dict[str, Dtype] = {}
        self.problems: list[Problem] = []
        self.visited: list[onnx.NodeProto] = []
        self._opset = opset
        self._outputs = outputs
        self._stored: dict[str, onnx.TensorProto | onnx.SparseTensorProto] = {}
        self._readers: defaultdict[str, list[str]] = defaultdict(list, {name: [""] for name in outputs})
        self._layers: set[Layer] = set()
        self._constant_elements = 0
        self._inputs_behind: dict[str, tuple[str, ...]] = {}
        """For each run-time tensor, the model's inputs that it is computed from."""
        self._first_unsound: dict[str, str] = {}
        """For each constant with NaN or infinity, the tensor in which they first appeared."""
        self._lost: set[str] = set()
        """The tensors at or after a refused node."""
        self._last_good: dict[str, None] = {}
        self._cut_helps = True

    def add_initializers(self, graph: onnx.GraphProto) -> None:
        self._stored |= {tensor.name: tensor for tensor in graph.initializer}
        self._stored |= {sparse.values.name: sparse for sparse in graph.sparse_initializer}

    def add_input(self, layer: Input, dtype: Dtype) -> None:
        self.inputs.append(layer)
        self._layers.add(layer)
        self._inputs_behind[layer.name] = (layer.name,)
        self.define(layer.name, layer, dtype)

    def define(self, name: str, value: NodeValue, dtype: Dtype, sources: Iterable[str] = ()) -> None:
        self.values[name], self.dtypes[name] = value, dtype
        if not isinstance(value, Layer):
            self._constant_elements += value.size
            self.values[name] = value = np.asarray(value)  # NumPy gives scalars for rank 0.
            if is_float(dtype) and not np.isfinite(value).all():
                earlier = (self._first_unsound[x] for x in sources if x in self._first_unsound)
                self._first_unsound[name] = next(earlier, name)

    def has(self, name: str) -> bool:
        return name in self.values or name in self._stored or name in self._lost

    def is_lost(self, name: str) -> bool:
        return name in self._lost

    def is_computed(self, name: str) -> bool:
        return isinstance(self.values.get(name), Layer)

    def find(self, name: str) -> NodeValue | None:
        """None after a refused node. Initializers are decoded on their first use."""
        if name not in self.values and name in self._stored:
            array = to_array(self._stored[name])
            self.define(name, array, array.dtype)
        return self.values.get(name)

    def run(self, nodes: Sequence[onnx.NodeProto]) -> None:
        waiting = [self._announced(nodes)]
        while waiting:
            proto = next(waiting[-1], None)
            if proto is None:
                waiting.pop()
            elif (branch := self._chosen_branch(proto)) is not None:
                waiting.append(self._announced(branch))
            else:
                self._visit(proto)
                self.visited.append(proto)
                limits.LAYERS.check(len(self._layers))
                limits.CONSTANT_ELEMENTS.check(self._constant_elements)

    def cut(self) -> list[str]:
        """The outputs that would leave out every refused node; none if that does not help."""
        names = [name for name in self._outputs if name not in self._lost] + list(self._last_good)
        computed = [
            n for n in names if isinstance(x := self.values.get(n), Layer) and not isinstance(x, Input)
        ]
        return list(dict.fromkeys(computed)) if self._cut_helps else []

    def _announced(self, nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
        for proto in nodes:
            for name in tensors_read(proto):
                self._readers[name].append(proto.op_type)
        return iter(nodes)

    def _chosen_branch(self, proto: onnx.NodeProto) -> list[onnx.NodeProto] | None:
        """The nodes that replace an If whose condition is constant."""
        if operator_name(proto) != "If" or len(proto.input) != 1:
            return None
        if not isinstance(condition := self.find(proto.input[0]), np.ndarray):
            return None
        chosen = "then_branch" if condition.any() else "else_branch"
        branch = next((each.g for each in proto.attribute if each.name == chosen), onnx.GraphProto())
        self.add_initializers(branch)
        results = [value.name for value in branch.output]
        if len(results) != len(proto.output):
            raise Refusal(f"the {chosen} of node '{node_name(proto)}' has the wrong number of outputs")
        nodes = needed_nodes(branch.node, results, self.has)
        for result, name in zip(results, proto.output, strict=True):
            nodes.append(helper.make_node("Identity", [result], [name], node_name(proto)))
        return nodes

    def _visit(self, proto: onnx.NodeProto) -> None:
        problems_before = len(self.problems)
        sources = [name for name in proto.input if name]
        node = None
        try:
            values = [self.find(name) if name else None for name in proto.input]
            readers = self._readers[next(iter(proto.output), "")]
            if proto.op_type in _MASKS and set(readers) in ({"Softmax"}, {"SOFTMAX"}):
                values = list(map(_with_finite_mask, values))
            self._check_constants(proto, values)
            if all(name in self.values for name in sources):
                dtypes = [self.dtypes.get(name) for name in proto.input]
                node = OnnxNode(proto, self._opset, values, dtypes, readers)
                self._keep(node, dispatch.translate_node(node), sources)
            elif dispatch.find_operator(proto) is None:
                raise unsupported(proto)
        except Refusal as refusal:
            self._record(proto, refusal)
            for name, layer in (
                dispatch.stand_ins(node) if node and isinstance(refusal, Unsupported) else {}
            ).items():
                self._layers.add(layer)
                self.define(name, layer, FLOAT)
        if len(self.problems) > problems_before or not self._lost.isdisjoint(sources):
            self._lost.update(proto.output)
            if proto.op_type not in ("Shape", "SHAPE"):
                self._last_good |= dict.fromkeys(n for n in tensors_read(proto) if n not in self._lost)

    def _check_constants(self, proto: onnx.NodeProto, values: Sequence[NodeValue | None]) -> None:
        """Refuses NaN and infinity where they meet a run-time tensor."""
        named = {name: value for name, value in zip(proto.input, values, strict=True) if name}
        if all(isinstance(value, np.ndarray) for value in named.values()):
            return
        operator = dispatch.find_operator(proto)
        for name, value in named.items():
            if name not in self._first_unsound or not isinstance(value, np.ndarray):
                continue
            has_nan = np.isnan(value).any()
            if has_nan or (operator and not operator.takes_infinity and np.isinf(value).any()):
                cause = f"tensor '{self._first_unsound[name]}' holds {'NaN' if has_nan else 'infinity'}"
                self._record(proto, Refusal(cause, _TRAIN_AGAIN))

    def _keep(self, node: OnnxNode, results: Sequence[NodeValue], sources: Sequence[str]) -> None:
        """Gives the new layers their origin, and the results their names."""
        for name in node.proto.output[len(results) :]:
            if self._readers.get(name):
                raise Unsupported(
                    f"its output '{name}' is not supported", "Export the model without using it."
                )
        named = [
            (name, x) for name, x in zip(node.proto.output, results, strict=False) if self._readers.get(name)
        ]
        tensors = {x: name for name, x in reversed(named) if isinstance(x, Layer)}
        tensors = {
            x.inputs[0]: name + CHANNELS_FIRST for x, name in tensors.items() if is_turned(x)
        } | tensors
        origin = (node_name(node.proto),)
        new: dict[Layer, Layer] = {}
        for layer in list(upstream(tensors, known=self._layers)):
            limits.check_shape(layer.shape)
            rewired = layer.with_inputs([new.get(x, x) for x in layer.inputs])
            # The model names only the codes, but reports compare the values that they stand for.
            unnamed = node.proto.output[0] + DEQUANTIZED if isinstance(layer, KnownRange) else ""
            new[layer] = replace(rewired, origin=rewired.origin or origin, tensor=tensors.get(layer, unnamed))
        self._layers.update(new.values())
        behind = tuple(dict.fromkeys(x for name in sources for x in self._inputs_behind.get(name, ())))
        for name, result in named:
            if not isinstance(result, Layer):
                self.define(name, result, result.dtype, sources)
                continue
            dtype = node.layer_type()
            # Nothing has to run for an empty tensor, and the runtimes would not cope with one.
            self.define(
                name, new.get(result, result) if result.size else np.zeros(result.shape, dtype), dtype
            )
            self._inputs_behind[name] = behind

    def _record(self, proto: onnx.NodeProto, refusal: Refusal) -> None:
        remedy = refusal.remedy
        inputs = self._inputs_behind.get(refusal.tensor, ()) if isinstance(refusal, NotConstant) else ()
        # Binding is no remedy if it leaves the board nothing to supply.
        if inputs and len(inputs) < len(self.inputs):
            flags = " ".join("--bind " + shlex.quote(f"{name}=FILE.npy") for name in inputs)
            remedy = f"If it never changes, give its value with {flags}"
        self._cut_helps &= isinstance(refusal, Unsupported)
        self.problems.append(
            Problem(
                node=node_name(proto),
                operator=operator_name(proto).removeprefix(f"{TFLITE_DOMAIN}."),
                cause=refusal.cause,
                remedy=remedy,
                inputs_to_bind=inputs,
            )
        )


def _with_finite_mask(value: NodeValue | None) -> NodeValue | None:
    """Attention hides scores from Softmax with minus infinity, which no calibration could measure."""
    if not isinstance(value, np.ndarray) or not is_float(value.dtype):
        return value
    return np.where(value.astype(FLOAT) < -1e30, _MASKED_SCORE, value.astype(FLOAT))
