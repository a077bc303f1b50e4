"""Explains what the system refuses, and writes files so that a failure leaves the earlier ones whole."""

import contextlib
import errno
import os
import signal
import stat
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from kpuc.toolchain.errors import HostError, UserError

_REMEDIES = {
    errno.EACCES: "Check its permissions, and those of the folders above it.",
    errno.ELOOP: "Mend or remove the link, which leads back to itself.",
    errno.ENAMETOOLONG: "Use a shorter name.",
    errno.ENOSPC: "Free some space.",
}


@contextlib.contextmanager
def explaining_os_errors(kind: type[UserError], verb: str, path: Path | None = None) -> Iterator[None]:
    """Raises an OSError again as `kind`. Without `path`, the message names the file that the system does."""
    try:
        yield
    except BrokenPipeError:
        raise  # Whoever read the output has left, which needs no message.
    except OSError as error:
        usual = "Choose a path that you can write to." if verb == "write" else "Check the path."
        cause = f"cannot {verb} {path or error.filename or 'a file'}: {error.strerror or error}"
        raise kind(cause, _REMEDIES.get(error.errno or 0, usual)) from error


def write_files(contents: Mapping[Path, bytes | str]) -> None:
    """Text is written as UTF-8. Missing folders are made. No file is replaced until all are on the disk."""
    drafts: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            data = content.encode("utf-8", "replace") if isinstance(content, str) else content
            with explaining_os_errors(HostError, "write", path):
                if _is_device(path):
                    path.write_bytes(data)
                    continue
                target = path.resolve()
                target.parent.mkdir(parents=True, exist_ok=True)
                drafts[target] = target.with_name(
                    f".kpuc-{os.getpid()}-{threading.get_ident()}-{len(drafts)}"
                )
                _write_durably(drafts[target], data)
        with _interrupts_deferred():
            for path, draft in drafts.items():
                with explaining_os_errors(HostError, "write", path):
                    draft.replace(path)
    finally:
        for draft in drafts.values():
            with contextlib.suppress(OSError):
                draft.unlink()


def _is_device(path: Path) -> bool:
    """A device or a pipe must not be replaced. Unlike `Path.exists`, this raises for a loop of links."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return False
    if stat.S_ISDIR(mode):
        raise IsADirectoryError(errno.EISDIR, "it is a folder")
    return not stat.S_ISREG(mode)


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
