"""Finds the probe's lines in a serial log, and puts the runs in it together."""

import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from kpuc.probing.programs import program_name
from kpuc.probing.trials import fingerprint, trials
from kpuc.toolchain.errors import DataError
from kpuc.toolchain.firmwares import FIRMWARES, Firmware

HANGS = "hangs"
# The lines are printable ASCII, so all else can go: line ends, bytes from a reset, and UTF-16's zeros.
_UNPRINTABLE = re.compile(rb"[^\x1b -~]")
_ESCAPE = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]|\x1b")
_LINE = re.compile(rb"\[kpuc ([\w =-]{1,80}) ([0-9a-f]{8})\]")
_START = re.compile(r"start (\S+) (\S+) (\d+) (\d+) (\d+)")
_RUN_AGAIN = "Run the probe again, and save all that it prints."


@dataclass
class Log:
    firmware: Firmware
    heap_bytes: int = 0
    """With the firmware's usual Python heap."""
    words: dict[str, str] = field(default_factory=dict)
    """The last result of each test."""


def read_log(content: bytes, name: str) -> Log:
    """A test has hung if its run ends there, and the next run starts just after it."""
    log: Log | None = None
    running: tuple[int, str] | None = None
    is_done, lines = False, list(_whole_lines(content))
    for line in lines:
        if start := _START.fullmatch(line):
            firmware = _firmware(start[1], start[2], name)
            if log is None or log.firmware != firmware:
                log, running = Log(firmware), None
            first, free_bytes, python_heap_bytes = map(int, start.groups()[2:])
            if running and first == running[0] + 1:
                log.words[running[1]] = HANGS
            if free_bytes:
                moved_bytes = python_heap_bytes - (firmware.python_heap_bytes or 0)
                log.heap_bytes = max(log.heap_bytes, free_bytes + moved_bytes)
            running, is_done = None, False
        elif log:
            match line.split():
                case ["begin", number, test] if number.isdecimal():
                    running = int(number), test
                case ["end", _, test, word]:
                    log.words[test], running = word, None
                case ["done"]:
                    running, is_done = None, True
    if log is None:
        raise _no_start(content, name, has_lines=bool(lines))
    if not is_done and (running or any(trial.name not in log.words for trial in trials(log.firmware))):
        raise _cut_short(log, running, name)
    return log


def _whole_lines(content: bytes) -> Iterator[str]:
    for text, checksum in _LINE.findall(_ESCAPE.sub(b"", _UNPRINTABLE.sub(b"", content))):
        if zlib.crc32(text) == int(checksum, 16):
            yield text.decode("ascii")


def _firmware(firmware: str, probe: str, name: str) -> Firmware:
    if firmware not in FIRMWARES or probe != fingerprint(FIRMWARES[firmware]):
        raise DataError(
            f"{name} comes from the probe of another version of kpuc",
            "Read it with that version, or write a new probe with `kpuc probe --for` and run that.",
        )
    return FIRMWARES[firmware]


def _no_start(content: bytes, name: str, *, has_lines: bool) -> DataError:
    if has_lines:
        return DataError(f"{name} lacks the probe's first line, which begins with '[kpuc start'", _RUN_AGAIN)
    if b"FIRST_TEST = " in content or b"#define FIRST_TEST" in content:
        return DataError(f"{name} is the probe's program", "Run it on the board, and give what it prints.")
    return DataError(
        f"{name} is no log of the probe: it has no line like '[kpuc begin 0 plain ...]'",
        "Give what the program from `kpuc probe --for` printed. If that is garbled, set the terminal to "
        "115200 baud.",
    )


def _cut_short(log: Log, running: tuple[int, str] | None, name: str) -> DataError:
    tests = trials(log.firmware)
    program = program_name(log.firmware)
    if running is None:
        missing = [number for number, trial in enumerate(tests) if trial.name not in log.words]
        return DataError(
            f"{name} is cut short: it has results for {len(tests) - len(missing)} of {len(tests)} tests",
            f"Save the whole log. Or set FIRST_TEST in {program} to {missing[0]}, run it again, and add what "
            "it prints to this log.",
        )
    number, test = running
    pattern = next((trial.pattern for trial in tests if trial.name == test), None)
    about = f", a file that {pattern.value}" if pattern else ""
    return DataError(
        f"{name} ends during test {number} ({test}{about}): the board has hung, or the log is cut short",
        f"If the board hung, set FIRST_TEST in {program} to {number + 1}, reset the board, run it again, and "
        "add what it prints to this log. Otherwise save the whole log.",
    )
