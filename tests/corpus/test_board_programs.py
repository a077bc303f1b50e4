"""Corpus models, built for each firmware and run by their generated programs. KPUC_SWEEP=1 takes them all."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

import kpuc
from kpuc.toolchain.firmwares import FIRMWARES
from tests.support.board_checks import check_programs
from tests.support.cli import kpuc as command
from tests.support.cli import kpuc_json
from tests.support.stand_ins.interpreter import micropython

SAMPLES = 3


def corpus_facts(folder):
    return {
        name: facts | {"path": folder / part / facts["file"]}
        for part in ("models", "more")
        for name, facts in json.loads((folder / part / "models.json").read_text(encoding="utf-8")).items()
    }


def swept(names):
    return names(Path(os.environ["KPUC_CORPUS"])) if os.environ.get("KPUC_SWEEP") == "1" else []


def build_keywords(corpus, facts):
    keywords = {key: facts[key] for key in ("mean", "std") if facts.get(key)}
    keywords["bgr"] = facts.get("colour") == "BGR"
    if "input_name" in facts:
        keywords |= {"input_shape": {facts["input_name"]: facts["input_shape"]}}
    data = corpus / (facts.get("data") or "none")
    if data.is_dir():
        return keywords | {"dataset": sorted((data / "calibration").glob("*.jp*g"))[:SAMPLES]}
    if data.is_file():
        with np.load(data) as arrays:
            return keywords | {"dataset": arrays["calibration"][:SAMPLES]}
    return keywords


def run_everything(model, firmware, folder):
    """The programs must do what the verdict says."""
    name = f"{firmware}-{len(list(folder.iterdir()))}"
    model.name = "net.kmodel"
    kpuc.package(model, folder / name, firmware=firmware)
    verdict = model.validate(firmware=firmware).verdict
    checks = [problem.check for problem in verdict.problems]
    if not (folder / name / "net_test_input.bin").exists():
        assert not verdict.readable_outputs or len(model.inputs) > 1 or "input-size" in checks
        return ["no programs", *checks]
    remarks = check_programs(folder / name, "net", FIRMWARES[firmware])
    assert ("camera" in remarks) == (model.inputs[0].is_picture and "camera" not in checks)
    assert any("Python heap" in remark for remark in remarks) == ("python-heap" in checks)
    return remarks


@pytest.mark.parametrize("name", swept(corpus_facts))
def test_every_model_on_every_firmware(corpus, name, tmp_path):
    micropython()
    facts, built, named = corpus_facts(corpus)[name], set(), set()
    for firmware, from_flash in [*((each, False) for each in FIRMWARES), ("maixpy", True)]:
        try:
            model = kpuc.build(
                facts["path"], firmware=firmware, from_flash=from_flash, **build_keywords(corpus, facts)
            )
        except kpuc.ModelError as refusal:
            remarks = ["refused", refusal.cause[:60]]
            named |= {
                (each, False) for each in re.findall(r"--firmware ([\w-]+\b)(?! --from|-)", refusal.remedy)
            }
            named |= (
                {("maixpy", True)}
                if "builds with --from-flash" in refusal.remedy and firmware == "maixpy"
                else set()
            )
        else:
            built.add((firmware, from_flash))
            remarks = [f"v{model.format}", *run_everything(model, firmware, tmp_path)]
        print(f"\n{name} on {firmware}{' from flash' * from_flash}: {', '.join(remarks)}", end="")
    assert named <= built


@pytest.mark.parametrize("name", swept(lambda corpus: sorted(x.name for x in corpus.glob("kmodels/v*"))))
def test_every_vendor_file_on_every_firmware(corpus, name, tmp_path):
    model = kpuc.load(corpus / "kmodels" / name / "model.kmodel")
    for firmware in FIRMWARES:
        remarks = (
            run_everything(model, firmware, tmp_path) if model.validate(firmware=firmware).ok else ["refused"]
        )
        print(f"\n{name} on {firmware}: {', '.join(remarks)}", end="")


@pytest.mark.parametrize(
    ("name", "firmware", "remarks"),
    [("kws_dscnn", "maixpy", []), ("mnist_valid", "canmv", ["camera", "LCD"])],
)
def test_small_models(corpus, name, firmware, remarks, tmp_path):
    facts = corpus_facts(corpus)[name]
    model = kpuc.build(facts["path"], firmware=firmware, **build_keywords(corpus, facts))
    assert run_everything(model, firmware, tmp_path) == remarks


def test_a_large_picture_leaves_the_enlarged_heap_room_for_slices_of_an_output(corpus, tmp_path):
    micropython()
    facts = corpus_facts(corpus)["yunet_320"]
    model = kpuc.build(facts["path"], firmware="maixpy", **build_keywords(corpus, facts))
    remarks = run_everything(model, "maixpy", tmp_path)
    assert remarks == ["camera", "LCD", "the example needs a larger Python heap"]


def test_the_tutorial_detector_runs_from_flash(corpus, tmp_path):
    micropython()
    facts = corpus_facts(corpus)["keras_yolov2"]
    model = kpuc.build(facts["path"], firmware="maixpy", from_flash=True, **build_keywords(corpus, facts))
    assert len(model.data) > FIRMWARES["maixpy"].budget_bytes
    assert run_everything(model, "maixpy", tmp_path) == ["camera", "LCD"]


def test_sipeeds_packages_hold_the_same_model(corpus, tmp_path):
    plain, swapped = (corpus / "packages" / f"face_model{kind}.kfpkg" for kind in ("", "_reversed"))
    assert kpuc.load(plain).data == kpuc.load(swapped).data
    assert kpuc_json("validate", plain)["verdicts"]["maixpy"]["flash_buffers"] == 0
    assert kpuc_json("validate", swapped)["verdicts"]["maixpy"]["flash_buffers"] == 2
    command("validate", swapped, "--firmware", "canmv", status=1)
    command("run", swapped, next((corpus / "images/calibration").glob("*.jp*g")))
