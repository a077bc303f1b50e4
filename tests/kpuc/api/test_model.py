import numpy as np
import onnx
import pytest
from PIL import Image

import kpuc
from kpuc import dsl
from kpuc.api.options import read_ram
from kpuc.toolchain.firmwares import SDK
from tests.support.cli import CLASSIFIER
from tests.support.onnx_nets import Net, run_onnxruntime

PICTURES = sorted((CLASSIFIER / "pictures").rglob("0.png"))


def test_a_build_is_silent_reports_progress_and_survives_saving(tmp_path, capfd):
    stages = []
    model = kpuc.build(
        onnx.load(CLASSIFIER / "model.onnx"),
        dataset=(Image.open(path) for path in PICTURES),
        progress=lambda stage, done, total: stages.append(stage),
    )
    model.save(str(tmp_path / "a.kmodel"))
    loaded = kpuc.load(str(tmp_path / "a.kmodel"))
    assert type(loaded) is type(model) and loaded.validate().ok and "Quantizing" in stages
    np.testing.assert_array_equal(loaded.run(PICTURES), model.run(PICTURES))
    assert loaded.run(PICTURES)[0].argmax(-1).ravel().tolist() == [0, 1, 2, 3, 4]
    assert loaded.memory_map.kpu.size_bytes == model.to_json()["kpu_memory_bytes"] > 0
    assert capfd.readouterr() == ("", "")


def test_an_nhwc_bgr_model_takes_planar_rgb():
    net = Net()
    model = net.model(net.conv(net.Transpose(net.input(1, 8, 12, 3), perm=[0, 3, 1, 2]), 4))
    pixels = net.rng.integers(0, 256, (20, 3, 8, 12), np.uint8)
    mean, std = np.array([0.4, 0.45, 0.5]), np.array([0.2, 0.25, 0.3])
    tensors = ((pixels.transpose(0, 2, 3, 1)[:, None, ..., ::-1] / 255 - mean) / std).astype(np.float32)
    (expected,) = run_onnxruntime(model, [tensors])
    built = kpuc.build(model, pixels, mean=mean, std=std, bgr=True)
    assert built.inputs[0].shape == (1, 3, 8, 12) and "0-1 scale" in built.summary()
    np.testing.assert_array_equal(built.run(pixels), built.run(tensors))
    assert np.std(built.run(pixels)[0] - expected) < 0.04 * np.std(expected)


@pytest.mark.parametrize("backend", ["cpu", "reference", "metal"])
def test_a_dsl_program_with_two_inputs_runs_on_every_backend(backend, request):
    if backend == "metal":
        request.getfixturevalue("gpu")
    x, y = dsl.input("x", (2, 3)), dsl.input("y", (3,))
    model = kpuc.build({"z": (x + y) * 2, "dot": x @ y}, float=True)
    a, b = np.arange(6.0).reshape(2, 3), np.array([1.0, -1, 2])
    for inputs in ([a, b], {"y": b, "x": a}):
        z, dot = model.run(inputs, backend=backend)
        assert (z.tolist(), dot.tolist()) == ([((a + b) * 2).tolist()], [(a @ b).tolist()])


def test_a_notebook_shows_the_summary_and_the_maps_with_names_as_text():
    page = kpuc.build(dsl.relu(dsl.input("<img>", (1, 8))), float=True)._repr_html_()
    assert "the board supplies" in page and "svg" in page and "<img>" not in page


def test_a_skipped_file_raises_a_python_warning(tmp_path):
    (tmp_path / "bad.png").write_bytes(b"no picture")
    np.save(tmp_path / "good.npy", np.ones(8))
    with pytest.warns(UserWarning, match=r"bad\.png"):
        assert len(kpuc.build(-dsl.input("x", (8,)), float=True).run(tmp_path)[0]) == 1


@pytest.mark.parametrize(
    "options", [{"format": "v5"}, {"weights_bits": 4}, {"firmware": "linux"}, {"resize": "zoom"}, {"ram": -1}]
)
def test_a_senseless_keyword_is_an_option_error(options):
    with pytest.raises(kpuc.OptionError):
        kpuc.build(CLASSIFIER / "model.onnx", **options)


@pytest.mark.parametrize("model", [None, 3, b"bytes", [], object()])
def test_what_is_no_model_is_refused(model):
    with pytest.raises(kpuc.ModelError, match="ONNX"):
        kpuc.build(model)


def test_sizes_in_common_spellings():
    sizes = ["1.5M", "1.5 MiB", "1536k", "1536KB", "1,572,864", 1572864]
    assert {read_ram(size, SDK) for size in sizes} == {3 << 19}
    assert (read_ram("unlimited", SDK), read_ram(None, SDK)) == (None, SDK.budget_bytes)
