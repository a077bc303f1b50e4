"""A head's decoder in MicroPython, with only the formulas that it needs, and the drawing of its answers."""

import math
import textwrap
from itertools import count

from kpuc.heads.decoder import DIGIT_BASE, PACKED_WEIGHTS, Decoder
from kpuc.heads.decoding import MOST_EXPONENT, TOUCHING_PIXELS
from kpuc.heads.drawing import COLOURS
from kpuc.packaging.flashed import FlashedModel
from kpuc.packaging.head_tables import MOST_CANDIDATES, anchor_rows
from kpuc.packaging.micropython import part

_CURVES = {
    "linear": "{}",
    "sigmoid": "sigmoid({})",
    "tanh": "(2 * sigmoid(2 * {}) - 1)",
    "exp": f"math.exp(min({{}}, {MOST_EXPONENT:g}))",
    "squared-sigmoid": "(2 * sigmoid({})) ** 2",
}
_PACKED_CODE = "(int({}[at % PACKED]) >> 16 - at // PACKED * 8 & 255)"
# The plane of the best classes is rounded apart from the classes themselves.
_SEARCH_MARGIN = {"best": 0.25}
_ROUNDING_MARGIN = 0.001
_MOST_MASK_CELLS, _MOST_UNPACKED_CODES = 1600, 6400


def boxes_answer(model: FlashedModel, decoder: Decoder) -> str:
    """Defines `answer`. With YOLOv2's class of Model, that is given boxes, and otherwise outputs."""
    limits = part("limits", threshold=f"{decoder.threshold:g}", iou=f"{decoder.iou:g}")
    is_firmwares = model.suits_yolo2 and model.heap.firmware.api == "canmv"
    answer = part(
        "answer_boxes",
        given="boxes" if model.suits_yolo2 else "outputs",
        decoding="" if model.suits_yolo2 else "    boxes = decode(outputs)\n",
    )
    return limits + ("" if is_firmwares else box_decoder(decoder)) + _drawing(model) + answer


def box_decoder(decoder: Decoder) -> str:
    """Defines `decode`, given THRESHOLD, IOU and INPUT_SHAPE."""
    level = decoder.levels[0]
    power = decoder.powers[level.searched != "objectness"]
    bar = "least / scale + zero"
    rows = (_literal((*row[:-1], *row.numbers)) + "," for row in anchor_rows(decoder))
    decoding = part(
        "boxes",
        most_candidates=MOST_CANDIDATES,
        anchors="\n".join(
            textwrap.fill(x, 110, initial_indent=" " * 4, subsequent_indent=" " * 5) for x in rows
        ),
        bar=f"math.ceil({bar}) * {PACKED_WEIGHTS[0]} - 1" if decoder.packed else bar,
        value=_PACKED_CODE.format("outputs[output]") if decoder.packed else "outputs[output][at]",
        scoring=_indented(_scoring(decoder)),
        corners=_indented(_corners(decoder)),
        root=_raised(1 / power),
        least=_least(decoder),
        absorbing=part("merging", touching=TOUCHING_PIXELS) if decoder.merges else part("suppressing"),
    )
    return decoding + _stored(decoder) + part("sigmoid")


def mask_answer(model: FlashedModel, decoder: Decoder) -> str:
    return _drawing(model) + mask_decoder(decoder)


def mask_decoder(decoder: Decoder) -> str:
    (level,) = decoder.levels
    planes = level.planes["classes"]
    most = min(_MOST_MASK_CELLS, _MOST_UNPACKED_CODES / planes.count if decoder.packed else math.inf)
    step = next(n for n in count(1) if level.cells <= most * n * n or n == min(level.rows, level.columns))
    skipping = "            if max(values[start : start + COLUMNS]) <= bar:\n                continue\n"
    return _stored(decoder) + part(
        "mask",
        threshold=f"{decoder.threshold:g}",
        rows=level.rows,
        columns=level.columns,
        planes=planes.count,
        scale=_literal(planes.scale[0]),
        zero=_literal(planes.zero[0]),
        step=step,
        skipping="" if decoder.packed else skipping,
    )


