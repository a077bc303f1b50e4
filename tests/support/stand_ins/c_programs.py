"""Compiles generated C with the SDK's flags against `sdk/`, and runs it on a stand-in board."""

import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.stand_in_board import Loaded

_SDK = Path(__file__).with_name("sdk")
# Those of the SDK's compile-flags.cmake that are not for RISC-V alone.
_FLAGS = """-Os -std=gnu11 -ffast-math -fno-math-errno -fsingle-precision-constant -fno-common
    -Wall -Wextra -Werror -Wframe-larger-than=32768""".split()  # noqa: SIM905


def compiled(folder, source, *more):
    """`more` are further sources, such as stand-ins for other calls."""
    compiler = shutil.which("gcc") or shutil.which("cc")
    if not compiler or sys.platform == "win32":
        pytest.skip("needs a C compiler, and pipes that carry any bytes")
    # Clang ignores -fsingle-precision-constant, with a warning.
    flags = [*_FLAGS, *["-Wno-ignored-optimization-argument"] * (sys.platform == "darwin")]
    program = folder / Path(source).stem
    sources = [source, *sorted(_SDK.glob("*.c")), *more]
    subprocess.run([compiler, "-I", _SDK, *flags, *sources, "-lm", "-o", program], cwd=folder, check=True)
    return program


def run_program(program, board):
    """Its exit status, and what it prints."""
    with (
        program.with_suffix(".log").open("w+b") as printed,
        subprocess.Popen([program], stdin=subprocess.PIPE, stderr=subprocess.PIPE, stdout=printed) as device,
    ):
        host = _Host(board, device)
        while request := device.stderr.readline():
            getattr(host, request.decode().strip())()  # A failed assertion in C shows as an unknown request.
        status = device.wait()
        printed.seek(0)
        return status, printed.read().decode()


class _Host:
    """Each public method answers the request of its name in sdk/board.c."""

    def __init__(self, board, device):
        self._board, self._device, self._loaded = board, device, []

    def flash(self):
        self._last_read = self._board.read_flash(self._word(), self._word())
        self._send(self._last_read)

    def load(self):
        self._loaded.append(Loaded(self._last_read))
        self._send(len(self._loaded) - 1, self._loaded[-1].input_bytes)

    def run(self):
        loaded = self._loaded[self._word()]
        outputs = self._board.run(loaded, self._device.stderr.read(loaded.input_bytes))
        self._send(len(outputs), *(part for out in outputs for part in (out.nbytes, out.tobytes())))

    def clock(self):
        self._send(self._board.clock_us)

    def frame(self):
        scene = self._board.next_frame()
        self._send(0) if scene is None else self._send(1, scene.tobytes())

    def text(self):
        self._board.shown.append(self._device.stderr.read(self._word()).decode(errors="replace"))

    def rectangle(self):
        self._board.rectangles.append(tuple(self._word() for _ in range(4)))

    def picture(self):
        self._board.screen = np.frombuffer(self._device.stderr.read(2 * 320 * 240), np.uint16).reshape(
            240, 320
        )

    def _word(self):
        return struct.unpack("=I", self._device.stderr.read(4))[0]

    def _send(self, *parts):
        self._device.stdin.write(b"".join(struct.pack("=I", p) if isinstance(p, int) else p for p in parts))
        self._device.stdin.flush()
