"""Fits a head to a detector's last maps."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kpuc.heads.channels import Channels, assignments, misfit
from kpuc.heads.cut import Cut
from kpuc.heads.decoder import Decoder, Level, Prior, Role, Scores
from kpuc.heads.head import SIDES, Head, usual_iou, usual_threshold
from kpuc.heads.probing import UnknownDecoding, own_decoding
from kpuc.heads.sources import Mix, Source, Tail
from kpuc.toolchain.errors import ModelError, OptionError
from kpuc.toolchain.ir.arrays import Floats, Pair


class NeedsAnchors(OptionError):
    def __init__(self, head: Head, tail: Tail, title: str) -> None:
        unit = {"cell": "grid cells", "pixel": "the input's pixels", "input": "shares of the input"}
        order = ", from the finest grid to the coarsest" * (len(tail.levels) > 1)
        super().__init__(
            f"{title} needs the anchors that the model was trained with, and the model does not hold them",
            f"Add --anchors W,H,W,H,... in {unit[head.anchor_unit]}{order}. The maps have {tail}.",
        )


def cut_detector(tail: Tail, head: Head, input_size: Pair, title: str) -> Cut:
    if isinstance(head.strides, tuple) and len(head.strides) != len(tail.levels):
        cause = f"{title} has {len(head.strides)} strides, and the model's last maps have {tail}"
        raise ModelError(cause, "Give one stride for each grid, or none.")
    options = assignments(tail, head, title)
    if (
        head.has_preset_boxes
        and head.box_fields
        and (cut := _as_decoded(tail, head, input_size, options, title))
    ):
        return cut
    if head.needs_anchors and not head.anchors:
        raise NeedsAnchors(head, tail, title)
    return _cut(tail, head, _formulas(tail, head, input_size, options[0]), options[0], title)


def _as_decoded(
    tail: Tail, head: Head, input_size: Pair, options: Sequence[Sequence[Channels]], title: str
) -> Cut | None:
    """With the formulas and the anchors of the model's own decoding. None if it has none."""
    is_unknown = False
    # The most anchors first, since every second one of six would pass for one of three.
    for levels in sorted(options, key=lambda each: -len(each[0].box)):
        stated = _formulas(tail, head, input_size, levels)
        try:
            found = own_decoding(tail, stated, [level.box for level in levels])
        except UnknownDecoding:
            is_unknown = True
            continue
        if found:
            formulas, order = found
            cut = _cut(tail, head, formulas, [replace(x, box=x.box[:, order]) for x in levels], title)
            differs = head.anchors and not np.allclose(_sizes(stated), _sizes(formulas), rtol=0.02)
            remark = "The model decodes its boxes with other anchors than those given. Its own were used."
            return replace(cut, remarks=cut.remarks + (remark,) * bool(differs))
    if is_unknown:
        raise ModelError(
            f"the model decodes its boxes by other formulas than {title} has. Its last maps have {tail}",
            "Try --head auto, or describe those maps in a TOML file.",
        )
    return None


def _sizes(decoder: Decoder) -> list[tuple[float, ...]]:
    return [prior[4:] for level in decoder.levels for prior in level.priors]


def _formulas(tail: Tail, head: Head, input_size: Pair, levels: Sequence[Channels]) -> Decoder:
    counts = [len(level.classes) for level in levels]
    anchors = np.split(np.reshape(head.anchors or [1.0] * 2 * sum(counts), (-1, 2)), np.cumsum(counts)[:-1])
    return Decoder(
        kind=head.kind,
        task="boxes",
        input_size=input_size,
        levels=tuple(
            _level(head, input_size, index, sources[0].grid, own)
            for index, (sources, own) in enumerate(zip(tail.levels, anchors, strict=True))
        ),
        classes=1,
        scores="sigmoid",
        powers=head.powers,
        centre="sides" if head.box_fields == SIDES else head.centre if head.box_fields else "linear",
        size=head.size,
        size_gains=(head.size_gain, head.size_gain),
        merges=not head.box_fields,
        threshold=usual_threshold(head.kind),
        iou=usual_iou(head.kind),
    ).with_limits(head.threshold, head.iou)


def _level(head: Head, input_size: Pair, index: int, grid: Pair, anchors: Floats) -> Level:
    size, counts = np.array(input_size, float), np.array(grid[::-1])
    step = size / counts
    if isinstance(head.strides, tuple):
        step = np.full(2, head.strides[index])
    elif head.strides == "powers of two":
        stride = 2 ** np.ceil(np.log2(step.max()))
        step = np.full(2, stride) if (np.ceil(size / stride) == counts).all() else step
    units = {"cell": step, "input": size, "pixel": np.ones(2)}
    units["anchor"] = anchors * units[head.anchor_unit] if head.box_fields else step
    numbers = (head.centre_offset * step, head.centre_gain * units[head.centre_unit], units[head.size_unit])
    priors = np.hstack([np.broadcast_to(each, anchors.shape) for each in numbers])
    return Level(
        rows=grid[0],
        columns=grid[1],
        step=(float(step[0]), float(step[1])),
        priors=tuple(Prior(*prior) for prior in priors.tolist()),
        planes={},
    )


def _cut(tail: Tail, head: Head, formulas: Decoder, levels: Sequence[Channels], title: str) -> Cut:
    count = levels[0].classes.shape[1]
    has_objectness = bool(levels[0].objectness.size)
    softmax = (head.classes or tail.activation or "softmax") == "softmax" and (count > 1 or has_objectness)
    background = softmax if head.background is None else head.background
    if count - background < 1 and (background or not has_objectness):
        raise misfit(tail, head, title)
    scores: Scores = "sigmoid"
    if softmax and count > 1 + background:
        scores = "softmax with background" if background else "softmax"
    mixes = []
    for sources, level in zip(tail.levels, levels, strict=True):
        own: dict[Role, Mix] = {}
        if level.box.size:
            own["box"] = Mix.picking(sources, level.box)
        if has_objectness:
            own["objectness"] = Mix.picking(sources, level.objectness)
        if count > softmax:  # A softmax over one class is always 1.
            own["classes"] = _class_logits(sources, level, softmax=softmax, background=background)
        mixes.append(own)
    ignored = levels[0].ignored
    remark = f"The head leaves out {ignored} more channels at each anchor, such as landmarks or masks."
    return Cut(
        inputs=tail.graph.inputs,
        formulas=replace(formulas, classes=max(count - background, 1), scores=scores),
        mixes=tuple(mixes),
        bins=levels[0].box.shape[-1] or 1,
        remarks=(remark,) * bool(ignored),
    )


def _class_logits(sources: Sequence[Source], level: Channels, *, softmax: bool, background: bool) -> Mix:
    """Under a softmax only differences count, so they are measured from the background, or from the mean."""
    picked = Mix.picking(sources, level.classes)
    rows = picked.matrix.reshape(*level.classes.shape, -1)
    if softmax:
        rows = rows - (rows[:, :1] if background else rows.mean(axis=1, keepdims=True))
    matrix = rows[:, int(background) :].reshape(-1, rows.shape[2])
    return Mix(picked.sources, matrix, np.zeros(len(matrix)))
