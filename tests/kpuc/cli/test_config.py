import json

import pytest

import kpuc as api
from kpuc.api.config import read_config
from tests.support.cli import kpuc

FLAGS = """
dataset = '../pictures/star'
labels = '..\\labels.txt'
mean = [10, 20, 30]
std = 200
input-shape = [1, 3, 32, 32]
firmware = "maixpy"
from_flash = true
out = "out/net.kmodel"
json = true
"""


def test_paths_are_relative_to_the_file_and_the_command_line_wins(here):
    (here / "settings").mkdir()
    (here / "settings/a.toml").write_text(FLAGS, encoding="utf-8-sig", newline="\r\n")
    report = json.loads(kpuc("build", "model.onnx", "--config", "settings/a.toml", "--std", "255").stdout)
    assert (report["firmware"], report["calibration_samples"], report["flash_ms"] > 0) == ("maixpy", 8, True)
    model = api.load("settings/out/net.kmodel")
    steps = model.sidecar.inputs[0].spec.preprocessing
    assert (steps.mean, steps.std) == ((10, 20, 30), (255,))
    assert "star" in kpuc("run", "settings/out/net.kmodel", "picture.png").stdout
    assert api.build("model.onnx", config="settings/a.toml", std=255).data == model.data


def test_a_flag_that_spells_its_default_wins_too(here):
    (here / "a.toml").write_text('firmware = "canmv"\nfloat = true')
    assert "Standalone SDK" in kpuc("build", "model.onnx", "--config", "a.toml", "--firmware", "sdk").stdout
    assert api.build("model.onnx", config="a.toml", firmware="sdk").sidecar.firmware == "sdk"


@pytest.mark.parametrize(
    "text",
    [
        'input-shape = "x=1,3,8,8"\noutput = "y"\nbind = "s=s.npy"',
        'input-shape = ["x=1,3,8,8"]\noutput = ["y"]\nbind = ["s=s.npy"]',
        'output = "y"\n[input-shape]\nx = [1, 3, 8, 8]\n[bind]\ns = "s.npy"',
    ],
)
def test_repeated_flags_have_several_spellings(tmp_path, text):
    (tmp_path / "a.toml").write_text(text)
    expected = {"input_shape": {"x": "1,3,8,8"}, "output": ["y"], "bind": {"s": tmp_path / "s.npy"}}
    assert read_config(tmp_path / "a.toml") == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('firmwar = "sdk"', "Did you mean firmware?"),
        ('[build]\nfirmware = "sdk"', "under no [heading]"),
        ("firmware = maixpy", "line 1"),
        ('firmware = "arduino"', "maixpy-minimum"),
        ('bgr = "false"', "true or false"),
        ("weights-bits = 4", "--weights-bits is 4"),
        ("dataset = 3", "text in quotes"),
        ("mean = true", "--mean"),
        ("from-flash = true\nfrom_flash = true", "twice"),
        ('out = "a.toml"', "overwrite"),
    ],
)
def test_a_mistake_is_named(here, text, words):
    (here / "a.toml").write_text(text)
    assert words in kpuc("build", "model.onnx", "--config", "a.toml", status=2).stderr
