"""`kpuc package`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

import kpuc
from kpuc.cli import flags
from kpuc.cli.terminal import reporting


def package(
    models: Annotated[list[Path], Argument(metavar="MODEL.kmodel...", help="One or several.")],
    firmware: Annotated[flags.FirmwareName, Option("--for", help="What runs on the board.")],
    folder: Annotated[Path, Option("-o", "--out", metavar="DIR", help="The folder to write.")],
    address: Annotated[
        str | None, Option(metavar="OFFSET", help="Where the first model goes in flash, such as 0x500000.")
    ] = None,
    ram: flags.Ram = None,
) -> None:
    """Make a flash package, with an example program and a known-answer test."""
    try:
        start = None if address is None else int(address, 0)
    except ValueError:
        raise BadParameter(f"{address!r} is not a number like 0x500000", param_hint="--address") from None
    with reporting() as terminal:
        result = kpuc.package(models, folder, firmware=firmware, address=start, ram=ram)
        terminal.say(f"Wrote {folder}: {', '.join(result.files)}\n")
        for placement in result.placements:
            terminal.say(f"    {placement.address:#08x}  {placement.file_name}")
        terminal.say("\nTo flash, run this in that folder; README.txt there has the next steps.\n")
        terminal.say(f"    {result.flash_command}")
        for warning in result.warnings:
            terminal.warn(warning)
