"""The decoders in C and MicroPython, and the firmwares' own, give numpy's answers."""

import numpy as np
import pytest

import kpuc
from kpuc.toolchain.firmwares import CANMV, MAIXPY, SDK
from tests.support import detectors
from tests.support.board_checks import run_as_told
from tests.support.cli import ROOT
from tests.support.detectors import CELL_ANCHORS, MODELS, built, pictures
from tests.support.head_checks import assert_same_boxes, camera_loop
from tests.support.stand_in_board import Board, Crash, flash_of
from tests.support.stand_ins.interpreter import run_script

each_api = pytest.mark.parametrize("firmware", [MAIXPY, CANMV, SDK], ids=lambda firmware: firmware.name)
SCENE = pictures(seed=1)[0]
FIRMWARES_OWN = "USE_RUN_YOLO2 = False", "USE_RUN_YOLO2 = True"


def check_boxes(model, firmware, folder, **options):
    printed, board, result = camera_loop(model, firmware, folder, SCENE, **options)
    assert len(result.boxes) >= 2
    assert_same_boxes(printed, result)
    assert len(board.rectangles) == len(result.boxes)
    return board, result


@each_api
@pytest.mark.parametrize("kind", [kind for kind in MODELS if kind not in ("mask", "classes")])
def test_boxes(kind, firmware, tmp_path):
    board, result = check_boxes(built(kind, firmware.name), firmware, tmp_path)
    # A 96×64 input sees 320×216 pixels, which for C lie in the middle of the frame.
    expected = [
        np.multiply(box.corners, 10 / 3) + (0, 1, 0, 1) * np.array(15 if firmware is SDK else 3)
        for box in result.boxes
    ]
    assert (
        np.abs(np.subtract(board.rectangles, np.array(expected)[:, None])).max(axis=2).min(axis=1).max() < 6
    )


@each_api
def test_a_toml_head(firmware, tmp_path):
    net, maps = detectors.backbone()
    source = net.model(detectors.last_map(net, maps[16], [0] * 8, gain=1.5))
    model = kpuc.build(source, pictures(), head=ROOT / "docs/heads/fastestdet.toml", firmware=firmware.name)
    check_boxes(model, firmware, tmp_path)


@each_api
def test_a_mask(firmware, tmp_path):
    printed, board, result = camera_loop(built("mask", firmware.name), firmware, tmp_path, SCENE)
    counts = np.bincount(result.mask.cells.ravel())
    best, share = counts[1:].argmax() + 1, counts[1:].max() / counts.sum()
    assert printed.startswith(
        f"class {best} " + (f"{share:.2f}" if firmware is SDK else f"{int(100 * share)}%")
    )
    rows = ((np.arange(32) + 0.5) * 20 / 3 + 3.3 + 12 * (firmware is SDK)).astype(int)[12:, None]
    columns, cells = ((np.arange(48) + 0.5) * 20 / 3).astype(int), result.mask.cells[12:]
    is_red = (
        board.screen == 0x78E3 if firmware is SDK else (board.screen == [[[255]], [[57]], [[58]]]).all(axis=0)
    )
    assert (cells == 1).any() and np.mean(is_red[rows, columns] == (cells == 1)) > 0.97


@each_api
def test_a_class(firmware, tmp_path):
    printed, _, result = camera_loop(built("classes", firmware.name), firmware, tmp_path, SCENE)
    assert printed.startswith(f"class {result.classes[0].index} {result.classes[0].score:.2f}")


@pytest.mark.parametrize("firmware", [MAIXPY, SDK], ids=lambda firmware: firmware.name)
def test_floats_of_v4(firmware, tmp_path):
    check_boxes(built("yolov8", "maixpy", format="v4"), firmware, tmp_path)


