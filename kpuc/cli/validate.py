"""`kpuc validate`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from kpuc.cli import flags
from kpuc.cli.terminal import reporting


def validate(
    model: flags.Kmodel,
    firmware: flags.Firmware = None,
    ram: flags.Ram = None,
    against: Annotated[
        Path | None, Option(metavar="MODEL.onnx", help="Compare with this model, by output and by layer.")
    ] = None,
    dataset: flags.Dataset = None,
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="Each sample's class. Default: from the class folders.")
    ] = None,
    min_sqnr: Annotated[float | None, Option(metavar="DB", help="Fail if any output is below this.")] = None,
    mean: flags.Mean = None,
    std: flags.Std = None,
    bgr: flags.Bgr = False,
    resize: flags.Resize = "stretch",
    input_shapes: flags.InputShapes = None,
    outputs: flags.Outputs = None,
    bindings: flags.Bindings = None,
    backend: flags.Backend = "cpu",
    threads: flags.Threads = None,
    as_json: flags.Json = False,
) -> None:
    """Check any kmodel before flashing, and measure its accuracy.

    Preprocessing, shapes and cuts come from the sidecar. Their flags are for a kmodel without one.
    """
    from kpuc.api.model import read_unchecked

    with reporting(as_json=as_json) as terminal:
        validation = read_unchecked(model).validate(
            firmware=firmware,
            ram=ram,
            against=against,
            dataset=dataset,
            labels=labels,
            min_sqnr=min_sqnr,
            mean=mean,
            std=std,
            bgr=bgr,
            resize=resize,
            input_shape=flags.parse_shapes(input_shapes),
            output=outputs or (),
            bind=flags.parse_bindings(bindings),
            backend=backend,
            threads=threads,
            progress=terminal.progress,
        )
        if as_json:
            terminal.show_json(validation.to_json())
            for problem in validation.problems:
                terminal.tell(f"{problem.severity}: {problem}")
        else:
            terminal.show(validation)
    if not validation.ok:
        raise typer.Exit(1)
