"""The vendor runtime's own results, on the GPU."""

import numpy as np
import pytest

from kpuc.simulator.simulate import Simulator
from kpuc.toolchain.errors import OptionError
from tests.simulator.test_golden import assert_matches, numbered
from tests.support.golden import FOLDERS

CHANNELS_LAST = "unit_v4_cpu_nhwc"
# The layers of these use 64-bit integers.
WIDE = [name for name in FOLDERS if any(word in name for word in ("_kpu_", "16", "quantize", "v3_conv"))]


def check_folder(folder, cases):
    vectors = dict(np.load(folder / "vectors.npz"))
    inputs = zip(*(numbered(vectors, f"case{case}_input") for case in cases), strict=True)
    simulator = Simulator((folder / "model.kmodel").read_bytes(), "metal")
    outputs = simulator.run([np.stack(samples) for samples in inputs])
    for case in cases:
        golden = numbered(vectors, f"board_case{case}_output") or numbered(vectors, f"case{case}_output")
        for found, expected in zip(outputs, golden, strict=True):
            assert found.dtype == expected.dtype
            assert_matches(found[case], expected)


@pytest.mark.parametrize("name", [name for name in FOLDERS if name not in (CHANNELS_LAST, *WIDE)])
def test_gives_the_golden_outputs(name):
    # Real models are slow on a software adapter. benchmarks.metal runs their second case too.
    check_folder(FOLDERS[name], (0, 1) if name.startswith("unit") else (0,))


@pytest.mark.parametrize("name", WIDE)
def test_gives_them_with_either_form_of_integers(name, either_integers):
    check_folder(FOLDERS[name], (0, 1))


def test_refuses_the_channels_last_opcodes():
    with pytest.raises(OptionError, match=r"(?s)layer \d+ \(cpu_.*NHWC.*--backend cpu"):
        check_folder(FOLDERS[CHANNELS_LAST], (0,))