def test_canmv_gets_only_the_best_class_where_its_list_is_too_short(tmp_path):
    source = detectors.yolov8(classes=40, size=(224, 160), bias=-3.5)
    model = kpuc.build(source, pictures(), head="yolov8", firmware="canmv")
    assert 700 * 44 > 3 * 8192 > 3 * model.outputs[0].elements
    check_boxes(model, CANMV, tmp_path)
    assert model.validate(against=source, dataset=pictures(seed=2)).accuracy.box_agreement > 0.7


def test_maixpy_gets_only_the_best_of_many_classes(tmp_path):
    source = detectors.yolox(classes=40)
    model = kpuc.build(source, pictures(), head="yolox", firmware="maixpy")
    assert sum(port.size_bytes for port in model.outputs) == 120 * 9
    _, result = check_boxes(model, MAIXPY, tmp_path)
    assert len({box.index for box in result.boxes}) > 2
    assert model.validate(against=source, dataset=pictures(seed=2)).accuracy.box_agreement > 0.7


def test_canmv_refuses_what_no_list_holds():
    with pytest.raises(kpuc.FitError, match=r"at most 8,192 values, and this head needs \d"):
        kpuc.build(detectors.yolox(size=(512, 480)), head="yolox", firmware="canmv")


@pytest.mark.parametrize(("anchors", "format"), [(3, "v3"), (5, "v3"), (7, "v3"), (2, "v4")])
def test_maixpys_own_decoder_reads_the_file(anchors, format, tmp_path):
    source = detectors.yolov2(anchors, decoded=False, bias=0.5 if anchors < 5 else 0)
    model = kpuc.build(
        source,
        pictures(),
        head="yolov2",
        anchors=CELL_ANCHORS[: 2 * anchors],
        firmware="maixpy",
        format=format,
    )
    check_boxes(model, MAIXPY, tmp_path, edit=FIRMWARES_OWN)


def test_an_eleventh_box_does_no_harm(tmp_path):
    model = kpuc.build(detectors.yolov2(bias=4), pictures(), head="yolov2", firmware="maixpy")
    assert len(check_boxes(model, MAIXPY, tmp_path)[1].boxes) > 10
    with pytest.raises(Crash, match="eleventh"):
        check_boxes(model, MAIXPY, tmp_path, edit=FIRMWARES_OWN)


@pytest.mark.parametrize("firmware", [MAIXPY, CANMV], ids=lambda firmware: firmware.name)
def test_seven_anchors(firmware, tmp_path):
    check_boxes(
        kpuc.build(detectors.yolov2(7), pictures(), head="yolov2", firmware=firmware.name), firmware, tmp_path
    )


def test_canmvs_known_answer_needs_no_list(tmp_path):
    class Faulty(Board):
        def compute(self, loaded, raw):
            return [loaded.run(raw)[0] + np.float32(1 / 16)]

    model = kpuc.build(detectors.yolov2(5, 80), pictures(), head="yolov2", firmware="canmv")
    assert model.outputs[0].elements > 8192
    kpuc.package(model, tmp_path, firmware="canmv")
    script, flash = (tmp_path / "test_model.py").read_bytes(), flash_of(tmp_path / "model.kfpkg")
    assert run_as_told(script, flash, CANMV)[0].startswith("PASS")
    assert run_script(script, Faulty(flash), CANMV) == "FAIL\n"


@pytest.mark.parametrize("firmware", [MAIXPY, CANMV], ids=lambda firmware: firmware.name)
def test_the_known_answer_passes_on_codes(firmware, tmp_path):
    kpuc.package(built("yolox", firmware.name), tmp_path, firmware=firmware.name)
    script, flash = (tmp_path / "test_model.py").read_bytes(), flash_of(tmp_path / "model.kfpkg")
    assert run_as_told(script, flash, firmware)[0].startswith("PASS")


def test_another_firmwares_layout_gets_no_script(tmp_path):
    package = kpuc.package(built("yolox"), tmp_path, firmware="canmv")
    assert "run_model.py" not in package.files and "Build it with --firmware canmv" in package.warnings[-1]
