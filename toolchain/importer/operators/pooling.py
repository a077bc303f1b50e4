"""Pools over windows and over whole maps."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from kpuc.toolchain.importer import formulas
from kpuc.toolchain.importer.algebra import curve
from kpuc.toolchain.importer.limits import check_shape
from kpuc.toolchain.importer.node import OnnxNode
from kpuc.toolchain.importer.operators import sliding
from kpuc.toolchain.importer.operators.reduction import lp_norm, reduce
from kpuc.toolchain.importer.operators.sliding import Slide
from kpuc.toolchain.importer.problems import Unsupported
from kpuc.toolchain.importer.registry import imports
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Pool
from kpuc.toolchain.ir.moves import Pad, reshape


@imports("MaxPool", note="Without the Indices output", any_type=True)
def max_pool(node: OnnxNode) -> Layer:
    node.ignore("storage_order")  # Only affects the indices.
    return pool(node.input(0), "max", _slides(node))


@imports("AveragePool")
def average_pool(node: OnnxNode) -> Layer:
    return averaged(node, node.input(0))


def averaged(node: OnnxNode, x: Layer) -> Layer:
    slides = _slides(node)
    pads = [slide.pads for slide in sliding.padded_slides(node, node.needed("kernel_shape"))]
    counts_padding = node.attribute("count_include_pad", 0)
    if counts_padding and any(s.dilation > 1 and s.pads != own for s, own in zip(slides, pads, strict=True)):
        raise Unsupported(
            "with dilations, ceil_mode and count_include_pad together, ONNX's tests and onnxruntime disagree "
            "on the result",
            "Export the model with explicit padding in place of ceil_mode.",
        )
    if counts_padding and any(map(any, pads)):
        # The cells that ceil_mode adds are never counted, so they stay the pool's own padding.
        x = Pad(x=x, pads=((0, 0), (0, 0), *pads))
        slides = [replace(s, pads=(0, s.pads[1] - after)) for s, (_, after) in zip(slides, pads, strict=True)]
    return pool(x, "mean", slides)


@imports("LpPool")
def lp_pool(node: OnnxNode) -> Layer:
    p = float(node.attribute("p", 2))
    powers = curve(node.input(0), formulas.power(p).after(formulas.ABS))
    return curve(pool(powers, "sum", _slides(node)), formulas.power(1 / p))


@imports("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool(node: OnnxNode) -> Layer:
    x = node.input(0)
    axes = range(2, len(x.shape))
    if node.proto.op_type == "GlobalLpPool":
        return lp_norm(x, float(node.attribute("p", 2)), axes)
    return reduce(x, "max" if node.proto.op_type == "GlobalMaxPool" else "mean", axes)


def pool(x: Layer, kind: Literal["max", "mean", "sum"], slides: Sequence[Slide]) -> Layer:
    """Over any number of axes: the last two together, then each of the others as rows."""
    check_shape((*x.shape[:2], *(n + sum(s.pads) for n, s in zip(x.shape[2:], slides, strict=True))))
    outer = x.shape[: max(2, len(x.shape) - 2)]
    maps = reshape(x, (outer[0], math.prod(outer[1:]), *(1, *x.shape[2:])[-2:]))
    y: Layer = Pool(x=maps, kind=kind, window=sliding.window(slides[-2:]))
    y = reshape(y, outer + y.shape[len(outer) - len(x.shape) :])
    for axis, slide in enumerate(slides[:-2], start=2):
        before, after = y.shape[:axis], y.shape[axis + 1 :]
        maps = reshape(y, (1, math.prod(before), y.shape[axis], math.prod(after)))
        y = Pool(x=maps, kind=kind, window=sliding.window([slide, Slide()]))
        y = reshape(y, (*before, y.shape[2], *after))
    return y


def _slides(node: OnnxNode) -> list[Slide]:
    slides = sliding.padded_slides(node, node.needed("kernel_shape"))
    if not node.attribute("ceil_mode", 0):
        return slides
    return [_rounded_up(slide, length) for slide, length in zip(slides, node.shape(0)[2:], strict=True)]


def _rounded_up(slide: Slide, length: int) -> Slide:
    """Pads the end for one more window, unless that window would start beyond the map."""
    before, after = slide.pads
    travel = length + before + after - slide.span
    extra = -travel % slide.stride
    return slide if travel + extra >= length + before else replace(slide, pads=(before, after + extra))
