import shutil

import numpy as np
import onnx
import pytest

import kpuc as api
from tests.support.cli import kpuc


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "build model.onnx --dataset d.npy -o d.npy",
        "build model.onnx --dataset d.npy -o pictures/../d.npy",
        "build model.onnx --dataset pictures -o pictures/star/0.png",
        "build model.onnx --bind x=d.npy -o d.npy",
        "build model.onnx --labels names.json -o names",
        "build split.onnx -o weights.data",
        "run model.kmodel d.npy -o d.npy",
        "run model.kmodel pictures -o pictures/star/0.png",
        "run model.kmodel picture.png -o model.kmodel.json",
        "run model.kmodel picture.png --labels labels.txt -o labels.txt",
        "run model.kmodel picture.png --trace trace --compare trace",
        "run flash/model.kfpkg:model picture.png -o flash/model.kfpkg",
        "inspect model.kmodel --html model.kmodel.json",
        "package flash/model.kfpkg --for maixpy -o flash",
        "package model.kmodel --for maixpy --labels flash/README.txt -o flash",
    ],
)
def test_no_output_overwrites_an_input(here, command):
    np.save("d.npy", np.zeros((2, 3, 32, 32), np.uint8))
    shutil.copy("labels.txt", "names.json")
    if "split" in command:
        onnx.save(onnx.load("model.onnx"), "split.onnx", save_as_external_data=True, location="weights.data")
    if "trace" in command:
        kpuc("run", "model.kmodel", "picture.png", "--trace", "trace")
    if "flash" in command:
        kpuc("package", "model.kmodel", "--for", "sdk", "-o", "flash")
        shutil.copy("labels.txt", "flash/README.txt")
    before = contents(here)
    assert "would overwrite an input" in kpuc(*command.split(), status=2).stderr
    assert contents(here) == before


def test_a_model_is_not_saved_over_its_own_source(here):
    with pytest.raises(api.OptionError, match="overwrite"):
        api.build("model.onnx", float=True).save("model.onnx")


def test_a_model_can_be_packaged_into_its_own_folder(here):
    before = (here / "model.kmodel").stat()
    kpuc("package", "model.kmodel", "--for", "maixpy", "-o", ".")
    assert (here / "model.kfpkg").exists()
    assert (here / "model.kmodel").stat().st_mtime_ns == before.st_mtime_ns
