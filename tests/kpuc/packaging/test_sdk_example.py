import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from kpuc.emitters.kmodel.file import write_kmodel
from kpuc.packaging.package import Model, package_models
from kpuc.toolchain.firmwares import SDK
from tests.support.sound_files import (
    HOSTILE,
    dense_v3,
    sidecar_for_v3,
    sound_v3,
    sound_v4,
    with_changed_weight,
)
from tests.support.stand_in_board import Loaded, flashed

STAND_IN = Path(__file__).parent / "stand_in_sdk"
COMPILER = shutil.which("cc")
pytestmark = pytest.mark.skipif(
    not COMPILER or sys.platform == "win32", reason="needs a C compiler, and pipes that carry any bytes"
)


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The compiled example for four kinds of model, and the flash that goes with it."""
    folder = tmp_path_factory.mktemp("sdk")
    picture = write_kmodel(sound_v3())
    models = [
        Model(HOSTILE, picture, sidecar_for_v3(picture, HOSTILE)),
        Model("int", write_kmodel(sound_v3(channels=2, width=31))),
        Model("kpu", write_kmodel(dense_v3(inputs=300))),
        Model("4", write_kmodel(sound_v4(channels=1))),
    ]
    flash = flashed(package_models(models, SDK), folder)
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    for arguments in ([*strict, "-c", "main.c"], ["main.o", STAND_IN / "board.c", "-lm", "-o", "example"]):
        subprocess.run([COMPILER, "-I", STAND_IN, *arguments], cwd=folder, check=True)
    return folder / "example", flash


def run_on_board(program, flash):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([program], **pipes) as board:

        def send(*parts):
            board.stdin.write(b"".join(struct.pack("=I", p) if isinstance(p, int) else p for p in parts))
            board.stdin.flush()

        while request := board.stderr.read(8):
            address, size = struct.unpack("=2I", request)
            send(flash[address][:size] if address in flash else b"\xff" * size)
            if address in flash:
                model = Loaded(flash[address][:size])
                send(model.input_bytes)
                outputs = model.run(board.stderr.read(model.input_bytes))
                send(len(outputs), *(part for out in outputs for part in (out.nbytes, out.tobytes())))
        printed = board.stdout.read()
    return board.returncode, printed.decode()


def test_the_known_answer_test_passes(example):
    status, printed = run_on_board(*example)
    assert (status, printed.count("PASS")) == (0, 4)


def test_it_fails_for_a_changed_weight_and_prints_the_name_as_text(example):
    program, flash = example
    status, printed = run_on_board(program, {at: with_changed_weight(data) for at, data in flash.items()})
    assert (status, printed.count("FAIL")) == (4, 4)
    assert printed.startswith(HOSTILE.replace("\ud800", "?") + " differs")


def test_it_says_so_when_a_model_is_not_flashed(example):
    program, flash = example
    status, printed = run_on_board(program, dict(list(flash.items())[:3]))
    assert status == 1
    assert "FAIL model_4: it does not load" in printed
