"""`--config FILE.toml`: a build's flags, by their long names."""

import difflib
import functools
import inspect
import os
import tomllib
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from kpuc.api.options import PathLike, Warn
from kpuc.data.text import read_text
from kpuc.heads.head_file import kind_named
from kpuc.toolchain.errors import OptionError

_P = ParamSpec("_P")
_Result = TypeVar("_Result")
_Reader = Callable[[Any, Path], Any]
"""Is given a value and the file's folder. It raises TypeError, with what it expects."""

COMMAND_LINE_ONLY = ("out", "json")


def _flag(value: Any, _folder: Path) -> bool:
    if not isinstance(value, bool):
        raise TypeError("true or false, without quotes")
    return value


def _text(value: Any, _folder: Path) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise TypeError("text in quotes")
    return value.strip()


def _path(value: Any, folder: Path) -> Path:
    # Windows' separator is read everywhere, so that a project can be shared.
    return folder / os.path.expanduser(_text(value, folder).replace("\\", "/"))  # noqa: PTH111


def _head(value: Any, folder: Path) -> str | Path:
    return kind_named(_text(value, folder)) or _path(value, folder)


def _whole_number(value: Any, _folder: Path) -> int:
    if not str(value).isdecimal():
        raise TypeError("a whole number")
    return int(value)


def _size(value: Any, _folder: Path) -> str:
    return str(value)


def _numbers(value: Any, _folder: Path) -> str:
    """As the command line would give them."""
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def _texts(value: Any, folder: Path) -> list[str]:
    return [_text(each, folder) for each in (value if isinstance(value, list) else [value])]


def _shapes(value: Any, folder: Path) -> dict[str, str]:
    if isinstance(value, dict):
        return {name: _numbers(lengths, folder) for name, lengths in value.items()}
    repeated = isinstance(value, list) and all(isinstance(each, str) for each in value)
    return dict(text.rpartition("=")[::2] for text in (value if repeated else [_numbers(value, folder)]))


def _bindings(value: Any, folder: Path) -> dict[str, Path]:
    if not isinstance(value, dict):
        value = dict(text.partition("=")[::2] for text in _texts(value, folder))
    if not all((*value, *value.values())):
        raise TypeError('a table such as { NAME = "FILE.npy" }')
    return {name: _path(file, folder) for name, file in value.items()}


KEYS: dict[str, _Reader] = {
    "out": _path,
    "dataset": _path,
    "labels": _path,
    "head": _head,
    "anchors": _numbers,
    "mean": _numbers,
    "std": _numbers,
    "bgr": _flag,
    "resize": _text,
    "weights_bits": _whole_number,
    "float": _flag,
    "goal": _text,
    "format": _text,
    "input_shape": _shapes,
    "output": _texts,
    "bind": _bindings,
    "firmware": _text,
    "board": _path,
    "ram": _size,
    "from_flash": _flag,
    "conservative": _flag,
    "dump_ir": _path,
    "json": _flag,
}


def read_config(path: PathLike, warn: Warn = warnings.warn) -> dict[str, Any]:
    """By the keywords of `kpuc.build`, and `out` and `json`."""
    settings = {}
    for key, value in _document(Path(path), warn).items():
        keyword = key.lstrip("-").replace("-", "_")
        if keyword not in KEYS:
            raise OptionError(f"{path} has '{key}', which is no flag of `kpuc build`", _hint(keyword, value))
        if keyword in settings:
            raise OptionError(f"{path} gives --{keyword.replace('_', '-')} twice", "Keep one of the lines.")
        try:
            settings[keyword] = KEYS[keyword](value, Path(path).parent)
        except TypeError as expected:
            raise OptionError(f"in {path}, {key} is {value!r}", f"Give {expected}.") from None
    return settings


def configurable(build: Callable[_P, _Result]) -> Callable[_P, _Result]:
    """Fills in the keywords that a call leaves out, from the file that its `config` names."""

    @functools.wraps(build)
    def configured(*positional: _P.args, **keywords: _P.kwargs) -> _Result:
        call = inspect.signature(build).bind(*positional, **keywords)
        if (path := call.arguments.get("config")) is not None:
            for keyword, value in read_config(path).items():
                if keyword not in COMMAND_LINE_ONLY and call.arguments.get(keyword) is None:
                    call.arguments[keyword] = value
        return build(*call.args, **call.kwargs)

    return configured


def _document(path: Path, warn: Warn) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, warn))
    except (ValueError, RecursionError) as error:
        remedy = """Write lines such as firmware = "maixpy". A path with \\ in it needs 'single quotes'."""
        raise OptionError(f"{path} is not valid TOML: {error}", remedy) from None


def _hint(keyword: str, value: Any) -> str:
    if keyword == "model":
        return "Give the model on the command line."
    if isinstance(value, dict):
        return "Put the flags at the top of the file, under no [heading]."
    close = difflib.get_close_matches(keyword.lower(), KEYS, 1)
    names = [name.replace("_", "-") for name in close or KEYS]
    return f"Did you mean {names[0]}?" if close else f"Use {', '.join(names)}."
