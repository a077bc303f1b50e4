"""A head gives what the model's own decoding gives under onnxruntime."""

import numpy as np
import pytest
from onnx import helper

import kpuc
from kpuc.data.pictures import planes_for
from tests.support import detectors
from tests.support.cli import ROOT
from tests.support.detectors import (
    CELL_ANCHORS,
    HEIGHT,
    MODELS,
    PIXEL_ANCHORS,
    WIDTH,
    built,
    pictures,
    tensor_of,
)
from tests.support.onnx_nets import run_onnxruntime

PICTURE = pictures(seed=1)[0]


def own_output(model, picture=PICTURE):
    return run_onnxruntime(model, [tensor_of(picture)[None]])[0][0, 0]


def overlap(a, b):
    shared = np.prod((np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def suppressed(rows, threshold, iou):
    """Rows of corners, score and class."""
    kept = []
    for row in sorted(rows, key=lambda row: -row[4:].max()):
        box, score, index = (
            np.array([*row[:2] - row[2:4] / 2, *row[:2] + row[2:4] / 2]),
            row[4:].max(),
            row[4:].argmax(),
        )
        if score > threshold and all(overlap(box, other) <= iou for other, _, kind in kept if kind == index):
            kept.append((box, score, index))
    return [[*box.clip(0, (WIDTH, HEIGHT) * 2), score, index] for box, score, index in kept]


def as_rows(result):
    return [[*box.corners, box.score, box.index] for box in result.boxes]


def in_float(model, **options):
    return kpuc.build(model, float=True, **options)


def assert_same_boxes(model, rows):
    expected = suppressed(rows, 0.2, 0.4)
    assert len(expected) >= 3
    np.testing.assert_allclose(as_rows(*model.predict(PICTURE, threshold=0.2, iou=0.4)), expected, atol=0.02)


@pytest.mark.parametrize("kind", ["yolov2", "yolov3", "yolov5", "yolov8", "yolox", "ssd"])
def test_auto_finds_the_kind_and_the_boxes_are_the_models_own(kind):
    model = in_float(MODELS[kind](), head="auto")
    assert model.to_json()["head"]["kind"] == kind
    assert_same_boxes(model, own_output(MODELS[kind]()))


@pytest.mark.parametrize(
    ("kind", "raw", "anchors"),
    [
        ("yolov2", detectors.yolov2(decoded=False), CELL_ANCHORS[:6]),
        ("yolov3", detectors.yolov3(decoded=False), PIXEL_ANCHORS),
        ("yolov5", detectors.yolov3(decoded=False), "10,14, 23,17, 30,45, 60,40"),
    ],
    ids=lambda value: value if value in list(MODELS) else "",
)
def test_a_raw_export_needs_its_anchors(kind, raw, anchors):
    with pytest.raises(kpuc.OptionError, match="anchors"):
        in_float(raw, head=kind)
    assert_same_boxes(in_float(raw, head=kind, anchors=anchors), own_output(MODELS[kind]()))
    headless = in_float(raw)
    assert "looks like a detector" in headless.summary()
    (found,) = headless.predict(PICTURE, head=kind, anchors=anchors, threshold=0.2, iou=0.4)
    np.testing.assert_allclose(as_rows(found), suppressed(own_output(MODELS[kind]()), 0.2, 0.4), atol=0.02)


def test_six_anchors_do_not_pass_for_three():
    assert_same_boxes(in_float(detectors.yolov2(6), head="auto"), own_output(detectors.yolov2(6)))


def test_suppression_is_cut_off_and_its_limits_are_kept():
    with pytest.raises(kpuc.ModelError, match="--head"):
        in_float(detectors.ssd(suppressed=True))
    model = in_float(detectors.ssd(suppressed=True), head="auto")
    assert [model.to_json()["head"][key] for key in ("threshold", "iou")] == [0.6, 0.35]
    assert_same_boxes(model, own_output(detectors.ssd()))


def test_a_toml_file_describes_another_family():
    net, maps = detectors.backbone()
    objectness, box, classes = (detectors.last_map(net, maps[16], [0] * n, gain=1.5) for n in (1, 4, 3))
    source = net.model(net.Concat(net.Sigmoid(objectness), box, net.Softmax(classes, axis=1), axis=1))
    values = own_output(source)
    cells = np.stack(np.meshgrid(np.arange(6), np.arange(4)))
    sizes = np.reshape((WIDTH, HEIGHT), (2, 1, 1)) / (1 + np.exp(-values[3:5]))
    rows = np.concatenate([16 * (cells + np.tanh(values[1:3])), sizes, values[0] ** 0.6 * values[5:] ** 0.4])
    assert_same_boxes(in_float(source, head=ROOT / "docs/heads/fastestdet.toml"), rows.reshape(7, -1).T)


def test_fomo_joins_cells_that_touch():
    scores = own_output(detectors.fomo())
    (result,) = in_float(detectors.fomo(), head="auto").predict(PICTURE)
    assert result.boxes
    for index in range(2):
        covered = np.zeros((8, 12), bool)
        for left, top, right, bottom in (
            np.rint(np.divide(x.corners, 8)).astype(int) for x in result.boxes if x.index == index
        ):
            assert (scores[top:bottom, left:right, index + 1] > 0.5).any()
            covered[top:bottom, left:right] = True
        high = scores[..., index + 1] > 0.5
        assert covered[high].all()
    assert len(result.boxes) < (scores[..., 1:] > 0.5).sum()


@pytest.mark.parametrize("classes", [1, 3])
def test_a_mask_is_the_models_own(classes):
    source = detectors.segmenter(classes)
    (result,) = in_float(source, head="auto").predict(PICTURE)
    expected = own_output(source)[0]
    assert len(np.unique(result.mask.cells)) > 1
    np.testing.assert_array_equal(result.mask.cells, expected > 0.5 if classes == 1 else expected)
    assert result.mask.pixels.shape == (HEIGHT, WIDTH)


def test_a_classifiers_softmax_runs_in_the_decoder():
    (result,) = in_float(detectors.classifier(), head="auto").predict(PICTURE)
    expected = own_output(detectors.classifier())
    assert [each.index for each in result.classes] == list(np.argsort(-expected))
    np.testing.assert_allclose([each.score for each in result.classes], np.sort(expected)[::-1], atol=1e-4)


@pytest.mark.parametrize("resize", ["stretch", "crop", "letterbox"])
def test_corners_are_in_the_picture_as_it_was_given(resize):
    model = in_float(detectors.yolox(), head="yolox", resize=resize)
    if resize == "stretch":
        given, scale, shift = PICTURE.resize((4 * WIDTH, 2 * HEIGHT), 0), (4, 2), (0, 0)
    elif resize == "crop":
        given, scale, shift = PICTURE.crop((-20, 0, WIDTH + 20, HEIGHT)), (1, 1), (20, 0)
    else:
        given, scale, shift = PICTURE.crop((0, 8, WIDTH, HEIGHT - 8)), (1, 1), (0, -8)
    seen = planes_for(given, model.sidecar.inputs[0].spec)
    (plain,), (result,) = model.predict(seen), model.predict(given)
    expected = (np.array(as_rows(plain))[:, :4] * (scale * 2) + shift * 2).clip(0, given.size * 2)
    np.testing.assert_allclose(np.array(as_rows(result))[:, :4], expected, atol=1e-6)


def test_names_come_from_the_metadata_unless_labels_are_given():
    source = detectors.yolox()
    helper.set_model_props(source, {"names": "{0: 'ant', 1: 'bee', 2: 'cat'}"})
    assert in_float(source, head="auto").labels == ("ant", "bee", "cat")
    assert in_float(source, head="auto", labels=["__background__", "a", "b", "c"]).labels == ("a", "b", "c")
    with pytest.raises(kpuc.DataError, match="4 labels for 3 classes"):
        in_float(source, head="auto", labels=list("abcd"))


def test_a_head_that_does_not_fit_is_refused_with_both_shapes():
    with pytest.raises(
        kpuc.ModelError, match=r"4\+1\+CLASSES channels for each of 5 anchors.*24 channels on 4x6"
    ):
        in_float(detectors.yolov2(decoded=False), head="yolov2", anchors=CELL_ANCHORS[:10])


@pytest.mark.parametrize("kind", MODELS)
def test_the_chip_keeps_the_answers(kind):
    accuracy = built(kind).validate(against=MODELS[kind](), dataset=pictures(8, seed=2)).accuracy
    assert accuracy.sqnr_db > 20
    share = {"mask": accuracy.mask_iou, "classes": accuracy.agreement}.get(kind, accuracy.box_agreement)
    assert share > 0.7
    assert all(port.dtype == "uint8" for port in built(kind).outputs) or kind in ("yolov2", "classes")


def test_logits_that_decide_nothing_take_no_codes():
    """Calibrated for the cells that are certain, a code would be over a logit wide."""
    net, maps = detectors.backbone()
    logits = detectors.last_map(net, maps[2], [-150], gain=200)
    model = kpuc.build(net.model(logits), pictures(), head="mask")
    assert own_output(net.model(logits)).min() < -150
    assert model.sidecar.head.decoder.levels[0].planes["classes"].scale[0] < 0.1
