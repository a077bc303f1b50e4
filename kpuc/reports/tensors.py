"""An ONNX or TFLite model's tensors. Names come last and are never wrapped, so that they can be copied."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from kpuc.reports.text import printable
from kpuc.toolchain.importer.listing import ListedTensor, Listing
from kpuc.toolchain.ir.arrays import shape_text

_VERSION = 1
_FORMATS = {"onnx": "ONNX", "tflite": "TFLite"}


def listing_text(listing: Listing, name: str) -> str:
    ports = [
        (side, _shape(x), x.dtype or "?", x.name)
        for side, each in (("in", listing.inputs), ("out", listing.outputs))
        for x in each
    ]
    tensors = [
        (x.operator, _shape(x), f"{x.weights:,}" if x.weights else "", x.name + _node_note(x))
        for x in listing.tensors
    ]
    lines = [f"{name}: {_FORMATS[listing.format]}, {listing.weights:,} weights"]
    lines += [
        f"Input '{x}' has no fixed size. These shapes are for {shape_text(shape)}; build with --input-shape."
        for x, shape in listing.assumed_shapes.items()
    ]
    lines += ["", *_aligned([("", "Shape", "Type", "Name"), *ports])]
    lines += ["", *_aligned([("Operator", "Shape", "Weights", "Tensor"), *tensors], numbers=2)]
    lines += ["", "`kpuc build --output TENSOR` ends the model at a tensor. It may be repeated."]
    if listing.refusal:
        lines += ["", str(listing.refusal)]
    return "\n".join(lines)


def listing_json(listing: Listing) -> dict[str, Any]:
    refusal = listing.refusal
    return {
        "version": _VERSION,
        "format": listing.format,
        "weights": listing.weights,
        "inputs": [_port(x) | {"shape_assumed": x.name in listing.assumed_shapes} for x in listing.inputs],
        "outputs": list(map(_port, listing.outputs)),
        "tensors": list(map(asdict, listing.tensors)),
        "refused": [
            {"node": x.node, "operator": x.operator, "cause": x.cause, "remedy": x.remedy}
            for x in (refusal.problems if refusal else ())
        ],
        "cut": list(refusal.cut) if refusal else [],
    }


def _port(x: ListedTensor) -> dict[str, Any]:
    return {"name": x.name, "shape": x.shape, "dtype": x.dtype}


def _shape(x: ListedTensor) -> str:
    return "?" if x.shape is None else shape_text(x.shape)


def _node_note(x: ListedTensor) -> str:
    """Other reports name nodes, which mostly have a part in their tensor's name."""
    return "" if x.node in x.name else f"  (node {x.node})"


def _aligned(rows: Sequence[Sequence[str]], numbers: int | None = None) -> list[str]:
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            cell.rjust(width) if index == numbers else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    ]
