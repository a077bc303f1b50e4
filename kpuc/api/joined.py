"""Runs a file that joins its model's outputs, and gives them apart again."""

import copy
from collections.abc import Iterable, Iterator

from kpuc.data.values import Sample
from kpuc.emitters.sidecar import Sidecar
from kpuc.reports.ports import output_ports
from kpuc.runner import Runner
from kpuc.toolchain.ir.arrays import Array


class JoinedRunner(Runner):
    def stream(self, samples: Iterable[Sample]) -> Iterator[tuple[Sample, list[Array]]]:
        whole = copy.copy(self)
        whole.outputs = output_ports(self.simulator.model, None)
        for sample, (values,) in Runner.stream(whole, samples):
            yield sample, [values[p.offset : p.offset + p.elements].reshape(p.shape) for p in self.outputs]


def runner_type(sidecar: Sidecar | None) -> type[Runner]:
    return JoinedRunner if sidecar and sidecar.joined else Runner
