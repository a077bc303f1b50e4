"""Heads from the command line."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from kpuc.heads.drawing import COLOURS
from tests.support.cli import kpuc, kpuc_json
from tests.support.detectors import built, pictures, yolov2, yolox


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    built("yolox").save("model.kmodel")
    pictures(size=(480, 300), seed=1)[0].save("picture.png")


def test_run_prints_gives_and_draws_boxes():
    (result,) = kpuc_json("run", "model.kmodel", "picture.png", "-o", "boxes.png")["results"]
    best = result["boxes"][0]
    assert set(best) == {"corners", "score", "class", "label"} and result["input"] == "picture.png"
    assert (
        f"{best['score']:.1%}  class {best['class']}  left "
        in kpuc("run", "model.kmodel", "picture.png").stdout
    )
    left, _, right, bottom = best["corners"]
    drawn = Image.open("boxes.png")
    assert drawn.size == (480, 300)
    edge = np.asarray(drawn)[int(bottom) - 1, int(left) : int(right)]
    assert (edge == COLOURS[best["class"]]).all(axis=1).mean() > 0.3


def test_the_limits_can_be_overridden():
    def count(*flags):
        return len(kpuc_json("run", "model.kmodel", "picture.png", *flags)["results"][0]["boxes"])

    assert count("--threshold", 0.99) == 0 < count("--iou", 0) < count() < count("--iou", 1)
    assert "from 0 to 1" in kpuc("run", "model.kmodel", "picture.png", "--threshold", 50, status=2).stderr


def test_a_mask_is_drawn_in_colour():
    built("mask").save("mask.kmodel")
    kpuc("run", "mask.kmodel", "picture.png", "-o", "mask.png")
    changed = (np.asarray(Image.open("mask.png")) != np.asarray(Image.open("picture.png"))).any(axis=2)
    assert np.mean(changed == (built("mask").predict("picture.png")[0].mask.pixels > 0)) > 0.98


def test_an_archive_holds_the_raw_outputs():
    kpuc("run", "model.kmodel", "picture.png", "-o", "raw.npz")
    np.testing.assert_array_equal(np.load("raw.npz")["output_5"], built("yolox").run("picture.png")[5])


def test_a_config_file_names_a_head_beside_it():
    onnx.save(yolov2(decoded=False), "keras.onnx")
    Path("project").mkdir()
    Path("project/head.toml").write_text('kind = "yolov2"\nthreshold = 0.4\nlabels = ["a", "b", "c"]')
    Path("project/kpuc.toml").write_text('head = "head.toml"\nanchors = [1, 1, 2, 2, 3, 3]\nfloat = true')
    head = kpuc_json("build", "keras.onnx", "--config", "project/kpuc.toml")["head"]
    assert (head["kind"], head["threshold"], head["grids"]) == ("yolov2", 0.4, [[4, 6]])
    assert kpuc_json("run", "keras.kmodel", "picture.png")["results"][0]["boxes"][0]["label"] in "abc"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('kind = "yolox"\ntreshold = 0.4', "Did you mean threshold?"),
        ('fields = ["x", "y", "classes"]', '"width" and "height"'),
        ('centre = "tanh"', "neither 'kind' nor 'fields'"),
        ("kind = yolox", "not valid TOML"),
    ],
)
def test_a_bad_head_file_is_named(text, message):
    onnx.save(yolox(), "other.onnx")
    Path("head.toml").write_text(text)
    assert message in kpuc("build", "other.onnx", "--head", "head.toml", status=2).stderr
    assert not Path("other.kmodel").exists()


def test_another_float_model_is_refused():
    onnx.save(yolox(classes=4), "other.onnx")
    assert "has 4 classes" in kpuc("validate", "model.kmodel", "--against", "other.onnx", status=1).stderr


def test_a_damaged_head_in_the_sidecar_is_refused():
    document = json.loads(Path("model.kmodel.json").read_text())
    document["head"]["levels"][0]["planes"]["box"]["start"] = 1
    Path("model.kmodel.json").write_text(json.dumps(document))
    assert "within its output" in kpuc("run", "model.kmodel", "picture.png", status=1).stderr
