"""Chooses the outputs of a model with a head: what they hold, on which ranges, and in what form."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kpuc.heads.cut import Cut, Maps, softmax_in_groups, with_maps
from kpuc.heads.decoder import (
    MAIXPY_YOLOV2_ANCHORS,
    MOST_YOLOV2_CANDIDATES,
    PACKED_WEIGHTS,
    Decoder,
    Level,
    Planes,
    Role,
    Scores,
)
from kpuc.heads.reductions import largest, winning_digits
from kpuc.heads.sources import ORIGIN, Mix, in_range, mixed
from kpuc.heads.storage import Storage
from kpuc.toolchain.errors import FitError
from kpuc.toolchain.firmwares import Firmware
from kpuc.toolchain.ir.expression import X, clamp
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Curve, KnownRange
from kpuc.toolchain.ir.moves import Concat, Slice, reshape

# Each is the value of code 0 and the step, whatever calibration saw. A sigmoid's scores run from 0.001
# to 0.9999. Under a softmax two high logits must still differ.
_SIGMOID_CODES, _SOFTMAX_CODES = (-7.0, 1 / 16), (-8.0, 1 / 8)
_YOLOV2_CENTRE_CODES, _YOLOV2_SIZE_CODES = (-4.0, 1 / 32), (-5.0, 5 / 128)
_DECIDED_LOGIT = 8.0
_MOST_SEARCHED_PLANES = 2
# With fewer, a script scans them quickly. With more, or several anchors, choosing takes too many weights.
_CHOSEN_CLASSES = range(33, 129)
_MOST_MASK_STRIDE = 8
COMPARED_ROLES: tuple[Role, ...] = ("objectness", "classes", "box")


@dataclass(frozen=True, kw_only=True)
class Layout:
    cut: Cut
    graph: Graph
    decoder: Decoder
    """Of the graph's outputs, as floats."""
    storage: Storage
    compared: Graph
    """Its outputs are the COMPARED_ROLES of each level, as the file should give them."""
    warnings: tuple[str, ...] = ()

    @property
    def first_values(self) -> int:
        """Of the file's output 0."""
        return self.storage.packed or self.graph.outputs[0].size


def laid_out(cut: Cut, firmware: Firmware, *, quantized: bool, most_listed: int) -> Layout:
    """`most_listed` floats are all that a firmware can return if it lists its output."""
    maps = [_on_answer_ranges(cut.formulas, level) for level in cut.maps] if quantized else cut.maps
    decoder = cut.decoder
    if decoder.has_yolov2_formulas:
        least_anchors = MAIXPY_YOLOV2_ANCHORS if firmware.api == "maixpy" else 1
        layout = _as_yolov2(cut, maps, least_anchors, quantized=quantized)
        if firmware.lists_outputs and decoder.candidates > MOST_YOLOV2_CANDIDATES:
            raise FitError(
                f"{firmware.title}'s decoder takes about {MOST_YOLOV2_CANDIDATES:,} boxes, "
                f"and this model has {decoder.candidates:,}",
                "Use fewer anchors or a smaller input. MaixPy and the SDK have no such limit.",
            )
        return layout
    if not firmware.lists_outputs:
        is_slow = firmware.api != "c" and quantized
        reduced = _with_winner if _choosing_pays(decoder) else _with_best
        searchable = [reduced(*each) for each in _levels(decoder, maps)] if is_slow else maps
        plain = decoder.task == "classes" or not quantized
        return _layout(cut, decoder, searchable, Storage(form="floats" if plain else "codes"))
    least = math.inf
    for formulas, own, warnings in _ever_smaller(decoder, maps, quantized=quantized):
        layout = replace(_listed(cut, formulas, own, packs=quantized), warnings=warnings)
        if layout.first_values <= most_listed:
            return layout
        least = min(least, layout.first_values)
    raise FitError(
        f"{firmware.title} returns at most {most_listed:,} values, and this head needs {least:,}",
        "Use a smaller input. MaixPy and the SDK have no such limit, as they read outputs in place.",
    )


def _levels(decoder: Decoder, maps: Sequence[Maps]) -> Iterator[tuple[Decoder, Level, Maps]]:
    return ((decoder, level, own) for level, own in zip(decoder.levels, maps, strict=True))


