"""A TFLite file's tensors: their names, types and grids, and the values of those that it stores."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite
from onnx import TensorProto

from kpuc.toolchain.errors import ModelError
from kpuc.toolchain.importer.limits import check_shape
from kpuc.toolchain.importer.problems import GIVE_FLOAT_MODEL
from kpuc.toolchain.importer.tensors import Dtype, element_type
from kpuc.toolchain.ir.arrays import Array, Floats, Shape, along, shape_text

_MOST_AXES = 32
_MOST_SCALE, _MOST_ZERO = 1e30, 1 << 16
# Tables may share their parts, but not so often that reading them takes this many times the file's size.
_MOST_REREADING = 4


def enum_names(enum: type) -> dict[int, str]:
    return {value: name for name, value in vars(enum).items() if not name.startswith("_")}


_TYPES = enum_names(tflite.TensorType)
_ONNX_TYPES = {"FLOAT32": "FLOAT", "FLOAT64": "DOUBLE", "RESOURCE": "STRING", "VARIANT": "STRING"}
_INDEX_VECTORS = enum_names(tflite.SparseIndexVector)


class Damaged(Exception):
    """Says what is wrong with the file."""


class Flatbuffer:
    """Reads what has a length, without believing more of it than the file can hold."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.model = tflite.Model.GetRootAs(data)
        self._bytes_left = _MOST_REREADING * len(data)

    def array(self, table: Any, field: str) -> Array:
        """A view, which takes no memory."""
        if not getattr(table, f"{field}Length")():
            return np.zeros(0, np.uint8)
        return np.asarray(getattr(table, f"{field}AsNumpy")())

    def vector(self, table: Any, field: str) -> list[Any]:
        array = self.array(table, field)
        self._spend(array.nbytes)
        return list(array.tolist())

    def tables(self, table: Any, field: str) -> list[Any]:
        count = getattr(table, f"{field}Length")()
        self._spend(4 * count)
        return list(map(getattr(table, field), range(count)))

    def text(self, stored: bytes | None) -> str:
        self._spend(len(stored or b""))
        return (stored or b"").decode(errors="replace")

    def buffer(self, index: int) -> Array:
        if not index:
            return np.zeros(0, np.uint8)
        if index >= self.model.BuffersLength():
            raise Damaged("it refers to a buffer that it does not have")
        buffer = self.model.Buffers(index)
        if buffer.Offset() > 1:  # Newer converters put the weights after the tables.
            return np.frombuffer(self.data, np.uint8, buffer.Size(), buffer.Offset())
        return self.array(buffer, "Data")

    def _spend(self, size_bytes: int) -> None:
        self._bytes_left -= size_bytes
        if self._bytes_left < 0:
            raise Damaged("its tables claim more than it can hold")


