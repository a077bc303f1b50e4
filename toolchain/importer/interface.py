"""A model's inputs and outputs, with the user's shapes, bindings and cuts applied."""

import difflib
import shlex
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper

from kpuc.toolchain.errors import ModelError, OptionError
from kpuc.toolchain.importer.limits import check_shape
from kpuc.toolchain.importer.tensors import Dtype, element_type, is_float, is_whole
from kpuc.toolchain.ir.arrays import Array, Shape, shape_text
from kpuc.toolchain.ir.cuts import output_flags
from kpuc.toolchain.ir.layer import CHANNELS_FIRST, DEQUANTIZED
from kpuc.toolchain.ir.layers import Input
from kpuc.toolchain.rewrites.axes import TO_CHANNELS_FIRST

Declared = tuple[int | str, ...] | None
"""A shape as the model states it: a name for each free length, or None if even the rank is unknown."""

_EXAMPLE_LENGTH = 224


def output_names(graph: onnx.GraphProto, chosen: Sequence[str]) -> tuple[str, ...]:
    known = _tensor_names(graph)
    for name in chosen:
        if any(name.removesuffix(ending) in known for ending in ("", CHANNELS_FIRST, DEQUANTIZED)):
            continue
        if node := next((node for node in graph.node if node.name == name), None):
            raise OptionError(f"--output {name}: that is a node, not a tensor", _cuts_around(graph, node))
        near = difflib.get_close_matches(name, known) or [value.name for value in graph.output]
        raise OptionError(
            f"--output {name}: the model has no such tensor",
            f"Name a tensor, such as {_quoted(near)}. `kpuc inspect` lists a model's tensors.",
        )
    return tuple(dict.fromkeys(chosen)) or tuple(value.name for value in graph.output)


def other_forms(graph: onnx.GraphProto, outputs: Sequence[str]) -> list[onnx.NodeProto]:
    """The nodes for outputs that were asked for with channels first, or as the values of their codes."""
    known = _tensor_names(graph)
    return [
        helper.make_node("Transpose", [name.removesuffix(CHANNELS_FIRST)], [name], perm=TO_CHANNELS_FIRST)
        if name.endswith(CHANNELS_FIRST)
        else helper.make_node("Identity", [name.removesuffix(DEQUANTIZED)], [name])
        for name in outputs
        if name not in known and name.endswith((CHANNELS_FIRST, DEQUANTIZED))
    ]


def example_shapes(graph: onnx.GraphProto) -> dict[str, Shape]:
    """A usual size for each input that has no fixed one."""
    stored = {tensor.name for tensor in graph.initializer}
    declared = {x.name: _resolved(_declared(x), {}) for x in graph.input if x.name not in stored}
    return {name: _example(stated) for name, stated in declared.items() if _fixed(stated) is None}


def _example(declared: Declared) -> Shape:
    return tuple(n if isinstance(n, int) else _EXAMPLE_LENGTH for n in declared or (1, 3, "H", "W"))


def _tensor_names(graph: onnx.GraphProto) -> dict[str, None]:
    computed = (name for node in graph.node for name in node.output if name)
    return dict.fromkeys([*computed, *(value.name for value in (*graph.input, *graph.output))])


def _cuts_around(graph: onnx.GraphProto, node: onnx.NodeProto) -> str:
    varying = {value.name for value in graph.input} - {tensor.name for tensor in graph.initializer}
    for each in graph.node:
        if each.op_type != "Shape" and not varying.isdisjoint(each.input):
            varying.update(each.output)
    after = f"To cut after it: {output_flags(list(filter(None, node.output)))}"
    before = [name for name in dict.fromkeys(node.input) if name in varying]
    cuts = f"To cut before it: {output_flags(before)}\n{after}" if before else after
    return f"It computes {_quoted(list(filter(None, node.output)))}.\n{cuts}"


def bound_values(graph: onnx.GraphProto, bindings: Mapping[str, Array]) -> dict[str, Array]:
    declarations = {value.name: value for value in graph.input}
    bound = {}
    for name, given in bindings.items():
        _require_input("--bind", name, declarations)
        array, dtype, declared = (
            np.asarray(given),
            input_type(declarations[name]),
            _declared(declarations[name]),
        )
        remedy = f"Give an array of {dtype} with the shape {_declared_text(declared)}."
        if array.dtype != dtype:
            if array.dtype.kind not in "biuf" or (is_whole(dtype) and np.any(array != array.astype(dtype))):
                raise OptionError(f"--bind {name}: its {array.dtype} values are not all {dtype}", remedy)
            array = array.astype(dtype)
        if declared is not None and not _agrees(array.shape, declared):
            lengths = [length if isinstance(length, int) else 1 for length in declared]
            if np.squeeze(array).shape != tuple(length for length in lengths if length != 1):
                raise OptionError(f"--bind {name}: the array is {shape_text(array.shape)}", remedy)
            array = array.reshape(lengths)
        bound[name] = array.copy()  # Layers freeze the arrays that they hold.
    return bound