def _layout(cut: Cut, formulas: Decoder, maps: Sequence[Maps], storage: Storage) -> Layout:
    graph, decoder = with_maps(cut.inputs, formulas, maps)
    compared = [{role: x for role, x in own.items() if role in COMPARED_ROLES} for own in maps]
    boxes = frozenset(level.planes["box"].output for level in decoder.levels if "box" in level.planes)
    return Layout(
        cut=cut,
        graph=graph,
        decoder=decoder,
        storage=replace(storage, by_channel=boxes),
        compared=with_maps(cut.inputs, formulas, compared)[0],
    )


def _score_codes(formulas: Decoder, role: Role) -> tuple[float, float]:
    return _SOFTMAX_CODES if role == "classes" and formulas.scores != "sigmoid" else _SIGMOID_CODES


def _on_answer_ranges(formulas: Decoder, maps: Maps) -> Maps:
    """Spends the codes where decisions are made. Boxes and a classifier's logits are calibrated."""

    def ranged(role: Role, x: Layer) -> Layer:
        if formulas.task == "mask":
            high = _DECIDED_LOGIT if formulas.classes == 2 else math.inf
            return Curve(x=x, function=clamp(X, -_DECIDED_LOGIT, high), origin=x.origin)
        low, step = _score_codes(formulas, role)
        return x if role == "box" or formulas.task == "classes" else in_range(x, low, low + 255 * step)

    return {role: ranged(role, x) for role, x in maps.items()}


def _choosing_pays(decoder: Decoder) -> bool:
    """Whether the KPU should pick each cell's class, which spares MaixPy their download and their scan."""
    is_plain = decoder.scores == "sigmoid" and all(len(level.priors) == 1 for level in decoder.levels)
    return decoder.task == "boxes" and is_plain and decoder.classes in _CHOSEN_CLASSES


def _with_best(decoder: Decoder, level: Level, maps: Maps) -> Maps:
    """A script then searches one plane for each anchor."""
    if decoder.task != "boxes" or level.planes[level.searched].count <= _MOST_SEARCHED_PLANES:
        return maps
    return {**maps, "best": largest(maps["classes"], len(level.priors))}


