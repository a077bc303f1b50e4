"""Reads an ONNX file with its external data, or a TFLite file, and says what any other file is."""

import os
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from kpuc.toolchain.errors import ModelError
from kpuc.toolchain.importer.limits import FILE_BYTES, NODES
from kpuc.toolchain.importer.structure import all_nodes, subgraphs

_TFLITE_SIGNATURE = b"TFL3"
_COPY_AGAIN = "Download, copy or export the model again."
_FROM_PYTORCH = "Load it in PyTorch and export it with torch.onnx.export."
_GIVE_MODEL = "Give the model's .onnx or .tflite file."
_USE_KMODEL = "Use `kpuc inspect` or `kpuc run` on it, or give the .onnx or .tflite file."

# Where a signature stands, its bytes, what such a file is, and what to do with it.
_OTHER_FILES = (
    (0, b"version https://git-lfs", "a Git LFS pointer", "Fetch the model itself with `git lfs pull`."),
    (4, b"ORTM", "an onnxruntime (.ort) model", "Give the .onnx file that it was made from."),
    (
        0,
        b"PK\x03\x04",
        "a zip archive, as PyTorch checkpoints and Keras models are",
        "Export the model with torch.onnx.export or tf.lite.TFLiteConverter, or unpack it if it holds an "
        ".onnx or .tflite file.",
    ),
    (0, b"\x80\x02", "a Python pickle, as old PyTorch checkpoints are", _FROM_PYTORCH),
    (0, b"\x80\x04", "a Python pickle", "Load it in its framework and export it to ONNX."),
    (8, b'{"', "a safetensors file, which holds weights alone", _FROM_PYTORCH),
    (
        0,
        b"\x89HDF",
        "an HDF5 file, as Keras models are",
        "Load it in Keras and convert it with tf.lite.TFLiteConverter.",
    ),
    (0, b"\x1f\x8b", "a gzip archive", "Unpack it first."),
    (0, b"LDMK", "a compiled kmodel", _USE_KMODEL),
    (0, b"\x03\0\0\0", "a compiled kmodel", _USE_KMODEL),
    (0, b"\x89PNG", "a picture", _GIVE_MODEL),
    (0, b"\xff\xd8\xff", "a picture", _GIVE_MODEL),
    (0, b"\x93NUMPY", "a NumPy array", _GIVE_MODEL),
)


def read_model(path: Path) -> onnx.ModelProto:
    """The whole model, with nothing refused yet. A TFLite file is restated: see `tflite.file`."""
    try:
        if path.is_dir():
            raise ModelError(f"{path} is a folder", _GIVE_MODEL)
        FILE_BYTES.check(size_bytes := path.stat().st_size, str(path))
        with path.open("rb") as file:
            data = file.read(size_bytes or FILE_BYTES.most)  # A pipe has no size.
    except FileNotFoundError as error:
        raise ModelError(f"{path} does not exist", "Check the model's path.") from error
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}", "Check its permissions.") from error
    if data.startswith(_TFLITE_SIGNATURE, 4):
        return _parse_tflite(path, data)
    model = _parse(path, data)
    size_bytes = len(data)
    for tensor in _stored_tensors(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            size_bytes += _load_external_data(tensor, path, size_bytes)
    return model


def _parse_tflite(path: Path, data: bytes) -> onnx.ModelProto:
    # Its schema takes a tenth of a second to import.
    from kpuc.toolchain.importer.tflite.file import tflite_as_onnx
    from kpuc.toolchain.importer.tflite.tensors import Damaged

    try:
        return tflite_as_onnx(data)
    except Damaged as error:
        raise ModelError(f"{path} is a truncated or damaged TFLite model: {error}", _COPY_AGAIN) from error


def _parse(path: Path, data: bytes) -> onnx.ModelProto:
    if not data:
        raise ModelError(f"{path} is empty", _COPY_AGAIN)
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(data)
        # The opset comes after the graph, so a file cut between them still parses.
        if (
            model.graph.output
            and (model.opset_import or model.ir_version < 3)
            and _has_text_names(model.graph)
        ):
            return model
    except (DecodeError, UnicodeDecodeError):
        pass
    is_not = f"{path} is not {'a TFLite' if path.suffix.lower() == '.tflite' else 'an ONNX'} model"
    for start, signature, kind, remedy in _OTHER_FILES:
        if data.startswith(signature, start):
            raise ModelError(f"{is_not}: it is {kind}", remedy)
    if data[:256].lstrip().lower().startswith((b"<!doctype", b"<html")):
        raise ModelError(f"{is_not}: it is an HTML page", "Download the raw file instead.")
    # Exporters write the IR version first, which is field 1 and a small number.
    if data[0] == 0x08:
        raise ModelError(f"{path} starts like an ONNX model, but is truncated or damaged", _COPY_AGAIN)
    raise ModelError(is_not, "Export the model to ONNX or TFLite, and give that file.")


def _has_text_names(graph: onnx.GraphProto) -> bool:
    """Protobuf hands over a damaged name as bytes."""
    NODES.check(len(graph.node))
    names = [value.name for value in (*graph.input, *graph.output, *graph.initializer)]
    for node in all_nodes(graph.node):
        names += [node.name, node.op_type, node.domain, *node.input, *node.output]
        names += [attribute.name for attribute in node.attribute]
    return all(isinstance(name, str) for name in names)


def _stored_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    graphs = [model.graph]
    for node in all_nodes([*model.graph.node, *(node for f in model.functions for node in f.node)]):
        graphs += subgraphs(node)
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
    for graph in graphs:
        yield from graph.initializer
        for sparse in graph.sparse_initializer:
            yield from (sparse.values, sparse.indices)


def _load_external_data(tensor: onnx.TensorProto, model_path: Path, bytes_so_far: int) -> int:
    """onnx's own loader refuses the links of download caches, and reads before it can be limited."""
    fields = {entry.key: entry.value for entry in tensor.external_data}
    location = Path(os.path.normpath(fields.get("location", "")))
    numbers = [fields.get(key) or "0" for key in ("offset", "length")]
    if location.anchor or location.parts[:1] in ((), ("..",)) or not all(map(str.isdecimal, numbers)):
        raise ModelError(
            f"{model_path} has no valid place in its own folder for the external data of '{tensor.name}' "
            f"('{location}')",
            "Save the model again, with its data file beside it or in one file.",
        )
    path = model_path.parent / location
    if not path.is_file():
        raise ModelError(
            f"{model_path} keeps its weights in the external data file {location}, which is missing",
            f"Copy {location} into the model's folder, or export the model as one file.",
        )
    # A download cache links the model and its data to one other folder.
    if not any(
        map(path.resolve().is_relative_to, (model_path.parent.resolve(), model_path.resolve().parent))
    ):
        raise ModelError(
            f"the external data file {path} is a link to a place outside the model's folder",
            f"Put a copy of {path.resolve()} in place of the link.",
        )
    offset, length = map(int, numbers)
    available = path.stat().st_size - offset
    if available < length or available < 0:
        raise ModelError(f"the external data file {path} is truncated", "Download or copy it again.")
    length = length if "length" in fields else available
    FILE_BYTES.check(bytes_so_far + length, str(model_path))
    try:
        with path.open("rb") as file:
            file.seek(offset)
            tensor.raw_data = file.read(length)
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}", "Check its permissions.") from error
    tensor.data_location = onnx.TensorProto.DEFAULT
    return length
