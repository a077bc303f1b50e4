"""`kpuc.package`."""

import os
from collections.abc import Iterable
from pathlib import Path

from kpuc.api.model import Model, load
from kpuc.api.options import PathLike, Size, read_firmware, read_ram
from kpuc.emitters.flash import MODELS_START
from kpuc.files import write_files
from kpuc.packaging import package as packaging
from kpuc.packaging.package import Package

__all__ = ["Package", "package"]


def package(
    models: Model | PathLike | Iterable[Model | PathLike],
    folder: PathLike,
    *,
    firmware: str,
    address: int | None = None,
    ram: Size | None = None,
) -> Package:
    """Writes a .kfpkg, an example for the firmware and a known-answer test into the folder."""
    profile = read_firmware(firmware)
    listed = [models] if isinstance(models, Model | str | os.PathLike) else models
    loaded = [model if isinstance(model, Model) else load(model) for model in listed]
    result = packaging.package_models(
        [packaging.Model(Path(model.name).stem, model.data, model.sidecar) for model in loaded],
        profile,
        address=MODELS_START if address is None else address,
        ram_bytes=read_ram(ram, profile),
    )
    write_files({Path(folder, name): content for name, content in result.files.items()})
    return result
