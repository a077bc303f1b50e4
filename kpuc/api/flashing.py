"""`kpuc.package`."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from kpuc.api.labelling import ClassNames, head_labels, read_labels
from kpuc.api.locating import kmodel_files, refuse_overwriting
from kpuc.api.model import Model, load
from kpuc.api.options import PathLike, Size, Warn, read_firmware, read_ram
from kpuc.emitters.flash import MODELS_START
from kpuc.files import write_files
from kpuc.packaging import package as packaging
from kpuc.packaging.package import Package
from kpuc.reports.ports import class_count
from kpuc.toolchain.streaming import require_streaming

__all__ = ["Package", "package"]


def package(
    models: Model | PathLike | Iterable[Model | PathLike],
    folder: PathLike,
    *,
    firmware: str,
    address: int | None = None,
    ram: Size | None = None,
    labels: ClassNames | None = None,
    from_flash: bool = False,
) -> Package:
    """Writes a .kfpkg, an example for the firmware and a known-answer test into the folder."""
    profile = read_firmware(firmware)
    if from_flash:
        require_streaming(profile)
    listed = [models] if isinstance(models, Model | str | os.PathLike) else list(models)
    loaded = [model if isinstance(model, Model) else load(model) for model in listed]
    doubts: list[str] = []
    result = packaging.package_models(
        [
            packaging.Model(
                Path(model.name).stem, model.data, model.sidecar, names, from_flash or model.from_flash
            )
            for model, names in zip(loaded, _labels_of_each(loaded, labels, doubts.append), strict=True)
        ],
        profile,
        address=MODELS_START if address is None else address,
        ram_bytes=read_ram(ram, profile),
    )
    files = {Path(folder, name): content for name, content in result.files.items()}
    # Packaging into a model's own folder leaves the model as it is.
    changed = {path: content for path, content in files.items() if not _holds(path, content)}
    paths = [file for each in listed if not isinstance(each, Model) for file in kmodel_files(Path(each))]
    refuse_overwriting(changed, [*paths, labels])
    write_files(changed)
    return replace(result, warnings=(*dict.fromkeys(doubts), *result.warnings))


def _labels_of_each(models: list[Model], labels: ClassNames | None, warn: Warn) -> list[tuple[str, ...]]:
    """Of several models, those that have no classes do without."""
    if labels is None:
        return [()] * len(models)

    def read(model: Model) -> tuple[str, ...]:
        if model.sidecar and model.sidecar.head:
            return head_labels(labels, model.sidecar.head.decoder, warn)
        return read_labels(labels, [port.shape for port in model.outputs], warn)

    named = list(filter(_has_classes, models)) or models
    return [read(model) if model in named else () for model in models]


def _has_classes(model: Model) -> bool:
    return bool((model.sidecar and model.sidecar.head) or class_count([port.shape for port in model.outputs]))


def _holds(path: Path, content: bytes) -> bool:
    try:
        return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content
    except OSError:
        return False
