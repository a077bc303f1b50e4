"""The boxes that people drew on each picture: from YOLO text, COCO JSON or VOC XML."""

import json
import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from xml.etree import ElementTree

from kpuc.data.text import Warn, read_text
from kpuc.files import explaining_os_errors
from kpuc.toolchain.errors import DataError

_FORMS = "Give a folder of YOLO .txt or VOC .xml files, each named as its picture, or a COCO .json file."
_NAME_LISTS = {"classes", "labels", "names", "readme"}
# Tools round corners to a little outside the picture.
_MOST_SHARE = 1.5


class TrueBox(NamedTuple):
    corners: tuple[float, ...]
    """Left, top, right and bottom, as shares of the picture; in pixels, where its size is not stated."""
    kind: int | str
    """A class's number or its name."""
    is_crowd: bool = False
    is_difficult: bool = False
    in_pixels: bool = False


@dataclass(frozen=True)
class TrueBoxes:
    by_picture: dict[str, list[TrueBox]]
    """By its path without the suffix, in lower case."""
    order: Sequence[str] = ()
    """The names of the classes, where the labels say how they are numbered."""

    def of(self, sample: str) -> list[TrueBox] | None:
        key = _key(sample)
        found = self.by_picture.get(key, self.by_picture.get(key.rpartition("/")[2]))
        if found is None:
            endings = [name for name in self.by_picture if name.endswith(f"/{key}")]
            return self.by_picture[endings[0]] if len(endings) == 1 else None
        return found


def read_true_boxes(given: object, warn: Warn) -> TrueBoxes:
    if not isinstance(given, str | os.PathLike):
        raise DataError("a detector's labels are files", _FORMS)
    path = Path(given)
    with explaining_os_errors(DataError, "read", path):
        files = sorted(x for x in path.rglob("*") if not x.name.startswith(".")) if path.is_dir() else [path]
    found = {suffix: [x for x in files if x.suffix.lower() == suffix] for suffix in (".xml", ".txt", ".json")}
    found[".txt"] = [x for x in found[".txt"] if x.stem.lower().partition(".")[0] not in _NAME_LISTS]
    for suffix, read in ((".xml", _voc), (".txt", _yolo)):
        if found[suffix]:
            names = (x.name if x == path else x.relative_to(path).as_posix() for x in found[suffix])
            boxes = {_key(name): list(read(x, warn)) for name, x in zip(names, found[suffix], strict=True)}
            kinds = {box.kind for each in boxes.values() for box in each}
            return TrueBoxes(boxes, sorted(kind for kind in kinds if isinstance(kind, str)))
    if len(found[".json"]) != 1:
        raise DataError(
            f"{path} holds no labels of boxes" + ", or several sets" * bool(found[".json"]), _FORMS
        )
    return _coco(found[".json"][0], warn)


def class_numbers(truth: TrueBoxes, labels: Sequence[str], classes: int) -> dict[int | str, int]:
    """The model's class for each kind of box that it can find: by name where it can, or else by order."""
    if not truth.order:
        return {number: number for number in range(classes)}
    places = {name.casefold(): number for number, name in enumerate(labels)}
    if by_name := {name: places[name.casefold()] for name in truth.order if name.casefold() in places}:
        return {name: by_name[name] for name in by_name}
    if len(truth.order) != classes:
        raise DataError(
            f"the labels have {len(truth.order)} classes, such as '{truth.order[0]}', and none is named as "
            f"one of the model's {classes}",
            "Build the model with --labels, giving its classes the names that the labels use.",
        )
    return {name: number for number, name in enumerate(truth.order)}


def _key(name: str) -> str:
    path = PurePosixPath(name.replace("\\", "/").casefold())
    return str(path.parent / path.stem)


def _finite(text: Any) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is no number")
    return number


def _yolo(path: Path, warn: Warn) -> Iterator[TrueBox]:
    for row, line in enumerate(read_text(path, warn).splitlines(), 1):
        if not (words := line.partition("#")[0].replace(",", " ").split()):
            continue
        try:
            kind, *numbers = map(_finite, words)
            if len(numbers) < 4 or kind < 0 or kind % 1 or max(map(abs, numbers[:4])) > _MOST_SHARE:
                raise ValueError
        except ValueError:
            remedy = "Each line is CLASS X Y WIDTH HEIGHT: a number from 0, then shares of the picture."
            raise DataError(f"line {row} of {path} is no YOLO box", remedy) from None
        x, y, width, height = numbers[:4]
        corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        if len(numbers) >= 6 and len(numbers) % 2 == 0:  # An outline.
            corners = min(numbers[::2]), min(numbers[1::2]), max(numbers[::2]), max(numbers[1::2])
        yield TrueBox(corners, int(kind))


def _in_shares(box: TrueBox, width: float, height: float) -> TrueBox:
    if width <= 0 or height <= 0:
        return box._replace(in_pixels=True)
    return box._replace(corners=tuple(a / b for a, b in zip(box.corners, (width, height) * 2, strict=True)))


def _voc(path: Path, warn: Warn) -> Iterator[TrueBox]:
    try:
        root = ElementTree.fromstring(read_text(path, warn).strip())
        width, height = (_finite(root.findtext(f"size/{key}") or 0) for key in ("width", "height"))
        for each in root.findall("object"):
            corners = tuple(
                _finite(each.findtext(f"bndbox/{key}")) for key in ("xmin", "ymin", "xmax", "ymax")
            )
            name, difficult = (each.findtext(key, "").strip() for key in ("name", "difficult"))
            yield _in_shares(TrueBox(corners, name, is_difficult=difficult == "1"), width, height)
    except (ElementTree.ParseError, ValueError, TypeError) as error:
        remedy = "Each <object> needs a <name>, and a <bndbox> with xmin, ymin, xmax and ymax."
        raise DataError(f"{path} is not VOC XML: {error}", remedy) from None


def _coco(path: Path, warn: Warn) -> TrueBoxes:
    try:
        document = json.loads(read_text(path, warn))
        categories = sorted(document["categories"], key=lambda each: each["id"])
        names = {each["id"]: str(each["name"]).strip() for each in categories}
        boxes = defaultdict(list)
        for each in document["annotations"]:
            left, top, width, height = map(_finite, each["bbox"])
            corners = left, top, left + width, top + height
            boxes[each["image_id"]].append(
                TrueBox(corners, names[each["category_id"]], bool(each.get("iscrowd")))
            )
        by_picture = {
            _key(each["file_name"]): [
                _in_shares(box, each.get("width", 0), each.get("height", 0)) for box in boxes[each["id"]]
            ]
            for each in document["images"]
        }
        # Roboflow's first category only heads the others.
        heads = {
            each.get("supercategory") for each in categories if each.get("supercategory") != each["name"]
        }
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise DataError(f"{path} is not COCO JSON: {cause}", _FORMS) from None
    is_heading = bool(categories) and categories[0]["id"] == 0 and categories[0]["name"] in heads
    return TrueBoxes(by_picture, list(names.values())[is_heading:])
