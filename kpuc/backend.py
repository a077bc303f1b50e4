"""ONNX's backend interface. A model is compiled to a float kmodel, and those bytes run in the simulator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend import base

from kpuc.driver.compile import compile_graph
from kpuc.driver.options import BuildOptions
from kpuc.simulator.simulate import Simulator
from kpuc.toolchain.errors import DataError, OptionError
from kpuc.toolchain.importer.load import import_model
from kpuc.toolchain.importer.problems import NodesRefused
from kpuc.toolchain.importer.tensors import element_type, is_float, is_whole
from kpuc.toolchain.ir.arrays import Array, shape_text
from kpuc.toolchain.ir.graph import Graph

__all__ = ["Backend", "PreparedModel", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_OPTIONS = BuildOptions(quantized=False, ram_bytes=None)


@dataclass(frozen=True)
class _Compiled:
    graph: Graph
    simulator: Simulator
    bound: dict[str, Array]
    """The inputs that were compiled in as constants."""

    def suits(self, feeds: Mapping[str, Array]) -> bool:
        shapes = {x.name: x.shape for x in self.graph.inputs}
        return feeds.keys() == shapes.keys() | self.bound.keys() and all(
            np.array_equal(value, self.bound[name]) if name in self.bound else value.shape == shapes[name]
            for name, value in feeds.items()
        )


class PreparedModel(base.BackendRep):
    """Compiles on the first run, and again when the inputs' shapes or the bound inputs' values change."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self._defaults = {tensor.name for tensor in model.graph.initializer}
        self._defaults |= {sparse.values.name for sparse in model.graph.sparse_initializer}
        self._inputs = [value for value in model.graph.input if value.name not in self._defaults]
        self._compiled: _Compiled | None = None

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes one array, a list in the model's order, or a dict by name. Results index by name too."""
        batches = [self._run_batch(feeds) for feeds in self._batches(self._feeds(inputs))]
        outputs = batches[0]
        if len(batches) > 1:
            outputs = [np.concatenate(np.atleast_1d(*parts)) for parts in zip(*batches, strict=True)]
        declared = self._model.graph.output
        results = base.namedtupledict("Outputs", [value.name for value in declared])
        return results(*map(_in_declared_type, outputs, declared))

    def _feeds(self, inputs: Any) -> dict[str, Array]:
        names = [value.name for value in self._inputs]
        if isinstance(inputs, Mapping):
            named = dict(inputs)
        else:
            listed = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
            named = dict(zip(names, listed, strict=True)) if len(listed) == len(names) else {"": None}
        if not set(names) <= named.keys() <= {value.name for value in self._model.graph.input}:
            raise DataError("these are not the model's inputs", f"Give one array for each of {names}.")
        return {name: _as_array(name, value) for name, value in named.items()}

    def _batches(self, feeds: dict[str, Array]) -> list[dict[str, Array]]:
        """A model with a fixed batch runs once for each such batch that it is given."""
        counts = {}
        for value in self._inputs:
            if not value.type.tensor_type.HasField("shape"):
                continue
            given, stated = (
                feeds[value.name].shape,
                [dim.dim_value for dim in value.type.tensor_type.shape.dim],
            )
            fits = [length <= 0 or length == found for length, found in zip(stated, given, strict=False)]
            if len(given) != len(stated) or not all(fits[1:]) or not (all(fits) or given[0] % stated[0] == 0):
                raise DataError(
                    f"input '{value.name}' is {shape_text(given)}",
                    f"Give it the shape {' x '.join(str(n) if n > 0 else 'any' for n in stated) or '()'}.",
                )
            if not all(fits):
                counts[value.name] = given[0] // stated[0]
        count = max(counts.values(), default=1)
        if not count or any(each != count for each in counts.values()):
            raise DataError(
                "the inputs' batches are empty or differ", "Give each the same number of samples."
            )
        parts = {name: np.split(feeds[name], count) for name in counts}
        return [feeds | {name: each[index] for name, each in parts.items()} for index in range(count)]

    def _run_batch(self, feeds: dict[str, Array]) -> list[Array]:
        if self._compiled is None or not self._compiled.suits(feeds):
            self._compiled = self._compile(feeds)
        graph = self._compiled.graph
        results = self._compiled.simulator.run([_as_float(x.name, feeds[x.name]) for x in graph.inputs])
        return [result.reshape(y.shape) for result, y in zip(results, graph.outputs, strict=True)]

    def _compile(self, feeds: dict[str, Array]) -> _Compiled:
        # A kmodel cannot take an empty input, nor one in the place of stored weights.
        names = [name for name, value in feeds.items() if not value.size or name in self._defaults]
        while True:
            bound = {name: feeds[name].copy() for name in names}
            shapes = {name: value.shape for name, value in feeds.items() if name not in bound}
            try:
                graph = import_model(self._model, input_shapes=shapes, bindings=bound)
            except NodesRefused as refusal:
                wanted = [name for problem in refusal.problems for name in problem.inputs_to_bind]
                if not wanted:
                    raise
                names += wanted
            else:
                return _Compiled(graph, Simulator(compile_graph(graph, _OPTIONS).data), bound)


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        if not cls.supports_device(device):
            raise OptionError(f"kpuc.backend does not run on {device}", 'Use the device "CPU".')
        return PreparedModel(model)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """The keyword `opset_version` defaults to the newest opset."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise DataError("these are not the node's inputs", f"Give one array for each of {names}.")
            inputs = dict(zip(names, inputs, strict=True))
        feeds = {name: _as_array(name, value) for name, value in inputs.items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in feeds.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], "node", declared, outputs), opset_imports=[opset])
        # Inference supplies the outputs' element types.
        return cls.run_model(onnx.shape_inference.infer_shapes(model), feeds, device)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"


def _as_array(name: str, value: Any) -> Array:
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    try:
        return np.asarray(value)
    except ValueError as error:
        raise DataError(f"input '{name}' is not a tensor", "Give an array of numbers.") from error


def _as_float(name: str, value: Array) -> Array:
    if not is_float(value.dtype) and not is_whole(value.dtype):
        raise DataError(f"input '{name}' holds {value.dtype}", "Give an array of numbers.")
    floats = value.astype(np.float32)
    if is_whole(value.dtype) and np.any(floats.astype(object) != value.astype(object)):
        raise DataError(f"input '{name}' holds integers that float32 cannot", "Keep them within 2^24.")
    return floats


def _in_declared_type(value: Array, declared: onnx.ValueInfoProto) -> Array:
    code = declared.type.tensor_type.elem_type
    return value.astype(element_type(code)) if code else value


prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
is_compatible = Backend.is_compatible
