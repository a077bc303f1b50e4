"""Turns validated kmodels into the files of a package. It writes none of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from kpuc.emitters.flash import (
    FILE_SYSTEM_START,
    FLASH_BYTES,
    MODELS_START,
    Placement,
    place_in_flash,
    reversed_words,
)
from kpuc.emitters.kfpkg import write_kfpkg
from kpuc.emitters.kmodel.regions import output_regions
from kpuc.emitters.sidecar import Sidecar
from kpuc.packaging import sdk
from kpuc.packaging.flashed import FlashedModel
from kpuc.packaging.known_answer import find_known_answer
from kpuc.packaging.python_check import known_answer_script
from kpuc.packaging.python_example import example_script
from kpuc.packaging.source_text import fill, identifiers
from kpuc.packaging.yolo2 import suits_yolo2
from kpuc.reports.inspection import Inspection, inspect_kmodel
from kpuc.reports.text import printable
from kpuc.simulator.rounding import recorded_rounding
from kpuc.simulator.simulate import Simulator
from kpuc.toolchain.errors import KmodelError, OptionError
from kpuc.toolchain.firmwares import FIRMWARES, Firmware
from kpuc.toolchain.ir.arrays import Array
from kpuc.validation.firmwares import Use, Verdict
from kpuc.validation.validate import Budget


@dataclass(frozen=True)
class Model:
    name: str
    """Such as its file's. The package uses a plain form of it."""
    data: bytes
    sidecar: Sidecar | None = None
    labels: tuple[str, ...] = ()
    """In place of the sidecar's."""
    from_flash: bool = False
    """Whatever the sidecar says, on a firmware that can."""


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
    streamed = [_verdict(each).heap.flash_buffers > 0 for each in inspections]
    placements = place_in_flash(
        dict(map(_flash_image, names, models, streamed)),
        start=address,
        stop=FILE_SYSTEM_START if firmware.has_file_system else FLASH_BYTES,
    )
    kfpkg = f"{names[0] if len(names) == 1 else 'models'}.kfpkg"
    sidecars = {
        placement.file_name: _packed_sidecar(model.sidecar, model.labels, firmware, from_flash)
        for placement, model, from_flash in zip(placements, models, streamed, strict=True)
        if model.sidecar
    }
    files = {kfpkg: write_kfpkg(placements, sidecars)}
    files |= {f"{name}.kmodel": model.data for name, model in zip(names, models, strict=True)}
    flashed, warnings = [], []
    for name, given, inspection, placement in zip(names, models, inspections, placements, strict=True):
        warnings += [f"{name}.kmodel: {warning}" for warning in inspection.warnings]
        model = _flashed(name, given, inspection, placement)
        if isinstance(model, str):
            warnings.append(f"{name}.kmodel gets no example and no known-answer test: {model}.")
            continue
        if not model.test.levels and sum(port.elements for port in model.outputs) > 1:
            warnings.append(f"{name}.kmodel saturates on the test input, so a PASS says little.")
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
        use = Use(from_flash=model.from_flash, labels=model.labels)
        inspection = inspect_kmodel(
            model.data, sidecar=model.sidecar, firmware=firmware, ram_bytes=ram_bytes, use=use
        )
    except KmodelError as error:
        raise KmodelError(f"{name}: {error.cause}", error.remedy) from None
    if errors := inspection.validation.errors:
        raise KmodelError(f"{name} would not run on {firmware.title}. {errors[0].message}", errors[0].remedy)
    return inspection


def _verdict(inspection: Inspection) -> Verdict:
    """Of a file that has passed."""
    assert inspection.validation.verdict is not None
    return inspection.validation.verdict


def _flash_image(name: str, model: Model, streamed: bool) -> tuple[str, bytes]:
    # No plain name has a hyphen.
    return (
        (f"{name}-reversed.kmodel", reversed_words(model.data))
        if streamed
        else (f"{name}.kmodel", model.data)
    )


def _packed_sidecar(sidecar: Sidecar, labels: tuple[str, ...], firmware: Firmware, from_flash: bool) -> str:
    """It describes the model as the package flashes it."""
    name = firmware.name if firmware.name in FIRMWARES else sidecar.firmware
    return replace(sidecar, firmware=name, from_flash=from_flash, labels=labels or sidecar.labels).to_json()


def _flashed(name: str, model: Model, inspection: Inspection, placement: Placement) -> FlashedModel | str:
    """Or why no program can be written for it."""
    verdict, outputs = _verdict(inspection), inspection.outputs
    if len(inspection.inputs) != 1:
        return f"it has {len(inspection.inputs)} inputs, and the firmware feeds one"
    if not verdict.heap.fits_with_script:
        return "the heap has no room for its input"
    decoder = model.sidecar.head.decoder if model.sidecar and model.sidecar.head else None
    if decoder and len(verdict.readable_outputs) < len(outputs):
        return f"its outputs suit another firmware. Build it with --firmware {inspection.firmware.name}"
    if not verdict.readable_outputs:
        return f"{inspection.firmware.title} can read none of its outputs"
    if not all(port.elements for port in (*inspection.inputs, *outputs)):
        return "one of its tensors is empty"
    rounding = recorded_rounding(model.sidecar.options if model.sidecar else {})
    simulator, port = Simulator(model.data, rounding=rounding), inspection.inputs[0]

    def simulate(values: Array) -> list[Array]:
        results = simulator.run([values.reshape(1, *port.region.shape)])
        return [results[out.index].ravel()[out.offset : out.offset + out.elements] for out in outputs]

    test = find_known_answer(port, simulate)
    if test is None:
        return "it gives NaN or infinity for every test input"
    return FlashedModel(
        name=name,
        placement=placement,
        version=inspection.model.version,
        working_bytes=inspection.main_memory.size_bytes,
        input=port,
        outputs=outputs,
        file_output_bytes=tuple(region.size_bytes for region in output_regions(inspection.model)),
        labels=model.labels or (model.sidecar.labels if model.sidecar else ()),
        test=test,
        readable=tuple(n for n, out in enumerate(outputs) if out.index in verdict.readable_outputs),
        heap=verdict.heap,
        decoder=decoder,
        suits_yolo2=decoder is not None and suits_yolo2(inspection.model, decoder, inspection.firmware),
    )


def _crowding(inspections: Sequence[Inspection]) -> list[str]:
    verdicts = list(map(_verdict, inspections))
    needed, budget = sum(verdict.heap_bytes for verdict in verdicts), verdicts[0].budget_bytes
    if budget is None or needed <= budget:
        return []
    return [f"Together the models need {needed:,} bytes of heap, of about {budget:,}. Load one at a time."]


def _sources(models: Sequence[FlashedModel], firmware: Firmware, kfpkg: str) -> dict[str, str]:
    if firmware.api == "c":
        return sdk.sources(models, kfpkg) if models else {}
    scripts = {}
    for model in models:
        scripts[f"run_{model.name}.py"] = example_script(model, kfpkg)
        scripts[f"test_{model.name}.py"] = known_answer_script(model, kfpkg)
    return scripts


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
