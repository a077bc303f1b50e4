"""The decoder in numpy. Coordinates are the input's pixels."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kpuc.heads.decoder import DIGIT_BASE, PACKED_WEIGHTS, Decoder, Level, Role
from kpuc.toolchain.ir.arrays import Array, Floats, Ints

Fields = Mapping[Role, Floats]
"""Of one level: anchors × planes × cells."""

MOST_EXPONENT = 30.0
TOUCHING_PIXELS = 0.5
_LEAST_SHARE = 1e-6


def sigmoid(x: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(np.minimum(-x, MOST_EXPONENT))))


def logit(share: float) -> float:
    kept = min(max(share, _LEAST_SHARE), 1 - _LEAST_SHARE)
    return float(np.log(kept / (1 - kept)))


CURVES: dict[str, Callable[[Floats], Floats]] = {
    "linear": lambda t: t,
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "exp": lambda t: np.exp(np.minimum(t, MOST_EXPONENT)),
    "squared-sigmoid": lambda t: (2 * sigmoid(t)) ** 2,
}


class Detections(NamedTuple):
    """Highest score first."""

    corners: Floats
    """Left, top, right and bottom."""
    scores: Floats
    classes: Ints

    def taken(self, which: Array | slice) -> "Detections":
        return Detections(self.corners[which], self.scores[which], self.classes[which])


def read_fields(decoder: Decoder, outputs: Sequence[Array]) -> list[Fields]:
    """From one sample's outputs, as the file gives them."""
    stored = [np.ravel(output) for output in outputs]
    if decoder.packed:
        stored = [(stored[0].astype(np.int64) // np.array(PACKED_WEIGHTS)[:, None] % 256).ravel()]
    return [{role: _read(level, role, stored) for role in level.planes} for level in decoder.levels]


def _read(level: Level, role: Role, stored: Sequence[Array]) -> Floats:
    planes, anchors = level.planes[role], len(level.priors)
    places = planes.start + planes.pitch * np.arange(anchors)[:, None] + np.arange(planes.count * level.cells)
    values = stored[planes.output][places].reshape(anchors * planes.count, level.cells)
    real = (values - np.array(planes.zero)[:, None]) * np.array(planes.scale)[:, None]
    return np.asarray(real.reshape(anchors, planes.count, level.cells))


def class_scores(decoder: Decoder, values: Floats) -> Floats:
    """Along axis 1."""
    if decoder.scores in ("linear", "sigmoid"):
        return CURVES[decoder.scores](values)
    largest = values.max(axis=1, keepdims=True)
    powers = np.exp(values - largest)
    background = CURVES["exp"](-largest) * (decoder.scores == "softmax with background")
    return np.asarray(powers / (powers.sum(axis=1, keepdims=True) + background))


def decode_classes(decoder: Decoder, fields: Sequence[Fields]) -> Floats:
    """A score for each class."""
    return class_scores(decoder, fields[0]["classes"]).ravel()


def decode_mask(decoder: Decoder, fields: Sequence[Fields]) -> Ints:
    """Each cell's class. Class 0 keeps a cell unless another's odds against it pass the threshold."""
    (level,), (values,) = decoder.levels, fields[0]["classes"]
    classes = np.where(values.max(axis=0) > logit(decoder.threshold), values.argmax(axis=0) + 1, 0)
    return classes.reshape(level.rows, level.columns)


def box_corners(decoder: Decoder, level: Level, box: Floats) -> Floats:
    """From anchors × 4 × cells to anchors × cells × 4."""
    priors = np.array(level.priors)[:, :, None]
    places = np.array(np.divmod(np.arange(level.cells), level.columns)[::-1])
    origin, reach = priors[:, :2] + places * np.array(level.step)[:, None], priors[:, 2:4]
    if decoder.centre == "sides":
        low, high = origin - reach * box[:, :2], origin + reach * box[:, 2:]
    else:
        centre = origin + reach * CURVES[decoder.centre](box[:, :2])
        half = priors[:, 4:] * CURVES[decoder.size](box[:, 2:] * np.array(decoder.size_gains)[:, None]) / 2
        low, high = centre - half, centre + half
    return np.concatenate([low, high], axis=1).swapaxes(1, 2)


def decode_boxes(decoder: Decoder, fields: Sequence[Fields], most: int | None = None) -> Detections:
    """Each candidate has its best class. Of equal scores, the earlier level, anchor and cell wins."""
    parts = [candidates_of(decoder, level, own) for level, own in zip(decoder.levels, fields, strict=True)]
    found = Detections(*map(np.concatenate, zip(*parts, strict=True)))
    found = found.taken((found.scores > decoder.threshold) & np.isfinite(found.corners).all(axis=1))
    found = found.taken(np.argsort(-found.scores, kind="stable"))
    kept = _merged(found).taken(slice(most)) if decoder.merges else _suppressed(found, decoder.iou, most)
    return kept._replace(corners=kept.corners.clip(0, decoder.input_size * 2))


def candidates_of(decoder: Decoder, level: Level, fields: Fields) -> Detections:
    anchors = len(level.priors)
    scores, classes = np.ones((anchors, level.cells)), np.zeros((anchors, level.cells), np.int64)
    if "objectness" in fields:
        scores *= sigmoid(fields["objectness"][:, 0]) ** decoder.powers[0]
    if "classes" in fields:
        scores *= class_scores(decoder, fields["classes"]).max(axis=1).clip(0) ** decoder.powers[1]
        classes = fields["classes"].argmax(axis=1)
    if "digits" in fields:
        digits = np.floor(fields["digits"] + 0.5).astype(np.int64).swapaxes(1, 2)
        classes = (digits @ DIGIT_BASE ** np.arange(digits.shape[2])).clip(0, decoder.classes - 1)
    corners = box_corners(decoder, level, fields.get("box", np.zeros((anchors, 4, level.cells))))
    return Detections(corners.reshape(-1, 4), scores.ravel(), classes.ravel())


def areas(corners: Floats) -> Floats:
    return np.asarray((corners[..., 2:] - corners[..., :2]).clip(0).prod(axis=-1))


def intersections(a: Floats, b: Floats) -> Floats:
    """The area that each box of `a` shares with each of `b`."""
    low, high = np.maximum(a[:, None, :2], b[:, :2]), np.minimum(a[:, None, 2:], b[:, 2:])
    return np.asarray((high - low).clip(0).prod(axis=-1))


def overlaps(a: Floats, b: Floats) -> Floats:
    """Intersection over union."""
    shared = intersections(a, b)
    return np.asarray(shared / np.maximum(areas(a)[:, None] + areas(b) - shared, 1e-12))


def _suppressed(found: Detections, iou: float, most: int | None) -> Detections:
    """Greedy non-maximum suppression within each class."""
    alive, kept = np.ones(len(found.scores), bool), list[int]()
    while alive.any() and len(kept) != most:
        kept.append(best := int(alive.argmax()))
        alive[best] = False
        rivals = np.flatnonzero(alive & (found.classes == found.classes[best]))
        alive[rivals] = overlaps(found.corners[[best]], found.corners[rivals])[0] <= iou
    return found.taken(np.array(kept, np.int64))


def _merged(found: Detections) -> Detections:
    """Each box widens the first kept one of its class that it touches."""
    corners, kept = found.corners.copy(), list[int]()
    for index, box in enumerate(found.corners):
        gaps = np.maximum(corners[kept, :2] - box[2:], box[:2] - corners[kept, 2:]).max(axis=1)
        touching = (gaps < TOUCHING_PIXELS) & (found.classes[kept] == found.classes[index])
        if touching.any():
            first = corners[kept[touching.argmax()]]
            first[:2], first[2:] = np.minimum(first[:2], box[:2]), np.maximum(first[2:], box[2:])
        else:
            kept.append(index)
    return found._replace(corners=corners).taken(np.array(kept, np.int64))
