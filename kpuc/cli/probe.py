"""`kpuc probe`."""

from pathlib import Path
from typing import Any

from click import command, option

import kpuc
from kpuc.cli import flags
from kpuc.cli.terminal import reporting


@command()
@option("--for", "firmware", type=flags.FIRMWARE, help="Write the probe, for what runs on the board.")
@option(
    "--read", metavar="LOG", type=flags.PATH, multiple=True, help="Read what it printed. May be repeated."
)
@option(
    "-o", "--out", metavar="DIR|BOARD.json", type=flags.PATH, help="The probe's folder, or the board file."
)
def probe(out: Path | None, **options: Any) -> None:
    """Find out what a board's KPU does, for `kpuc build --board`."""
    with reporting() as terminal:
        result: kpuc.Package | kpuc.Board = kpuc.probe(out, **options)
        if isinstance(result, kpuc.Package):
            first, last = result.placements[0], result.placements[-1]
            terminal.say(f"Wrote {out}: {', '.join(result.files)}\n")
            terminal.say(
                f"Its {len(result.placements)} tests lie in flash from {first.address:#x} to {last.stop:#x}."
            )
            terminal.say("To flash, run this in that folder; README.txt there has the next steps.\n")
            terminal.say(f"    {result.flash_command}")
            return
        terminal.say(f"{result.summary()}\n")
        if out is None:
            terminal.say("Add -o board.json to keep this, for `kpuc build --board`.")
        else:
            terminal.say(
                f"Wrote {out}, for `kpuc build --board`. Please send it to kpuc's issue tracker too."
            )
