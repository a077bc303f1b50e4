import numpy as np
import pytest

import kpuc
from kpuc.quantize.synthetic import picture
from tests.support.onnx_nets import Net

RANDOM = np.random.default_rng(0)
PHOTOS = np.array([picture(3, 16, 16, RANDOM) for _ in range(12)], np.uint8)


def classifier(*, rescales=False):
    net = Net()
    x = net.input(1, 3, 16, 16)
    x = net.Mul(x, np.float32(1 / 255)) if rescales else x
    return net.model(net.conv(net.Clip(net.conv(x, 8, stride=2), 0.0, 6.0), 4))


def doubts(model, data, **options):
    return [each for each in kpuc.build(model, data, **options).warnings if "low SQNR" not in each]


@pytest.mark.parametrize(
    ("data", "word"),
    [
        (0 * PHOTOS, "constant"),
        (0 * PHOTOS + np.arange(12, dtype=np.uint8).reshape(-1, 1, 1, 1), "constant"),
        (np.tile(PHOTOS[:2], (10, 1, 1, 1)), "repeated"),
        (PHOTOS[:1] // 2 + RANDOM.integers(0, 3, PHOTOS.shape, np.uint8), "nearly the same"),
        (PHOTOS[:3], "too few"),
        (RANDOM.integers(0, 256, PHOTOS.shape, np.uint8), "noise"),
        (RANDOM.random(PHOTOS.shape, np.float32), "noise"),
    ],
)
def test_useless_data_gets_a_warning_with_its_remedy(data, word):
    (warning,) = doubts(classifier(), data)
    assert word in warning and "--dataset" in warning


@pytest.mark.parametrize(("rescales", "wrong", "right"), [(True, 255, 1), (False, 1, 255)])
def test_pixels_on_the_wrong_scale_get_a_warning_whose_flags_mend_it(rescales, wrong, right):
    model = classifier(rescales=rescales)
    (warning,) = doubts(model, PHOTOS, std=wrong)
    assert warning.endswith(f"--mean 0 --std {right}.")
    assert doubts(model, PHOTOS, mean=0, std=right) == []


def test_random_values_suit_a_model_that_takes_no_pictures():
    net = Net()
    assert doubts(net.model(net.dense(net.input(1, 400), 8)), net.random(20, 400)) == []


def test_the_summary_names_the_discounted_samples():
    net = Net()
    model, data = (
        net.model(net.conv(net.Relu(net.conv(net.input(1, 4, 8, 8), 8)), 4)),
        net.random(20, 4, 8, 8),
    )
    data[13] *= 30
    built = kpuc.build(model, data)
    (name,) = built.to_json()["discounted_samples"]
    assert "13" in name and name in " ".join(built.summary().split())
