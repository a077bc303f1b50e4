"""One ONNX node as an importer entry sees it. It remembers what was read, so that nothing is ignored."""

from collections.abc import Sequence
from typing import Any, TypeVar, cast

import numpy as np
import onnx
from onnx import helper

from kpuc.toolchain.importer.problems import NotConstant, Refusal, Unsupported
from kpuc.toolchain.importer.tensors import Dtype
from kpuc.toolchain.ir.arrays import Array, Floats, Shape
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Constant

NodeValue = Layer | Array
"""A tensor computed at run time, always held as float32, or a constant in its own type."""
T = TypeVar("T")

OTHER_OPERATORS = "Build this step from the operators in docs/operators.md, and export the model again."


class OnnxNode:
    def __init__(
        self,
        proto: onnx.NodeProto,
        opset: int,
        values: Sequence[NodeValue | None],
        dtypes: Sequence[Dtype | None],
        readers: Sequence[str],
    ) -> None:
        self.proto = proto
        self.opset = opset
        self.values = values
        self.readers = readers
        """The operators that read the first output; "" stands for the graph's output."""
        self.result_type: Dtype | None = None
        """Set by an entry whose result has another element type than its first input."""
        self._dtypes = dtypes
        self._attributes = {attribute.name: attribute for attribute in proto.attribute}
        # `consumed_inputs` was a memory hint on every operator before opset 6.
        self._unread_attributes = dict.fromkeys(n for n in self._attributes if n != "consumed_inputs")
        self._unread_inputs = dict.fromkeys(i for i, value in enumerate(values) if value is not None)

    @property
    def is_constant(self) -> bool:
        return not any(isinstance(value, Layer) for value in self.values)

    def layer_type(self) -> Dtype:
        """The element type that the entry's layers stand for."""
        return self.dtype(0) if self.result_type is None else self.result_type

    def has_input(self, index: int) -> bool:
        return index < len(self.values) and self.values[index] is not None

    def value(self, index: int) -> NodeValue:
        if index >= len(self.values) or (value := self.values[index]) is None:
            raise Refusal(f"its input {index} is missing")
        self._unread_inputs.pop(index, None)
        return value

    def shape(self, index: int) -> Shape:
        return self.value(index).shape

    def dtype(self, index: int) -> Dtype:
        self.value(index)
        return cast(Dtype, self._dtypes[index])

    def input(self, index: int) -> Layer:
        value = self.value(index)
        if isinstance(value, Layer):
            return value
        # A node of constants is evaluated at once, and has to keep integers and doubles exact.
        exact = self.is_constant and (value.dtype.kind in "biu" or value.dtype == np.float64)
        return Constant(value=value if exact else self.floats(index))

    def inputs(self) -> list[Layer]:
        return [self.input(index) for index in range(len(self.values))]

    def constant(self, index: int) -> Array:
        if isinstance(value := self.value(index), Layer):
            raise NotConstant(self.proto.input[index])
        return value

    def floats(self, index: int) -> Floats:
        return np.asarray(self.constant(index), np.float32)

    def has_attribute(self, name: str) -> bool:
        return name in self._attributes

    def is_unread(self, name: str) -> bool:
        return name in self._unread_attributes

    def attribute(self, name: str, default: T) -> T:
        """Lists come as tuples, and text as str."""
        return cast(T, self.needed(name)) if name in self._attributes else default

    def needed(self, name: str) -> Any:
        if name not in self._attributes:
            raise Refusal(f"its attribute '{name}' is missing")
        self._unread_attributes.pop(name, None)
        value = helper.get_attribute_value(self._attributes[name])
        return tuple(map(_decoded, value)) if isinstance(value, list) else _decoded(value)

    def choice(self, name: str, *supported: T) -> T:
        """An attribute with one of these values, of which the first is its default."""
        value = self.attribute(name, supported[0])
        if value not in supported:
            raise Unsupported(
                f"{name} = {value} is not supported",
                f"Export the model with {name} = {' or '.join(map(str, supported))}.",
            )
        return value

    def setting(self, name: str, index: int) -> Array | None:
        """What older opsets hold in an attribute and newer ones in a constant input; None if neither."""
        if name in self._attributes:
            return np.asarray(self.needed(name))
        return self.constant(index) if self.has_input(index) else None

    def integers(self, name: str, index: int, default: Sequence[int] | None = None) -> tuple[int, ...]:
        """A `setting` that lists integers. Without a default it has to be there."""
        if (found := self.setting(name, index)) is not None:
            return tuple(map(int, found.ravel()))
        if default is None:
            raise Refusal(f"its '{name}' is missing")
        return tuple(default)

    def axis(self, default: int, rank: int) -> int:
        return wrap_axis(self.attribute("axis", default), rank)

    def require(self, name: str, expected: object, *, remedy: str) -> None:
        if (found := self.attribute(name, expected)) != expected:
            raise Refusal(f"{name} = {found} is not supported", remedy)

    def ignore(self, *attributes_or_inputs: str | int) -> None:
        for each in attributes_or_inputs:
            if isinstance(each, str):
                self._unread_attributes.pop(each, None)
            else:
                self._unread_inputs.pop(each, None)

    def check_all_read(self) -> None:
        unread = [f"attribute '{name}'" for name in self._unread_attributes]
        unread += [f"input {index} ('{self.proto.input[index]}')" for index in self._unread_inputs]
        if unread:
            raise Unsupported(
                f"kpuc does not handle its {' and '.join(unread)}",
                "Export the model without it, or at an older opset.",
            )


def wrap_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Refusal(f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank


def node_name(proto: onnx.NodeProto) -> str:
    return str(proto.name or next((name for name in proto.output if name), proto.op_type))


def _decoded(value: object) -> object:
    return value.decode(errors="replace") if isinstance(value, bytes) else value
