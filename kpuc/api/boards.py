"""`--board`: what a board file changes in a build, in the simulator and in a validation."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from kpuc.api.options import PathLike, Size, Warn, read_ram
from kpuc.emitters.kmodel.file import read_kmodel
from kpuc.emitters.sidecar import Sidecar
from kpuc.probing.board import QUESTIONS, Board, load_board
from kpuc.toolchain.firmwares import FIRMWARES, Firmware
from kpuc.validation.precedent import find_patterns
from kpuc.validation.problems import Problem
from kpuc.validation.validate import Validation

BoardSource = Board | PathLike


def read_board(source: BoardSource | None, warn: Warn) -> Board | None:
    return source if source is None or isinstance(source, Board) else load_board(Path(source), warn)


def measured_budget(board: Board | None, firmware: Firmware) -> int | None:
    """Another firmware leaves another heap."""
    return board.budget_bytes if board and board.firmware == firmware.name else None


def budget(ram: Size | None, board: Board | None, firmware: Firmware) -> int | None:
    return read_ram(measured_budget(board, firmware) if ram is None else ram, firmware)


def build_warnings(board: Board, firmware: Firmware, data: bytes) -> Iterator[str]:
    if board.firmware != firmware.name:
        yield (
            f"The board was probed under {FIRMWARES[board.firmware].title}, so its heap does not count for "
            f"{firmware.title}, and its rates may differ. Probe it with `kpuc probe --for {firmware.name}`."
        )
    elif not board.runs_v4 and read_kmodel(data).version == 4:
        yield "This is a v4 file, and the board did not run the probe's plain one. Try --format v3."


def on_board(result: Validation, board: Board, data: bytes, sidecar: Sidecar | None) -> Validation:
    """Of a sound file. What failed on the board is an error, and its mean pool may be in doubt no more."""
    settled = ("mean-pool",) * (board.behaviour.get("mean") in QUESTIONS["mean"])
    problems = [problem for problem in result.file_problems if problem.check not in settled]
    for pattern, layers in find_patterns(read_kmodel(data), result.firmware, sidecar).items():
        if pattern in board.failed:
            message = f"The file {pattern.value}, which failed on the board."
            problems.append(Problem("error", "board", message, "Build it with --board.", layers[0]))
    return replace(result, file_problems=tuple(problems))