def _ever_smaller(
    decoder: Decoder, maps: Sequence[Maps], *, quantized: bool
) -> Iterator[tuple[Decoder, Sequence[Maps], tuple[str, ...]]]:
    yield decoder, [_with_best(*each) for each in _levels(decoder, maps)] if quantized else maps, ()
    if decoder.task == "boxes" and decoder.classes > _MOST_SEARCHED_PLANES and quantized:
        scores: Scores = "sigmoid" if decoder.scores == "sigmoid" else "linear"
        yield replace(decoder, scores=scores), [_with_winner(*each) for each in _levels(decoder, maps)], ()
    if decoder.task == "mask":
        (level,), x = decoder.levels, maps[0]["classes"]
        for stride in range(2, _MOST_MASK_STRIDE + 1):
            rows, columns = (range(stride // 2, length, stride) for length in x.shape[2:])
            step = decoder.input_size[0] / len(columns), decoder.input_size[1] / len(rows)
            coarse = replace(level, rows=len(rows), columns=len(columns), step=step)
            picked = Slice(x=x, ranges=(range(1), range(x.shape[1]), rows, columns), origin=ORIGIN)
            warning = (
                f"The mask has {len(rows)}x{len(columns)} cells, not the model's "
                f"{level.rows}x{level.columns}, so that the firmware can return it."
            )
            yield replace(decoder, levels=(coarse,)), [{"classes": picked}], (warning,)


def _with_winner(decoder: Decoder, level: Level, maps: Maps) -> Maps:
    """Only the best class leaves the model: its score, and its number."""
    x, anchors, step = maps["classes"], len(level.priors), _SIGMOID_CODES[1]
    if decoder.scores != "sigmoid":
        each = np.eye(decoder.classes + (decoder.scores != "softmax"))[:, -decoder.classes :]
        spread = np.kron(np.eye(anchors), each)
        if len(each) == decoder.classes:
            x = softmax_in_groups(x, len(each))
        else:
            x = mixed(softmax_in_groups(mixed(x, spread), len(each)), spread.T)
        x, step = in_range(x, 0, 1), 1 / 255
    best = largest(x, anchors)
    return {**maps, "classes": best, "digits": winning_digits(x, best, step)}


def _listed(cut: Cut, formulas: Decoder, maps: Sequence[Maps], *, packs: bool) -> Layout:
    """As one output. Packing keeps the searched planes within the highest digit, where `max` sees them."""
    layout = _layout(cut, formulas, maps, Storage(form="floats"))
    graph, decoder = layout.graph, layout.decoder
    starts = np.cumsum([0, *(x.size for x in graph.outputs)]).tolist()
    if packs and decoder.task != "classes":
        ends = (starts[level.planes[level.searched].output + 1] for level in decoder.levels)
        count = max(math.ceil(starts[-1] / len(PACKED_WEIGHTS)), max(ends) * (decoder.task == "boxes"))
        return replace(layout, storage=replace(layout.storage, form="packed", packed=count))
    if len(graph.outputs) == 1:
        return layout
    whole = Concat(parts=tuple(reshape(x, (1, x.size)) for x in graph.outputs), axis=1, origin=ORIGIN)
    return replace(
        layout,
        graph=replace(graph, outputs=(whole,), output_names=("head",)),
        decoder=decoder.with_planes(lambda _, each: replace(each, output=0, start=starts[each.output])),
    )


def _as_yolov2(cut: Cut, maps: Sequence[Maps], least_anchors: int, *, quantized: bool) -> Layout:
    """One map of floats, [A][5+K][H][W]. One table serves all channels, so each is scaled to fit."""
    (level,), (mixes,), classes = cut.decoder.levels, cut.mixes, cut.formulas.classes
    anchors, sources = len(level.priors), mixes["box"].sources
    firsts: dict[Role, int] = {"box": 0, "objectness": 4, "classes": 5}
    matrix = np.zeros((anchors, 5 + classes, mixes["box"].matrix.shape[1]))
    for role, mix in mixes.items():
        count = level.planes[role].count
        matrix[:, firsts[role] : firsts[role] + count] = mix.matrix.reshape(anchors, count, -1)
    padded = max(anchors, least_anchors)  # With its own anchors again, which nothing reads.
    rows = matrix[np.arange(padded) % anchors].reshape(-1, matrix.shape[2])
    whole = Mix(sources, rows, np.zeros(len(rows)))
    x, storage = whole.layer(), Storage(form="floats")
    if quantized:
        codes = [*[_YOLOV2_CENTRE_CODES] * 2, *[_YOLOV2_SIZE_CODES] * 2, _SIGMOID_CODES]
        low, step = np.array((codes + [_SOFTMAX_CODES] * classes) * padded).T
        last = len(rows) - least_anchors * (5 + classes) if least_anchors > 1 else 0
        x = _as_codes(whole.scaled(1 / step, -low / step), last)
        storage = Storage(form="rescaled", by_channel=frozenset({0}), scale=step, offset=low)
        box = cut.maps[0]["box"]
        ends = (
            each.reshape(padded, -1)[:anchors, :4].ravel().astype(np.float32)
            for each in (low, low + 255 * step)
        )
        maps = [{**maps[0], "box": KnownRange(x=box, low=next(ends), high=next(ends))}]
    planes = {
        role: Planes(output=0, count=each.count, start=firsts[role] * level.cells, pitch=x.size // padded)
        for role, each in level.planes.items()
    }
    return Layout(
        cut=cut,
        graph=Graph(inputs=cut.inputs, outputs=(x,), output_names=("yolov2",)),
        decoder=replace(cut.formulas, levels=(replace(level, planes=planes),)),
        storage=storage,
        compared=with_maps(cut.inputs, cut.formulas, maps)[0],
    )


def _as_codes(mix: Mix, last: int) -> Layer:
    """The channels from `last` on are a layer of their own, as MaixPy counts those of the last layer."""
    spans = (slice(last), slice(last, None)) if last else (slice(None),)
    parts = tuple(in_range(Mix(mix.sources, mix.matrix[x], mix.bias[x]).layer(), 0, 255) for x in spans)
    return Concat(parts=parts, axis=1, origin=ORIGIN) if last else parts[0]
