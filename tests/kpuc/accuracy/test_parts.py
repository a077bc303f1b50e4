import numpy as np
import pytest

import kpuc
from kpuc.toolchain.importer.load import import_model
from kpuc.toolchain.ir.parts import output_parts
from tests.support.builds import decibels
from tests.support.onnx_nets import Net, run_onnxruntime


def detector(*, blind=False, levels=1):
    """Pixel coordinates and scores in one tensor."""
    net = Net()
    x, rows = net.input(1, 3, 12, 12), []
    for _ in range(levels):
        x = net.Relu(net.conv(x, 8, stride=2))
        boxes = net.Add(net.conv(x, 4, 1), np.float32(300))
        scores = net.Sigmoid(net.Add(net.conv(x, 3, 1), np.float32(-50 * blind)))
        rows.append(net.Reshape(net.Concat(boxes, scores, axis=1), [1, 7, -1]))
    return net.model(net.Concat(*rows, axis=2))


@pytest.fixture(scope="module")
def data():
    return Net().random(12, 1, 3, 12, 12)


@pytest.mark.parametrize("levels", [1, 2])
def test_a_field_of_all_levels_is_one_part(levels):
    (output,) = import_model(detector(levels=levels)).outputs
    assert [part.name for part in output_parts(output)] == ["[:, 0:4]", "[:, 4:7]"]


def test_a_blind_detector_fails_the_gate(data):
    result = kpuc.build(detector(blind=True), data).validate(against=detector(), dataset=data, min_sqnr=20)
    assert result.accuracy.outputs[0].sqnr_db > 40 and result.accuracy.sqnr_db < 1
    (error,) = result.errors
    assert "[:, 4:7]" in error.message


def test_each_part_has_its_pooled_and_its_median_figure(data):
    built = kpuc.build(detector(), data)
    result = built.validate(against=detector(), dataset=data, min_sqnr=20)
    (exact,) = run_onnxruntime(detector(), [data])
    exact, found = (x.reshape(12, 7, -1)[:, 4:] for x in (exact, built.run(data)[0]))
    scores = result.accuracy.outputs[0].parts[1]
    assert result.ok and scores.sqnr_db == pytest.approx(decibels(exact, found), abs=0.01)
    assert scores.median_db == pytest.approx(np.median(list(map(decibels, exact, found))), abs=0.01)


def test_a_large_dataset_keeps_some_samples_back_to_score_the_build():
    data = Net().random(160, 1, 3, 12, 12)
    data[10::20] *= 2  # Only a score on these can see that they are clipped.
    kept_back, within = (kpuc.build(detector(), x).to_json() for x in (data, data[:100]))
    assert (kept_back["calibration_samples"], kept_back["held_out_samples"]) == (152, 8)
    assert (within["calibration_samples"], within["held_out_samples"]) == (100, 0)
    assert kept_back["calibration_sqnr_db"] < within["calibration_sqnr_db"] - 3
