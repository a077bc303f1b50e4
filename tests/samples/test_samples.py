import importlib.util
import re
import runpy
import sys

import numpy as np
import pytest
from PIL import Image, ImageFilter

import kpuc
from samples.classifier import shapes
from samples.scene import landscape
from tests.support.cli import ROOT
from tests.support.onnx_nets import run_onnxruntime


@pytest.fixture
def sample(tmp_path, monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, "--out", str(tmp_path), *map(str, arguments)])
        runpy.run_module(f"samples.{name}", run_name="__main__")
        return capsys.readouterr().out

    return run


def test_the_classifier_names_a_picture_and_is_packaged(sample, tmp_path):
    assert "shows a star" in sample("classifier")
    assert (tmp_path / "flash/shapes.kfpkg").exists()
    rng = np.random.default_rng(99)
    labels = np.arange(100) % 5
    (scores,) = kpuc.load(tmp_path / "shapes.kmodel").run(shapes.draw(shapes.CLASSES[n], rng) for n in labels)
    assert np.mean(scores.argmax(-1).ravel() == labels) >= 0.97


def test_the_detector_finds_the_shapes_and_is_packaged(sample, tmp_path):
    printed = sample("detector")
    assert float(re.search(r"mAP50 is ([\d.]+)%", printed)[1]) > 90
    assert len(re.findall(r"%\) at ", printed)) == len((tmp_path / "test/36.txt").read_text().splitlines())
    assert Image.open(tmp_path / "boxes.png").size == (480, 384)
    assert (tmp_path / "flash/run_shapes.py").exists()


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="training needs PyTorch")
@pytest.mark.parametrize(
    ("name", "flag", "trained"),
    [("classifier", "--trained", ""), ("detector", "--trained", ""), ("style", "--model", "model.onnx")],
)
def test_a_model_trained_afresh_runs(sample, tmp_path, name, flag, trained):
    sample(f"{name}.train", "--steps", 5)
    backend = ["--backend", "cpu"] * (name == "style")
    assert str(tmp_path) in sample(name, flag, tmp_path / trained, *backend)


def test_the_laplacian_runs_wholly_on_the_kpu(sample, tmp_path):
    sample("laplacian")
    layers = kpuc.load(tmp_path / "laplacian.kmodel").inspect().layers
    assert {layer.kind for layer in layers if not layer.on_kpu} == {"quantized_concat", "dequantize"}
    grey = np.pad(np.asarray(landscape(320, 240)) @ [0.299, 0.587, 0.114], 1)
    response = grey[:-2, 1:-1] + grey[2:, 1:-1] + grey[1:-1, :-2] + grey[1:-1, 2:] - 4 * grey[1:-1, 1:-1]
    expected = (np.abs(response) * 4).clip(0, 255)
    assert np.abs(np.asarray(Image.open(tmp_path / "edges.png")) - expected).mean() < 2


def test_the_mean_squared_error_is_numpys(sample):
    quantized, exact = map(float, re.findall(r"MSE in .*: +(\S+)", sample("mse")))
    sharp = landscape(64, 64)
    expected = np.mean(
        (np.asarray(sharp) / 255 - np.asarray(sharp.filter(ImageFilter.GaussianBlur(2))) / 255) ** 2
    )
    assert exact == pytest.approx(expected, rel=1e-3) and quantized == pytest.approx(expected, rel=0.05)


def test_style_transfer_on_the_gpu_equals_onnxruntime(sample, tmp_path, gpu):
    sample("style")
    tensor = np.asarray(landscape(224, 224), np.float32).transpose(2, 0, 1)[None, None]
    (expected,) = run_onnxruntime(ROOT / "samples/style/model.onnx", [tensor])
    styled = np.asarray(Image.open(tmp_path / "styled.png")).transpose(2, 0, 1)
    np.testing.assert_allclose(styled, expected[0, 0], atol=0.6)


def test_a_missing_picture_gets_a_message(sample):
    with pytest.raises(SystemExit, match=r"nowhere\.png does not exist"):
        sample("laplacian", "nowhere.png")
