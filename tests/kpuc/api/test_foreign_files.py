"""Other compilers' kmodels, which have no sidecar."""

import numpy as np
import pytest

from tests.support.cli import CLASSIFIER, kpuc
from tests.support.golden import FOLDERS

NAMES = ["v3_iris", "v3_mnist", "v4_iris", "v4_mnist", "unit_v4_binary", "unit_v4_moves_uint8"]


@pytest.mark.parametrize("name", [name for name in NAMES if name in FOLDERS])
def test_run_gives_the_golden_outputs(tmp_path, name):
    folder = FOLDERS[name]
    with np.load(folder / "vectors.npz") as vectors:
        case = {key.removeprefix("case0_"): vectors[key] for key in vectors if key.startswith("case0_")}
    np.savez(tmp_path / "in.npz", **{key: value for key, value in case.items() if "input" in key})
    kpuc("run", folder / "model.kmodel", tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as outputs:
        assert set(outputs) == {key for key in case if "output" in key}
        for key, found in outputs.items():
            expected = case[key].reshape(1, -1)
            np.testing.assert_allclose(found, expected, 1e-4, 1e-5 * np.abs(expected).max(), strict=True)


@pytest.mark.parametrize("name", ["v3_mnist", "v4_mnist"])
def test_a_picture_is_resized_for_them(corpus, name):
    model = corpus / "kmodels" / name / "model.kmodel"
    assert "class " in kpuc("run", model, CLASSIFIER / "pictures/star/0.png").stdout
