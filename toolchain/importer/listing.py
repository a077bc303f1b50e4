"""A model's tensors as its file names them, also where the model cannot be compiled."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from kpuc.toolchain.importer import interface
from kpuc.toolchain.importer.load import walked
from kpuc.toolchain.importer.model_file import read_model
from kpuc.toolchain.importer.node import node_name
from kpuc.toolchain.importer.problems import NodesRefused
from kpuc.toolchain.importer.structure import TFLITE_DOMAIN, is_tflite, operator_name
from kpuc.toolchain.importer.tensors import is_float
from kpuc.toolchain.importer.walk import Walk
from kpuc.toolchain.ir.arrays import Shape


@dataclass(frozen=True, kw_only=True)
class ListedTensor:
    name: str
    shape: Shape | None
    """None after a node that is refused."""
    dtype: str | None
    operator: str = ""
    node: str = ""
    weights: int = 0
    """The elements of the constants that its node computes with."""


@dataclass(frozen=True, kw_only=True)
class Listing:
    format: str
    inputs: tuple[ListedTensor, ...]
    outputs: tuple[ListedTensor, ...]
    tensors: tuple[ListedTensor, ...]
    """All that is computed at run time, each after those that it reads."""
    weights: int
    """Each constant counts once."""
    assumed_shapes: dict[str, Shape]
    """For the inputs whose size the model leaves free."""
    refusal: NodesRefused | None


def list_tensors(path: Path) -> Listing:
    model = read_model(path)
    assumed = interface.example_shapes(model.graph)
    walk, names = walked(model, input_shapes=assumed)
    tensors: dict[str, ListedTensor] = {}
    counted: dict[str, int] = {}
    for node in walk.visited:
        results = [x for x in node.output if walk.is_lost(x) or walk.is_computed(x)]
        weights = _weights(walk, node) if results else {}
        counted |= weights
        operator = operator_name(node).removeprefix(f"{TFLITE_DOMAIN}.")
        for name in filter(None, results):
            own = sum(weights.values()) if name == results[0] else 0
            tensors[name] = _listed(walk, name, operator, node_name(node), own)
    return Listing(
        format="tflite" if is_tflite(model) else "onnx",
        inputs=tuple(_listed(walk, x.name) for x in walk.inputs),
        outputs=tuple(tensors.get(name) or _listed(walk, name) for name in names),
        tensors=tuple(tensors.values()),
        weights=sum(counted.values()),
        assumed_shapes=assumed,
        refusal=NodesRefused(str(path), walk.problems, walk.cut()) if walk.problems else None,
    )


def _weights(walk: Walk, node: onnx.NodeProto) -> dict[str, int]:
    """A quantized operator's weights are its operands of bytes."""
    constants = {name: x for name in node.input if isinstance(x := walk.values.get(name), np.ndarray)}
    return {
        name: x.size
        for name, x in constants.items()
        if x.ndim and (is_float(x.dtype) or x.dtype.name in ("int8", "uint8"))
    }


def _listed(walk: Walk, name: str, operator: str = "", node: str = "", weights: int = 0) -> ListedTensor:
    value = walk.values.get(name)
    shape, dtype = (None, None) if value is None else (value.shape, walk.dtypes[name].name)
    return ListedTensor(name=name, shape=shape, dtype=dtype, operator=operator, node=node, weights=weights)
