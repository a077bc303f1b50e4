"""Telling from its first bytes what a file is, and why kpuc cannot read it."""

from kpuc.toolchain.errors import KmodelError
from kpuc.toolchain.firmwares import Version

V4_IDENTIFIER = b"LDMK"
_V3_STARTS = (b"\3\0\0\0\1\0\0\0", b"\3\0\0\0\0\0\0\0")
_V4_START = V4_IDENTIFIER + b"\4\0\0\0"
# The flasher's header for a firmware image: an AES flag and a length.
_IMAGE_PREFIX_BYTES = 5
_REBUILD = "Build it from the ONNX model with `kpuc build`."


def identify(file: bytes) -> Version:
    if file.startswith(_V4_START):
        return 4
    if file.startswith(_V3_STARTS[0][:4]):
        return 3
    raise KmodelError(*_diagnosis(file))


def _diagnosis(file: bytes) -> tuple[str, str]:
    if len(file) < len(_V4_START):
        return f"The kmodel is cut short: it has only {len(file)} bytes.", "Copy or download it again."
    if file.startswith(V4_IDENTIFIER):
        version = int.from_bytes(file[4:8], "little")
        origin = {5: ", from nncase 1.x"}.get(version, ", from nncase 2.x, for other chips" * (version > 5))
        return f"This is a kmodel of version {version}{origin}; kpuc reads versions 3 and 4.", _REBUILD
    if file.startswith((b"\0\0\0\3", V4_IDENTIFIER[::-1])):
        return (
            "This kmodel has its byte order reversed: every group of 4 bytes is swapped.",
            "Use the file as the compiler wrote it. Only MaixPy's `load_flash` wants the swapped one.",
        )
    if file.startswith((*_V3_STARTS, _V4_START), _IMAGE_PREFIX_BYTES):
        return (
            f"This kmodel has a {_IMAGE_PREFIX_BYTES}-byte prefix, which the flasher adds to firmware.",
            "Use the file as the compiler wrote it, and flash it as data, with sha256Prefix false.",
        )
    if file.startswith(b"\1\0\0\0"):
        return "This is a kmodel of version 1, from 2019; kpuc reads versions 3 and 4.", _REBUILD
    if file.startswith(b"PK\3\4"):
        return "This is a zip archive or a .kfpkg, not a kmodel.", "Unzip it, and use the kmodel inside."
    if file.startswith(b"version https://git-lfs"):
        return "This is a Git LFS pointer, not a kmodel.", "Fetch the real file with `git lfs pull`."
    if file[:1] == b"\x08" and file[2:3] in (b"\x12", b"\x1a", b"\x3a", b"\x42"):
        return "This looks like an ONNX model, not a kmodel.", "Compile it first with `kpuc build`."
    if not file[:64].strip(b"\xff"):
        return "This is erased flash (all 0xFF), not a kmodel.", "Check the address that it was read from."
    return (
        f"This is not a kmodel: it begins with the bytes {file[:8].hex(' ')}.",
        "Give a .kmodel of version 3 or 4, such as `kpuc build` writes. Encrypted models cannot be read.",
    )
