"""Runs a head's camera loop on a stand-in board, and compares what it prints with `predict`."""

import re

import numpy as np

import kpuc
from tests.support.stand_in_board import Board, flash_of
from tests.support.stand_ins.c_programs import compiled, run_program
from tests.support.stand_ins.interpreter import run_script


def camera_loop(model, firmware, folder, picture, *, edit=None):
    """What it prints for one frame, the board, and numpy's result for the input that the model was given."""
    package = kpuc.package(model, folder, firmware=firmware.name)
    (path,), flash = folder.glob("run_*.*"), flash_of(folder / package.kfpkg)
    if edit:
        assert edit[0] in path.read_text()
        path.write_text(path.read_text().replace(*edit))
    scene = np.ascontiguousarray(np.moveaxis(np.asarray(picture.convert("RGB").resize((320, 240))), -1, 0))
    board = Board(flash, scene=scene, frames=1)
    if firmware.api == "c":
        printed = run_program(compiled(folder, path.name), board)[1]
    else:
        printed = run_script(path.read_bytes(), board, firmware)
    return printed, board, model.predict(board.inputs[-1])[0]


def assert_same_boxes(printed, result):
    """To the digits that are printed, in any order."""
    lines = re.findall(r"^(.*) ([\d.]+) at (\d+), (\d+), (\d+), (\d+)$", printed, re.MULTILINE)
    assert sorted(line[0] for line in lines) == sorted(box.title for box in result.boxes)
    for box in result.boxes:
        expected = np.array([100 * box.score, *np.subtract(box.corners, 0.5)])
        found = [np.array(line[1:], float) * (100, 1, 1, 1, 1) for line in lines if line[0] == box.title]
        assert np.abs(found - expected).max(axis=1).min() < 0.52, (box, printed)
