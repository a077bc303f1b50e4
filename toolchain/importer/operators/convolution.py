"""Conv and ConvTranspose."""

from dataclasses import replace

import numpy as np

from kpuc.toolchain.chip import ceil_div
from kpuc.toolchain.importer.limits import check_shape
from kpuc.toolchain.importer.node import OTHER_OPERATORS, OnnxNode
from kpuc.toolchain.importer.operators import sliding
from kpuc.toolchain.importer.operators.sliding import Slide
from kpuc.toolchain.importer.problems import Unsupported
from kpuc.toolchain.importer.registry import imports
from kpuc.toolchain.ir.arrays import Floats, shape_text
from kpuc.toolchain.ir.layer import Layer, require_shape
from kpuc.toolchain.ir.layers import Conv
from kpuc.toolchain.ir.moves import Transpose, reshape, slice_axis

NOTE = "1-D and 2-D; constant weights"


@imports("Conv", note=NOTE)
def conv(node: OnnxNode) -> Layer:
    return convolve(node, node.input(0), node.floats(1), node.floats(2) if node.has_input(2) else None)


def convolve(node: OnnxNode, x: Layer, weights: Floats, bias: Floats | None) -> Layer:
    slides = sliding.padded_slides(node, _kernel(node, weights))
    groups = node.attribute("group", 1)
    require_shape(
        x.shape[1] == weights.shape[1] * groups,
        f"its weights take {weights.shape[1] * groups} channels, but its input is {shape_text(x.shape)}",
    )
    y = Conv(
        x=reshape(x, sliding.as_maps(x.shape)),
        weights=weights.reshape(sliding.as_maps(weights.shape)),
        bias=np.zeros(len(weights), np.float32) if bias is None else bias,
        window=sliding.window(slides),
    )
    return reshape(y, (*y.shape[:2], *y.shape[-len(slides) :]))


@imports("ConvTranspose", note=NOTE)
def conv_transpose(node: OnnxNode) -> Layer:
    """An ordinary convolution makes each phase of the stride as a channel; then the phases are woven."""
    x, stored = node.input(0), node.floats(1)
    slides, counts = _transposed_geometry(node, stored)
    groups = node.attribute("group", 1)
    require_shape(
        x.shape[1] == len(stored), f"its weights do not take the {x.shape[1]} channels of its input"
    )
    batch, channels = x.shape[0], stored.shape[1] * groups
    result_shape = (batch, channels, *counts)
    check_shape(result_shape)

    x = reshape(x, sliding.as_maps(x.shape))
    slides, counts = [Slide(), *slides][-2:], [1, *counts][-2:]
    weights = stored.reshape(groups, -1, *sliding.as_maps(stored.shape)[1:]).swapaxes(1, 2)
    weights = weights.reshape(channels, *weights.shape[2:])
    weights, columns = _by_phase(weights, 3, slides[1], x.shape[3], counts[1])
    weights, rows = _by_phase(weights, 2, slides[0], x.shape[2], counts[0])
    down, across = slides[0].stride, slides[1].stride
    bias = node.floats(2) if node.has_input(2) else np.zeros(channels, np.float32)
    y: Layer = Conv(
        x=x,
        weights=weights.transpose(0, 2, 4, 1, 3, 5).reshape(
            channels * down * across, -1, rows.size, columns.size
        ),
        bias=bias.repeat(down * across),
        window=sliding.window([rows, columns]),
    )
    if down * across > 1:
        height, width = y.shape[2:]
        y = Transpose(x=reshape(y, (batch, channels, down, across, height, width)), order=(0, 1, 4, 2, 5, 3))
        y = reshape(y, (batch, channels, height * down, width * across))
    return reshape(slice_axis(slice_axis(y, 2, range(counts[0])), 3, range(counts[1])), result_shape)


def _kernel(node: OnnxNode, weights: Floats) -> tuple[int, ...]:
    size = weights.shape[2:]
    require_shape(node.attribute("kernel_shape", size) == size, "its kernel_shape is not that of its weights")
    if len(size) > 2:
        raise Unsupported(f"it has {len(size)} spatial axes, and only 1 or 2 are supported", OTHER_OPERATORS)
    return size


def _transposed_geometry(node: OnnxNode, weights: Floats) -> tuple[list[Slide], list[int]]:
    """The slides, whose pads are cut from the full result, and the lengths that remain."""
    stated, mode = sliding.stated_slides(node, _kernel(node, weights)), sliding.auto_pad(node)
    extras = node.attribute("output_padding", (0,) * len(stated))
    wanted: tuple[int, ...] = node.attribute("output_shape", ())[-len(stated) :]
    slides, counts = [], []
    for axis, (slide, length, extra) in enumerate(zip(stated, node.shape(0)[2:], extras, strict=True)):
        full = (length - 1) * slide.stride + slide.span + extra
        if wanted or mode in sliding.SAME_PADDING:
            count = wanted[axis] if wanted else length * slide.stride
            slide = replace(slide, pads=sliding.halves(max(0, full - count), mode))
        else:
            count = full - sum(slide.pads)
        require_shape(count > 0, "its pads leave nothing of the result")
        slides.append(slide)
        counts.append(count)
    return slides, counts


def _by_phase(weights: Floats, axis: int, slide: Slide, length: int, count: int) -> tuple[Floats, Slide]:
    """Splits a kernel axis into (phase, tap), and gives the slide of the convolution over those taps.

    Output `stride * q + phase` takes input `q + d` through kernel position `phase + cut - stride * d`.
    """
    cut = slide.pads[0]
    first = min(0, -((slide.span - 1 - cut) // slide.stride))
    last = (slide.stride - 1 + cut) // slide.stride
    check_shape(
        (*weights.shape[:axis], slide.stride, last + 1 - first, *weights.shape[axis + 1 :]), "its kernel"
    )
    positions = np.arange(slide.stride)[:, None] + cut - slide.stride * np.arange(first, last + 1)
    used = (positions >= 0) & (positions < slide.span) & (positions % slide.dilation == 0)
    taps = weights.take(np.where(used, positions // slide.dilation, 0), axis)
    taps = np.where(used.reshape(used.shape + (1,) * (weights.ndim - axis - 1)), taps, np.float32(0))
    after = max(0, ceil_div(count, slide.stride) + last - length)
    return taps, Slide(size=last + 1 - first, pads=(-first, after))
