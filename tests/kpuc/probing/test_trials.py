"""The probe's kmodels: that they cover the table of patterns and the rates, and can tell what they are to."""

from dataclasses import replace

import numpy as np
import pytest

from kpuc.emitters.kmodel.file import write_kmodel
from kpuc.emitters.kmodel.model import KpuConv
from kpuc.probing.answers import answers, grey_picture
from kpuc.probing.checks import CHECKS
from kpuc.probing.trials import trials
from kpuc.simulator.simulate import Simulator
from kpuc.toolchain.firmwares import CANMV, MAIXPY, SDK
from kpuc.toolchain.latency import PUBLISHED_RATES
from kpuc.toolchain.patterns import Pattern
from kpuc.validation.precedent import find_patterns
from kpuc.validation.validate import validate_kmodel
from tests.support.sound_files import with_kpu


def output(trial, data=None, **options):
    return Simulator(data or trial.data, "reference", threads=1, **options).run(
        [grey_picture(*trial.picture)]
    )[0][0]


def named(name):
    return next(trial for trial in trials(SDK) if trial.name == name)


@pytest.mark.parametrize("pattern", Pattern, ids=lambda pattern: pattern.name)
def test_every_pattern_has_a_probe_with_no_other_pattern(pattern):
    """A build can have only the table's patterns. A new one needs a function in kpuc/probing/checks.py."""
    assert any(trial.pattern is pattern and not trial.relies_on for trial in trials(SDK))


def test_no_check_has_lost_its_pattern():
    assert set(CHECKS) <= {trial.name for trial in trials(SDK)}


def test_every_rate_is_timed_by_a_file_without_patterns():
    timed = [trial for trial in trials(SDK) if trial.timing]
    assert sorted(x.timing.rate for x in timed if x.timing.rate) == sorted(PUBLISHED_RATES.by_name())
    assert [trial.name for trial in timed if find_patterns(trial.model, SDK)] == []


@pytest.mark.parametrize("firmware", [SDK, MAIXPY, CANMV], ids=lambda firmware: firmware.name)
def test_the_files_are_sound_and_fit(firmware):
    for trial in trials(firmware):
        validation = validate_kmodel(trial.data, firmware=firmware)
        expected = ["unwritten"] * (trial.name == "output_slack")
        assert [problem.check for problem in validation.errors] == expected, trial.name
        assert validation.verdict.readable_outputs == (0,)
        assert validation.verdict.heap_bytes < firmware.budget_bytes // 2


def test_every_layer_of_a_check_shows_in_its_output():
    for trial in (x for x in trials(SDK) if not x.timing and x.name != "output_slack"):
        right = output(trial)
        np.testing.assert_array_equal(output(trial, noise_seed=1), right)
        on_kpu = [n for n, layer in enumerate(trial.model.layers) if isinstance(layer, KpuConv)]
        for index in on_kpu[:: 1 if len(on_kpu) < 10 else len(on_kpu) // 2]:
            norm = trial.model.layers[index].kpu.batch_norm
            one_code_more = replace(norm, add=norm.add + norm.add // 128)
            changed = write_kmodel(with_kpu(trial.model, index, batch_norm=one_code_more))
            assert (output(trial, changed) != right).any(), (trial.name, index)


def test_each_way_of_rounding_has_its_own_checksum():
    for trial in trials(SDK):
        assert len(set(answers(trial).values())) == len(answers(trial))


def test_the_ties_tell_rounding_to_even_from_rounding_up():
    quarters = grey_picture(8, 16).ravel() / 4
    assert (output(named("ties"))[:128] == np.rint(quarters)).all()
    assert (np.rint(quarters) != np.floor(quarters + 0.5)).any()
