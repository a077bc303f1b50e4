"""Arrays and array files, cut into samples of one input."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from kpuc.data.doubts import shape_doubt, value_doubt
from kpuc.data.text import Warn
from kpuc.data.values import InputArray, Kind
from kpuc.files import explaining_os_errors
from kpuc.toolchain.errors import DataError
from kpuc.toolchain.inputs import InputSpec
from kpuc.toolchain.ir.arrays import Array, shape_text

ARRAY_SUFFIXES = frozenset({".bin", ".npy", ".npz"})


def open_arrays(path: Path) -> Array | dict[str, Array]:
    """A .npy file's array, left on disk, or a .npz file's arrays by name."""
    with explaining_os_errors(DataError, "read", path):
        path.open("rb").close()
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return {key: np.asarray(loaded[key]) for key in loaded}
    except (
        OSError,
        ValueError,
        EOFError,
        MemoryError,
        OverflowError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise DataError(
            f"{path} is damaged, or is not a NumPy file of numbers",
            "Write it again with numpy.save or numpy.savez.",
        ) from error


def device_bytes(content: bytes, spec: InputSpec, source: str) -> Array:
    """The numbers in the bytes that a board would supply."""
    dtype = np.dtype(np.uint8 if spec.coded else "<f4")
    sample_bytes = math.prod(spec.shape) * dtype.itemsize
    if not content or len(content) % sample_bytes:
        raise DataError(
            f"{source} has {len(content):,} bytes, but input '{spec.name}' takes {sample_bytes:,} "
            f"({shape_text(spec.board_shape)} {dtype.name})",
            "Give the bytes of one or more whole samples.",
        )
    return np.frombuffer(content, dtype)


def split_array(array: Array, spec: InputSpec, source: str, doubt: Warn) -> Iterator[InputArray]:
    """The element count alone says how many samples there are. `doubt` gets words to follow `source`."""
    if array.dtype.kind not in "biuf":
        raise DataError(f"{source} holds {array.dtype}, not real numbers", "Give float32 or uint8 values.")
    count = math.prod(spec.shape)
    if not array.size or array.size % count:
        raise DataError(
            f"{source} is {shape_text(array.shape)} ({array.size:,} values), but input '{spec.name}' is "
            f"{shape_text(spec.shape)} ({count:,} values)",
            f"Give an array of {count:,} values, or a whole multiple for several samples.",
        )
    if array.dtype == np.int8 and spec.layout != "plain" and spec.pixel_grid()[0].max() < 1:
        # A quantized TFLite file's own tensor: as real values these would lie far outside the input's range.
        planes = spec.to_planar(array.reshape(-1, *spec.shape))
        array = (planes.astype(np.int16) + 128).astype(np.uint8)[:, 0]
    planar = array.dtype == np.uint8 and spec.layout != "plain"
    kind: Kind = "codes" if planar else "tensor"
    shape = spec.map_shape if planar else spec.shape
    if words := shape_doubt(array.shape, shape, planar=planar):
        doubt(words)
    rows = (
        array if array.size == count * len(np.atleast_1d(array)) and array.ndim else array.reshape(-1, count)
    )
    for row in rows:
        with np.errstate(over="ignore"):
            values = np.array(row, np.uint8 if planar else np.float32).reshape(shape)
        if not planar and (words := value_doubt(values, spec)):
            doubt(words)
        yield InputArray(kind, values, None if words else doubt)
