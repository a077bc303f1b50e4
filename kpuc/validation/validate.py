"""Runs every check on a kmodel's bytes. A bad file is a result here, never an exception."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from kpuc.emitters.kmodel.file import read_kmodel
from kpuc.emitters.kmodel.model import Kmodel
from kpuc.emitters.kmodel.regions import output_regions
from kpuc.emitters.sidecar import Sidecar
from kpuc.reports.ports import input_ports
from kpuc.toolchain.errors import KmodelError, UserError
from kpuc.toolchain.firmwares import FIRMWARES, SDK, Firmware
from kpuc.validation.addresses import address_problems, port_problems
from kpuc.validation.descriptors import descriptor_problems
from kpuc.validation.firmwares import Subject, Use, Verdict, verdict
from kpuc.validation.problems import Problem
from kpuc.validation.remedies import with_alternatives
from kpuc.validation.script_memory import Exchange
from kpuc.validation.steps import Step, steps_of
from kpuc.validation.structure import sidecar_problem, structure_problems
from kpuc.validation.traps import start_problem, trap_problems
from kpuc.validation.unwritten import JunkFlow, has_short_download

Budget = int | Literal["default"] | None
"""Bytes of free heap. None is unlimited, and "default" the firmware's usual figure."""
AS_BUILT = Use()


@dataclass(frozen=True, kw_only=True)
class Validation:
    firmware: Firmware
    """The one whose verdict counts."""
    file_problems: tuple[Problem, ...]
    """Those that every firmware has."""
    verdicts: tuple[Verdict, ...] = ()
    """One for each firmware, unless the file cannot be read or started."""

    @property
    def verdict(self) -> Verdict | None:
        return next((each for each in self.verdicts if each.firmware == self.firmware), None)

    @property
    def problems(self) -> tuple[Problem, ...]:
        return self.file_problems + (self.verdict.problems if self.verdict else ())

    @property
    def errors(self) -> tuple[Problem, ...]:
        return tuple(problem for problem in self.problems if problem.severity == "error")

    @property
    def warnings(self) -> tuple[Problem, ...]:
        return tuple(problem for problem in self.problems if problem.severity == "warning")

    @property
    def ok(self) -> bool:
        return not self.errors

    def runs_on(self, verdict: Verdict) -> bool:
        return verdict.ok and all(problem.severity != "error" for problem in self.file_problems)

    def to_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "firmware": self.firmware.name,
            "problems": [asdict(problem) for problem in self.problems],
            "verdicts": {
                each.firmware.name: {
                    "ok": self.runs_on(each),
                    "heap_bytes": each.heap_bytes,
                    "budget_bytes": each.budget_bytes,
                    "fits_with_camera": each.heap.fits_with_camera if each.heap.takes_pictures else None,
                    "flash_buffers": each.heap.flash_buffers,
                    "readable_outputs": list(each.readable_outputs),
                    "problems": [asdict(problem) for problem in each.problems],
                }
                for each in self.verdicts
            },
        }


def validate_kmodel(
    data: bytes,
    *,
    firmware: Firmware = SDK,
    sidecar: Sidecar | UserError | None = None,
    ram_bytes: Budget = "default",
    use: Use = AS_BUILT,
) -> Validation:
    """`sidecar` may be the error that loading it raised, which then becomes one of the problems."""
    try:
        model = read_kmodel(data)
    except KmodelError as error:
        return Validation(firmware=firmware, file_problems=(_from_error("structure", error),))
    return validate_model(model, data, firmware=firmware, sidecar=sidecar, ram_bytes=ram_bytes, use=use)


def validate_model(
    model: Kmodel,
    data: bytes,
    *,
    firmware: Firmware = SDK,
    sidecar: Sidecar | UserError | None = None,
    ram_bytes: Budget = "default",
    use: Use = AS_BUILT,
) -> Validation:
    """`model` is what `read_kmodel` made of `data`."""
    steps = steps_of(model)
    if problem := start_problem(model, steps):
        return Validation(firmware=firmware, file_problems=(problem,))
    problems, short_download_matters = _file_problems(model, steps)
    known = None
    if isinstance(sidecar, UserError):
        problems.append(_from_error("sidecar", sidecar))
    elif sidecar and (problem := sidecar_problem(model, data, sidecar)):
        problems.append(problem)
    elif known := sidecar:
        use = replace(use, from_flash=use.from_flash or known.from_flash, labels=use.labels or known.labels)
    subject = Subject(
        model=model,
        steps=steps,
        file_bytes=len(data),
        use=use,
        exchange=_exchange(model, known, use),
        short_download_matters=short_download_matters,
    )
    # A changed profile takes the place of the stock one whose name it has.
    firmwares = FIRMWARES | {firmware.name: firmware}
    verdicts = [
        verdict(
            subject, each, ram_bytes if each == firmware and ram_bytes != "default" else each.budget_bytes
        )
        for each in firmwares.values()
    ]
    advised = tuple(with_alternatives(each, verdicts, subject) for each in verdicts)
    return Validation(firmware=firmware, file_problems=tuple(problems), verdicts=advised)


def _exchange(model: Kmodel, sidecar: Sidecar | None, use: Use) -> Exchange | None:
    inputs, outputs = input_ports(model, sidecar), output_regions(model)
    if len(inputs) != 1 or not outputs:
        return None
    return Exchange(
        input_shape=inputs[0].shape,
        input_bytes=inputs[0].size_bytes,
        is_picture=inputs[0].is_picture,
        resize=inputs[0].resize,
        first_output_values=outputs[0].count,
        joined=sidecar is not None and sidecar.joined,
        labels=use.labels,
        decoder=sidecar.head.decoder if sidecar and sidecar.head else None,
    )


def _file_problems(model: Kmodel, steps: tuple[Step, ...]) -> tuple[list[Problem], bool]:
    placement = list(port_problems(model))
    for step in steps:
        placement += [*descriptor_problems(model, step), *address_problems(model, step)]
    problems = [*structure_problems(model, steps), *placement, *trap_problems(model, steps)]
    short_download = any(map(has_short_download, steps))
    # Bytes can be followed only through sound shapes and addresses.
    if all(problem.severity != "error" or problem.check == "overflow" for problem in placement):
        flow = JunkFlow(model, steps)
        problems += flow.problems()
        short_download = short_download and flow.short_download_matters()
    unique = dict.fromkeys(problems)
    return sorted(unique, key=lambda problem: -1 if problem.layer is None else problem.layer), short_download


def _from_error(check: str, error: UserError) -> Problem:
    cause = error.cause[:1].upper() + error.cause[1:].rstrip(".") + "."
    return Problem("error", check, cause, error.remedy)
