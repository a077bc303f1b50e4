"""What the example programs feed to the model, and what they show."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import kpuc
from kpuc.data.pictures import planes_for
from kpuc.packaging.known_answer import KnownAnswer
from kpuc.toolchain.camera import framing
from kpuc.toolchain.firmwares import CANMV, MAIXPY, SDK
from tests.support.board_checks import run_as_told
from tests.support.onnx_nets import Net
from tests.support.sound_files import HOSTILE
from tests.support.stand_in_board import Board, Crash, colour_card, flash_of
from tests.support.stand_ins.c_programs import compiled, run_program
from tests.support.stand_ins.interpreter import ScriptFailed, run_script

each_api = pytest.mark.parametrize("firmware", [MAIXPY, CANMV, SDK], ids=lambda firmware: firmware.name)


@cache
def classifier(height, width, channels=3, resize="stretch", classes=4):
    net = Net()
    x = net.Relu(net.conv(net.input(1, channels, height, width), 4, stride=2))
    scores = net.dense(net.Flatten(net.GlobalAveragePool(net.conv(x, 4, stride=2))), classes)
    pictures = np.random.default_rng(0).integers(256, size=(2, channels, height, width), dtype=np.uint8)
    return kpuc.build(net.model(scores), pictures, resize=resize, firmware="maixpy")


def packaged(model, firmware, folder, **options):
    kpuc.package(model, folder, firmware=firmware.name, **options)
    return flash_of(folder / "model.kfpkg")


def run_example(model, firmware, folder, *, edit=None, **options):
    flash = packaged(model, firmware, folder, **options)
    path = folder / ("run_model.c" if firmware.api == "c" else "run_model.py")
    if edit:
        assert edit[0] in path.read_text()
        path.write_text(path.read_text().replace(*edit))
    if firmware.api != "c":
        return run_as_told(path.read_bytes(), flash, firmware)[:2]
    board = Board(flash)
    return run_program(compiled(folder, path.name), board)[1], board


@each_api
@pytest.mark.parametrize(
    ("height", "width", "channels", "resize"),
    [(96, 96, 3, "letterbox"), (180, 320, 3, "crop"), (48, 36, 1, "crop"), (32, 32, 3, "crop")],
    ids=["letterbox", "320x180", "grey", "inexact scale"],
)
def test_the_model_sees_the_frame_as_kpuc_run_would(height, width, channels, resize, firmware, tmp_path):
    model = classifier(height, width, channels, resize)
    _, board = run_example(model, firmware, tmp_path)
    seen = np.frombuffer(board.inputs[-1], np.uint8).reshape(channels, height, width)
    scene = Image.fromarray(np.moveaxis(colour_card(), 0, -1))
    if channels == 1 and firmware.api != "c":
        scene = Image.fromarray(colour_card().mean(axis=0).astype(np.uint8))
    assert np.abs(seen - planes_for(scene, model.sidecar.inputs[0].spec)[0].astype(int)).max() <= 9


@given(st.integers(4, 512), st.integers(4, 512), st.sampled_from(["stretch", "crop", "letterbox"]))
def test_a_window_is_one_that_the_camera_takes(width, height, resize):
    found = framing((1, 3, height, width), resize)
    assert all(
        side % 8 == 0 and 8 <= side <= most for side, most in zip(found.window, (320, 240), strict=True)
    )
    spare = np.subtract(found.drawn, (width, height))
    assert spare.max() == 0 if resize == "letterbox" else spare.min() >= 0


@each_api
def test_it_shows_the_best_label_and_the_frames_per_second(firmware, tmp_path):
    model, labels = classifier(96, 96, 3, "letterbox"), [f"{n} {HOSTILE[:-1]} %s" for n in range(4)]
    printed, board = run_example(model, firmware, tmp_path, labels=labels)
    (scores,) = model.run(board.inputs[-1])
    label = " ".join(labels[scores.argmax()].split())
    assert printed.splitlines()[1] == f"{label} {scores.max():.2f}  20.0 fps"
    assert "20.0 fps" in "\n".join(board.shown[-2:]) and label[:30] in board.shown[-1]


def test_a_thousand_labels_fit_beside_a_large_picture(tmp_path):
    labels = [f"n{n:08} a rather long name of a class, in Latin too" for n in range(1000)]
    model = classifier(240, 240, 3, "letterbox", 1000)
    printed, board = run_example(model, MAIXPY, tmp_path, labels=labels)
    assert printed.startswith(labels[model.run(board.inputs[0])[0].argmax()])


@pytest.mark.parametrize(
    ("side", "firmware", "loop_needs_more"), [(320, MAIXPY, True), (352, MAIXPY, True), (352, CANMV, False)]
)
def test_large_pictures_pass_on_the_stock_python_heap(side, firmware, loop_needs_more, tmp_path):
    model = classifier(side, side)
    flash = packaged(model, firmware, tmp_path)
    test, example = ((tmp_path / f"{kind}_model.py").read_bytes() for kind in ("test", "run"))
    assert run_script(test, Board(flash, frames=0), firmware).startswith("PASS")
    _, board, larger_heap = run_as_told(example, flash, firmware)
    assert (len(board.shown), bool(larger_heap)) == (2, loop_needs_more)
    remedies = [problem.remedy for problem in model.validate(firmware=firmware.name).problems]
    assert [f"gc_heap_size({larger_heap})" in remedy for remedy in remedies] == [True] * loop_needs_more


@pytest.mark.parametrize(
    ("spare_bytes", "frames", "shown"), [(537_600, 2, 2), (537_599, 2, 0), (383_999, 1, 0), (0, 1, 0)]
)
def test_the_example_does_without_what_has_no_room(spare_bytes, frames, shown, tmp_path):
    model = classifier(96, 96, 3, "letterbox")
    heap_bytes = model.validate().verdict.heap_bytes + spare_bytes
    board = Board(packaged(model, MAIXPY, tmp_path, ram=heap_bytes), heap_bytes=heap_bytes)
    run_script((tmp_path / "run_model.py").read_bytes(), board, MAIXPY)
    assert (len(board.inputs), len(board.shown)) == (frames, shown)


@cache
def audio_model():
    net = Net()
    x = net.Flatten(net.GlobalAveragePool(net.conv(net.input(1, 2, 49, 10), 4)))
    features = np.random.default_rng(0).normal([[[-3]], [[40]]], [[[1]], [[9]]], (4, 2, 49, 10))
    return kpuc.build(net.model(net.dense(x, 3)), features.astype(np.float32))


@pytest.mark.parametrize("firmware", [CANMV, SDK], ids=lambda firmware: firmware.name)
def test_floats_are_coded_by_the_inputs_scale_and_zero_point(firmware, tmp_path):
    edit = (
        ("values[i] = 0", "values[i] = i / 9.f - 20")
        if firmware is SDK
        else ("(0 for _", "(i / 9 - 20 for i")
    )
    printed, board = run_example(audio_model(), firmware, tmp_path, edit=edit)
    grid, values = audio_model().sidecar.inputs[0].grid, np.arange(980).reshape(2, -1) / 9 - 20
    codes = np.rint(values / np.reshape(grid.scale, (-1, 1)) + np.reshape(grid.zero, (-1, 1))).clip(0, 255)
    assert board.inputs == [codes.astype(np.uint8).tobytes()]
    assert printed.startswith("class ") and len(np.unique(codes)) > 100


def test_a_strip_of_features_gets_no_camera_even_if_calibrated_on_bytes(tmp_path):
    files = kpuc.package(classifier(49, 10, 1), tmp_path, firmware="maixpy").files
    assert (
        b"sensor" not in files["run_model.py"] and b"INPUT_SCALE = (0.00392156863,)" in files["run_model.py"]
    )


def test_the_tolerance_covers_a_sum_in_single_precision():
    values = np.full(2_000_000, 0.1, np.float32)
    (answer,) = KnownAnswer(pattern=values[:1], input=values[:1], outputs=(values,)).answers
    total = np.float32(0)
    for value in values[: answer.stretch]:
        total += value
    assert 0 < abs(total - answer.sums[0]) <= answer.tolerance


@pytest.mark.parametrize(
    ("lines", "failure", "words"),
    [
        ("image.Image(size=(8, 8), copy_to_fb=True).set_pixel(0, 0, (1, 2, 3))", Crash, "address 0"),
        ("image.Image(size=(320, 320)).pix_to_ai()", ScriptFailed, "MemoryError"),
        (
            "sensor.reset(); sensor.set_framesize(sensor.QVGA); sensor.set_windowing((320, 180))",
            ScriptFailed,
            "of 8",
        ),
    ],
)
def test_the_stand_in_refuses_what_the_firmware_cannot_do(lines, failure, words):
    with pytest.raises(failure, match=words):
        run_script(f"import image, sensor\n{lines}\n".encode(), Board({}), MAIXPY)
