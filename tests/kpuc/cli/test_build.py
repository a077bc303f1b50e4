import numpy as np
import pytest
from PIL import Image

from tests.support.cli import kpuc, kpuc_json
from tests.support.onnx_nets import Net, run_onnxruntime


def test_it_builds_with_no_other_flag_and_says_what_the_board_supplies(here):
    (here / "model.kmodel").unlink()
    result = kpuc("build", "model.onnx", "--weights-bits", "8")
    assert (here / "model.kmodel").exists()
    for words in ("3,072 bytes", "planar RGB", "(pixel - 0) / 255", "the default", "SQNR", "Estimated time"):
        assert words in result.stdout
    assert "--dataset" in result.stderr


def test_an_8_bit_input_brings_its_own_preprocessing(here):
    net = Net()
    codes = net.input(1, 3, 8, 8, dtype=np.uint8)
    net.save(here / "coded.onnx", net.conv(net.DequantizeLinear(codes, 1 / 255, np.uint8(0)), 4))
    summary = kpuc("build", "coded.onnx").stdout
    assert "the model sees" in summary and "the default" not in summary


def test_equal_inputs_give_equal_bytes(here):
    report = kpuc_json("build", "model.onnx", "--dataset", "pictures", "-o", "new/again.kmodel")
    assert (here / "new/again.kmodel").read_bytes() == (here / "model.kmodel").read_bytes()
    assert (report["calibration_samples"], report["warnings"]) == (40, [])
    assert report["file_bytes"] == (here / "model.kmodel").stat().st_size
    assert 0 < report["kpu_memory_bound_bytes"] <= report["kpu_memory_bytes"]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["missing.onnx"], 1, "missing.onnx"),
        (["picture.png"], 1, "ONNX"),
        (["odd.onnx"], 1, "[red]unique"),
        (["model.onnx", "--dataset", "empty"], 1, "empty"),
        (["model.onnx", "--ram", "8K"], 1, "memory"),
        (["model.onnx", "--ram", "lots"], 2, "--ram"),
        (["model.onnx", "--mean", "1,2"], 2, "--mean"),
        (["model.onnx", "--weights-bits", "4"], 2, "weights-bits"),
        (["model.onnx", "--input-shape", "big"], 2, "--input-shape"),
        (["model.onnx", "--bind", "x"], 2, "NAME=FILE"),
        (["model.kmodel"], 2, "overwrite"),
    ],
)
def test_a_refusal_gives_its_cause_and_leaves_earlier_files(here, arguments, status, words):
    net = Net()
    x = net.input(1, 4)
    net.save(here / "odd.onnx", net.Unique(x, name="[red]unique\x1b"))
    (here / "empty").mkdir()
    before = {path: path.read_bytes() for path in here.glob("*.*")}
    result = kpuc("build", *arguments, "-o", "model.kmodel", status=status)
    assert words in result.stderr and "\x1b" not in result.stderr and not result.stdout
    assert {path: path.read_bytes() for path in here.glob("*.*")} == before


def test_a_messy_folder_gives_the_bytes_of_a_clean_one(here):
    for index, path in enumerate(sorted((here / "pictures").rglob("*.png"))):
        picture = Image.open(path).convert("RGBA" if index % 2 else "RGB")
        path.unlink()
        picture.save(path.with_suffix(".PNG" if index % 2 else ".bmp"))
    (here / "pictures/star/broken.jpg").write_bytes(b"\xff\xd8\xff")
    (here / "pictures/.DS_Store").write_bytes(b"\0")
    assert "broken.jpg" in kpuc("build", "model.onnx", "--dataset", "pictures", "-o", "messy.kmodel").stderr
    assert (here / "messy.kmodel").read_bytes() == (here / "model.kmodel").read_bytes()


def test_a_refusal_is_json_too(here):
    report = kpuc_json("build", "missing.onnx", status=1)
    assert report["ok"] is False and "missing.onnx" in report["problems"][0]["message"]


def test_sizes_cuts_and_bindings_reach_the_model_and_are_remembered(here):
    net = Net()
    x, gain = net.input(1, 3, "h", "w"), net.input(1, 1, 1, 1, name="gain")
    cut = net.Mul(net.conv(x, 4), gain)
    net.save(here / "edit.onnx", net.Softmax(cut))
    np.save("gain.npy", np.float32([3]))
    np.save("x.npy", tensors := net.random(16, 1, 3, 8, 8))
    edits = ["--input-shape", "input=1,3,8,8", "--output", cut, "--bind", "gain=gain.npy"]
    assert "zero point" in kpuc("build", "edit.onnx", "--dataset", "x.npy", *edits).stdout
    kpuc("run", "edit.kmodel", "x.npy", "-o", "y.npz")
    (expected,) = run_onnxruntime(net.model(cut), [tensors, np.full((16, 1, 1, 1, 1), 3, np.float32)])
    assert np.std(np.load("y.npz")["output_0"] - expected) < 0.05 * np.std(expected)
    kpuc(
        "validate",
        "edit.kmodel",
        "--against",
        "edit.onnx",
        "--dataset",
        "x.npy",
        *edits[-2:],
        "--min-sqnr",
        25,
    )


def test_a_low_sqnr_gets_a_warning(here):
    net = Net()
    net.save(here / "waves.onnx", net.conv(net.Sin(net.Mul(net.conv(net.input(1, 3, 8, 8), 4), 900.0)), 2))
    assert any("low SQNR" in warning for warning in kpuc_json("build", "waves.onnx")["warnings"])
