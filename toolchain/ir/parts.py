"""The parts of an output that mean unlike things, such as a detector's boxes and its scores."""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from kpuc.toolchain.ir.arrays import Array, Ints
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Binary, ChannelAffine, Constant, Conv, Curve, KnownRange
from kpuc.toolchain.ir.moves import Concat, Move, Pad

_MOST_PARTS = 8
_MOST_SOURCES = 64
_MOST_DEPTH = 32
_CONSTANT = -1


@dataclass(frozen=True)
class Part:
    name: str
    """A head's word for it, or where it lies in the output: "[:, 4:84]"."""
    cells: Ints
    """Places in the flattened output."""


class _Source(NamedTuple):
    kind: tuple[object, ...]
    """What made it, and what was done to it since."""
    level: tuple[int, ...]
    """The size of the map that it was computed on."""


class _Traced(NamedTuple):
    labels: Array
    """For each element, its source's number. There is a first axis of one sample."""
    sources: list[_Source]


def output_parts(output: Layer) -> list[Part]:
    """By the concats that made it, and none if it is one thing. A field of several levels is one part."""
    labels, sources = _traced(output, {}, _MOST_DEPTH)
    found = [label for label in np.unique(labels).tolist() if label != _CONSTANT]
    groups = _fields(labels[0], found, sources) if len(found) <= _MOST_SOURCES else []
    if not 0 < len(groups) <= _MOST_PARTS:
        kinds = dict.fromkeys(sources[label].kind for label in found)
        groups = [[label for label in found if sources[label].kind == kind] for kind in kinds]
    masks = sorted((np.isin(labels[0], group) for group in groups), key=lambda mask: int(mask.argmax()))
    if not masks or masks[0].all():
        return []
    return [Part(_place(mask, number), np.flatnonzero(mask)) for number, mask in enumerate(masks, 1)]


def _traced(layer: Layer, known: dict[Layer, _Traced], depth: int) -> _Traced:
    if layer in known:
        return known[layer]
    computed = [x for x in layer.inputs if not isinstance(x, Constant)]
    is_pointwise = isinstance(layer, Curve | ChannelAffine | KnownRange | Binary) and len(computed) == 1
    if isinstance(layer, Constant):
        labels, sources = np.array(_CONSTANT), []
    elif not depth or not (is_pointwise or isinstance(layer, Move)):
        labels, sources = np.array(0), [_Source((type(layer),), _level(layer))]
    elif isinstance(layer, Concat):
        operands, sources = [], []
        for part in layer.parts:
            inner, more = _traced(part, known, depth - 1)
            operands.append(np.where(inner == _CONSTANT, inner, inner + len(sources)))
            sources += more
        used, labels = np.unique(layer.compute(*operands), return_inverse=True)
        labels, sources = labels - (used[:1] == _CONSTANT).sum(), [sources[n] for n in used if n >= 0]
    else:
        labels, sources = _traced((computed or layer.inputs)[0], known, depth - 1)
        if isinstance(layer, Pad):
            labels = np.pad(labels, ((0, 0), *layer.pads), constant_values=_CONSTANT)
        elif isinstance(layer, Move):
            labels = layer.compute(labels)
        elif isinstance(layer, Curve):
            sources = [_Source((*kind, layer.function), level) for kind, level in sources]
    known[layer] = _Traced(np.broadcast_to(labels, (1, *layer.shape)), sources)
    return known[layer]


def _level(layer: Layer) -> tuple[int, ...]:
    while layer.inputs and not isinstance(layer, Conv):
        layer = max(layer.inputs, key=lambda x: (not isinstance(x, Constant), x.size))
    return layer.shape[2:]


def _fields(labels: Array, found: list[int], sources: list[_Source]) -> list[list[int]]:
    """Joins sources that were made alike on maps of different sizes, and lie in line with each other."""
    extents = {label: _extents(labels == label) for label in found}
    groups = {label: [label] for label in found}
    for a, b in combinations(found, 2):
        apart = sum(not np.array_equal(*pair) for pair in zip(extents[a], extents[b], strict=True))
        alike = sources[a].kind == sources[b].kind and sources[a].level != sources[b].level
        if alike and apart <= 1 and groups[a] is not groups[b]:
            joined = groups[a] + groups[b]
            groups |= dict.fromkeys(joined, joined)
    return list({id(group): group for group in groups.values()}.values())


def _extents(mask: Array) -> list[Ints]:
    axes = range(mask.ndim)
    return [np.flatnonzero(mask.any(tuple(other for other in axes if other != axis))) for axis in axes]


def _place(mask: Array, number: int) -> str:
    extents = _extents(mask)
    if np.prod([np.ptp(each) + 1 for each in extents]) != mask.sum():
        return f"part {number}"
    texts = [
        ":" if len(each) == length else f"{each[0]}:{each[-1] + 1}"
        for each, length in zip(extents, mask.shape, strict=True)
    ]
    while texts[-1] == ":":
        texts.pop()
    return f"[{', '.join(texts)}]"
