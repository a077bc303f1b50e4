"""The attributes that convolutions and pools share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kpuc.toolchain.importer.limits import check_shape
from kpuc.toolchain.importer.node import OnnxNode
from kpuc.toolchain.importer.problems import Refusal
from kpuc.toolchain.ir.arrays import Pair, Shape
from kpuc.toolchain.ir.windows import Window

SAME_PADDING = ("SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True)
class Slide:
    """How a window moves along one axis."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    pads: Pair = (0, 0)

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1


def stated_slides(node: OnnxNode, sizes: Sequence[int]) -> list[Slide]:
    """One for each spatial axis, before `auto_pad` is applied."""
    rank = len(sizes)
    strides = node.attribute("strides", ()) or (1,) * rank
    dilations = node.attribute("dilations", ()) or (1,) * rank
    pads = node.attribute("pads", ()) or (0,) * 2 * rank
    if not rank or len(node.shape(0)) != rank + 2:
        raise Refusal(f"a window with {rank} axes does not suit an input of rank {len(node.shape(0))}")
    if min(*sizes, *strides, *dilations) < 1 or min(pads) < 0:
        raise Refusal("its kernel, strides and dilations have to be positive, and its pads not negative")
    ends = list(zip(pads[:rank], pads[rank:], strict=True))
    padded = [length + sum(pair) for length, pair in zip(node.shape(0)[2:], ends, strict=True)]
    check_shape((*node.shape(0)[:2], *padded), "its padded input")
    return [Slide(*each) for each in zip(sizes, strides, dilations, ends, strict=True)]


def auto_pad(node: OnnxNode) -> str:
    return node.choice("auto_pad", "NOTSET", "VALID", *SAME_PADDING, "")


def padded_slides(node: OnnxNode, sizes: Sequence[int]) -> list[Slide]:
    slides, mode = stated_slides(node, sizes), auto_pad(node)
    if mode not in SAME_PADDING:
        return slides
    return [
        replace(
            slide,
            pads=halves(max(0, (length - 1) // slide.stride * slide.stride + slide.span - length), mode),
        )
        for slide, length in zip(slides, node.shape(0)[2:], strict=True)
    ]


def halves(total: int, mode: str) -> Pair:
    """Padding before and after. The odd cell goes after for SAME_UPPER, else before."""
    smaller = total // 2
    return (smaller, total - smaller) if mode == "SAME_UPPER" else (total - smaller, smaller)


def window(slides: Sequence[Slide]) -> Window:
    """A single axis becomes the columns of a map with one row."""
    rows, columns = (Slide(), *slides)[-2:]
    return Window(
        size=(rows.size, columns.size),
        strides=(rows.stride, columns.stride),
        dilations=(rows.dilation, columns.dilation),
        pads=(rows.pads, columns.pads),
    )


def as_maps(shape: Shape) -> Shape:
    """N×C×W as N×C×1×W."""
    return shape if len(shape) == 4 else (*shape[:2], 1, shape[2])