def _stored(decoder: Decoder) -> str:
    return (
        part("stored_packed", packed=decoder.packed, code=_PACKED_CODE.format("values"))
        if decoder.packed
        else part("stored_plain")
    )


def _drawing(model: FlashedModel) -> str:
    framing = model.framing
    (left, top), lines = framing.corner, _indented([f"{colour}," for colour in COLOURS])
    return part("drawing", colours=lines, left=left, top=top, scale=f"{framing.scale:.7g}")


def _least(decoder: Decoder) -> str:
    """What the searched field must exceed, for its part of the score to reach `share`."""
    searched = decoder.levels[0].searched
    margin = _SEARCH_MARGIN.get(searched, _ROUNDING_MARGIN)
    if searched != "objectness" and decoder.scores == "softmax":
        return "-1000"
    is_linear = searched != "objectness" and decoder.scores == "linear"
    return f"{'share' if is_linear else 'math.log(share / (1 - share))'} - {margin}"


def _scoring(decoder: Decoder) -> list[str]:
    roles, lines = decoder.levels[0].planes, []
    if "objectness" in roles:
        lines.append(f"score = sigmoid(first(outputs, objectness, cell)){_raised(decoder.powers[0])}")
    if "classes" in roles:
        lines += _class_scoring(decoder, roles["classes"].count)
    if "digits" in roles:
        lines += [
            "if score > THRESHOLD:",
            "    _, _, _, scale, zero = digits",
            "    for value in reversed(planes(outputs, digits, cell, cells)):",
            f"        best = best * {DIGIT_BASE} + int((value - zero) * scale + 0.5)",
            f"    best = best if best < {decoder.classes} else {decoder.classes - 1}",
        ]
    return lines


def _class_scoring(decoder: Decoder, planes: int) -> list[str]:
    share = {"sigmoid": "sigmoid({})", "linear": "max({}, 0)"}.get(decoder.scores)
    power = _raised(decoder.powers[1])
    if share and planes == 1:
        return [f"score *= {share.format('first(outputs, classes, cell)')}{power}"]
    lines = [
        "values = planes(outputs, classes, cell, cells)",
        "top = max(values)",
        "best = values.index(top)",
    ]
    logit = "(top - classes[4]) * classes[3]"
    if share:
        return [*lines, f"score *= {share.format(logit)}{power}"]
    lines.append("total = sum(math.exp((value - top) * classes[3]) for value in values)")
    if decoder.scores == "softmax with background":
        lines.append(f"total += {_CURVES['exp'].format('-' + logit)}")
    return [*lines, f"score /= total{power}"]


def _corners(decoder: Decoder) -> list[str]:
    if decoder.centre == "sides":
        return [
            "left, top = x - reach_x * t[0], y - reach_y * t[1]",
            "return [left, top, x + reach_x * t[2], y + reach_y * t[3], score, best]",
        ]
    centre, size = _CURVES[decoder.centre].format, _CURVES[decoder.size].format
    across, down = ("" if gain == 1 else f"{gain:.7g} * " for gain in decoder.size_gains)
    return [
        f"x, y = x + reach_x * {centre('t[0]')}, y + reach_y * {centre('t[1]')}",
        f"width *= {size(across + 't[2]')} / 2",
        f"height *= {size(down + 't[3]')} / 2",
        "return [x - width, y - height, x + width, y + height, score, best]",
    ]


def _raised(power: float) -> str:
    return "" if power == 1 else f" ** {power:.7g}"


def _indented(lines: list[str]) -> str:
    return "\n".join(f"    {line}" for line in lines)


def _literal(value: object) -> str:
    """Whole numbers are written as such, since a float takes 32 bytes of the heap."""
    if isinstance(value, tuple):
        return f"({', '.join(map(_literal, value))})"
    return f"{value + 0.0:.8g}" if isinstance(value, float) else str(value)
