import pytest

from kpuc.emitters.kmodel.file import write_kmodel
from kpuc.packaging.package import Model, package_models
from kpuc.toolchain.firmwares import SDK
from tests.support.sound_files import (
    HOSTILE,
    dense_v3,
    sidecar_for_v3,
    sound_v3,
    sound_v4,
    with_changed_weight,
)
from tests.support.stand_in_board import Board, BoardWithNan, flashed
from tests.support.stand_ins.c_programs import compiled, run_program


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The compiled example for four kinds of model, and the flash that goes with it."""
    folder = tmp_path_factory.mktemp("sdk")
    picture = write_kmodel(sound_v3())
    models = [
        Model(HOSTILE, picture, sidecar_for_v3(picture, HOSTILE)),
        Model("int", write_kmodel(sound_v3(channels=2, width=31))),
        Model("kpu", write_kmodel(dense_v3(inputs=300))),
        Model("4", write_kmodel(sound_v4(channels=1))),
    ]
    flash = flashed(package_models(models, SDK), folder)
    return compiled(folder, "main.c"), flash


def run_on_board(program, flash):
    return run_program(program, Board(flash))


def test_the_known_answer_test_passes(example):
    status, printed = run_on_board(*example)
    assert (status, printed.count("PASS")) == (0, 4)


def test_it_fails_for_a_changed_weight_and_prints_the_name_as_text(example):
    program, flash = example
    status, printed = run_on_board(program, {at: with_changed_weight(data) for at, data in flash.items()})
    assert (status, printed.count("FAIL")) == (4, 4)
    assert printed.startswith(HOSTILE.replace("\ud800", "?") + " differs")


def test_it_says_so_when_a_model_is_not_flashed(example):
    program, flash = example
    status, printed = run_on_board(program, dict(list(flash.items())[:3]))
    assert status == 1
    assert "FAIL model_4: it does not load" in printed


def test_nan_fails_under_fast_math(example):
    program, flash = example
    status, printed = run_program(program, BoardWithNan(flash))
    assert (status, printed.count("FAIL"), printed.count("holds NaN")) == (4, 4, 4)


@pytest.mark.parametrize("name", ["int", "kpu", "model_4"])
def test_each_example_runs_although_its_name_is_a_word_of_c_or_the_sdk(example, name):
    program, flash = example
    board = Board(flash)
    status, printed = run_program(compiled(program.parent, f"run_{name}.c"), board)
    assert status == 0
    assert printed.startswith(("class ", "largest "))
    assert len(board.inputs) == (2 if name == "model_4" else 1)
