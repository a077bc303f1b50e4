"""ONNX's stored tensors and element types, as NumPy's."""

import math
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from kpuc.toolchain.importer.limits import check_shape
from kpuc.toolchain.importer.problems import Refusal
from kpuc.toolchain.ir.arrays import Array

Dtype = np.dtype[Any]
FLOAT = np.dtype(np.float32)
BOOL = np.dtype(np.bool_)


def element_type(code: int) -> Dtype:
    if code not in helper.get_all_tensor_dtypes():
        raise Refusal(f"{code} is no ONNX element type")
    return np.dtype(helper.tensor_dtype_to_np_dtype(code))


def is_float(dtype: Dtype) -> bool:
    """Whether it has 16 bits or more. All such types are computed as float32."""
    return dtype.name in ("float32", "float16", "float64", "bfloat16")


def is_whole(dtype: Dtype) -> bool:
    return dtype.kind in "biu"


def to_array(tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Array:
    name = tensor.name if isinstance(tensor, onnx.TensorProto) else tensor.values.name
    shape = tuple(tensor.dims)
    check_shape(shape, f"tensor '{name}'")
    try:
        if isinstance(tensor, onnx.TensorProto):
            return _dense(tensor)
        values, indices = _dense(tensor.values), _dense(tensor.indices)
        dense = np.zeros(math.prod(shape), values.dtype)
        dense[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape)] = values
        return dense.reshape(shape)
    except (ValueError, TypeError, LookupError) as error:
        raise Refusal(f"the data of tensor '{name}' does not fit its shape and type") from error


def _dense(tensor: onnx.TensorProto) -> Array:
    # onnx would look for the file in the working directory.
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise Refusal(
            f"tensor '{tensor.name}' is in an external data file that has not been loaded",
            "Give the model's path, or load it with its external data.",
        )
    return numpy_helper.to_array(tensor)
