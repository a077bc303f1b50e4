import pytest

from tests.support.cli import kpuc, kpuc_json

AGAINST = ("validate", "model.kmodel", "--against", "model.onnx", "--dataset", "pictures")


def test_accuracy_by_output_class_and_layer(here):
    accuracy = kpuc_json(*AGAINST)["accuracy"]
    assert (accuracy["samples"], accuracy["agreement"], accuracy["top1"], accuracy["float_top1"]) == (
        40,
        1,
        1,
        1,
    )
    assert accuracy["outputs"][0]["name"] == "scores" and accuracy["sqnr_db"] > 25
    assert len(accuracy["layers"]) >= 6 and all(layer["added_db"] > 20 for layer in accuracy["layers"])
    assert "Layers that add most" in kpuc(*AGAINST).stdout


@pytest.mark.parametrize(("least_db", "status"), [(20, 0), (90, 1)])
def test_min_sqnr_is_a_gate(here, least_db, status):
    report = kpuc_json(*AGAINST, "--min-sqnr", least_db, status=status)
    assert (report["ok"], len(report["problems"])) == (not status, status)


def test_a_labels_file_outranks_the_folders(here):
    (here / "truth.csv").write_text("star/0.png;3\nstar/1.png;0\n", encoding="utf-8")
    report = kpuc_json("validate", "model.kmodel", "--dataset", "pictures", "--labels", "truth.csv")
    assert report["accuracy"]["top1"] == 0.5 and "38" in report["problems"][0]["message"]


def test_without_a_sidecar_the_flags_give_the_preprocessing(here):
    with_sidecar = kpuc_json(*AGAINST)["accuracy"]["sqnr_db"]
    (here / "model.kmodel.json").unlink()
    assert kpuc_json(*AGAINST)["accuracy"]["sqnr_db"] == pytest.approx(with_sidecar)
    assert kpuc_json(*AGAINST, "--std", 20)["accuracy"]["sqnr_db"] < with_sidecar - 3


def test_a_damaged_file_is_a_problem_not_a_crash(here):
    (here / "cut.kmodel").write_bytes((here / "model.kmodel").read_bytes()[:500])
    assert kpuc_json("validate", "cut.kmodel", "--against", "model.onnx", status=1)["problems"]
    for command in (["inspect"], ["run", "picture.png"], ["package", "--for", "sdk", "-o", "flash"]):
        assert "cut.kmodel" in kpuc(command[0], "cut.kmodel", *command[1:], status=1).stderr


@pytest.mark.parametrize("flags", [["--min-sqnr", 20], ["--labels", "labels.txt"]])
def test_flags_that_need_others(here, flags):
    assert flags[0] in kpuc("validate", "model.kmodel", *flags, status=2).stderr
