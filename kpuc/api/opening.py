"""Reads a kmodel and its sidecar from the disk: as files of their own, or from a .kfpkg."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from kpuc.api.locating import package_and_name
from kpuc.emitters.sidecar import Sidecar, load_sidecar, sidecar_of
from kpuc.toolchain.errors import KmodelError

_ARCHIVE_START = b"PK"


@dataclass(frozen=True)
class StoredModel:
    name: str
    data: bytes
    sidecar: Sidecar | KmodelError | None
    was_reversed: bool = False


def open_kmodel(given: Path) -> StoredModel:
    """A sidecar that cannot be used is a result, as only some callers need one."""
    path, choice = package_and_name(given)
    try:
        if path.exists() and not path.is_file():
            raise KmodelError(f"{path} is not a file", "Give the path of a .kmodel or a .kfpkg file.")
        data = path.read_bytes()
    except OSError as error:
        raise KmodelError(f"cannot read {path}: {error.strerror}", "Check the path.") from None
    if data.startswith(_ARCHIVE_START) or choice is not None:
        return _unpacked(data, path, choice)
    try:
        return StoredModel(path.name, data, load_sidecar(path, data))
    except KmodelError as error:
        return StoredModel(path.name, data, error)


def _unpacked(archive: bytes, path: Path, choice: str | None) -> StoredModel:
    from kpuc.emitters.kfpkg import read_kfpkg

    packed = read_kfpkg(archive, str(path), choice)
    sidecar: Sidecar | KmodelError | None = None
    if packed.sidecar_text is not None:
        try:
            sidecar = sidecar_of(packed.data, packed.sidecar_text, f"the sidecar in {path}")
        except KmodelError as error:
            sidecar = error
    return StoredModel(PurePosixPath(packed.name).name, packed.data, sidecar, packed.was_reversed)
