import numpy as np
import pytest
from PIL import Image

import kpuc as api
from kpuc import dsl
from tests.support.cli import kpuc
from tests.support.onnx_nets import run_onnxruntime


def planes(path):
    return np.asarray(Image.open(path)).transpose(2, 0, 1)[None]


def test_it_prints_the_top_classes(here):
    lines = kpuc("run", "model.kmodel", "picture.png", "--labels", "labels.txt").stdout.splitlines()
    assert lines[2].endswith("%  star")
    assert "cross/3.png: class 1" in kpuc("run", "model.kmodel", "pictures").stdout


def test_every_kind_of_input_gives_the_float_models_scores(here):
    pixels = planes("picture.png")
    tensor = (pixels / 255).astype(np.float32)
    (here / "a.bin").write_bytes(pixels.tobytes())
    np.save("b.npy", pixels.ravel())
    np.save("c.npy", tensor)
    np.savez("d.npz", picture=tensor)
    kpuc("run", "model.kmodel", "picture.png", "a.bin", "b.npy", "c.npy", "d.npz", "-o", "out.npz")
    scores = np.load("out.npz")["output_0"]
    assert scores.shape == (5, 1, 5) and (scores == scores[0]).all()
    np.testing.assert_allclose(scores[:1], run_onnxruntime("model.onnx", [tensor[None]])[0], atol=0.03)


def test_without_a_sidecar_arrays_are_the_devices_input_and_outputs_are_flat(here):
    kpuc("run", "model.kmodel", "picture.png", "-o", "named.npy")
    (here / "model.kmodel.json").unlink()
    np.save("codes.npy", planes("picture.png").astype(np.float32))
    kpuc("run", "model.kmodel", "codes.npy", "picture.png", "-o", "flat.npy", "--backend", "reference")
    np.testing.assert_allclose(
        np.load("flat.npy"), np.load("named.npy")[0].repeat(2, 0), atol=1e-6, strict=True
    )


def test_a_stale_sidecar_is_refused(here):
    api.build(-dsl.input("x", (1, 4)), float=True).save("other.kmodel")
    (here / "other.kmodel.json").replace("model.kmodel.json")
    assert "stale" in kpuc("run", "model.kmodel", "picture.png", status=1).stderr


@pytest.mark.parametrize(
    "scaled", [lambda x: x, lambda x: x * 255, lambda x: (x * 2 - 1).transpose(0, 2, 3, 1)]
)
def test_a_picture_shaped_output_is_saved_as_a_picture(here, scaled):
    a, b = (dsl.input(name, (1, 3, 32, 32)) for name in "ab")
    api.build(scaled(dsl.maximum(a, b)), float=True).save("lighter.kmodel")
    other = "pictures/cross/0.png"
    assert "from" in kpuc("run", "lighter.kmodel", "picture.png", other, "-o", "out.png").stdout
    np.testing.assert_array_equal(planes("out.png"), np.maximum(planes("picture.png"), planes(other)))


def test_scores_are_no_picture(here):
    assert "shape of a picture" in kpuc("run", "model.kmodel", "picture.png", "-o", "x.png", status=2).stderr


def test_traces_show_the_first_layer_that_differs(here):
    kpuc("run", "model.kmodel", "picture.png", "--trace", "a")
    kpuc("run", "model.kmodel", "picture.png", "--trace", "b", "--compare", "a", "--backend", "reference")
    result = kpuc("run", "model.kmodel", "pictures/cross/0.png", "--trace", "c", "--compare", "a", status=1)
    assert "layer 0" in result.stdout
