"""Results go to stdout; progress, warnings and errors to stderr."""

import json
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from kpuc.files import explaining_os_errors
from kpuc.toolchain.errors import HostError, OptionError, UserError

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.progress import Progress

FAILED, _WRONG_USAGE = 1, 2
# Tables are cut to the width, and a pipe has none of its own.
_PIPE_COLUMNS = 120


class Terminal:
    def __init__(self) -> None:
        self._bar: Progress | None = None
        self._stage = ""
        self._warned: set[str] = set()

    def progress(self, stage: str, done: int, total: int) -> None:
        if not sys.stderr.isatty():
            return
        if self._bar is None or stage != self._stage:
            self.end_progress()
            self._bar, self._stage = _start_bar(stage), stage
        self._bar.update(self._bar.task_ids[0], completed=done, total=total if total > 1 else None)

    def end_progress(self) -> None:
        if self._bar:
            self._bar.stop()
        self._bar = None

    def warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self.tell(f"warning: {message}", "yellow")

    def tell(self, message: str, colour: str | None = None) -> None:
        self.end_progress()
        click.secho(_printable_lines(message), err=True, fg=colour)

    def say(self, message: str) -> None:
        self.end_progress()
        print(_printable_lines(message))

    def show(self, content: "RenderableType") -> None:
        from rich.console import Console

        self.end_progress()
        console = Console(highlight=False, emoji=False, width=None if sys.stdout.isatty() else _PIPE_COLUMNS)
        if sys.stdout.isatty():
            console.print(content)
            return
        with console.capture() as capture:
            console.print(content)
        print("\n".join(line.rstrip() for line in capture.get().splitlines()))

    def show_json(self, document: dict[str, Any]) -> None:
        self.end_progress()
        print(json.dumps(document, indent=2))


@contextmanager
def reporting(*, as_json: bool = False) -> Iterator[Terminal]:
    """Turns a UserError or an OSError into a message and an exit status, and shows the API's warnings."""
    terminal = Terminal()
    try:
        with _showing_warnings(terminal), explaining_os_errors(HostError, "use"):
            yield terminal
    except UserError as error:
        terminal.tell(f"error: {error.cause}", "red")
        terminal.tell(error.remedy)
        if as_json:
            problem = {
                "severity": "error",
                "check": "refused",
                "message": error.cause,
                "remedy": error.remedy,
            }
            terminal.show_json({"ok": False, "problems": [problem | {"layer": None}]})
        raise SystemExit(_WRONG_USAGE if isinstance(error, OptionError) else FAILED) from None
    finally:
        terminal.end_progress()


@contextmanager
def _showing_warnings(terminal: Terminal) -> Iterator[None]:
    usual = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if category is UserWarning:
            terminal.warn(str(message))
        else:
            usual(message, category, *place, **more)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", category=UserWarning, module=r"kpuc\.")
        warnings.showwarning = show
        yield


def _printable_lines(message: str) -> str:
    from kpuc.reports.text import printable

    return "\n".join(map(printable, message.split("\n")))


def _start_bar(stage: str) -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = ("{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    bar.add_task(stage, total=None)
    bar.start()
    return bar
