"""`kpuc inspect`."""

from pathlib import Path

from click import argument, command, option

from kpuc.cli import flags
from kpuc.cli.terminal import reporting
from kpuc.toolchain.errors import OptionError

_SOURCE_SUFFIXES = (".onnx", ".tflite", ".lite")


@command()
@argument("model", type=flags.PATH)
@option("--html", metavar="FILE", type=flags.PATH, help="Write a self-contained page instead.")
@option("--layer", metavar="N", type=int, help="Show one layer's registers and tables.")
@flags.firmware
@flags.as_json
def inspect(model: Path, html: Path | None, layer: int | None, firmware: str | None, as_json: bool) -> None:
    """Show any kmodel's layers, memory maps and estimated time, or an ONNX or TFLite model's tensors."""
    if model.suffix.lower() in _SOURCE_SUFFIXES:
        given = {"--html": html, "--layer": layer, "--firmware": firmware}
        _list_tensors(model, [flag for flag, value in given.items() if value is not None], as_json=as_json)
        return
    from kpuc.api.model import read_unchecked

    with reporting(as_json=as_json) as terminal:
        inspection = read_unchecked(model).inspect(firmware=firmware)
        if html:
            from kpuc.api.locating import kmodel_files, refuse_overwriting
            from kpuc.files import write_files
            from kpuc.reports.page import html_page

            refuse_overwriting([html], kmodel_files(model))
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


def _list_tensors(model: Path, kmodel_flags: list[str], *, as_json: bool) -> None:
    from kpuc.reports.tensors import listing_json, listing_text
    from kpuc.toolchain.importer.listing import list_tensors

    with reporting(as_json=as_json) as terminal:
        if kmodel_flags:
            raise OptionError(
                f"{kmodel_flags[0]} is for a kmodel, and {model} is not compiled yet",
                "Leave the flag out, or run `kpuc build` first and inspect the kmodel.",
            )
        listing = list_tensors(model)
        if as_json:
            terminal.show_json(listing_json(listing))
        else:
            terminal.say(listing_text(listing, model.name))
