"""Flags that several commands share. Each arrives under the name of the Python API's keyword."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from click import BadParameter, Choice, Context, IntRange, Parameter, argument, option, types

from kpuc.heads.head import AUTO, PRESET_NAMES
from kpuc.toolchain.firmwares import FIRMWARES

# Whether a file can be read is for its reader to say, with a remedy and exit status 1.
PATH = types.Path(path_type=Path, readable=False)
FIRMWARE = Choice(list(FIRMWARES))
FLOAT_MODEL = "MODEL.onnx|MODEL.tflite"
KMODEL = "MODEL.kmodel|PACKAGE.kfpkg[:NAME]"


def _shapes(_context: Context, _flag: Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    """A shape without a name gets the key ""."""
    return dict(text.rpartition("=")[::2] for text in texts)


def _bindings(_context: Context, _flag: Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    bindings = dict(text.partition("=")[::2] for text in texts)
    if not all((*bindings, *bindings.values())):
        raise BadParameter("write it as NAME=FILE.npy")
    return bindings


_DATA_AND_GRAPH = (
    option("--dataset", type=PATH, help="A picture, a folder, or a .npy, .npz, .bin or .csv file."),
    option(
        "--mean",
        metavar="M",
        help="The model sees (pixel - mean) / std. One value, or one per channel with commas.  [default: 0]",
    ),
    option(
        "--std",
        metavar="S",
        help="On the 0-255 scale, or torchvision's 0-1 if all are below 1.  [default: 255]",
    ),
    option("--bgr", is_flag=True, help="The model takes BGR. The board still supplies RGB."),
    option(
        "--resize",
        type=Choice(["stretch", "crop", "letterbox"]),
        default="stretch",
        help="How pictures are brought to the input's size.",
    ),
    option(
        "--input-shape",
        metavar="[NAME=]1,3,H,W",
        multiple=True,
        callback=_shapes,
        help="Fix an input's size.",
    ),
    option("--output", metavar="TENSOR", multiple=True, help="Cut the graph here. May be repeated."),
    option(
        "--bind", metavar="NAME=FILE.npy", multiple=True, callback=_bindings, help="Make an input a constant."
    ),
)


def data_and_graph(command: Callable[..., Any]) -> Callable[..., Any]:
    for flag in reversed(_DATA_AND_GRAPH):
        command = flag(command)
    return command


kmodel = argument("model", metavar=KMODEL, type=PATH)
class_names = option("--labels", metavar="FILE", type=PATH, help="The names of the classes.")
head = option(
    "--head",
    metavar="KIND|FILE.toml",
    help=f"How outputs become answers: {', '.join((AUTO, *PRESET_NAMES))}.",
)
anchors = option(
    "--anchors", metavar="W,H,W,H,...", help="In grid cells for yolov2, and otherwise in pixels."
)
from_flash = option(
    "--from-flash",
    is_flag=True,
    help="For a model larger than the heap: MaixPy reads it from flash on every run.",
)
firmware = option("--firmware", type=FIRMWARE, help="What runs on the board.  [default: as built, or sdk]")
ram = option("--ram", metavar="SIZE|unlimited", help="Free heap, such as 2.5M.  [default: the firmware's]")
board = option(
    "--board", metavar="BOARD.json", type=PATH, help="Follow what `kpuc probe` found on your board."
)
backend = option(
    "--backend",
    type=Choice(["cpu", "reference", "metal"]),
    default="cpu",
    help="Fast kernels, plain kernels, or the GPU. Integer results are the same.",
)
threads = option("--threads", metavar="N", type=IntRange(min=1), help="By default, all cores.")
as_json = option("--json", "as_json", is_flag=True, help="Print one JSON object instead.")
