"""Writes several files together, so that an interrupt or a full disk leaves the earlier ones whole."""

import contextlib
import errno
import os
import signal
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from kpuc.toolchain.errors import HostError


def write_files(contents: Mapping[Path, bytes | str]) -> None:
    """Text is written as UTF-8. Missing folders are made. No file is replaced until all are on the disk."""
    drafts: dict[Path, Path] = {}
    path = Path()
    try:
        for path, content in contents.items():
            data = content.encode("utf-8", "replace") if isinstance(content, str) else content
            if path.is_dir():
                raise IsADirectoryError(errno.EISDIR, "it is a folder")
            if path.exists() and not path.is_file():
                path.write_bytes(data)  # A device or a pipe must not be replaced.
                continue
            target = path.resolve()
            target.parent.mkdir(parents=True, exist_ok=True)
            drafts[target] = target.with_name(f".kpuc-{os.getpid()}-{threading.get_ident()}-{len(drafts)}")
            _write_durably(drafts[target], data)
        with _interrupts_deferred():
            for path, draft in drafts.items():
                draft.replace(path)
    except OSError as error:
        remedy = "Free some space." if error.errno == errno.ENOSPC else "Choose a path that you can write to."
        raise HostError(f"cannot write {path}: {error.strerror or error}", remedy) from error
    finally:
        for draft in drafts.values():
            with contextlib.suppress(OSError):
                draft.unlink()


def _write_durably(path: Path, data: bytes) -> None:
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


@contextlib.contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Ctrl-C between two renames would leave a new kmodel beside an old sidecar."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGINT) is None:
        yield
        return
    received = []
    earlier = signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, earlier)
    if received:
        signal.raise_signal(signal.SIGINT)
