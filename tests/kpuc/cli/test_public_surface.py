"""Users' scripts rely on these names. Add to them, but never rename or remove one."""

import inspect

import pytest

import kpuc
from kpuc.api.config import KEYS
from kpuc.cli.app import app
from tests.support.cli import ROOT, kpuc_json

GRAPH_FLAGS = "--dataset --mean --std --bgr --resize --input-shape --output --bind"
FLAGS = {
    "build": f"""-o --out --weights-bits --float --goal --format {GRAPH_FLAGS} --firmware --ram --conservative
        --board --from-flash --head --anchors --labels --config --dump-ir --json""",
    "inspect": "--html --layer --firmware --json",
    "run": """-o --out --head --anchors --threshold --iou --labels --backend --half --threads --trace
        --board --compare --json""",
    "validate": f"""--firmware --ram --from-flash --against --labels --min-sqnr {GRAPH_FLAGS} --backend
        --board --threads --json""",
    "package": "--for -o --out --address --ram --labels --from-flash",
    "probe": "--for --read -o --out",
}
REPORT_KEYS = """version format firmware weights_bits file_bytes main_memory_bytes kpu_memory_bytes kpu_layers
    cpu_layers estimated_ms kpu_ms transfer_ms cpu_ms flash_ms warnings unprecedented inputs outputs"""
BUILD_KEYS = """calibration_samples calibration_generated calibration_sqnr_db main_memory_bound_bytes
    kpu_memory_bound_bytes file_parts path calibration_median_db held_out_samples discounted_samples"""
NAMES = """Accuracy Board Box ClassScore DataError FitError HostError KmodelError Mask MemoryMaps Model
    ModelError OptionError Package Result UserError Validation backend build dsl load package probe"""
MEMBERS = """save run predict trace validate inspect memory_map inputs outputs format estimated_ms warnings
    summary to_json"""


def test_python_names():
    assert NAMES.split() == kpuc.__all__
    assert all(getattr(kpuc, name) for name in kpuc.__all__)
    assert set(MEMBERS.split()) <= set(dir(kpuc.Model))


@pytest.mark.parametrize("command", FLAGS)
def test_flags_are_these_and_are_documented(command):
    parameters = app.commands[command].params
    flags = {flag for parameter in parameters for flag in parameter.opts if flag.startswith("-")}
    assert flags == set(FLAGS[command].split())
    manual = (ROOT / "docs/commands.md").read_text(encoding="utf-8")
    section = manual.split(f"\n## {command}\n")[1].split("\n## ")[0]
    assert [flag for flag in flags if flag not in section] == []


@pytest.mark.parametrize(
    ("command", "function"),
    [
        ("build", kpuc.build),
        ("validate", kpuc.Model.validate),
        ("package", kpuc.package),
        ("probe", kpuc.probe),
    ],
)
def test_the_flags_are_keywords_in_python(command, function):
    flags = set(FLAGS[command].split()) - {"-o", "--out", "--json", "--for"}
    assert {flag[2:].replace("-", "_") for flag in flags} <= set(inspect.signature(function).parameters)


def test_a_config_file_holds_every_flag_of_a_build():
    flags = set(FLAGS["build"].split()) - {"-o", "--config"}
    assert {flag[2:].replace("-", "_") for flag in flags} == set(KEYS)


def test_json_keys(here):
    assert set(kpuc_json("build", "model.onnx", "--float")) >= {*REPORT_KEYS.split(), *BUILD_KEYS.split()}
    assert set(kpuc_json("inspect", "model.kmodel")) >= {*REPORT_KEYS.split(), "layers"}
    report = kpuc_json("validate", "model.kmodel", "--against", "model.onnx", "--dataset", "picture.png")
    assert set(report) >= {"ok", "problems", "firmware", "verdicts", "accuracy"}
    assert set(report["accuracy"]) == {
        "samples",
        "sqnr_db",
        "outputs",
        "agreement",
        "top1",
        "float_top1",
        "layers",
        *("median_db", "advice"),
        *("box_agreement", "float_boxes", "new_boxes", "map50", "float_map50", "mask_iou"),
    }
