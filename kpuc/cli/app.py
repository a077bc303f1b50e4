"""The `kpuc` command. Each subcommand imports what it needs when it runs, so that it starts quickly."""

import gc
import sys

import click

from kpuc.cli.build import build
from kpuc.cli.inspect import inspect
from kpuc.cli.package import package
from kpuc.cli.probe import probe
from kpuc.cli.run import run
from kpuc.cli.validate import validate

# Importing makes many objects and no garbage. Collecting at the usual rate takes a fifth of `inspect`.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000


@click.group(
    commands=[build, inspect, run, validate, package, probe],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110, "show_default": True},
)
@click.version_option(package_name="kpuc", message="kpuc %(version)s")
def app() -> None:
    """Compile ONNX models for the Kendryte K210's KPU, and check them before flashing."""


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    if sys.argv[1:2] == ["inspect"]:
        gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    try:
        app(prog_name="kpuc")
    finally:
        gc.freeze()  # Spares the interpreter a last collection.
