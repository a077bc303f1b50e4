"""Small models and bad files of the kinds that users report, through the command line."""

import json
import subprocess
import sys

import numpy as np
import pytest

from tests.support.builds import decibels
from tests.support.cli import kpuc
from tests.support.onnx_nets import run_onnxruntime

SHARES = 3


@pytest.fixture(scope="module")
def folder(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    subprocess.run([sys.executable, corpus / "make_reported_cases.py", folder], check=True)
    return folder


def cases(folder, expect):
    listed = json.loads((folder / "cases.json").read_text(encoding="utf-8"))
    return [case for case in listed if case["expect"] == expect]


def build(folder, case, kmodel, status=0):
    dataset = folder / case["dataset"]
    return kpuc(
        "build", folder / case["model"], "-o", kmodel, "--dataset", dataset, *case["args"], status=status
    )


@pytest.mark.parametrize("share", range(SHARES))
def test_every_model_reaches_20_db(folder, tmp_path, share):
    worst = {}
    for case in cases(folder, "builds")[share::SHARES]:
        build(folder, case, tmp_path / "model.kmodel")
        kpuc("run", tmp_path / "model.kmodel", folder / case["probe"], "-o", tmp_path / "out.npz")
        probe = np.load(folder / case["probe"])
        inputs = [probe] if isinstance(probe, np.ndarray) else list(probe.values())
        expected = run_onnxruntime(folder / case["model"], [x[None] for x in inputs])
        with np.load(tmp_path / "out.npz") as found:
            assert [found[name].shape for name in found] == [y.shape for y in expected]
            worst[case["name"]] = min(decibels(y, found[f"output_{i}"]) for i, y in enumerate(expected))
    assert len(worst) >= 10
    assert {name: db for name, db in worst.items() if db < 20} == {}


def test_every_refusal_explains_itself_and_writes_nothing(folder, tmp_path):
    refused = cases(folder, "refused")
    for case in refused:
        message = build(folder, case, tmp_path / "model.kmodel", status=1).stderr.lower()
        assert [word for word in case["mentions"] if word.lower() not in message] == [], case["name"]
        assert list(tmp_path.iterdir()) == []
    assert len(refused) >= 9


def test_clean_and_messy_pictures_give_the_same_bytes(folder, tmp_path):
    for name in ("clean", "messy"):
        dataset = folder / "datasets" / name
        kpuc(
            "build", folder / "models/plain_cnn.onnx", "-o", tmp_path / f"{name}.kmodel", "--dataset", dataset
        )
    assert (tmp_path / "clean.kmodel").read_bytes() == (tmp_path / "messy.kmodel").read_bytes()
