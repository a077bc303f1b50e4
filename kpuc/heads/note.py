"""What a sidecar keeps of a head, as JSON."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, get_args

from kpuc.emitters.json_fields import Field
from kpuc.heads.decoder import DIGIT_BASE, PACKED_WEIGHTS, Decoder, Level, Planes, Prior, Role, Scores, Task
from kpuc.heads.head import KINDS, Centre, Size
from kpuc.toolchain.firmwares import FIRMWARES

_MOST = 1 << 24


@dataclass(frozen=True, kw_only=True)
class HeadNote:
    decoder: Decoder
    given: Mapping[str, Any]
    """The head as the build was given it, by the keys of its TOML form."""
    firmware: str
    """The one that its outputs were laid out for."""
    outputs: tuple[str, ...] = ()
    """The build's --output. With `given`, it cuts the float model in the same way again."""


def head_json(note: HeadNote) -> dict[str, Any]:
    return asdict(note.decoder) | {
        "given": dict(note.given),
        "firmware": note.firmware,
        "outputs": note.outputs,
    }


def parse_head(entry: Field, output_sizes: Sequence[int]) -> HeadNote:
    """Raises ValueError unless every plane lies within the outputs."""
    packed = entry["packed"].integer(0, _MOST)
    entry["packed"].require(not packed or [packed] == list(output_sizes), "the size of the only output")
    sizes = [len(PACKED_WEIGHTS) * packed] if packed else output_sizes
    width, height = (each.integer(1, _MOST) for each in entry["input_size"].items(2))
    decoder = Decoder(
        kind=entry["kind"].choice(tuple(KINDS)),
        task=entry["task"].choice(get_args(Task)),
        input_size=(width, height),
        levels=tuple(_level(each, sizes) for each in entry["levels"].items()),
        classes=entry["classes"].integer(1, _MOST),
        scores=entry["scores"].choice(get_args(Scores)),
        powers=_pair(entry["powers"]),
        centre=entry["centre"].choice((*get_args(Centre), "sides")),
        size=entry["size"].choice(get_args(Size)),
        size_gains=_pair(entry["size_gains"]),
        merges=entry["merges"].flag(),
        threshold=_share(entry["threshold"]),
        iou=_share(entry["iou"]),
        packed=packed,
    )
    entry["powers"].require(min(decoder.powers) > 0, "above 0")
    counts = [{role: each.count for role, each in level.planes.items()} for level in decoder.levels]
    alike = bool(counts) and all(each == counts[0] for each in counts)
    entry["levels"].require(alike and _suit(counts[0], decoder), "the planes that the head needs")
    entry["given"].require(isinstance(entry["given"].value, dict), "an object")
    firmware = entry["firmware"].choice(tuple(FIRMWARES))
    return HeadNote(
        decoder=decoder, given=entry["given"].value, firmware=firmware, outputs=entry["outputs"].texts()
    )


def _suit(counts: Mapping[Role, int], decoder: Decoder) -> bool:
    if decoder.task != "boxes":
        level, *others = decoder.levels
        planes = decoder.classes - (decoder.task == "mask")
        return counts == {"classes": planes} and len(level.priors) == 1 and not others
    wanted = {"best": 1, "objectness": 1, "box": 4, "classes": decoder.classes}
    if "digits" in counts:
        wanted |= {"classes": 1, "digits": math.ceil(math.log(decoder.classes, DIGIT_BASE) - 1e-9)}
    has_scores = "classes" in counts or ("objectness" in counts and decoder.classes == 1)
    return has_scores and counts.items() <= wanted.items()


def _level(entry: Field, sizes: Sequence[int]) -> Level:
    priors = [each.numbers() for each in entry["priors"].items()]
    entry["priors"].require({*map(len, priors)} == {len(Prior._fields)}, "lists of six numbers")
    rows, columns = (entry[key].integer(1, _MOST) for key in ("rows", "columns"))
    roles = [role for role in get_args(Role) if role in entry["planes"]]
    return Level(
        rows=rows,
        columns=columns,
        step=_pair(entry["step"]),
        priors=tuple(Prior(*each) for each in priors),
        planes={
            role: _planes(entry["planes"][role], role, len(priors), rows * columns, sizes) for role in roles
        },
    )


def _planes(entry: Field, role: Role, anchors: int, cells: int, sizes: Sequence[int]) -> Planes:
    planes = Planes(
        output=entry["output"].integer(0, len(sizes) - 1),
        count=entry["count"].integer(1, _MOST),
        start=entry["start"].integer(0, _MOST),
        pitch=entry["pitch"].integer(1, _MOST),
        scale=entry["scale"].numbers(),
        zero=entry["zero"].numbers(),
    )
    stop = planes.start + (anchors - 1) * planes.pitch + planes.count * cells
    entry.require(stop <= sizes[planes.output], "within its output")
    lengths = (1, anchors * planes.count) if role == "box" else (1,)
    is_sound = (
        len(planes.scale) == len(planes.zero) and len(planes.scale) in lengths and min(planes.scale) > 0
    )
    entry["scale"].require(is_sound, "a step for all planes, or for each of a box")
    return planes


def _pair(entry: Field) -> tuple[float, float]:
    entry.items(2)
    first, second = entry.numbers()
    return first, second


def _share(entry: Field) -> float:
    entry.require(type(entry.value) in (int, float) and 0 <= entry.value <= 1, "from 0 to 1")
    return float(entry.value)
