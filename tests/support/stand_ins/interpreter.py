"""Runs a script on real MicroPython, with the firmware's Python heap and stand-ins for its modules.

A module is any object. Its methods are the firmware's calls, `constants` its other members, and `blocks`
what it holds on the Python heap. To add calls, subclass one and pass it in `modules`.
"""

import ast
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

from tests.support.stand_in_board import Crash
from tests.support.stand_ins.firmware_modules import PYTHON_HEAP_BYTES, Several, Values, stock_modules

_DEVICE = Path(__file__).with_name("device.py")
_BUILT_IN = {"gc", "math", "struct", "ubinascii"}
_RAISED = (AttributeError, KeyboardInterrupt, MemoryError, OSError, RuntimeError, TypeError, ValueError)


class ScriptFailed(AssertionError):
    """With all that it printed, which ends in a traceback."""


def micropython():
    program = os.environ.get("KPUC_MICROPYTHON") or shutil.which("micropython")
    if not program:
        required = os.environ.get("KPUC_REQUIRE_MICROPYTHON") == "1"
        (pytest.fail if required else pytest.skip)("MicroPython is not on the PATH, nor in KPUC_MICROPYTHON")
    return program


def run_script(source, board, firmware, *, python_heap_bytes=None, modules=None):
    """What the script prints. A larger Python heap is taken from the firmware's, as on a board."""
    stock_bytes = PYTHON_HEAP_BYTES[firmware.api]
    heap_bytes = python_heap_bytes or stock_bytes
    if board.free_bytes is None:
        board.free_bytes = firmware.budget_bytes - (heap_bytes - stock_bytes)
    modules = stock_modules(board, firmware, heap_bytes) | (modules or {})
    command = [micropython(), "-X", f"heapsize={heap_bytes}", _DEVICE]
    assert _imported(source) <= _BUILT_IN | set(modules)
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "script.py").write_bytes(source)
        _require_1_11_syntax(folder)
        pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
        with (
            (folder / "printed").open("wb") as printed,
            subprocess.Popen(command, cwd=folder, stdout=printed, **pipes) as device,
        ):
            try:
                _Host(folder, device).serve(modules)
            except BaseException:
                device.kill()
                raise
        text = (folder / "printed").read_bytes().decode(errors="replace")
    if device.returncode:
        raise ScriptFailed(text)
    if (sensor := modules.get("sensor")) and sensor.is_sized and not sensor.is_reset:
        raise Crash("the next script's sensor.reset() will start the camera with no frame buffer")
    return text


def _imported(source):
    nodes = list(ast.walk(ast.parse(source)))
    whole = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    return whole | {node.module for node in nodes if isinstance(node, ast.ImportFrom)}


def _require_1_11_syntax(folder):
    """The firmwares' own version, of which only the compiler is packaged."""
    import mpy_cross

    if sys.platform != "win32":
        subprocess.run([mpy_cross.mpy_cross, "script.py"], cwd=folder, check=True)


@dataclass
class _Host:
    folder: Path
    device: subprocess.Popen

    def __post_init__(self):
        self.objects, self.files = {}, 0

    def serve(self, modules):
        self._send({name: self._described(module) for name, module in modules.items()})
        for line in self.device.stderr:
            if not line.startswith(b"["):
                raise ScriptFailed((line + self.device.stderr.read()).decode())
            handle, name, values, keywords = json.loads(line)
            receiver = self.objects[handle]
            try:
                arguments = {key: self._argument(value) for key, value in keywords.items()}
                result = getattr(receiver, name)(*map(self._argument, values), **arguments)
            except _RAISED as error:
                kind = next(kind for kind in _RAISED if isinstance(error, kind))
                self._send({"error": kind.__name__, "message": str(error)})
            else:
                self._send({"receiver": self._described(receiver), "result": self._described(result)})

    def _send(self, message):
        self.device.stdin.write(json.dumps(message).encode() + b"\n")
        self.device.stdin.flush()

    def _argument(self, value):
        """A list arrives as an array of floats, and a tuple as a tuple."""
        if isinstance(value, dict) and "list" in value:
            return np.fromfile(self.folder / value["list"], np.float32)
        if isinstance(value, dict):
            return self.objects[value["handle"]]
        return tuple(value) if isinstance(value, list) else value

    def _described(self, value):
        if isinstance(value, Several):
            return {"several": [self._described(each) for each in value]}
        if value is None or isinstance(value, int | float | str | tuple | list):
            return value
        if isinstance(value, Values):
            self.files += 1
            value.array.tofile(self.folder / f"{self.files}.bin")
            code = "B" if value.array.dtype == np.uint8 else "f"
            return {
                "path": f"{self.files}.bin",
                "code": code,
                "count": len(value.array),
                "listed": value.listed,
            }
        self.objects[id(value)] = value
        return {
            "handle": id(value),
            "constants": {
                key: self._described(each) for key, each in getattr(value, "constants", {}).items()
            },
            "blocks": [(id(block), block.size_bytes) for block in getattr(value, "blocks", ())],
        }
