"""From an ONNX or TFLite model to a Graph."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from kpuc.toolchain.errors import ModelError
from kpuc.toolchain.importer import interface
from kpuc.toolchain.importer.model_file import read_model
from kpuc.toolchain.importer.problems import NodesRefused
from kpuc.toolchain.importer.structure import (
    is_tflite,
    needed_nodes,
    tensors_read,
    true_opset,
    with_functions_inlined,
    without_sequences,
)
from kpuc.toolchain.importer.tensors import Dtype, is_whole
from kpuc.toolchain.importer.tflite.inputs import with_real_maps
from kpuc.toolchain.importer.walk import Walk
from kpuc.toolchain.ir.arrays import Array, Shape, shape_text
from kpuc.toolchain.ir.graph import Graph, upstream
from kpuc.toolchain.ir.layer import DEQUANTIZED, Layer
from kpuc.toolchain.ir.layers import Constant

_MOST_UNEXPECTED_ELEMENTS = 1 << 17


def import_model(
    source: Path | str | onnx.ModelProto,
    *,
    input_shapes: Mapping[str, Shape] | None = None,
    outputs: Sequence[str] | None = None,
    bindings: Mapping[str, Array] | None = None,
) -> Graph:
    """Reduces a model to float32 primitives with fixed shapes, or raises a UserError listing all problems.

    `input_shapes` is keyed by input name, or by "" for the only input. `outputs` cuts the graph at these
    tensors, and `bindings` turns inputs into constants.
    """
    in_memory = isinstance(source, onnx.ModelProto)
    model = source if isinstance(source, onnx.ModelProto) else read_model(Path(source))
    walk, names = walked(model, input_shapes=input_shapes, outputs=outputs, bindings=bindings)
    if walk.problems:
        raise NodesRefused("the model" if in_memory else str(source), walk.problems, walk.cut())
    if is_tflite(model) and not input_shapes:
        _check_stated_sizes(model.graph, walk)
    results = tuple(_output(walk, name) for name in names)
    graph = Graph(inputs=tuple(walk.inputs), outputs=results, output_names=names)
    return with_real_maps(graph) if is_tflite(model) else graph


def walked(
    model: onnx.ModelProto,
    *,
    input_shapes: Mapping[str, Shape] | None = None,
    outputs: Sequence[str] | None = None,
    bindings: Mapping[str, Array] | None = None,
) -> tuple[Walk, tuple[str, ...]]:
    """The walk over all that the outputs need, with its problems, and the outputs' names."""
    model = with_functions_inlined(model)
    graph = model.graph
    names = interface.output_names(graph, outputs or ())

    walk = Walk(true_opset(model), names)
    walk.add_initializers(graph)
    for name, array in interface.bound_values(graph, bindings or {}).items():
        walk.define(name, array, array.dtype)
    declarations = {value.name: value for value in graph.input if not walk.has(value.name)}
    listed = [*without_sequences(graph.node), *interface.other_forms(graph, names)]
    nodes = needed_nodes(listed, names, lambda name: name in declarations or walk.has(name))
    # Only a cut drops inputs: otherwise the board supplies all that the model declares.
    needed = {*names, *(name for node in nodes for name in tensors_read(node))} if outputs else None
    for layer in interface.free_inputs(list(declarations.values()), input_shapes or {}, needed):
        dtype = interface.input_type(declarations[layer.name])
        interface.require_numeric(layer.name, dtype)
        notes = replace(layer, whole=is_whole(dtype), span=_span(dtype), from_tflite=is_tflite(model))
        walk.add_input(notes, dtype)

    walk.run(nodes)
    return walk, names


def _check_stated_sizes(graph: onnx.GraphProto, walk: Walk) -> None:
    """One damaged length can make a sound model of huge tensors, which would take minutes to refuse."""
    for stated in graph.value_info:
        shape = tuple(dim.dim_value for dim in stated.type.tensor_type.shape.dim)
        found = walk.values.get(stated.name)
        if found is not None and found.size > max(_MOST_UNEXPECTED_ELEMENTS, math.prod(shape)):
            raise ModelError(
                f"the model is damaged: tensor '{stated.name}' comes out as {shape_text(found.shape)}, "
                f"but the file says {shape_text(shape)}",
                "Download or convert it again. If you changed its input's size, give --input-shape.",
            )


def _span(dtype: Dtype) -> tuple[float, float] | None:
    return {"int8": (-128.0, 127.0), "uint8": (0.0, 255.0)}.get(dtype.name)


def _output(walk: Walk, name: str) -> Layer:
    value = walk.find(name)
    assert value is not None
    interface.require_numeric(name, walk.dtypes[name])
    if name.endswith(DEQUANTIZED) and isinstance(value, Layer) and is_whole(walk.dtypes[name]):
        value = next((x for x in upstream([value]) if x.tensor == name), value)
    if not value.size:
        raise ModelError(f"output '{name}' has no elements", "Choose other outputs with --output.")
    return value if isinstance(value, Layer) else Constant(value=value.astype(np.float32), tensor=name)
