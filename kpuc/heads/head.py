"""A head as users describe it, and the presets that `--head` names. All of it is data."""

from dataclasses import dataclass, replace
from typing import Literal

Centre = Literal["linear", "sigmoid", "tanh"]
Size = Literal["exp", "linear", "sigmoid", "squared-sigmoid"]
Activation = Literal["sigmoid", "softmax"]
Unit = Literal["cell", "anchor", "input", "pixel"]

CENTRE_AND_SIZE = ("x", "y", "width", "height")
SIDES = ("left", "top", "right", "bottom")
FIELD_NAMES = (*CENTRE_AND_SIZE, *SIDES, "objectness", "classes")
AUTO, CUSTOM = "auto", "custom"
VOC_ANCHORS = (1.08, 1.19, 3.42, 4.41, 6.63, 11.38, 9.42, 5.11, 16.62, 10.52)
"""Those of Darknet's tiny YOLOv2 for Pascal VOC, which the vendor's 20-class model has."""


@dataclass(frozen=True, kw_only=True)
class Head:
    """It speaks of the model's last maps, before any activation or decoding. None leaves a choice open."""

    kind: str = CUSTOM
    fields: tuple[str | int, ...] = (*CENTRE_AND_SIZE, "objectness", "classes")
    """The channels of one anchor at one cell, in order. A number skips that many."""
    centre: Centre = "sigmoid"
    centre_offset: float = 0.0
    centre_gain: float = 1.0
    centre_unit: Unit = "cell"
    """x = (column + offset) * stride + gain * unit * centre(t). Sides lie gain * unit * t from there."""
    size: Size = "exp"
    size_gain: float = 1.0
    size_unit: Unit = "anchor"
    """width = unit * size(gain * t)"""
    bins: int | None = None
    """Each side is the expected value of a softmax over this many channels."""
    anchors: tuple[float, ...] = ()
    """Widths and heights in turn, from the finest grid to the coarsest."""
    anchor_unit: Literal["cell", "input", "pixel"] = "pixel"
    strides: Literal["powers of two", "even"] | tuple[float, ...] = "powers of two"
    """"even" spreads each grid over the input. The two differ where a stride does not divide it."""
    classes: Activation | None = None
    background: bool | None = False
    """The first class stands for no object."""
    powers: tuple[float, float] = (1.0, 1.0)
    """score = objectness ** powers[0] * class ** powers[1]"""
    threshold: float | None = None
    iou: float | None = None
    labels: tuple[str, ...] = ()

    @property
    def box_fields(self) -> tuple[str, ...]:
        return next((names for names in (CENTRE_AND_SIZE, SIDES) if names[0] in self.fields), ())

    @property
    def needs_anchors(self) -> bool:
        units = (self.centre_unit, self.size_unit) if "x" in self.fields else (self.centre_unit,)
        return bool(self.box_fields) and "anchor" in units

    @property
    def has_preset_boxes(self) -> bool:
        """Then the model's own decoding, where it has one, knows better."""
        settings = ("anchors", "classes", "background", "threshold", "iou", "labels")
        preset = KINDS[self.kind]
        return (
            self.kind != CUSTOM and replace(self, **{key: getattr(preset, key) for key in settings}) == preset
        )


_PRESETS = (
    Head(kind="classes", fields=("classes",)),
    Head(kind="mask", fields=("classes",)),
    Head(kind="fomo", fields=("classes",), centre_offset=0.5, strides="even", background=None),
    Head(
        kind="ssd",
        fields=(*CENTRE_AND_SIZE, "classes"),
        centre="linear",
        centre_offset=0.5,
        centre_gain=0.1,
        centre_unit="anchor",
        size_gain=0.2,
        strides="even",
        background=None,
    ),
    Head(kind="yolov2", anchor_unit="cell", strides="even", classes="softmax"),
    Head(kind="yolov3", classes="sigmoid"),
    Head(kind="yolov5", centre_offset=-0.5, centre_gain=2.0, size="squared-sigmoid", classes="sigmoid"),
    Head(kind="yolov8", fields=(*SIDES, "classes"), centre_offset=0.5, classes="sigmoid"),
    Head(kind="yolox", centre="linear", size_unit="cell", classes="sigmoid"),
)
PRESET_NAMES = tuple(head.kind for head in _PRESETS)
KINDS = {head.kind: head for head in (*_PRESETS, Head(kind=AUTO), Head())}
OTHER_NAMES = {"yolo11": "yolov8", "yolov11": "yolov8", "yolo2": "yolov2", "yolo3": "yolov3"}

USUAL_IOU = 0.45
# Those of the vendor's YOLOv2 demos, and of UltraFace.
_USUAL_IOUS = {"yolov2": 0.2, "ssd": 0.3}
_USUAL_THRESHOLDS = {"yolov3": 0.25, "yolov5": 0.25, "yolov8": 0.25, "yolox": 0.3}


def usual_threshold(kind: str) -> float:
    return _USUAL_THRESHOLDS.get(kind, 0.5)


def usual_iou(kind: str) -> float:
    return _USUAL_IOUS.get(kind, USUAL_IOU)
