"""The address faults that the simulator shares, as problems."""

from collections.abc import Iterator

from kpuc.emitters.kmodel.model import Kmodel
from kpuc.emitters.kmodel.ranges import Memory
from kpuc.simulator.faults.addresses import layer_faults, port_faults
from kpuc.validation.problems import Problem
from kpuc.validation.steps import Step


def port_problems(model: Kmodel) -> Iterator[Problem]:
    for check, phrase in port_faults(model):
        yield Problem("error", check, f"{phrase[0].upper()}{phrase[1:]}.")


def address_problems(model: Kmodel, step: Step) -> Iterator[Problem]:
    for check, phrase in layer_faults(model, step.layer):
        yield step.error(check, phrase)
    for role, regions in (("input", step.reads), ("output", step.writes)):
        if any(region.memory == Memory.KPU and not region.in_lines for region in regions):
            yield step.warning("unproven", f"the CPU's {role} is in KPU RAM, as in no shipped file")
