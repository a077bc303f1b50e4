from dataclasses import replace

import numpy as np
import pytest

from kpuc.emitters.flash import FILE_SYSTEM_START
from kpuc.emitters.kmodel import v3
from kpuc.emitters.kmodel.file import write_kmodel
from kpuc.packaging.package import Model, package_models
from kpuc.packaging.source_text import identifiers
from kpuc.toolchain.errors import FitError, KmodelError, OptionError
from kpuc.toolchain.firmwares import CANMV, MAIXPY, MAIXPY_MINIMUM, SDK
from tests.support.board_checks import run_as_told
from tests.support.sound_files import (
    HOSTILE,
    dense_v3,
    sidecar_for_v3,
    sound_v3,
    sound_v4,
    with_changed_weight,
    with_registers,
)
from tests.support.stand_in_board import Board, BoardWithNan, Loaded, flashed
from tests.support.stand_ins.interpreter import run_script

MODELS = {
    "colour": sound_v3(),
    "grey": sound_v3(channels=1),
    "two planes": sound_v3(channels=2),
    "long output": sound_v3(width=16),
    "strip": sound_v3(width=31),
    "floats": dense_v3(inputs=300),
    "v4": sound_v4(),
}
micropython = pytest.mark.parametrize("firmware", [MAIXPY, CANMV], ids=lambda firmware: firmware.name)


def package_of(model, firmware, **options):
    return package_models([Model("net.kmodel", write_kmodel(model))], firmware, **options)


def assert_passes_until_a_weight_changes(package, firmware, folder):
    flash, script = flashed(package, folder), package.files["test_net.py"]
    assert run_script(script, Board(flash, frames=0), firmware).startswith("PASS")
    changed = {address: with_changed_weight(data) for address, data in flash.items()}
    assert run_script(script, Board(changed), firmware).endswith("FAIL\n")


@micropython
@pytest.mark.parametrize("kind", MODELS)
def test_the_known_answer_test(kind, firmware, tmp_path):
    assert_passes_until_a_weight_changes(package_of(MODELS[kind], firmware), firmware, tmp_path)


@micropython
def test_nan_fails(firmware, tmp_path):
    package = package_of(sound_v3(), firmware)
    printed = run_script(package.files["test_net.py"], BoardWithNan(flashed(package, tmp_path)), firmware)
    assert printed == "output_0 holds NaN or infinity\nFAIL\n"


def sure_classifier(steepness):
    model = dense_v3()
    softmax = v3.Softmax(source=24, out=40, channels=4)
    dense = replace(
        model.layers[0], weights=model.layers[0].weights * steepness, bias=np.zeros(4, np.float32)
    )
    return replace(model, layers=(dense, softmax), outputs=((40, 16),), main_memory_bytes=56)


def test_a_fainter_input_is_taken_where_noise_saturates_the_model(tmp_path):
    package = package_of(sure_classifier(60), MAIXPY)
    assert package.warnings == ()
    assert np.abs(np.frombuffer(package.files["net_test_input.bin"], "<f4")).max() < 0.5
    assert_passes_until_a_weight_changes(package, MAIXPY, tmp_path)
    assert "a PASS says little" in package_of(sure_classifier(1e6), MAIXPY).warnings[0]


def test_outputs_of_one_value_each_are_not_called_saturated():
    assert package_of(replace(dense_v3(), outputs=((24, 4), (28, 4))), MAIXPY).warnings == ()


def test_the_known_answer_test_of_an_output_in_bytes(tmp_path):
    model = replace(sound_v3(), layers=sound_v3().layers[:2], outputs=((0, 400),))
    assert_passes_until_a_weight_changes(package_of(model, MAIXPY), MAIXPY, tmp_path)


@pytest.mark.parametrize(("name", "firmware"), [("v3_landmark5", MAIXPY), ("v4_face_detect", CANMV)])
def test_real_files(corpus, name, firmware, tmp_path):
    data = (corpus / "kmodels" / name / "model.kmodel").read_bytes()
    package = package_models([Model("net", data)], firmware)
    assert_passes_until_a_weight_changes(package, firmware, tmp_path)
    assert (
        run_script(package.files["run_net.py"], Board(flashed(package, tmp_path)), firmware).count("fps") == 2
    )


@micropython
@pytest.mark.parametrize("kind", MODELS)
def test_the_example_runs(kind, firmware, tmp_path):
    package = package_of(MODELS[kind], firmware)
    lines = run_script(package.files["run_net.py"], Board(flashed(package, tmp_path)), firmware).splitlines()
    assert lines[0].startswith(("output_0: largest", "class "))
    assert (lines[-1] == "stopped") == (kind not in ("floats", "two planes", "strip"))