def free_inputs(
    declarations: Sequence[onnx.ValueInfoProto], shapes: Mapping[str, Shape], needed: Collection[str] | None
) -> list[Input]:
    """`shapes` may use the key "" for the only input. Inputs that are not `needed` are left out."""
    declared = {value.name: _declared(value) for value in declarations}
    given = dict(shapes)
    if "" in given:
        given.setdefault(_only_input(declared), given.pop(""))
    lengths: dict[str, int] = {}
    for name, shape in given.items():
        _require_input("--input-shape", name, declared)
        stated = declared[name]
        if min(shape, default=1) < 1 or (stated is not None and len(stated) != len(shape)):
            raise OptionError(
                f"--input-shape {shape_text(shape)} does not suit input '{name}' ({_declared_text(stated)})",
                "Give a positive length for each of its axes, in the model's order.",
            )
        lengths |= {free: n for free, n in zip(stated or (), shape, strict=False) if isinstance(free, str)}
    lengths.pop("?", None)
    resolved = {
        name: given.get(name, _resolved(stated, lengths))
        for name, stated in declared.items()
        if needed is None or name in needed
    }
    inputs = [
        Input(name=name, dims=dims, tensor=name)
        for name, x in resolved.items()
        if (dims := _fixed(x)) is not None
    ]
    if len(inputs) < len(resolved):
        raise _sizes_needed({name: x for name, x in resolved.items() if _fixed(x) is None}, len(declared) > 1)
    for x in inputs:
        check_shape(x.shape, f"input '{x.name}'")
        if not x.size:
            raise ModelError(f"input '{x.name}' has no elements", "Give its size with --input-shape.")
    return inputs


def input_type(value: onnx.ValueInfoProto) -> Dtype:
    if not value.type.HasField("tensor_type"):
        raise ModelError(f"input '{value.name}' is not a tensor", "Export the model with tensors as inputs.")
    return element_type(value.type.tensor_type.elem_type)


def require_numeric(name: str, dtype: Dtype) -> None:
    if not is_float(dtype) and not is_whole(dtype):
        raise ModelError(
            f"'{name}' holds {'text' if dtype.kind == 'O' else dtype}, which the chip cannot take or give",
            "Export the model with float inputs and outputs.",
        )


def _declared(value: onnx.ValueInfoProto) -> Declared:
    if not value.type.tensor_type.HasField("shape"):
        return None
    dims = value.type.tensor_type.shape.dim
    return tuple(dim.dim_value if dim.dim_value > 0 else dim.dim_param or "?" for dim in dims)


def _resolved(declared: Declared, lengths: Mapping[str, int]) -> Declared:
    """Fills in the lengths that the user gave for another input, and 1 for the batch."""
    if declared is None:
        return None
    named_batch = any("batch" in str(length).lower() for length in declared)
    return tuple(
        lengths.get(length, 1 if ("batch" in length.lower() if named_batch else axis == 0) else length)
        if isinstance(length, str)
        else length
        for axis, length in enumerate(declared)
    )


def _fixed(declared: Declared) -> Shape | None:
    if declared is None or any(isinstance(length, str) for length in declared):
        return None
    return tuple(map(int, declared))


def _agrees(shape: Shape, declared: tuple[int | str, ...]) -> bool:
    return len(shape) == len(declared) and all(
        isinstance(stated, str) or stated == length for length, stated in zip(shape, declared, strict=True)
    )


def _only_input(declared: Mapping[str, Declared]) -> str:
    candidates = list(declared)
    if len(candidates) > 1:
        candidates = [name for name, stated in declared.items() if _fixed(_resolved(stated, {})) is None]
    if len(candidates) != 1:
        raise OptionError(
            f"--input-shape names no input, and the model has {len(declared)}",
            f"Write --input-shape NAME=..., with one of {_quoted(declared)}.",
        )
    return candidates[0]


def _sizes_needed(unknown: Mapping[str, Declared], named: bool) -> ModelError:
    causes, flags = [], []
    for name, declared in unknown.items():
        causes.append(f"input '{name}' has no fixed size ({_declared_text(declared)})")
        flags.append(
            "--input-shape " + shlex.quote(f"{name}=" * named + ",".join(map(str, _example(declared))))
        )
    return ModelError("; ".join(causes), f"Give the size that the board will use, such as {' '.join(flags)}")


def _require_input(flag: str, name: str, inputs: Collection[str]) -> None:
    if name not in inputs:
        raise OptionError(f"{flag}: the model has no input '{name}'", f"Name one of {_quoted(inputs)}.")


def _declared_text(declared: Declared) -> str:
    return "any shape" if declared is None else " x ".join(map(str, declared)) or "scalar"


def _quoted(names: Collection[str]) -> str:
    return ", ".join(f"'{name}'" for name in list(names)[:10])
