"""`kpuc package`."""

from pathlib import Path
from typing import Any

from click import BadParameter, argument, command, option

import kpuc
from kpuc.cli import flags
from kpuc.cli.terminal import reporting


@command()
@argument("models", metavar=f"{flags.KMODEL}...", type=flags.PATH, nargs=-1, required=True)
@option("--for", "firmware", type=flags.FIRMWARE, required=True, help="What runs on the board.")
@option("-o", "--out", "folder", metavar="DIR", type=flags.PATH, required=True, help="The folder to write.")
@option("--address", metavar="OFFSET", help="Where the first model goes in flash, such as 0x500000.")
@flags.ram
@flags.class_names
@flags.from_flash
def package(models: tuple[Path, ...], folder: Path, address: str | None, **options: Any) -> None:
    """Make a flash package, an example program and a known-answer test."""
    try:
        start = None if address is None else int(address, 0)
    except ValueError:
        raise BadParameter(f"{address!r} is not a number like 0x500000", param_hint="--address") from None
    with reporting() as terminal:
        result = kpuc.package(models, folder, address=start, **options)
        terminal.say(f"Wrote {folder}: {', '.join(result.files)}\n")
        for placement in result.placements:
            terminal.say(f"    {placement.address:#08x}  {placement.file_name}")
        terminal.say("\nTo flash, run this in that folder; README.txt there has the next steps.\n")
        terminal.say(f"    {result.flash_command}")
        for warning in result.warnings:
            terminal.warn(warning)
