"""Finds the files that a path on the command line stands for, and keeps outputs off them."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from kpuc.toolchain.errors import OptionError

_PACKAGE_AND_NAME = re.compile(r"(.*?\.kfpkg):(.+)", re.IGNORECASE | re.DOTALL)


def package_and_name(path: Path) -> tuple[Path, str | None]:
    """Splits PACKAGE.kfpkg:NAME. Any other path has no name."""
    match = _PACKAGE_AND_NAME.fullmatch(str(path))
    if not match or os.path.exists(path):  # noqa: PTH110, as Path.exists raises for a name that is too long.
        return path, None
    return Path(match[1]), match[2].replace(os.sep, "/")


def kmodel_files(path: Path) -> list[Path]:
    """The file that holds the model, and its sidecar."""
    file = package_and_name(path)[0]
    return [file, Path(f"{file}.json")]


def external_data_files(model: Path) -> list[Path]:
    """Those in which an ONNX model keeps its weights."""
    import onnx
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

    try:
        tensors = onnx.load(model, format="protobuf", load_external_data=False).graph.initializer
    except (OSError, DecodeError):
        return []  # It is another kind of model, or its importer will say what is wrong.
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    return [model.parent / entry.value for entry in entries if entry.key == "location"]


def refuse_overwriting(outputs: Iterable[Path], inputs: Iterable[object]) -> None:
    """A folder among the inputs stands for its samples, and what is no path is passed over."""
    existing = {identity: path for path in outputs if (identity := _identity(path))}
    if not existing:
        return
    for source in _files(inputs):
        if (identity := _identity(source)) in existing:
            cause = f"writing {existing[identity]} would overwrite an input"
            raise OptionError(cause, "Choose another output path.")


def _files(inputs: Iterable[object]) -> Iterator[Path]:
    from kpuc.data.reader import data_files

    for each in inputs:
        if isinstance(each, str | os.PathLike):
            yield from data_files(Path(each)) if os.path.isdir(each) else [Path(each)]  # noqa: PTH112


def _identity(path: Path) -> tuple[int, int] | None:
    """Equal for all the names of one file. A device such as /dev/null has none."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if path.is_file() else None
