"""The probe's programs on stand-in boards that have a fault, or rounding and rates of their own."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import kpuc
from kpuc.simulator.rounding import Rounding
from kpuc.toolchain.firmwares import SDK
from kpuc.toolchain.latency import PUBLISHED_RATES, Rates
from kpuc.toolchain.patterns import Pattern
from tests.kpuc.driver.test_patterns import USERS, network
from tests.support.probed_board import ProbedBoard
from tests.support.stand_in_board import flash_of
from tests.support.stand_ins.c_programs import compiled, run_program

FIRMWARES = ["sdk", "maixpy", "canmv"]


def passes_known_answer_test(model, folder, **board_options):
    flash = flash_of(folder / kpuc.package(model, folder, firmware="sdk").kfpkg)
    reshaped = [model.data] * (Pattern.OTHER_INPUT_SHAPE in model.inspect().patterns)
    board = ProbedBoard(flash, SDK, reshaped=reshaped, **board_options)
    return run_program(compiled(folder, "main.c"), board)[1].startswith("PASS")


@cache
def probed(probe, pattern, hangs):
    return probe.read(probe.log(fault=pattern, hangs=hangs))


def random_rates(seed):
    factors = iter(np.exp(np.random.default_rng(seed).uniform(-1, 1, 100)))
    return Rates(
        **{name: replace(x, ns=x.ns * next(factors)) for name, x in PUBLISHED_RATES.by_name().items()}
    )


@pytest.mark.parametrize("hangs", [False, True], ids=["wrong", "hangs"])
@pytest.mark.parametrize("pattern", Pattern, ids=lambda pattern: pattern.name)
def test_the_probe_names_the_faulty_pattern_and_no_other(sdk, pattern, hangs):
    board = probed(sdk, pattern, hangs)
    assert board.failed == {pattern}
    assert board.patterns[pattern.name.lower()] == ("hangs" if hangs else "wrong")
    assert [each for each in Pattern if f"a file that {each.value}." in board.summary()] == [pattern]
    assert board.behaviour["output_slack"] != "other" and len(board.rates_ns) == len(
        PUBLISHED_RATES.by_name()
    )


@pytest.mark.parametrize("pattern", USERS, ids=lambda pattern: pattern.name)
def test_a_build_with_the_board_file_passes_where_a_default_one_fails(sdk, pattern, tmp_path):
    model = network(*USERS[pattern])
    assert not passes_known_answer_test(kpuc.build(model), tmp_path, fault=pattern)
    assert passes_known_answer_test(
        kpuc.build(model, board=probed(sdk, pattern, False)), tmp_path, fault=pattern
    )


def test_known_answers_follow_the_boards_rounding(sdk, tmp_path):
    rounding = Rounding(negative_slope="nearest")
    board, model = (
        sdk.read(sdk.log(rounding=rounding)),
        network((3, 8, 8), lambda net, x: net.Cos(net.conv(x, 8))),
    )
    assert not passes_known_answer_test(kpuc.build(model), tmp_path, rounding=rounding)
    assert passes_known_answer_test(kpuc.build(model, board=board), tmp_path, rounding=rounding)


def test_16_bit_weights_that_failed_are_refused(sdk):
    board = probed(sdk, Pattern.WIDE_WEIGHTS, False)
    with pytest.raises(kpuc.OptionError, match="failed on this board"):
        kpuc.build(network(*USERS[Pattern.NEIGHBOURS]), weights_bits=16, board=board)


@pytest.mark.parametrize("name", [*FIRMWARES, "maixpy-minimum"])
def test_each_firmwares_program_finds_all_within_its_heaps(probe_for, name):
    """The scripts run on MicroPython with the stock Python heap, and on half of the firmware's budget."""
    probe, rates = probe_for(name), random_rates(len(name))
    heap_bytes, rounding = (
        probe.firmware.budget_bytes // 2,
        Rounding(mean="half_up", negative_slope="nearest"),
    )
    chip = {"rates": rates, "rounding": rounding, "destroys_slack": True, "heap_bytes": heap_bytes}
    board = probe.read(probe.log(fault=Pattern.HALF_LINES, hangs=True, **chip))
    assert not {"error", "lost"} & set(board.tests.values())
    assert (board.firmware, board.heap_bytes, board.rounding) == (name, heap_bytes, rounding)
    assert (board.behaviour["ties"], board.behaviour["output_slack"]) == ("half_even", "other")
    assert board.failed == {Pattern.HALF_LINES} and len(board.passed) == len(board.patterns) - 1
    assert len(board.rates_ns) == sum(test.startswith("time_") for test in board.tests) - 2 * len(
        probe.firmware.versions
    )
    assert board.rates_ns == pytest.approx({x: getattr(rates, x).ns for x in board.rates_ns}, rel=0.05)


@pytest.mark.parametrize("seed", range(5))
def test_random_rates_are_recovered(sdk, seed):
    rates = random_rates(100 + seed)
    board = sdk.read(sdk.log(rates=rates))
    assert board.rates_ns == pytest.approx({name: x.ns for name, x in rates.by_name().items()}, rel=0.05)


@pytest.mark.parametrize("mean", ["down", "half_even"])
def test_a_sound_board(sdk, mean):
    board = sdk.read(sdk.log(rounding=Rounding(mean=mean)))
    assert board.passed == set(Pattern)
    assert list(board.behaviour.values()) == [mean, "emulator", "half_even", "kept"]


def test_a_larger_python_heap_counts_as_free(probe_for):
    probe = probe_for("maixpy-minimum")
    last, larger = len(probe.flash), probe.firmware.python_heap_bytes + 65_536
    log = probe.printed(probe.board(heap_bytes=900_000), python_heap_bytes=larger)
    assert f"end {last - 1} " in log and probe.read(log).heap_bytes == 965_536


def test_a_package_that_is_not_flashed_or_is_anothers(sdk, probe_for):
    for flash, how in (({}, "did not load"), (probe_for("canmv").flash, "gave wrong values")):
        with pytest.raises(kpuc.DataError, match=rf"the plain test {how}.*\nFlash the probe.kfpkg"):
            sdk.read(sdk.printed(ProbedBoard(flash, SDK)))
