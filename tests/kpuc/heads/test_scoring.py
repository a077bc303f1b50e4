"""mAP against pycocotools, and the three forms of labels."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import kpuc
from kpuc.heads.decoding import Detections
from kpuc.heads.scoring import AveragePrecision, MaskOverlap, Truth, matched_count
from tests.support.detectors import built, pictures, yolox

NAMES = ("zebra", "ant", "bee")
SIZE = np.array([200, 120])


def coco_document(truths, names=NAMES):
    def entry(image, corners, kind, is_crowd):
        size = (corners[2:] - corners[:2]).tolist()
        box = {"bbox": [*corners[:2].tolist(), *size], "area": size[0] * size[1], "iscrowd": int(is_crowd)}
        return {"image_id": image, "category_id": 10 + 3 * int(kind), **box}

    boxes = [entry(image, *box) for image, truth in enumerate(truths) for box in zip(*truth[:3], strict=True)]
    return {
        "info": {},
        "images": [
            {"id": n, "file_name": f"val/{n}.png", "width": 200, "height": 120} for n in range(len(truths))
        ],
        "annotations": [box | {"id": number} for number, box in enumerate(boxes, 1)],
        "categories": [{"id": 10 + 3 * n, "name": name} for n, name in enumerate(names)],
    }


def coco_map50(truths, founds):
    labelled = COCO()
    labelled.dataset = coco_document(truths)
    labelled.createIndex()
    results = [
        {
            "image_id": image,
            "category_id": 10 + 3 * int(kind),
            "score": score,
            "bbox": [*box[:2], *box[2:] - box[:2]],
        }
        for image, found in enumerate(founds)
        for box, score, kind in zip(*found, strict=True)
    ]
    evaluation = COCOeval(labelled, labelled.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[1]


@settings(max_examples=12)
@given(st.integers(0, 1 << 30))
def test_map_is_that_of_pycocotools(seed):
    rng, ours, truths, founds = np.random.default_rng(seed), AveragePrecision(), [], []
    for count in (8, 0, 3, 12, 1):
        low = rng.uniform(0, 60, (count + 2, 2))
        corners, classes = (
            np.hstack([low, low + rng.uniform(10, 50, low.shape)]),
            rng.integers(3, size=count + 2),
        )
        truths.append(Truth(corners[2:], classes[2:], rng.random(count) < 0.2, np.zeros(count, bool)))
        near = rng.integers(count + 2, size=rng.choice([6, 20, 400]))
        scores = np.sort(rng.random(len(near)).round(2))[::-1]
        founds.append(Detections(corners[near] + rng.uniform(-5, 5, (len(near), 4)), scores, classes[near]))
        ours.add(founds[-1], truths[-1])
    assert ours.mean == pytest.approx(coco_map50(truths, founds), abs=1e-9)


def test_a_box_survives_once_and_in_its_own_class():
    box = [[0, 0, 10, 10]]
    expected = Detections(np.array(box * 3, float), np.ones(3), np.array([0, 0, 1]))
    assert matched_count(Detections(np.array(box * 2) + 1.0, np.ones(2), np.array([0, 2])), expected) == 1


def test_the_overlap_of_masks_is_a_mean_over_classes():
    overlap = MaskOverlap(4)
    overlap.add(np.array([0, 0, 1, 1]), np.array([0, 1, 1, 1]))
    assert overlap.mean == pytest.approx((1 / 2 + 2 / 3) / 2)


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """Pictures with some of the model's own boxes as labels, in every form; and pycocotools' figure."""
    folder, model, truths, founds = tmp_path_factory.mktemp("labelled"), built("yolox", labels=NAMES), [], []
    for name in ("pictures", "yolo", "voc"):
        (folder / name).mkdir()
    for number, picture in enumerate(pictures(4, tuple(SIZE), seed=3)):
        picture.save(folder / f"pictures/{number}.png")
        boxes = model.predict(picture, threshold=0.001)[0].boxes
        founds.append(
            Detections(*(np.array([getattr(x, key) for x in boxes]) for key in ("corners", "score", "index")))
        )
        corners, _, classes = founds[-1].taken(slice(0, 30, 2))
        truths.append(Truth(corners, classes, np.zeros(len(classes), bool), None))
        lines, objects = [], []
        for (left, top, right, bottom), kind in zip(corners.tolist(), classes, strict=True):
            shares = np.divide(
                [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top], [*SIZE] * 2
            )
            lines.append(f"{kind} {' '.join(map(str, shares))}\r\n")
            sides = f"<xmin>{left}</xmin><ymin>{top}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax>"
            objects.append(f"<object><name>{NAMES[kind].title()}</name><bndbox>{sides}</bndbox></object>")
        (folder / f"yolo/{number}.txt").write_text("".join(lines), encoding="utf-8-sig")
        header = '<?xml version="1.0" encoding="utf-8"?>'
        (folder / f"voc/{number}.xml").write_text(f"{header}<annotation>{''.join(objects)}</annotation>")
    (folder / "yolo/classes.txt").write_text("\n".join(NAMES))
    (folder / "coco.json").write_text(json.dumps(coco_document(truths)))
    (folder / "renamed.json").write_text(json.dumps(coco_document(truths, "xyz")))
    return folder, model, coco_map50(truths, founds)


@pytest.mark.parametrize("form", ["yolo", "voc", "coco.json", "renamed.json"])
def test_every_form_of_labels_gives_the_same_map(labelled, form):
    folder, model, expected = labelled
    result = model.validate(against=yolox(), dataset=folder / "pictures", labels=folder / form)
    assert 0.1 < expected < 0.9 and not result.problems
    assert result.accuracy.map50 == pytest.approx(expected)
    assert result.accuracy.float_map50 == pytest.approx(expected, abs=0.2)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("0.txt", "0 120 40 30 30", "line 1 of .* is no YOLO box"),
        ("0.txt", "7 0.5 0.5 0.1 0.1", "no box of the model's classes"),
        ("other.txt", "0 0.5 0.5 0.1 0.1", "name none of the pictures"),
        ("0.xml", "<annotation><object><name>ant</name></object></annotation>", "is not VOC XML"),
        ("all.json", '{"images": []}', "is not COCO JSON: it lacks 'categories'"),
        ("0.csv", "", "holds no labels of boxes"),
    ],
)
def test_bad_labels_are_named(labelled, name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(kpuc.DataError, match=message):
        labelled[1].validate(dataset=labelled[0] / "pictures", labels=tmp_path)
