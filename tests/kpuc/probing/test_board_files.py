"""`--board`, on each command that takes it."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest

import kpuc
from kpuc.emitters.kmodel.file import write_kmodel
from kpuc.simulator.rounding import Rounding
from kpuc.toolchain.chip import PoolType
from kpuc.toolchain.patterns import Pattern
from tests.kpuc.driver.test_patterns import USERS, network
from tests.support.cli import kpuc as command
from tests.support.cli import kpuc_json, users_folder
from tests.support.kmodels import identity_layer, kpu_chain
from tests.support.onnx_nets import random_inputs


@pytest.fixture(scope="module")
def board(sdk):
    return sdk.read(sdk.log(rounding=Rounding(mean="half_up", negative_slope="nearest")))


@pytest.fixture
def save(board, tmp_path, monkeypatch):
    monkeypatch.chdir(folder := users_folder(tmp_path))
    onnx.save(network(*USERS[Pattern.NEIGHBOURS]), "model.onnx")
    return lambda **changes: (folder / "board.json").write_text(json.dumps(board.to_json() | changes))


def test_a_build_uses_the_rates(board, save):
    save(rates_ns={name: 2 * ns for name, ns in board.rates_ns.items()})
    usual, slow = (kpuc_json("build", "model.onnx", *flags) for flags in ([], ["--board", "board.json"]))
    assert slow["estimated_ms"] == pytest.approx(2 * usual["estimated_ms"], rel=0.1)
    assert slow["guessed_rates"] == []


def test_the_rates_steer_the_compiler(board):
    model = network(*USERS[Pattern.NEIGHBOURS])
    slow_v3 = replace(board, rates_ns={"kpu_layer_v3": 150_000, "dma_download": 400})
    assert (kpuc.build(model, board=board).format, kpuc.build(model, board=slow_v3).format) == (3, 4)


def test_a_build_uses_the_firmware_and_its_heap(save):
    save(firmware="maixpy", heap_bytes=2_000)
    assert "2,000" in command("build", "model.onnx", "--board", "board.json", status=1).stderr
    assert kpuc_json("build", "model.onnx", "--board", "board.json", "--ram", "1M")["firmware"] == "maixpy"
    assert not kpuc_json("validate", "model.kmodel", "--board", "board.json", status=1)["ok"]
    other = command("build", "model.onnx", "--board", "board.json", "--firmware", "canmv")
    assert "its heap does not count for CanMV" in other.stderr


def test_the_sdks_budget_leaves_room_for_frames(board):
    assert replace(board, heap_bytes=6_000_000).budget_bytes == 6_000_000 - 537_600


def test_run_and_validate_follow_the_boards_mean(save):
    save()
    x = np.zeros((1, 1, 32, 32), np.uint8)
    x[0, 0, 0, :4:2] = 18, 13
    np.save("x.npy", x)
    kpuc.Model(
        write_kmodel(kpu_chain([identity_layer((1, 32, 32), pool=PoolType.MEAN_2)])), None, name=""
    ).save("mean.kmodel")
    for flags, expected in (([], [4, 3]), (["--board", "board.json"], [5, 3])):
        command("run", "mean.kmodel", "x.npy", "-o", "y.npy", *flags)
        assert np.load("y.npy").ravel()[:2].tolist() == expected
        checks = [each["check"] for each in kpuc_json("validate", "mean.kmodel", *flags)["problems"]]
        assert ("mean-pool" in checks) == (not flags)


def test_the_sidecar_keeps_the_boards_rounding(board, tmp_path):
    model = network((3, 8, 8), lambda net, x: net.Cos(net.conv(x, 8)))
    x = random_inputs(model, samples=4)
    built = kpuc.build(model, x, board=board)
    built.save(tmp_path / "model.kmodel")
    loaded, emulated = kpuc.load(tmp_path / "model.kmodel"), replace(board, behaviour={})
    np.testing.assert_array_equal(loaded.run(x), built.run(x))
    assert (loaded.run(x)[0] != loaded.run(x, board=emulated)[0]).any()
    traced = loaded.trace(x, board=emulated).layers[-1].raw
    np.testing.assert_array_equal(traced.ravel(), loaded.run(x, board=emulated)[0].ravel())
    scores = [loaded.validate(against=model, dataset=x, board=b).accuracy.sqnr_db for b in (board, emulated)]
    assert scores[0] == pytest.approx(built.to_json()["calibration_sqnr_db"]) and scores[0] != scores[1]


def test_validate_refuses_what_failed_on_the_board(board):
    model, faulty = network(*USERS[Pattern.NEIGHBOURS]), replace(board, patterns={"neighbours": "hangs"})
    (error,) = kpuc.build(model).validate(board=faulty).errors
    assert Pattern.NEIGHBOURS.value in error.message
    assert kpuc.build(model, board=faulty).validate(board=faulty).ok


def test_the_summary_no_longer_doubts_what_has_worked(board):
    model = network(*USERS[Pattern.NEIGHBOURS])
    assert "No precedent" in kpuc.build(model).summary()
    assert "No precedent" not in kpuc.build(model, board=board).summary()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "Upgrade kpuc"),
        ({"heap_bytes": "2M"}, "heap_bytes should be"),
        ({"rates_ns": {"copy": -1}}, "rates_ns.copy should be a number"),
        ({"patterns": {"neighbours": "no"}}, "patterns.neighbours should be one of"),
        ({"behaviour": []}, "behaviour should be an object"),
    ],
)
def test_damaged_files(save, changes, message):
    save(**changes)
    assert message in command("build", "model.onnx", "--board", "board.json", status=1).stderr


def test_other_files_and_unknown_names(save):
    for path in ("labels.txt", "picture.png", "missing.json"):
        assert path in command("build", "model.onnx", "--board", path, status=1).stderr
    save(patterns={"neighbors": "hangs"})
    assert "'patterns.neighbors'" in command("build", "model.onnx", "--board", "board.json").stderr
    command("build", "model.onnx", "--board", "board.json", "-o", "board.json", status=2)