@dataclass(frozen=True, eq=False, kw_only=True)
class Tensor:
    name: str
    shape: Shape
    onnx_type: int
    scales: Floats
    """One, one for each index along `quantized_axis`, or none if the tensor does not hold codes."""
    zeros: Floats
    quantized_axis: int
    content: Array
    file: Flatbuffer
    table: Any

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> Dtype:
        return element_type(self.onnx_type)

    @property
    def is_quantized(self) -> bool:
        return self.scales.size > 0

    @property
    def is_stored(self) -> bool:
        """A recurrent layer's state counts too: it starts at zero."""
        return bool(self.content.size or not self.size or self.table.IsVariable() or self.table.Sparsity())

    @property
    def declared_shape(self) -> list[int | None]:
        """A length that the model leaves free is stored as 1, which only suits the batch."""
        signature = self.file.vector(self.table, "ShapeSignature")
        if len(signature) != len(self.shape):
            return list(self.shape)
        pairs = enumerate(zip(self.shape, signature, strict=True))
        return [None if axis and stated < 0 and length == 1 else length for axis, (length, stated) in pairs]

    @property
    def has_fixed_shape(self) -> bool:
        return bool(self.shape) and min(self.file.vector(self.table, "ShapeSignature"), default=0) >= 0

    @property
    def real_range(self) -> list[float]:
        codes = np.iinfo(self.dtype)
        ends = (np.array([[codes.min], [codes.max]]) - self.zeros) * self.scales
        return [float(ends.min()), float(ends.max())]

    def real_values(self, *, is_hybrid: bool) -> Array:
        """`is_hybrid` says that an operator multiplies floats by these codes."""
        check_shape(self.shape, f"tensor '{self.name}'")
        if self.dtype.kind == "O":
            return np.array([""], object)
        if not self.content.size:
            return np.zeros(self.shape, np.float32 if self.is_quantized else self.dtype)
        # The first converters stored signed weights for hybrid operators under the unsigned type.
        values = self._stored(np.dtype(np.int8) if is_hybrid and self.dtype == np.uint8 else self.dtype)
        if not self.is_quantized:
            return values
        # Old files give a depthwise layer's bias the axis of its weights.
        axis = self.quantized_axis if len(self.shape) > 1 else 0
        if self.scales.size > 1 and self.shape[axis:][:1] != self.scales.shape:
            raise Damaged(f"the scales of tensor '{self.name}' do not fit its shape")
        zeros, scales = (
            along(each, axis * (each.size > 1), values.ndim) for each in (self.zeros, self.scales)
        )
        with np.errstate(over="ignore"):
            return np.asarray((values.astype(np.float32) - zeros) * scales, np.float32)

    def _stored(self, dtype: Dtype) -> Array:
        if self.onnx_type == TensorProto.INT4:
            both = self.content.view(np.int8)
            values = np.stack([both << 4 >> 4, both >> 4], 1).ravel()[: self.size]
        else:
            values = self.content[: self.content.size // dtype.itemsize * dtype.itemsize].view(dtype)
        if sparsity := self.table.Sparsity():
            return self._densified(values, sparsity)
        if values.size < self.size:
            raise Damaged(f"tensor '{self.name}' has too little data for {shape_text(self.shape)}")
        return values[: self.size].reshape(self.shape)

    def _densified(self, values: Array, sparsity: Any) -> Array:
        """Each level is one axis, or one axis of a block, and is dense or in compressed rows."""
        order, blocked = (self.file.vector(sparsity, field) for field in ("TraversalOrder", "BlockMap"))
        levels, rank = self.file.tables(sparsity, "DimMetadata"), len(self.shape)
        blocks = [levels[order.index(rank + index)].DenseSize() for index in range(len(blocked))]
        block_of = dict(zip(blocked, blocks, strict=True))
        steps = [math.prod(self.shape[axis + 1 :]) for axis in range(rank)]
        steps = [step * block_of.get(axis, 1) for axis, step in enumerate(steps)] + [
            steps[a] for a in blocked
        ]
        places = np.zeros(1, np.int64)
        for axis, level in zip(order, levels, strict=True):
            if level.Format() == tflite.DimensionType.DENSE:
                counts, indices = np.full(len(places), level.DenseSize()), None
            else:
                counts = np.diff(self._indices(level.ArraySegmentsType(), level.ArraySegments()))
                indices = self._indices(level.ArrayIndicesType(), level.ArrayIndices())
            if not 0 <= counts.min(initial=0) <= counts.sum() <= self.size:
                raise Damaged(f"the sparse tensor '{self.name}' lists more elements than it has")
            if indices is None:
                indices = np.arange(counts.sum()) % max(level.DenseSize(), 1)
            places = places.repeat(counts) + indices * steps[axis]
        dense = np.zeros(self.size, values.dtype)
        dense[places] = values[: len(places)]
        return dense.reshape(self.shape)

    def _indices(self, kind: int, table: Any) -> Array:
        vector = getattr(tflite, _INDEX_VECTORS[kind])()
        vector.Init(table.Bytes, table.Pos)
        return self.file.array(vector, "Values").astype(np.int64)


def read_tensors(file: Flatbuffer, subgraph: Any) -> list[Tensor]:
    """A name that is missing, or that an earlier tensor has, gets the tensor's index."""
    tensors: dict[str, Tensor] = {}
    for index, table in enumerate(file.tables(subgraph, "Tensors")):
        name = file.text(table.Name()) or f"tensor_{index}"
        while name in tensors:
            name += f"_{index}"
        tensors[name] = _tensor(file, table, name)
    return list(tensors.values())


def _tensor(file: Flatbuffer, table: Any, name: str) -> Tensor:
    kind, grid = _TYPES.get(table.Type()), table.Quantization()
    if kind is None or (grid and grid.DetailsType()):
        what = "is quantized in blocks" if kind else f"has the element type {table.Type()}"
        raise ModelError(f"tensor '{name}' {what}, which kpuc does not read", GIVE_FLOAT_MODEL)
    shape = tuple(file.vector(table, "Shape"))
    if len(shape) > _MOST_AXES or min(shape, default=0) < -1:
        raise Damaged(f"tensor '{name}' has an impossible shape")
    has_grid = grid is not None and "INT" in kind
    scales, zeros = (
        np.array(file.vector(grid, field) if has_grid else [], np.float32) for field in ("Scale", "ZeroPoint")
    )
    if not np.all(np.isfinite(scales) & (scales >= 0)):
        raise Damaged(f"tensor '{name}' has an impossible scale")
    scales = scales if scales.any() else scales[:0]
    zeros = np.resize(zeros, scales.size)
    if np.any(abs(zeros) > _MOST_ZERO) or (scales.size == 1 and scales[0] > _MOST_SCALE):
        raise Damaged(f"tensor '{name}' has an impossible range")
    return Tensor(
        name=name,
        shape=shape,
        onnx_type=TensorProto.DataType.Value(_ONNX_TYPES.get(kind, kind)),
        scales=scales,
        zeros=zeros,
        quantized_axis=grid.QuantizedDimension() if has_grid else 0,
        content=file.buffer(table.Buffer()),
        file=file,
        table=table,
    )
