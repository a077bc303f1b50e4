"""Runs a package's programs as a user would, and with faults that its test must find."""

import re
from dataclasses import replace
from itertools import cycle, islice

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
    """The first file, one weight away, whose outputs for this input are clearly different."""
    right = Loaded(data).run(raw_input)[0].astype(float)
    # Long outputs are compared by sums, which hide more.
    least = np.abs(right).max() * (4e-4 if len(right) <= 64 else 4e-3)
    for changed in islice(_one_weight_away(read_kmodel(data)), _MOST_WEIGHTS_TRIED):
        file = write_kmodel(changed)
        if np.abs(Loaded(file).run(raw_input)[0] - right).max() > least:
            return file
    return None


def _one_weight_away(model):
    """From both ends of the file in turn. A v4 file may keep all its weights among its constants."""
    weighted = [n for n, each in enumerate(model.layers) if hasattr(each, "kpu") or hasattr(each, "weights")]
    random = np.random.default_rng(0)
    for index in cycle([n for pair in zip(weighted, weighted[::-1], strict=True) for n in pair] or [None]):
        if index is None:
            floats = np.frombuffer(model.constants, "<f4").copy()
            floats[random.integers(floats.size)] += 1
            yield replace(model, constants=floats.tobytes())
            continue
        layer = model.layers[index]
        on_kpu = hasattr(layer, "kpu")
        weights = (layer.kpu if on_kpu else layer).weights.copy()
        at = random.integers(weights.size)
        weights.flat[at] = weights.flat[at] ^ 0x40 if on_kpu else weights.flat[at] + 1
        yield (with_kpu if on_kpu else with_layer)(model, index, weights=weights)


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
