"""Real detectors, from the model to boxes on a stand-in's screen."""

import os

import numpy as np
import pytest
from PIL import Image

import kpuc
from benchmarks.corpus import corpus_models, more_models
from benchmarks.heads import built, measured
from kpuc.toolchain.firmwares import FIRMWARES
from tests.support.head_checks import assert_same_boxes, camera_loop

# Registered from the vendor's photograph of a board's screen.
PHOTOGRAPHED = {6: (180.8, 35.9, 235.2, 76.7), 1: (35.8, 40.8, 255.7, 200.2), 11: (37.3, 75.9, 130.0, 231.7)}


@pytest.fixture
def models(corpus):
    return corpus_models(corpus) | more_models(corpus)


def test_the_vendors_yolo_gives_the_photographed_boxes(corpus):
    folder = corpus / "kmodels/v3_yolo20"
    picture = np.load(folder / "vectors.npz")["case0_input_0"]
    with pytest.warns(UserWarning, match="Pascal VOC"):
        (result,) = kpuc.load(folder / "model.kmodel").predict(picture, head="yolov2")
    assert sorted(box.index for box in result.boxes) == sorted(PHOTOGRAPHED)
    for box in result.boxes:
        np.testing.assert_allclose(box.corners, PHOTOGRAPHED[box.index], atol=2)


slow = pytest.mark.skipif(os.environ.get("KPUC_SWEEP") != "1", reason="takes a minute; set KPUC_SWEEP=1")


@pytest.mark.parametrize(
    ("name", "source_map50", "most_ms"),
    [
        pytest.param("yolox_nano_224", 0.393, 23, marks=slow),
        pytest.param("yolov8n_192_int8", 0.404, 24, marks=slow),
        ("st_yolo_lc_192", 0.291, 5),
    ],
)
def test_map_is_kept(models, name, source_map50, most_ms):
    model = built(models[name])
    assert measured(models[name], model).map50 >= source_map50 - 0.015
    assert model.estimated_ms <= most_ms


@pytest.mark.parametrize(
    ("name", "firmware"),
    [
        *(
            (name, firmware)
            for name in ("st_yolo_lc_192", "ultraface_slim_320")
            for firmware in ("maixpy", "canmv")
        ),
        ("yolox_nano_224", "maixpy-minimum"),
    ],
)
def test_boxes_reach_the_screen(corpus, models, name, firmware, tmp_path):
    pictures = sorted((corpus / "detection/evaluation").iterdir())[:24]
    model = built(models[name], firmware, dataset=sorted((corpus / "detection/calibration").iterdir())[:8])
    counts = [len(result.boxes) for result in model.predict(pictures)]
    busiest = Image.open(pictures[np.argmax(counts)])
    printed, board, result = camera_loop(model, FIRMWARES[firmware], tmp_path, busiest)
    assert len(board.rectangles) == len(result.boxes) > 0
    assert_same_boxes(printed, result)


def test_tflites_post_process_is_read_as_litert_runs_it(corpus, models):
    model = models["ssd_traffic_uint8"]
    picture = Image.open(min((corpus / "detection/evaluation").iterdir())).resize((256, 256))
    first, *others = model.session.inputs
    states = {x["name"]: np.zeros(x["shape"], np.uint8) for x in others}
    corners, classes, scores, *_ = model.session.run(
        None, {first["name"]: np.asarray(picture)[None], **states}
    )
    in_float = kpuc.build(model.path, head="auto", bind=states, float=True, ram="unlimited")
    boxes = in_float.predict(picture, threshold=0.7 * scores[0, 0])[0].boxes
    theirs = (256 * corners[0, 0, [1, 0, 3, 2]]).clip(0, 256)
    nearest = min(boxes, key=lambda box: np.abs(box.corners - theirs).max())
    np.testing.assert_allclose(nearest.corners, theirs, atol=4)
    assert (nearest.index, nearest.score) == (classes[0, 0], pytest.approx(scores[0, 0], rel=0.25))
