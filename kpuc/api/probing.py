"""`kpuc.probe`."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import overload

from kpuc.api.locating import refuse_overwriting
from kpuc.api.options import PathLike, one_of
from kpuc.files import explaining_os_errors, write_files
from kpuc.packaging.package import Package
from kpuc.probing.board import Board
from kpuc.probing.findings import board_of
from kpuc.probing.log import read_log
from kpuc.probing.programs import probe_package
from kpuc.toolchain.errors import DataError, OptionError
from kpuc.toolchain.firmwares import FIRMWARES

_MOST_LOG_BYTES = 64 << 20


@overload
def probe(out: PathLike, *, firmware: str) -> Package: ...
@overload
def probe(out: PathLike | None = None, *, read: PathLike | Sequence[PathLike]) -> Board: ...
def probe(
    out: PathLike | None = None,
    *,
    firmware: str | None = None,
    read: PathLike | Sequence[PathLike] | None = None,
) -> Package | Board:
    """With `firmware`, writes a probe into the folder `out`. With `read`, turns its log into a board file."""
    logs = [read] if isinstance(read, str | os.PathLike) else list(read or ())
    if (firmware is None) != bool(logs):
        raise OptionError(
            "the probe takes either --for or --read",
            "Write it with `kpuc probe --for maixpy -o probe`, run it on the board, and read what it prints "
            "with `kpuc probe --read probe.log -o board.json`.",
        )
    if firmware is None:
        return _read(list(map(Path, logs)), out)
    if out is None:
        raise OptionError("the probe needs a folder to be written to", "Add -o probe.")
    package = probe_package(FIRMWARES[one_of("--for", firmware, FIRMWARES)])
    write_files({Path(out, name): content for name, content in package.files.items()})
    return package


def _read(logs: Sequence[Path], out: PathLike | None) -> Board:
    name = " with ".join(map(str, logs))
    board = board_of(read_log(b"\n".join(map(_content, logs)), name), name)
    if out is not None:
        refuse_overwriting([Path(out)], logs)
        write_files({Path(out): json.dumps(board.to_json(), indent=2) + "\n"})
    return board


def _content(log: Path) -> bytes:
    with explaining_os_errors(DataError, "read", log), log.open("rb") as file:
        content = file.read(_MOST_LOG_BYTES + 1)
    if len(content) > _MOST_LOG_BYTES:
        raise DataError(f"{log} has over {_MOST_LOG_BYTES >> 20} MiB", "Give only what the probe printed.")
    return content
