"""Runs a package's programs as a user would, and with faults that its test must find."""

import re

import numpy as np

from kpuc.emitters.flash import reversed_words
from kpuc.emitters.kmodel.file import read_kmodel, write_kmodel
from tests.support.sound_files import with_kpu, with_layer
from tests.support.stand_in_board import Board, BoardWithNan, Loaded, flash_of
from tests.support.stand_ins.c_programs import compiled, run_program
from tests.support.stand_ins.interpreter import run_script

_MOST_WEIGHTS_TRIED = 40


def run_as_told(source, flash, firmware, **board_options):
    """Enlarges the Python heap if the script asks for that. Gives the output, the board, and that size."""
    board = Board(flash, **board_options)
    printed = run_script(source, board, firmware)
    if not (asked := re.search(r"gc_heap_size\((\d+)\)", printed)):
        return printed, board, None
    board = Board(flash, **board_options)
    return run_script(source, board, firmware, python_heap_bytes=int(asked[1])), board, int(asked[1])


def with_a_weight_that_matters(data, raw_input):
    """The first file, one weight away, whose outputs for this input differ by about one 8-bit step."""
    model, right = read_kmodel(data), Loaded(data).run(raw_input)
    layers = [
        (n, each) for n, each in enumerate(model.layers) if hasattr(each, "kpu") or hasattr(each, "weights")
    ]
    for attempt in range(_MOST_WEIGHTS_TRIED):
        index, layer = layers[(attempt // 2 if attempt % 2 == 0 else -1 - attempt // 2) % len(layers)]
        on_kpu = hasattr(layer, "kpu")
        weights = (layer.kpu if on_kpu else layer).weights.copy()
        at = np.random.default_rng(attempt).integers(weights.size)
        weights.flat[at] = weights.flat[at] ^ 0x40 if on_kpu else weights.flat[at] + 1
        changed = write_kmodel((with_kpu if on_kpu else with_layer)(model, index, weights=weights))
        wrong = Loaded(changed).run(raw_input)
        if np.abs(wrong[0] - right[0].astype(float)).max() > 0.004 * np.abs(right[0]).max():
            return changed
    return None


def check_programs(folder, name, firmware):
    """Gives a few words on how the programs ran."""
    flash, data = flash_of(folder / f"{name}.kfpkg"), (folder / f"{name}.kmodel").read_bytes()
    ((address, image),) = flash.items()
    changed = with_a_weight_that_matters(data, (folder / f"{name}_test_input.bin").read_bytes())
    spoilt = changed and {address: changed if image == data else reversed_words(changed)}
    remarks = ["no single weight matters"] * (not changed)
    if firmware.api == "c":
        return _check_c(folder, name, flash, spoilt) + remarks
    return _check_scripts(folder, name, firmware, flash, spoilt) + remarks


def _check_c(folder, name, flash, spoilt):
    test = compiled(folder, "main.c")
    assert run_program(test, Board(flash)) == (0, f"PASS {name}: the chip agrees with the simulator\n")
    for board in [BoardWithNan(flash), *[Board(spoilt)] * bool(spoilt)]:
        status, printed = run_program(test, board)
        assert status == 1 and f"FAIL {name}" in printed
    board = Board(flash)
    assert run_program(compiled(folder, f"run_{name}.c"), board)[0] == 0 and board.inputs
    return ["camera"] * bool(board.shown)


def _check_scripts(folder, name, firmware, flash, spoilt):
    test, example = ((folder / f"{kind}_{name}.py").read_bytes() for kind in ("test", "run"))
    printed, _, test_heap = run_as_told(test, flash, firmware, frames=0)
    assert printed == "PASS: the chip agrees with the simulator\n"
    for board in [BoardWithNan(flash), *[Board(spoilt)] * bool(spoilt)]:
        assert run_script(test, board, firmware, python_heap_bytes=test_heap).endswith("FAIL\n")
    printed, board, example_heap = run_as_told(example, flash, firmware, frames=3)
    has_camera = printed.endswith("stopped\n")
    assert len(board.inputs) == (3 if has_camera else 1)
    facts = {
        "camera": has_camera,
        "LCD": board.shown,
        "the test needs a larger Python heap": test_heap,
        "the example needs a larger Python heap": example_heap,
    }
    return [fact for fact, holds in facts.items() if holds]
