"""Streams samples from whatever the user has: files, folders, arrays and iterables."""

import os
import stat
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from kpuc.data.arrays import ARRAY_SUFFIXES, device_bytes, open_arrays, split_array
from kpuc.data.pictures import PICTURE_SUFFIXES, open_picture, planes_for
from kpuc.data.sensor_rows import TABLE_SUFFIXES, read_sensor_rows
from kpuc.data.text import Warn
from kpuc.data.values import InputArray, Sample
from kpuc.files import explaining_os_errors
from kpuc.toolchain.errors import DataError
from kpuc.toolchain.inputs import InputSpec
from kpuc.toolchain.ir.arrays import Array

Source = str | os.PathLike[str] | bytes | Array | Image.Image | Mapping[str, Any] | Iterable[Any]
"""A path, a picture, an array, one of those for each input in a list or dict, or an iterable of such."""

_KINDS = "pictures (JPEG, PNG, BMP, WebP) or .npy, .npz, .bin or .csv files"


@dataclass(frozen=True)
class Reader:
    specs: tuple[InputSpec, ...]
    warn: Warn = warnings.warn
    on_file: Callable[[int, int], None] = lambda done, total: None
    """Told how many of a folder's files have been read."""
    most_files: int | None = None
    """From a larger folder, take this many, evenly spread."""
    _doubts: set[str] = field(default_factory=set, compare=False)

    def read(self, source: Source) -> Iterator[Sample]:
        """At least one sample, or DataError."""
        if hollow := [spec.name for spec in self.specs if 0 in spec.shape]:
            raise DataError(f"input '{hollow[0]}' has no elements", "Check the file with `kpuc validate`.")
        empty = True
        for sample in self._any(source, "the data"):
            empty = False
            yield sample
        if empty:
            raise DataError("the data holds no samples", "Give at least one.")

    def _doubt(self, name: str, words: str) -> None:
        """Once, however many files give cause for it."""
        if words not in self._doubts:
            self._doubts.add(words)
            self.warn(f"{name} {words}")

    def _any(self, source: object, name: str) -> Iterator[Sample]:
        if isinstance(source, str | os.PathLike):
            path = Path(source)
            return self._folder(path) if _is_folder(path) else self._file(path, path.name)
        if isinstance(source, Mapping):
            return self._each_input(self._in_input_order(source, name), name)
        if isinstance(source, Image.Image):
            planes = planes_for(source, self._only_input(name), name, partial(self._doubt, name))
            return iter([Sample((InputArray("pixels", planes),), name, source.size)])
        if isinstance(source, bytes):
            return self._array(device_bytes(source, self._only_input(name), name), name)
        if isinstance(source, list | tuple) and self._is_one_for_each_input(source):
            return self._each_input(source, name)
        if hasattr(source, "__array__") or _is_numbers(source):
            return self._array(_as_array(source, name), name)
        if isinstance(source, Iterable):
            return (s for index, item in enumerate(source) for s in self._any(item, f"item {index}"))
        raise DataError(f"{name} is a {type(source).__name__}", "Give a path, a picture or an array.")

    def _array(self, array: Array, name: str) -> Iterator[Sample]:
        spec = self._only_input(name)
        several = array.size > np.prod(spec.shape)
        for index, value in enumerate(split_array(array, spec, name, partial(self._doubt, name))):
            yield Sample((value,), f"{name}[{index}]" if several else name)

    def _file(self, path: Path, name: str) -> Iterator[Sample]:
        _require_file(path)
        suffix = path.suffix.lower()
        content: object
        if suffix == ".bin":
            with explaining_os_errors(DataError, "read", path):
                content = path.read_bytes()
        elif suffix in TABLE_SUFFIXES | {".txt"}:
            content = read_sensor_rows(path, self._only_input(name), self.warn)
        elif suffix in ARRAY_SUFFIXES:
            content = open_arrays(path)
        else:
            return (replace(sample, picture_path=path) for sample in self._any(open_picture(path), name))
        return self._any(content, name)

    def _folder(self, folder: Path) -> Iterator[Sample]:
        files = data_files(folder, self.warn)
        if not files:
            raise DataError(f"the folder {folder} is empty of samples", f"Put {_KINDS} in it.")
        if self.most_files and len(files) > self.most_files:
            self.warn(f"{folder} has {len(files):,} files; using {self.most_files:,}, evenly spread.")
            files = [files[index * len(files) // self.most_files] for index in range(self.most_files)]
        errors = []
        for done, path in enumerate(files, 1):
            try:
                yield from self._file(path, path.relative_to(folder).as_posix())
            except DataError as error:
                errors.append(error)
            self.on_file(done, len(files))
        if len(errors) == len(files):
            raise DataError(f"no file in {folder} can be used: {errors[0].cause}", errors[0].remedy)
        for skipped in errors:
            self.warn(f"Skipped a file: {skipped.cause}.")

    def _each_input(self, sources: Sequence[object], name: str) -> Iterator[Sample]:
        streams = [
            replace(self, specs=(spec,))._any(source, name if len(sources) == 1 else f"{name} ({spec.name})")
            for spec, source in zip(self.specs, sources, strict=True)
        ]
        for parts in zip_longest(*streams):
            if None in parts:
                raise DataError(
                    f"{name} has more samples for some inputs than for others",
                    "Give each input the same number of samples.",
                )
            first = parts[0].name.replace(f" ({self.specs[0].name})", "")
            yield replace(parts[0], values=tuple(part.values[0] for part in parts), name=first)

    def _in_input_order(self, by_name: Mapping[str, object], name: str) -> list[object]:
        if len(by_name) == len(self.specs) == 1:
            return list(by_name.values())
        keys = [spec.name if spec.name in by_name else f"input_{i}" for i, spec in enumerate(self.specs)]
        missing = [spec.name for spec, key in zip(self.specs, keys, strict=True) if key not in by_name]
        if missing:
            raise DataError(
                f"{name} has nothing for input '{missing[0]}'; its keys are {list(by_name)}",
                f"Use the keys {[spec.name for spec in self.specs]}, or input_0, input_1 and so on.",
            )
        return [by_name[key] for key in keys]

    def _is_one_for_each_input(self, items: Sequence[object]) -> bool:
        return len(items) == len(self.specs) > 1 and not any(map(_holds_several_inputs, items))

    def _only_input(self, name: str) -> InputSpec:
        if len(self.specs) != 1:
            raise DataError(
                f"{name} holds one input, but the model has {len(self.specs)}",
                f"Give an .npz file or a dict with the keys {[spec.name for spec in self.specs]}.",
            )
        return self.specs[0]


def data_files(folder: Path, warn: Warn = lambda message: None) -> list[Path]:
    """In name order, the same on every system. Hidden and stray files are left out."""

    def skip(error: OSError) -> None:
        if Path(error.filename) == folder:
            raise error
        warn(f"Skipped a folder: cannot read {error.filename}: {error.strerror}.")

    files: list[Path] = []
    visited = set()
    with explaining_os_errors(DataError, "read"):
        for parent, folders, names in os.walk(folder, onerror=skip, followlinks=True):
            real = Path(parent).resolve()
            if real in visited:
                folders.clear()
                continue
            visited.add(real)
            folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
            files += (Path(parent, name) for name in names if not name.startswith("."))
    wanted = [path for path in files if path.suffix.lower() in PICTURE_SUFFIXES | ARRAY_SUFFIXES]
    # Beside pictures or arrays, a table holds their labels.
    wanted = wanted or [path for path in files if path.suffix.lower() in TABLE_SUFFIXES]
    return sorted(wanted, key=lambda path: path.parts)


def _is_folder(path: Path) -> bool:
    with explaining_os_errors(DataError, "read", path):
        return path.is_dir()


def _require_file(path: Path) -> None:
    with explaining_os_errors(DataError, "read", path), suppress(FileNotFoundError):
        # Unlike `Path.is_file`, this raises for a loop of links.
        if stat.S_ISREG(path.stat().st_mode):
            return
    raise DataError(f"{path} does not exist as a file", f"Give the path of a folder, or of {_KINDS}.")


def _holds_several_inputs(item: object) -> bool:
    if isinstance(item, str | os.PathLike):
        path = Path(item)
        files = data_files(path) if _is_folder(path) else [path]
        return any(each.suffix.lower() == ".npz" for each in files)
    return isinstance(item, Mapping | list | tuple) and not _is_numbers(item)


def _is_numbers(item: object) -> bool:
    while isinstance(item, list | tuple) and item:
        item = item[0]
    return isinstance(item, Number)


def _as_array(source: object, name: str) -> Array:
    try:
        return np.asarray(source)
    except (ValueError, TypeError, RuntimeError) as error:
        raise DataError(f"{name} cannot be made into an array: {error}", "Give a NumPy array.") from error
