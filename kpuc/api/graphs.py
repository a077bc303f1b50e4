"""From anything that counts as a model to its Graph."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx

from kpuc.api.options import PathLike
from kpuc.data.arrays import open_arrays
from kpuc.dsl.program import Outputs, Program
from kpuc.heads.head import Head
from kpuc.heads.importing import Imported, import_for_head
from kpuc.toolchain.errors import DataError, OptionError
from kpuc.toolchain.importer.load import import_model
from kpuc.toolchain.ir.arrays import Array, Shape
from kpuc.toolchain.ir.graph import Graph

ModelSource = PathLike | onnx.ModelProto | Program | Outputs
InputShapes = str | Sequence[int] | Mapping[str, str | Sequence[int]]
"""Lengths, text such as "x=1,3,224,224", or either of them by input name."""
Bindings = Mapping[str, PathLike | Array | float]


def read_graph(
    model: ModelSource, input_shape: InputShapes | None, output: str | Sequence[str], bind: Bindings | None
) -> Graph:
    if isinstance(model, str | os.PathLike | onnx.ModelProto):
        return import_model(
            model if isinstance(model, onnx.ModelProto) else Path(model),
            input_shapes=_shapes(input_shape),
            outputs=output_names(output),
            bindings={name: _array(value) for name, value in (bind or {}).items()},
        )
    if input_shape or output or bind:
        raise OptionError(
            "input_shape, output and bind edit ONNX and TFLite models", "Change the DSL program instead."
        )
    return (model if isinstance(model, Program) else Program(model)).graph


def read_with_head(
    model: ModelSource,
    head: Head,
    input_shape: InputShapes | None,
    output: str | Sequence[str],
    bind: Bindings | None,
) -> Imported:
    """Without any suppression or ArgMax at its end."""
    if not isinstance(model, str | os.PathLike | onnx.ModelProto):
        return Imported(read_graph(model, input_shape, output, bind), head)
    return import_for_head(
        model if isinstance(model, onnx.ModelProto) else Path(model),
        head,
        input_shapes=_shapes(input_shape),
        outputs=output_names(output),
        bindings={name: _array(value) for name, value in (bind or {}).items()},
    )


def output_names(output: str | Sequence[str]) -> tuple[str, ...]:
    return (output,) if isinstance(output, str) else tuple(output)


def _shapes(given: InputShapes | None) -> dict[str, Shape]:
    if isinstance(given, str):
        name, _, lengths = given.rpartition("=")
        return {name: _shape(lengths)}
    if isinstance(given, Mapping):
        return {name: _shape(lengths) for name, lengths in given.items()}
    return {} if given is None else {"": _shape(given)}


def _shape(given: str | Sequence[int]) -> Shape:
    lengths = given.strip("[]() ").lower().replace("x", ",").split(",") if isinstance(given, str) else given
    try:
        return tuple(map(int, lengths))
    except (TypeError, ValueError):
        raise OptionError(f"--input-shape is {given!r}", "Give lengths such as 1,3,224,224.") from None


def _array(value: PathLike | Array | float) -> Array:
    if not isinstance(value, str | os.PathLike):
        return np.asarray(value)
    array = open_arrays(Path(value))
    if isinstance(array, dict):
        raise DataError(f"{value} is an archive of arrays", "Give --bind a .npy file.")
    return array
