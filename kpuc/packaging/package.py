"""Turns validated kmodels into the files of a package. It writes none of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kpuc.emitters.flash import (
    FILE_SYSTEM_START,
    FLASH_BYTES,
    MODELS_START,
    Placement,
    place_in_flash,
    write_kfpkg,
)
from kpuc.emitters.sidecar import Sidecar
from kpuc.packaging import micropython, sdk
from kpuc.packaging.flashed import FlashedModel
from kpuc.packaging.known_answer import find_known_answer
from kpuc.packaging.source_text import fill, identifiers
from kpuc.reports.inspection import Inspection, inspect_kmodel
from kpuc.reports.text import printable
from kpuc.simulator.simulate import Simulator
from kpuc.toolchain.errors import KmodelError, OptionError
from kpuc.toolchain.firmwares import Firmware
from kpuc.validation.validate import Budget


@dataclass(frozen=True)
class Model:
    name: str
    """Such as its file's. The package uses a plain form of it."""
    data: bytes
    sidecar: Sidecar | None = None


@dataclass(frozen=True, kw_only=True)
class Package:
    files: Mapping[str, bytes]
    """By their names within the package's folder."""
    kfpkg: str
    placements: tuple[Placement, ...]
    warnings: tuple[str, ...]

    @property
    def flash_command(self) -> str:
        """To be run in the package's folder."""
        return _flash_command(self.kfpkg)


def package_models(
    models: Sequence[Model],
    firmware: Firmware,
    *,
    address: int = MODELS_START,
    ram_bytes: Budget = "default",
) -> Package:
    if not models:
        raise OptionError("there is no model to package", "Give one or more kmodel files.")
    names = identifiers([model.name for model in models])
    inspections = [_validated(model, firmware, ram_bytes) for model in models]
    placements = place_in_flash(
        {f"{name}.kmodel": model.data for name, model in zip(names, models, strict=True)},
        start=address,
        stop=FILE_SYSTEM_START if firmware.has_file_system else FLASH_BYTES,
    )
    kfpkg = f"{names[0] if len(names) == 1 else 'models'}.kfpkg"
    files = {kfpkg: write_kfpkg(placements)} | {each.file_name: each.data for each in placements}
    flashed, warnings = [], []
    for name, inspection, placement in zip(names, inspections, placements, strict=True):
        warnings += [f"{placement.file_name}: {warning}" for warning in inspection.warnings]
        model = _flashed(name, inspection, placement)
        if isinstance(model, str):
            warnings.append(f"{placement.file_name} gets no example and no known-answer test: {model}.")
            continue
        if not model.test.levels and sum(port.elements for port in model.outputs) > 1:
            warnings.append(f"{placement.file_name} saturates on the test input, so a PASS says little.")
        flashed.append(model)
        files[f"{name}_test_input.bin"] = model.test.input.tobytes()
        files |= {f"{name}_test_output_{n}.bin": out.tobytes() for n, out in enumerate(model.test.outputs)}
    warnings += _crowding(inspections)
    texts = _sources(flashed, firmware, kfpkg) | {"README.txt": _readme(placements, firmware, kfpkg)}
    files |= {name: text.encode("ascii") for name, text in texts.items()}
    return Package(files=files, kfpkg=kfpkg, placements=placements, warnings=tuple(warnings))


def _flash_command(kfpkg: str) -> str:
    return f"kflash -b 1500000 {kfpkg}"


def _validated(model: Model, firmware: Firmware, ram_bytes: Budget) -> Inspection:
    name = printable(model.name)
    try:
        inspection = inspect_kmodel(model.data, sidecar=model.sidecar, firmware=firmware, ram_bytes=ram_bytes)
    except KmodelError as error:
        raise KmodelError(f"{name}: {error.cause}", error.remedy) from None
    if errors := inspection.validation.errors:
        raise KmodelError(f"{name} would not run on {firmware.title}. {errors[0].message}", errors[0].remedy)
    return inspection


def _flashed(name: str, inspection: Inspection, placement: Placement) -> FlashedModel | str:
    """Or why no program can be written for it."""
    verdict = inspection.validation.verdict
    assert verdict is not None
    if len(inspection.inputs) != 1:
        return f"it has {len(inspection.inputs)} inputs, and the firmware feeds one"
    if not verdict.readable_outputs:
        return f"{inspection.firmware.title} can read none of its outputs"
    if not all(port.elements for port in (*inspection.inputs, *inspection.outputs)):
        return "one of its tensors is empty"
    simulator, port = Simulator(placement.data), inspection.inputs[0]
    test = find_known_answer(port, lambda values: simulator.run([values.reshape(1, *port.region.shape)]))
    if test is None:
        return "it gives NaN or infinity for every test input"
    return FlashedModel(
        name=name,
        placement=placement,
        version=inspection.model.version,
        working_bytes=inspection.main_memory.size_bytes,
        input=port,
        outputs=inspection.outputs,
        test=test,
        readable=verdict.readable_outputs,
    )


def _crowding(inspections: Sequence[Inspection]) -> list[str]:
    verdicts = [verdict for each in inspections if (verdict := each.validation.verdict)]
    needed, budget = sum(verdict.heap_bytes for verdict in verdicts), verdicts[0].budget_bytes
    if budget is None or needed <= budget:
        return []
    return [f"Together the models need {needed:,} bytes of heap, of about {budget:,}. Load one at a time."]


def _sources(models: Sequence[FlashedModel], firmware: Firmware, kfpkg: str) -> dict[str, str]:
    if firmware.api == "c":
        return sdk.sources(models, kfpkg) if models else {}
    return {
        name: text for model in models for name, text in micropython.scripts(model, firmware, kfpkg).items()
    }


def _readme(placements: Sequence[Placement], firmware: Firmware, kfpkg: str) -> str:
    rows = (f"    {each.address:#08x}  {len(each.data):>9,} bytes  {each.file_name}" for each in placements)
    return fill(
        "README.txt",
        firmware=firmware.title,
        kfpkg=kfpkg,
        placements="\n".join(rows),
        flash_command=_flash_command(kfpkg),
        steps=fill("steps_sdk.txt" if firmware.api == "c" else "steps_micropython.txt").rstrip(),
    )
