"""The .kfpkg archive that kflash writes to a board: writing one, and finding the kmodels in anyone's."""

import io
import json
import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kpuc.emitters.flash import FLASH_BYTES, Placement, reversed_words
from kpuc.emitters.json_fields import Field
from kpuc.emitters.kmodel.identify import V4_IDENTIFIER
from kpuc.toolchain.errors import KmodelError

_LIST = "flash-list.json"
_MOST_LIST_BYTES = 1 << 20
_MOST_SIDECAR_BYTES = 64 << 20
_KMODEL_STARTS = (b"\3\0\0\0", V4_IDENTIFIER)
# The vendor's lists have hexadecimal addresses, which JSON does not allow.
_HEXADECIMAL_ADDRESS = re.compile(rb'("address"\s*:\s*)"?(0[xX][0-9a-fA-F]{1,16})"?')
_RESTORE = "Copy or download it again, or unzip it and give the kmodel inside."


@dataclass(frozen=True, kw_only=True)
class PackedModel:
    name: str
    data: bytes
    """In the usual byte order."""
    was_reversed: bool
    sidecar_text: bytes | None


def write_kfpkg(placements: Sequence[Placement], sidecars: Mapping[str, str] | None = None) -> bytes:
    """Sidecars go in by their models' file names. The list leaves them out, so no flasher writes them."""
    files = [{"address": p.address, "bin": p.file_name, "sha256Prefix": False} for p in placements]
    # kflash rewrites this text with a regular expression: each address needs a line that ends in a comma.
    flash_list = json.dumps({"version": "0.1.0", "files": files}, indent=2) + "\n"
    members = [(_LIST, flash_list.encode("ascii")), *((p.file_name, p.data) for p in placements)]
    members += [(f"{name}.json", text.encode("ascii")) for name, text in (sidecars or {}).items()]
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in members:
            # A ZipInfo has a fixed date. With a fixed system too, equal models give equal archives.
            member = zipfile.ZipInfo(name)
            member.create_system, member.external_attr = 3, 0o644 << 16
            archive.writestr(member, data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def read_kfpkg(content: bytes, path: str, choice: str | None = None) -> PackedModel:
    """The only kmodel in the package, or the one that `choice` names. `path` is for messages."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return _chosen_model(archive, path, choice)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OverflowError) as error:
        raise KmodelError(f"{path} is a damaged package: {error}", _RESTORE) from None


def _chosen_model(archive: zipfile.ZipFile, path: str, choice: str | None) -> PackedModel:
    if _LIST not in archive.namelist():
        cause = f"{path} is a zip archive, but no .kfpkg: it has no {_LIST}"
        raise KmodelError(cause, "Unzip it, and give the kmodel inside.")
    text = _HEXADECIMAL_ADDRESS.sub(
        lambda match: b"%s%d" % (match[1], int(match[2], 16)), _member(archive, _LIST, _MOST_LIST_BYTES)
    )
    entries = {entry["bin"].text(): entry for entry in Field(json.loads(text))["files"].items()}
    models = [name for name in entries if _is_kmodel(archive, name)]
    if not models:
        cause = f"{path} holds no kmodel, only {', '.join(entries) or 'an empty list'}"
        raise KmodelError(cause, "Give a package with a model in it. Encrypted models cannot be read.")
    matches = [name for name in models if choice in (None, name, name.removesuffix(".kmodel"))]
    if len(matches) != 1:
        places = (f"{name} at {entries[name]['address'].integer(0, 1 << 32):#x}" for name in models)
        lacking = "" if choice is None else f"has no model '{choice}'; it "
        raise KmodelError(f"{path} {lacking}holds {', '.join(places)}", f"Name one, as in {path}:{models[0]}")
    (name,) = matches
    if "sha256Prefix" in entries[name] and entries[name]["sha256Prefix"].value:
        cause = f"{path} flashes {name} as a firmware, with a prefix that no loader of models skips"
        raise KmodelError(cause, f"Set its sha256Prefix to false in {_LIST}.")
    data = _member(archive, name, FLASH_BYTES)
    was_reversed = data[3::-1] in _KMODEL_STARTS
    sidecar = f"{name}.json"
    sidecar_text = _member(archive, sidecar, _MOST_SIDECAR_BYTES) if sidecar in archive.namelist() else None
    return PackedModel(
        name=name,
        data=reversed_words(data) if was_reversed else data,
        was_reversed=was_reversed,
        sidecar_text=sidecar_text,
    )


def _is_kmodel(archive: zipfile.ZipFile, name: str) -> bool:
    start = _start(archive, name, 4)
    return name.lower().endswith(".kmodel") or start in _KMODEL_STARTS or start[::-1] in _KMODEL_STARTS


def _member(archive: zipfile.ZipFile, name: str, most_bytes: int) -> bytes:
    content = _start(archive, name, most_bytes + 1)
    if len(content) > most_bytes:
        raise ValueError(f"{name} unpacks to more than {most_bytes >> 20} MiB")
    return content


def _start(archive: zipfile.ZipFile, name: str, size_bytes: int) -> bytes:
    try:
        member = archive.getinfo(name)
    except KeyError:
        raise ValueError(f"it lists {name}, but does not hold it") from None
    # zipfile puts no bound on what the other methods unpack in one step.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is packed by a method other than deflate")
    with archive.open(member) as file:
        return file.read(size_bytes)
