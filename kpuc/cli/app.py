"""The `kpuc` command. Each subcommand imports what it needs when it runs, so that --help is quick."""

import sys
from typing import Annotated

import typer

from kpuc.cli.build import build
from kpuc.cli.inspect import inspect
from kpuc.cli.package import package
from kpuc.cli.run import run
from kpuc.cli.validate import validate

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (build, inspect, run, validate, package):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"kpuc {version('kpuc')}")
        raise typer.Exit


@app.callback()
def kpuc(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Compile ONNX models for the Kendryte K210's KPU, and check them before flashing."""


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    app(prog_name="kpuc")
