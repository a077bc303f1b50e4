"""A board's own rounding, against values that are worked out by hand."""

import numpy as np
import pytest

from kpuc.emitters.kmodel.file import write_kmodel
from kpuc.simulator.rounding import Rounding
from kpuc.simulator.simulate import Simulator
from kpuc.toolchain.chip import PoolType
from tests.support.kmodels import activation, identity_layer, kpu_chain

BACKENDS = ["cpu", "reference"]


def run(layer, x, backend, rounding):
    simulator = Simulator(write_kmodel(kpu_chain([layer])), backend)
    simulator.run([x])
    return simulator.with_rounding(rounding).run([x])[0][0]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("mean", "expected"), [("down", [4, 3, 3, 2]), ("half_up", [5, 3, 4, 3]), ("half_even", [4, 3, 4, 3])]
)
def test_means(backend, mean, expected):
    x = np.zeros((1, 1, 8, 8), np.uint8)
    x[0, 0, 0, ::2] = 18, 13, 14, 11
    layer = identity_layer((1, 8, 8), pool=PoolType.MEAN_2)
    assert run(layer, x, backend, Rounding(mean=mean))[:4].tolist() == expected


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("slope", "expected"), [("emulator", [98, 98, 99, 99]), ("nearest", [100, 100, 99, 99])]
)
def test_negative_slopes(backend, slope, expected):
    """100 - x / 4, for x from 1 to 4."""
    x = np.resize(np.uint8([1, 2, 3, 4]), (1, 1, 4, 4))
    layer = identity_layer((1, 4, 4), table=activation((0, -1, 2, 100)))
    found = run(layer, x, backend, Rounding(negative_slope=slope))[:4].tolist()
    assert found == expected
