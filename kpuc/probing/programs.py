"""The files of a probe: its flash package, its program, and the steps to take."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import resources
from string import Template

from kpuc.emitters.flash import FILE_SYSTEM_START, MODELS_START, Placement, place_in_flash
from kpuc.emitters.kfpkg import write_kfpkg
from kpuc.emitters.kmodel.regions import output_regions
from kpuc.packaging.package import Package
from kpuc.packaging.source_text import fill
from kpuc.probing.answers import PATCH_HEIGHT, PATCH_WIDTH, answers
from kpuc.probing.trials import Trial, fingerprint, trials
from kpuc.toolchain.firmwares import Firmware

KFPKG = "probe.kfpkg"


def program_name(firmware: Firmware) -> str:
    return "main.c" if firmware.api == "c" else "probe.py"


def probe_package(firmware: Firmware) -> Package:
    tests = trials(firmware)
    kmodels = {f"{trial.name}.kmodel": trial.data for trial in tests}
    placements = place_in_flash(kmodels, start=MODELS_START, stop=FILE_SYSTEM_START)
    package = Package(files={}, kfpkg=KFPKG, placements=placements, warnings=())
    texts = _sources(firmware, tests, placements)
    texts["README.txt"] = _fill(
        "README.txt",
        title=firmware.title,
        count=len(tests),
        start=f"{MODELS_START:#x}",
        stop=f"{placements[-1].stop:#x}",
        flash_command=package.flash_command,
        program=program_name(firmware),
        running=_fill("running_sdk.txt" if firmware.api == "c" else "running_micropython.txt").strip(),
    )
    files = {KFPKG: write_kfpkg(placements)} | {name: text.encode("ascii") for name, text in texts.items()}
    return replace(package, files=files)


def _sources(firmware: Firmware, tests: Sequence[Trial], placements: Sequence[Placement]) -> dict[str, str]:
    row = _c_row if firmware.api == "c" else _python_row
    values = {
        "title": firmware.title,
        "probe": f"{firmware.name} {fingerprint(firmware)}",
        "tests": "\n".join(map(row, tests, placements)),
        "patch_width": PATCH_WIDTH,
        "patch_height": PATCH_HEIGHT,
    }
    if firmware.api == "c":
        most_pixels = max(rows * columns for rows, columns in (trial.picture for trial in tests))
        program = _fill("main.c", **values, most_pixels=most_pixels)
        return {"main.c": program, "kmodel_runner.h": fill("c/kmodel_runner.h")}
    imports, model_class = _fill(f"{firmware.api}.py").split("\n\n\n")
    return {"probe.py": _fill("probe.py", **values, imports=imports, model_class=model_class.strip())}


def _numbers(trial: Trial, placement: Placement) -> str:
    (rows, columns), (output,) = trial.picture, output_regions(trial.model)
    return f'"{trial.name}", {placement.address:#x}, {len(placement.data)}, {rows}, {columns}, {output.count}'


def _c_row(trial: Trial, placement: Placement) -> str:
    known = ", ".join(f'{{{checksum:#010x}, "{word}"}}' for word, checksum in answers(trial).items())
    return f"    {{{_numbers(trial, placement)}, {{{known or '{0, NULL}'}}}}},"


def _python_row(trial: Trial, placement: Placement) -> str:
    known = ", ".join(f'{checksum:#010x}: "{word}"' for word, checksum in answers(trial).items())
    return f"    ({_numbers(trial, placement)}, {trial.model.version}, {{{known}}}),"


def _fill(template: str, **values: object) -> str:
    path = resources.files("kpuc.probing").joinpath("templates", f"{template}.template")
    return Template(path.read_text(encoding="utf-8")).substitute(values)
