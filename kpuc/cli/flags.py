"""Flags that several commands share, and the parsing of their text."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

_DATA, _GRAPH = "Data and preprocessing", "Editing the graph"

Kmodel = Annotated[Path, Argument(metavar="MODEL.kmodel", help="A kmodel of version 3 or 4.")]
Dataset = Annotated[
    Path | None,
    Option(metavar="PATH", help="A picture, a folder, or a .npy, .npz or .bin file.", rich_help_panel=_DATA),
]
Mean = Annotated[
    str | None,
    Option(
        metavar="M",
        help="The model sees (pixel - mean) / std. One value, or one per channel with commas. Default: 0.",
        rich_help_panel=_DATA,
    ),
]
Std = Annotated[
    str | None,
    Option(
        metavar="S",
        help="On the 0-255 scale, or on torchvision's 0-1 scale if all are below 1. Default: 255.",
        rich_help_panel=_DATA,
    ),
]
Bgr = Annotated[
    bool, Option("--bgr", help="The model takes BGR. The board still supplies RGB.", rich_help_panel=_DATA)
]
Resize = Annotated[
    Literal["stretch", "crop", "letterbox"],
    Option(help="How pictures are brought to the input's size.", rich_help_panel=_DATA),
]
InputShapes = Annotated[
    list[str] | None,
    Option("--input-shape", metavar="[NAME=]1,3,H,W", help="Fix an input's size.", rich_help_panel=_GRAPH),
]
Outputs = Annotated[
    list[str] | None,
    Option("--output", metavar="TENSOR", help="Cut the graph here. May be repeated.", rich_help_panel=_GRAPH),
]
Bindings = Annotated[
    list[str] | None,
    Option("--bind", metavar="NAME=FILE.npy", help="Make an input a constant.", rich_help_panel=_GRAPH),
]
FirmwareName = Literal["sdk", "maixpy", "maixpy-minimum", "canmv"]
Firmware = Annotated[
    FirmwareName | None, Option(help="What runs on the board. Default: the one it was built for, or sdk.")
]
Ram = Annotated[
    str | None,
    Option(metavar="SIZE|unlimited", help="Free heap, such as 2.5M. Default: the firmware's usual figure."),
]
Backend = Annotated[
    Literal["cpu", "reference", "metal"],
    Option(help="Fast kernels, plain kernels, or the GPU. Integer results are the same."),
]
Threads = Annotated[int | None, Option(min=1, metavar="N", help="Default: all cores.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object instead.")]


def parse_shapes(texts: Iterable[str] | None) -> dict[str, str]:
    """A shape without a name gets the key ""."""
    return dict(text.rpartition("=")[::2] for text in texts or ())


def parse_bindings(texts: Iterable[str] | None) -> dict[str, Path]:
    bindings = {}
    for text in texts or ():
        name, _, file = text.partition("=")
        if not name or not file:
            raise BadParameter(f"{text!r} is not like NAME=FILE.npy", param_hint="--bind")
        bindings[name] = Path(file)
    return bindings
