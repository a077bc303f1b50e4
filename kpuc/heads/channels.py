"""Which channels of a detector's last maps hold which of a head's fields."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from kpuc.heads.head import SIDES, Head
from kpuc.heads.sources import Source, Tail
from kpuc.toolchain.errors import ModelError
from kpuc.toolchain.ir.arrays import Ints

_USUAL_BINS = 16
_USUAL_ANCHORS = {"yolov2": (5, 3), "yolov3": (3,), "yolov5": (3,)}
_MOST_ANCHORS = 9


@dataclass(frozen=True)
class Channels:
    """Of one level, whose sources count as joined. Each array is anchors × channels, and may have none."""

    box: Ints
    """Anchors × 4 × bins."""
    objectness: Ints
    classes: Ints
    ignored: int
    """How many that the head does not mention."""


def assignments(tail: Tail, head: Head, title: str) -> list[list[Channels]]:
    """For each number of anchors that fits, the likeliest first. `title` names the head in an error."""
    options = []
    for counts in _anchor_counts(tail, head):
        found = [
            _assigned(tail, level, count, head) for level, count in zip(tail.levels, counts, strict=True)
        ]
        levels = [each for each in found if each]
        if len(levels) == len(found) and len({(x.box.shape[1:], x.classes.shape[1]) for x in levels}) == 1:
            options.append(levels)
    if not options:
        raise misfit(tail, head, title)
    return options


def misfit(tail: Tail, head: Head, title: str) -> ModelError:
    box = "4*BINS" if head.box_fields == SIDES and head.bins is None else str(4 * (head.bins or 1))
    skipped = sum(each for each in head.fields if isinstance(each, int))
    terms = [box] * bool(head.box_fields) + ["1"] * ("objectness" in head.fields)
    each = "+".join(terms + [str(skipped)] * bool(skipped) + ["CLASSES"] * ("classes" in head.fields))
    wanted = f"{each} channels on each grid"
    if head.anchors:
        wanted = f"{each} channels for each of {len(head.anchors) // 2} anchors"
    elif head.needs_anchors:
        wanted = f"{each} channels for each anchor"
    return ModelError(
        f"{title} needs {wanted}, and the model's last maps have {tail}",
        f"Check the kind{' and the anchors' * bool(head.anchors)}, try --head auto, or describe the maps in "
        "a TOML file. --output leaves out maps that are no part of the head.",
    )


def _anchor_counts(tail: Tail, head: Head) -> list[list[int]]:
    totals = np.array([sum(source.channels for source in level) for level in tail.levels])
    if head.anchors:
        counts, rest = np.divmod(totals * (len(head.anchors) // 2), totals.sum())
        return [] if rest.any() else [counts.tolist()]
    if not head.needs_anchors:
        return [[1] * len(totals)]
    if head.kind == "ssd" and all(len(level) > 1 for level in tail.levels):
        return [[max(level[_ssd_box(tail, level)].channels // 4, 1) for level in tail.levels]]
    usual = dict.fromkeys([*_USUAL_ANCHORS.get(head.kind, ()), *range(1, _MOST_ANCHORS + 1)])
    return [[count] * len(totals) for count in usual]


def _ssd_box(tail: Tail, level: Sequence[Source]) -> int:
    """Which source. With three classes and a background, only the activation tells it from the scores."""

    def unlikeness(index: int) -> tuple[bool, ...]:
        source = level[index]
        anchors, rest = divmod(source.channels, 4)
        is_shared_out = not rest and not any(other.channels % anchors for other in level)
        return not is_shared_out, tail.row_length(source) != 4, tail.is_activated(source)

    return min(range(len(level)), key=unlikeness)


def _assigned(tail: Tail, level: Sequence[Source], anchors: int, head: Head) -> Channels | None:
    if any(source.channels % anchors for source in level):
        return None
    starts = np.cumsum([0, *(source.channels for source in level)])
    blocks = [np.arange(a, b).reshape(anchors, -1) for a, b in pairwise(starts)]
    total = sum(block.shape[1] for block in blocks)
    if head.has_preset_boxes and len(blocks) > 1:
        blocks = _in_preset_order(tail, level, blocks, head)
    bins = head.bins or (_bins(blocks) if head.box_fields == SIDES and head.has_preset_boxes else 1)
    columns = np.hstack(blocks)
    widths = dict.fromkeys(SIDES, bins) | {"classes": 0}
    spans = [each if isinstance(each, int) else widths.get(each, 1) for each in head.fields]
    rest = columns.shape[1] - sum(spans)
    if rest < 0 or (bool(rest) != ("classes" in head.fields) and head.kind != "yolov2"):
        return None
    spans = [rest if each == "classes" else span for each, span in zip(head.fields, spans, strict=True)]
    named = dict(zip(head.fields, np.split(columns, np.cumsum(spans)[:-1], axis=1), strict=True))
    none = columns[:, :0]
    box = np.stack([named[name] for name in head.box_fields], axis=1) if head.box_fields else none
    return Channels(box, named.get("objectness", none), named.get("classes", none), total - columns.shape[1])


def _bins(blocks: Sequence[Ints]) -> int:
    first = int(blocks[0].shape[1])
    if len(blocks) > 1:
        return max(first // 4, 1)
    return _USUAL_BINS


def _in_preset_order(tail: Tail, level: Sequence[Source], blocks: list[Ints], head: Head) -> list[Ints]:
    """Exporters give a decoupled head's maps in any order, and some add landmarks or mask coefficients."""
    widths = [block.shape[1] for block in blocks]
    order = list(range(len(blocks)))
    if head.kind == "ssd":
        order.remove(box := _ssd_box(tail, level))
        scores = min(order, key=lambda index: (not tail.is_activated(level[index]), widths[index]))
        return [blocks[box], blocks[scores]] if widths[box] == 4 else [blocks[0][:, :0]]
    if head.kind == "yolov8":
        order.sort(key=lambda index: (widths[index] != 4 * _USUAL_BINS, widths[index] % 4 != 0))
        return [blocks[index] for index in order[:2]] if widths[order[0]] % 4 == 0 else [blocks[0][:, :0]]
    if len(blocks) == 3 and 4 in widths and 1 in widths:
        box, objectness = widths.index(4), widths.index(1)
        return [blocks[box], blocks[objectness], blocks[3 - box - objectness]]
    return blocks if widths[0] in (2, 4, 5) else [blocks[0][:, :0]]
