from dataclasses import replace

import numpy as np
import pytest

from kpuc.emitters.kmodel import v3, v4
from kpuc.emitters.kmodel.file import read_kmodel
from kpuc.emitters.kmodel.model import KmodelV3
from kpuc.reports.estimate import estimate
from kpuc.toolchain.chip import PoolType
from kpuc.toolchain.firmwares import MAIXPY
from tests.support.golden import UNIT_FOLDERS
from tests.support.sound_files import averaging, sound_v3, sound_v4, with_layer

# The log of a face detector in kendryte/nncase issue 77: input, output channels (None where depthwise),
# kernel, pool type and measured µs.
FACE_DETECTOR = [
    ((3, 240, 320), 16, 3, 1, 206),
    ((16, 120, 160), None, 3, 0, 39),
    ((16, 120, 160), 32, 1, 1, 514),
    ((32, 60, 80), None, 3, 0, 29),
    ((32, 60, 80), 64, 1, 0, 680),
    ((64, 60, 80), None, 3, 0, 53),
    ((64, 60, 80), 64, 1, 1, 1328),
    ((64, 30, 40), None, 3, 0, 20),
    ((64, 30, 40), 128, 1, 0, 704),
    ((128, 30, 40), None, 3, 0, 34),
    ((128, 30, 40), 128, 1, 1, 1385),
    ((128, 15, 20), None, 3, 0, 16),
    ((128, 15, 20), 256, 1, 0, 781),
    ((256, 15, 20), None, 3, 0, 25),
    ((256, 15, 20), 256, 1, 0, 1522),
    *[((256, 15, 20), None, 3, 0, 26), ((256, 15, 20), 256, 1, 0, 1521)] * 3,
    ((256, 15, 20), None, 3, 0, 25),
    ((256, 15, 20), 30, 1, 0, 326),
]


def face_detector():
    layers = []
    for shape, channels, kernel, pool, _ in FACE_DETECTOR:
        weights = np.ones((channels, shape[0], kernel, kernel) if channels else (shape[0], 1, 3, 3), int)
        kpu = averaging(shape, weights, 0, 0, depthwise=not channels, pool=PoolType(pool))
        layers.append(v3.KpuConv(kpu=kpu))
    layers[-1] = replace(layers[-1], flags=v3.MAIN_MEM_OUT)
    layers.append(v3.Dequantize(source=0, out=9000, count=9000, scale=1.0, bias=0.0))
    return KmodelV3(layers=tuple(layers), outputs=((9000, 36000),), main_memory_bytes=45000)


def test_the_published_time_of_each_layer():
    found = estimate(face_detector())
    measured = [row[-1] for row in FACE_DETECTOR] + [404]
    assert [time.us for time in found.layers] == pytest.approx(measured, rel=0.04)
    assert sum(time.us for time in found.layers) == pytest.approx(12_732, rel=0.005)
    assert found.input.us == pytest.approx(329, rel=0.04)
    assert found.guessed_rates == ()


def test_slim_320(corpus):
    found = estimate(read_kmodel((corpus / "kmodels/v4_slim320/model.kmodel").read_bytes()))
    assert found.total_ms == pytest.approx(76, rel=0.03)
    assert found.kpu_ms == pytest.approx(7.7, rel=0.03)


def test_every_layer_type_has_a_cost():
    for path in (folder / "model.kmodel" for folder in UNIT_FOLDERS):
        assert all(time.us > 0 for time in estimate(read_kmodel(path.read_bytes())).layers), path


def test_the_parts_add_up_and_guesses_are_named():
    found = estimate(sound_v4())
    assert found.kpu_ms + found.transfer_ms + found.cpu_ms == pytest.approx(found.total_ms)
    assert found.transfer_ms * 1e6 == pytest.approx(240 * 17 + 3500 + 240 * 66 + 400 * 86)
    nodes = sum(not isinstance(layer, v4.KpuConv2D) for layer in sound_v4().layers)
    assert found.total.guessed_us * 1e3 == pytest.approx(240 * 17 + nodes * 3500 + 8 * 740)
    assert found.guessed_rates == ("Input into working memory", "Starting a CPU node, v4", "Softmax")


def test_maixpy_downloads_by_the_cpu():
    slower_ms = estimate(sound_v3(), MAIXPY).total_ms - estimate(sound_v3()).total_ms
    assert slower_ms * 1e6 == pytest.approx(400 * (86 - 16))


def test_a_batch_takes_as_many_runs():
    one, three = (estimate(with_layer(sound_v4(), 2, batches=count)).layers[2].us for count in (1, 3))
    assert three == pytest.approx(3 * one)
