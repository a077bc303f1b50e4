"""`kpuc build`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import kpuc
from kpuc.cli import flags
from kpuc.cli.terminal import reporting, require_another_file


def build(
    model: Annotated[Path, Argument(metavar="MODEL.onnx", help="The trained model.", show_default=False)],
    out: Annotated[
        Path | None, Option("-o", "--out", metavar="OUT.kmodel", help="Default: beside the model.")
    ] = None,
    weights_bits: Annotated[Literal["8", "16"], Option(help="16 doubles the size and forces v3.")] = "8",
    as_float: Annotated[bool, Option("--float", help="No quantization: every layer on the CPU.")] = False,
    file_format: Annotated[
        Literal["auto", "v3", "v4"], Option("--format", help="auto takes v3, unless v4 is needed or faster.")
    ] = "auto",
    dataset: flags.Dataset = None,
    mean: flags.Mean = None,
    std: flags.Std = None,
    bgr: flags.Bgr = False,
    resize: flags.Resize = "stretch",
    input_shapes: flags.InputShapes = None,
    outputs: flags.Outputs = None,
    bindings: flags.Bindings = None,
    firmware: Annotated[flags.FirmwareName, Option(help="What runs on the board.")] = "sdk",
    ram: flags.Ram = None,
    conservative: Annotated[
        bool, Option("--conservative", help="Use only patterns that shipped vendor files use.")
    ] = False,
    as_json: flags.Json = False,
) -> None:
    """Compile an ONNX model to a kmodel."""
    with reporting(as_json=as_json) as terminal:
        destination = out or model.parent / f"{model.stem}.kmodel"
        if destination.is_dir():
            destination /= f"{model.stem}.kmodel"
        require_another_file(destination, model)
        built = kpuc.build(
            model,
            dataset,
            weights_bits=16 if weights_bits == "16" else 8,
            float=as_float,
            format=file_format,
            mean=mean,
            std=std,
            bgr=bgr,
            resize=resize,
            input_shape=flags.parse_shapes(input_shapes),
            output=outputs or (),
            bind=flags.parse_bindings(bindings),
            firmware=firmware,
            ram=ram,
            conservative=conservative,
            progress=terminal.progress,
        )
        built.save(destination)
        built.name = str(destination)
        if as_json:
            terminal.show_json(built.to_json() | {"path": str(destination)})
        else:
            terminal.show(built)
        for warning in built.warnings:
            terminal.warn(warning)
