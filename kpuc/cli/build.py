"""`kpuc build`."""

from pathlib import Path
from typing import Any

from click import Choice, argument, command, get_current_context, option
from click.core import ParameterSource

import kpuc
from kpuc.cli import flags
from kpuc.cli.terminal import reporting


@command()
@argument("model", metavar=flags.FLOAT_MODEL, type=flags.PATH)
@option("-o", "--out", metavar="OUT.kmodel", type=flags.PATH, help="By default, beside the model.")
@option("--weights-bits", type=Choice([8, 16]), default=8, help="16 doubles the size and forces v3.")
@option("--float", is_flag=True, help="No quantization: every layer on the CPU.")
@option(
    "--goal",
    type=Choice(["speed", "accuracy"]),
    default="speed",
    help="accuracy: spend up to twice the time.",
)
@option(
    "--format",
    type=Choice(["auto", "v3", "v4"]),
    default="auto",
    help="auto: v3, unless v4 is needed or faster.",
)
@flags.data_and_graph
@flags.head
@flags.anchors
@flags.class_names
@option("--firmware", type=flags.FIRMWARE, help="What runs on the board.  [default: as probed, or sdk]")
@flags.board
@flags.ram
@flags.from_flash
@option("--conservative", is_flag=True, help="Keep to what public kmodels do, where the model allows.")
@option("--config", metavar="FILE.toml", type=flags.PATH, help="Any of these flags. The command line wins.")
@option("--dump-ir", metavar="DIR", type=flags.PATH, help="Write the compiler's IR after each pass.")
@flags.as_json
def build(model: Path, config: Path | None, as_json: bool, **options: Any) -> None:
    """Compile an ONNX or TFLite model to a kmodel."""
    from kpuc.api.config import read_config
    from kpuc.api.locating import external_data_files, refuse_overwriting

    with reporting(as_json=as_json) as terminal:
        stored = read_config(config, terminal.warn) if config else {}
    as_json = stored.pop("json", False) or as_json
    source_of = get_current_context().get_parameter_source
    options |= {key: value for key, value in stored.items() if source_of(key) == ParameterSource.DEFAULT}
    with reporting(as_json=as_json) as terminal:
        out = options.pop("out")
        destination = out or model.parent
        if not out or out.is_dir():
            destination /= f"{model.stem}.kmodel"
        sources = [
            model,
            config,
            options["dataset"],
            options["labels"],
            options["head"],
            options["board"],
            *options["bind"].values(),
        ]
        if destination.exists() and destination.suffix != ".kmodel":
            sources += external_data_files(model)
        refuse_overwriting([destination, Path(f"{destination}.json")], sources)
        built = kpuc.build(model, progress=terminal.progress, **options)
        built.save(destination)
        if as_json:
            terminal.show_json(built.to_json() | {"path": str(destination)})
        else:
            terminal.show(built)
            terminal.say(f"\nWrote {destination} and its sidecar.")
        for warning in built.warnings:
            terminal.warn(warning)
