"""What a build's summary says of its head, or of the one that it could have."""

from collections.abc import Callable

from kpuc.heads.decoder import Decoder
from kpuc.heads.fitting import fitted, input_size_of, likely_kinds
from kpuc.heads.head import AUTO, KINDS
from kpuc.heads.sources import Tail, grid_text
from kpuc.reports.inspection import Inspection
from kpuc.reports.text import ms_text
from kpuc.toolchain.errors import UserError
from kpuc.toolchain.ir.graph import Graph

_YOLOV2_ANCHORS = (5, 3)
_LEAST_US = 100


def head_text(decoder: Decoder, *, was_recognised: bool) -> str:
    text = f"{decoder.kind}{', found by --head auto' * was_recognised}: {decoder.classes} class(es)"
    if decoder.task == "classes":
        return text
    grids = ", ".join(grid_text((level.rows, level.columns)) for level in decoder.levels)
    if decoder.task == "mask":
        return f"{text} on {grids} cells"
    limits = f"threshold {decoder.threshold:g}" + f", IoU {decoder.iou:g}" * (not decoder.merges)
    return f"{text}, {decoder.candidates:,} candidates on {grids}; {limits}"


def head_hint(graph: Graph, inspect: Callable[[], Inspection]) -> str:
    """For a model that was built without a head. Empty unless it looks like a detector."""
    tail, size = Tail(graph), input_size_of(graph)
    if size is None or not tail.is_of_maps or any(x.size in x.shape for x in graph.outputs):
        return ""
    kinds, channels = likely_kinds(graph, tail, size), tail.sources[0].channels
    if kinds[:1] == ["yolov2"] and not any(channels % n == 0 and channels > 5 * n for n in _YOLOV2_ANCHORS):
        return ""
    if not kinds or kinds == ["mask"]:
        return ""
    try:
        flag = f"--head {fitted(graph, KINDS[AUTO]).formulas.kind}"
    except UserError:
        if len(kinds) == 1:
            return ""
        flag = f"--head {' or '.join(kind for kind in kinds if kind != 'mask')}, with its --anchors,"
    text = f"This looks like a detector. {flag} gives boxes here and on the board"
    names = {name for layer in tail.layers for name in layer.origin}
    saved = sum(
        layer.time.us for layer in inspect().layers if layer.origin and names.issuperset(layer.origin)
    )
    if saved < _LEAST_US:
        return f"{text}."
    return f"{text}, and replaces layers that take an estimated {ms_text(saved)}."
