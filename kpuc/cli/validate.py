"""`kpuc validate`."""

from pathlib import Path
from typing import Any

from click import command, option

from kpuc.cli import flags
from kpuc.cli.terminal import FAILED, reporting


@command()
@flags.kmodel
@flags.firmware
@flags.board
@flags.ram
@flags.from_flash
@option(
    "--against",
    metavar=flags.FLOAT_MODEL,
    type=flags.PATH,
    help="Compare with this model, by output and layer.",
)
@option(
    "--labels",
    metavar="FILE|DIR",
    type=flags.PATH,
    help="Each sample's class (by default, its folder), or its boxes: YOLO, COCO or VOC.",
)
@option("--min-sqnr", metavar="DB", type=float, help="Fail if any part of an output is below this.")
@flags.data_and_graph
@flags.backend
@flags.threads
@flags.as_json
def validate(model: Path, as_json: bool, **options: Any) -> None:
    """Check any kmodel before flashing, and measure its accuracy.

    Preprocessing, shapes and cuts come from the sidecar. Their flags are for a kmodel without one.
    """
    from kpuc.api.model import read_unchecked

    with reporting(as_json=as_json) as terminal:
        validation = read_unchecked(model).validate(progress=terminal.progress, **options)
        if as_json:
            terminal.show_json(validation.to_json())
            for problem in validation.errors:
                terminal.tell(f"error: {problem}", "red")
        else:
            terminal.show(validation)
    if not validation.ok:
        raise SystemExit(FAILED)