@micropython
def test_names_stay_text(firmware, tmp_path):
    data = write_kmodel(sound_v3())
    package = package_models([Model(HOSTILE, data, sidecar_for_v3(data, HOSTILE))], firmware)
    flash = flashed(package, tmp_path)
    (example,), (test,) = (list(tmp_path.glob(f"{kind}_*.py")) for kind in ("run", "test"))
    assert run_script(example.read_bytes(), Board(flash), firmware).startswith(f"{HOSTILE}: largest"[:60])
    assert run_script(test.read_bytes(), Board(flash), firmware).startswith("PASS")


@pytest.mark.parametrize(("inputs", "needs_more"), [(8000, False), (12_000, True)])
def test_a_long_list_fits_the_python_heap_that_the_verdict_asks_for(inputs, needs_more, tmp_path):
    package = package_of(dense_v3(inputs, 2), MAIXPY)
    printed, _, larger_heap = run_as_told(package.files["test_net.py"], flashed(package, tmp_path), MAIXPY)
    assert (printed[:4], bool(larger_heap)) == ("PASS", needs_more)


def test_file_names_are_plain_and_differ():
    names = ["../A b.kmodel", "a-b", "a_b_2", "3d", "小狗", "NUL"]
    assert identifiers(names) == ["a_b", "a_b_2", "a_b_2_2", "model_3d", "model", "model_nul"]


def test_several_models_share_a_package(tmp_path):
    models = [Model("net", write_kmodel(model)) for model in (dense_v3(200, 100), sound_v4())]
    package = package_models(models, MAIXPY)
    flash = flashed(package, tmp_path)
    assert flash == {0x300000: models[0].data, 0x320000: models[1].data}
    assert package.flash_command.split()[-1] == "models.kfpkg"
    assert package.flash_command.encode() in package.files["README.txt"]
    assert run_script(package.files["test_net_2.py"], Board(flash), MAIXPY).startswith("PASS")
    assert package == package_models(models, MAIXPY)
    assert "one at a time" in package_models(models, MAIXPY, ram_bytes=84_000).warnings[-1]


def test_the_raw_files_hold_an_input_and_its_outputs():
    files = package_of(sound_v4(), SDK).files
    outputs = Loaded(files["net.kmodel"]).run(files["net_test_input.bin"])
    assert [out.tobytes() for out in outputs] == [files[f"net_test_output_{n}.bin"] for n in (0, 1)]
    assert len(np.unique(outputs[0])) > 20


def test_a_model_that_would_not_run_is_refused():
    with pytest.raises(KmodelError, match=r"net\.kmodel would not run .* layer 1"):
        package_of(with_registers(sound_v3(), 1, wb_group=1), SDK)
    with pytest.raises(KmodelError, match="cannot load a v4"):
        package_of(sound_v4(), MAIXPY_MINIMUM)
    with pytest.raises(KmodelError, match=r"^notes: This is not a kmodel"):
        package_models([Model("notes", b"not a model at all")], SDK)


def test_only_the_sdk_may_use_the_file_systems_place():
    model = dense_v3(200, 100)
    assert package_of(model, SDK, address=0xCF0000).placements[0].stop == 0xD10000
    with pytest.raises(FitError):
        package_of(model, CANMV, address=0xCF0000)


def test_a_model_with_two_inputs_is_flashed_without_a_program():
    model = sound_v4()
    package = package_of(replace(model, inputs=model.inputs * 2, input_shapes=model.input_shapes * 2), SDK)
    assert sorted(package.files) == ["README.txt", "net.kfpkg", "net.kmodel"]
    assert "no example" in package.warnings[-1]


@pytest.mark.parametrize("stock", [SDK, MAIXPY, CANMV], ids=lambda firmware: firmware.name)
def test_a_changed_profile_gets_the_same_package(stock):
    changed = replace(stock, name="mine", budget_bytes=1 << 20)
    assert package_of(sound_v4(), changed).files == package_of(sound_v4(), stock).files


def test_only_a_file_system_keeps_models_from_the_end_of_the_flash():
    late = {"address": FILE_SYSTEM_START}
    assert package_of(sound_v3(), replace(MAIXPY, has_file_system=False), **late).placements
    with pytest.raises(OptionError, match="below 0xd00000"):
        package_of(sound_v3(), replace(SDK, has_file_system=True), **late)
