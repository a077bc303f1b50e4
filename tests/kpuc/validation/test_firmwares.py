from dataclasses import replace

import numpy as np
import pytest

from kpuc.emitters.kmodel import v3
from kpuc.emitters.kmodel.file import write_kmodel
from kpuc.toolchain.firmwares import CANMV, FIRMWARES, MAIXPY, MAIXPY_MINIMUM, SDK
from kpuc.validation.firmwares import declared_shape
from tests.support.kmodels import codes
from tests.support.sound_files import (
    averaging,
    dense_v3,
    found,
    some_weights,
    sound_v3,
    sound_v4,
    validated,
    with_layer,
)

MAIXPYS = ["maixpy", "maixpy-minimum", "maixpy-minimum-v4"]


def by_firmware(model, describe):
    return {verdict.firmware.name: describe(verdict) for verdict in validated(model).verdicts}


def firmwares_with(check, model):
    checks = by_firmware(model, lambda verdict: [problem.check for problem in verdict.problems])
    return [name for name in checks if check in checks[name]]


def test_only_the_chosen_firmware_decides():
    assert firmwares_with("format", sound_v4()) == ["maixpy-minimum"]
    assert validated(sound_v4()).ok
    assert found(sound_v4(), firmware=MAIXPY_MINIMUM) == [("error", "format", None)]


def test_the_heap_must_hold_the_file_and_its_working_memory():
    model = replace(sound_v3(), main_memory_bytes=2 << 20)
    assert firmwares_with("heap", model) == ["maixpy"]
    need = len(write_kmodel(model)) + (2 << 20)
    assert validated(model, firmware=MAIXPY, ram_bytes=need).ok
    assert validated(model, firmware=MAIXPY, ram_bytes=None).ok
    assert found(model, firmware=MAIXPY, ram_bytes=need - 1) == [("error", "heap", None)]


@pytest.mark.parametrize(
    ("model", "copy_bytes"),
    [(dense_v3(100, 30), 4 * 30 * 101), (sound_v3(), 400), (sound_v3(channels=9, width=64), 9 * 8 * 64)],
    ids=["dense weights", "download", "input by DMA"],
)
def test_temporary_copies_count(model, copy_bytes):
    heap = by_firmware(model, lambda verdict: verdict.heap_bytes)
    assert heap["sdk"] == heap["canmv"] == heap["maixpy"] + copy_bytes


def test_a_long_list_needs_a_larger_python_heap_or_cannot_be_supplied():
    assert firmwares_with("python-heap", dense_v3(8000, 1)) == []
    assert firmwares_with("python-heap", dense_v3(12_000, 1)) == MAIXPYS
    assert firmwares_with("input-size", dense_v3(40_000, 1)) == ["maixpy"]


def test_which_outputs_each_firmware_can_read():
    def readable(model):
        return list(by_firmware(model, lambda verdict: verdict.readable_outputs).values())

    assert readable(sound_v4()) == [(0, 1), (0, 1), (), (0, 1), (0,)]
    assert readable(replace(sound_v3(), outputs=((0, 400), (400, 1600)))) == [(0, 1), (1,), (1,), (1,), ()]
    assert readable(replace(sound_v3(), layers=sound_v3().layers[:2], outputs=((0, 400),)))[1] == (0,)
    assert readable(replace(sound_v4(), outputs=(*sound_v4().outputs, codes(0, 7))))[1] == ()
    assert found(sound_v4(), firmware=CANMV) == [("warning", "outputs", None)]


def test_outputs_are_declared_in_16_bit_factors():
    assert np.prod(declared_shape(4 * 3 * 224 * 224)) == 3 * 224 * 224
    assert max(declared_shape(4 * 3 * 224 * 224)) < 65_536
    assert declared_shape(4 * 65_537) is None


@pytest.mark.parametrize(
    "kpu",
    [
        averaging((4, 8, 10), some_weights(4, 1, 3, 3), 100, 200, depthwise=True),
        averaging((4, 8, 33), some_weights(1, 4, 1, 1), 100, 200),
        averaging((4, 8, 10), some_weights(1, 4, 1, 1), 100, 200),
        averaging((4, 8, 15), some_weights(961, 4, 1, 1), 100, 200),
    ],
    ids=["depthwise", "wide", "small", "large"],
)
def test_a_download_unlike_those_known_to_work(kpu):
    assert firmwares_with("dma", sound_v3()) == []
    assert firmwares_with("dma", with_layer(sound_v3(), 1, kpu=kpu)) == ["sdk", "canmv"]


def test_maixpy_drops_a_byte_unless_a_dummy_channel_takes_the_loss():
    model = sound_v3(width=64)
    assert firmwares_with("short-download", model) == MAIXPYS
    assert firmwares_with("short-download", replace(model, outputs=((2560, 4 * 4 * 8 * 64),))) == []


def test_maixpy_ignores_a_dense_activation():
    assert firmwares_with("ignored", dense_v3()) == []
    assert firmwares_with("ignored", dense_v3(act=v3.Act.RELU)) == MAIXPYS


TWO_TYPES = replace(sound_v3(), outputs=((0, 400), (400, 1600)))
ODD_BYTES = replace(sound_v4(), outputs=(*sound_v4().outputs, codes(0, 7)))
WITH_RELU = dense_v3(act=v3.Act.RELU)


@pytest.mark.parametrize("stock", FIRMWARES.values(), ids=list(FIRMWARES))
@pytest.mark.parametrize("name", [{}, {"name": "mine"}], ids=["same name", "new name"])
def test_a_changed_profile_keeps_its_checks_and_gets_its_own_verdict(stock, name):
    changed = replace(stock, budget_bytes=100, **name)
    for model in (sound_v3(width=64), TWO_TYPES, ODD_BYTES, WITH_RELU):
        assert found(model, firmware=changed) == [("error", "heap", None), *found(model, firmware=stock)]
        verdicts = validated(model, firmware=changed).to_json()["verdicts"]
        assert list(verdicts) == [*FIRMWARES, *name.values()]
        assert verdicts[changed.name]["budget_bytes"] == 100


@pytest.mark.parametrize(
    ("quirk", "model", "check"),
    [
        ({"drops_last_download_byte": True}, sound_v3(width=64), "short-download"),
        ({"applies_dense_activation": False}, WITH_RELU, "ignored"),
        ({"reads_every_output": False}, sound_v4(), "outputs"),
        ({"output_type": "float"}, TWO_TYPES, "outputs"),
        ({"output_type": "last layer"}, TWO_TYPES, "outputs"),
        ({"needs_output_shapes": True}, ODD_BYTES, "outputs"),
    ],
)
def test_a_field_alone_brings_its_check(quirk, model, check):
    plain = replace(SDK, downloads_by_dma=False)
    assert found(model, firmware=plain) == []
    assert [each for _, each, _ in found(model, firmware=replace(plain, **quirk))] == [check]
