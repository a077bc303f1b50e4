"""Assignments to constant places, which exporters write for `y[..., :2] = ...`."""

import itertools

import numpy as np

from kpuc.toolchain.importer.algebra import concat, shaped
from kpuc.toolchain.importer.node import OnnxNode
from kpuc.toolchain.importer.operators.indexing import element_coordinates
from kpuc.toolchain.importer.registry import imports
from kpuc.toolchain.ir.arrays import Array
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.moves import pick, reshape, slice_axis, with_length

_KEPT = -1


@imports("ScatterND", "ScatterElements", "Scatter", note="Constant indices; no reduction", any_type=True)
def scatter(node: OnnxNode) -> Layer:
    node.choice("reduction", "none")
    x, updates = node.input(0), node.input(2)
    by_points = node.proto.op_type == "ScatterND"
    places = np.moveaxis(node.constant(1), -1, 0) if by_points else element_coordinates(node)
    sources = np.full(x.shape, _KEPT)
    sources[tuple(places)] = np.arange(updates.size).reshape(updates.shape)
    for axis in range(len(x.shape)):
        written = (sources != _KEPT).any(tuple(other for other in range(len(x.shape)) if other != axis))
        if np.array_equal(sources.compress(written, axis).ravel(), np.arange(updates.size)):
            return _spliced(x, shaped(updates, with_length(x.shape, axis, int(written.sum()))), axis, written)
    both = concat([shaped(x, (x.size,)), shaped(updates, (updates.size,))], 0)
    flat = sources.ravel()
    return reshape(pick(both, 0, np.where(flat == _KEPT, np.arange(x.size), x.size + flat)), x.shape)


def _spliced(x: Layer, updates: Layer, axis: int, written: Array) -> Layer:
    """Where whole slices are replaced, runs of them are joined, which keeps the axes apart."""
    parts, position, used = [], 0, 0
    for is_written, run in itertools.groupby(written):
        length = len(list(run))
        source, start = (updates, used) if is_written else (x, position)
        parts.append(slice_axis(source, axis, range(start, start + length)))
        position += length
        used += length if is_written else 0
    return concat(parts, axis)
