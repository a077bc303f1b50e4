"""`kpuc build`."""

from pathlib import Path
from typing import Any

from click import Choice, argument, command, option

import kpuc
from kpuc.cli import flags
from kpuc.cli.terminal import reporting, require_another_file


@command()
@argument("model", metavar="MODEL.onnx", type=flags.PATH)
@option("-o", "--out", metavar="OUT.kmodel", type=flags.PATH, help="By default, beside the model.")
@option("--weights-bits", type=Choice([8, 16]), default=8, help="16 doubles the size and forces v3.")
@option("--float", is_flag=True, help="No quantization: every layer on the CPU.")
@option(
    "--format",
    type=Choice(["auto", "v3", "v4"]),
    default="auto",
    help="auto: v3, unless v4 is needed or faster.",
)
@flags.data_and_graph
@option("--firmware", type=flags.FIRMWARE, default="sdk", help="What runs on the board.")
@flags.ram
@option("--conservative", is_flag=True, help="Use only patterns that shipped vendor files use.")
@option("--dump-ir", metavar="DIR", type=flags.PATH, help="Write the compiler's IR after each pass.")
@flags.as_json
def build(model: Path, out: Path | None, as_json: bool, **options: Any) -> None:
    """Compile an ONNX model to a kmodel."""
    with reporting(as_json=as_json) as terminal:
        destination = out or model.parent
        if not out or out.is_dir():
            destination /= f"{model.stem}.kmodel"
        require_another_file(destination, model)
        built = kpuc.build(model, progress=terminal.progress, **options)
        built.save(destination)
        if as_json:
            terminal.show_json(built.to_json() | {"path": str(destination)})
        else:
            terminal.show(built)
            terminal.say(f"\nWrote {destination} and its sidecar.")
        for warning in built.warnings:
            terminal.warn(warning)
