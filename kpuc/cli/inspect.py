"""`kpuc inspect`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from kpuc.cli import flags
from kpuc.cli.terminal import reporting, require_another_file


def inspect(
    model: flags.Kmodel,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write a self-contained page instead.")] = None,
    layer: Annotated[int | None, Option(metavar="N", help="One layer's registers and tables.")] = None,
    firmware: flags.Firmware = None,
    as_json: flags.Json = False,
) -> None:
    """Show any kmodel's layers, memory maps and estimated time."""
    from kpuc.api.model import load

    with reporting(as_json=as_json) as terminal:
        inspection = load(model).inspect(firmware=firmware)
        if html:
            from kpuc.files import write_files
            from kpuc.reports.page import html_page

            require_another_file(html, model)
            write_files({html: html_page(inspection)})
            terminal.tell(f"Wrote {html}")
        if layer is not None:
            from kpuc.reports.registers import layer_json, render_layer

            if as_json:
                terminal.show_json(inspection.summary_json() | {"layer": layer_json(inspection, layer)})
            else:
                terminal.show(render_layer(inspection, layer))
        elif as_json:
            terminal.show_json(inspection.to_json())
        elif not html:
            from kpuc.reports.terminal import render_inspection

            terminal.show(render_inspection(inspection))
