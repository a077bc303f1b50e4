"""Gives dense layers the counts of channels that public files have, where that takes no more time."""

from dataclasses import replace

import numpy as np

from kpuc.toolchain.chip import KPU_LINES, channels_per_line, load_channels
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.lowering.machinery.builder import Builder
from kpuc.toolchain.lowering.machinery.sheets import recast
from kpuc.toolchain.lowering.machinery.views import padded_to
from kpuc.toolchain.patterns import Pattern
from kpuc.toolchain.program.kpu_steps import KpuConv, KpuCopy, KpuLayer
from kpuc.toolchain.program.program import Program
from kpuc.toolchain.program.sheet_steps import KpuBlend
from kpuc.toolchain.target import Target

_WORD_BYTES = 8


def with_ordinary_counts(program: Program) -> Program:
    b = Builder(program.target, KPU_LINES)

    def changed(_: Layer, step: Layer) -> Layer:
        if not isinstance(step, KpuConv | KpuCopy | KpuBlend) or not (multiple := _needed(step, b.target)):
            return step
        if b.may(Pattern.CHANNEL_RANGE):
            return _padded(b, step, multiple)
        wide = with_wide_kernel(step)
        return step if _needed(wide, b.target) else wide

    return program.rebuilt(changed)


def with_wide_kernel(step: KpuLayer) -> KpuLayer:
    """A 3×3 layer may read any number of channels, and takes no longer than a 1×1."""
    if isinstance(step, KpuConv) and step.kernel == 1:
        return replace(step, weights=np.pad(step.weights, ((0, 0), (0, 0), (1, 1), (1, 1))))
    return replace(step, wide=True) if isinstance(step, KpuCopy) else step


def _needed(step: KpuLayer, target: Target) -> int:
    """The multiple that its input channels should be, or 0 if they will do."""
    (channels, _, width), outputs, kernel, depthwise = step.geometry
    if depthwise:
        return 0
    sizes = {"in_channels": channels, "kernel": kernel, "weight_bytes": target.weight_bytes}
    if load_channels(out_channels=outputs, **sizes) is None:
        return _WORD_BYTES
    return 2 if kernel == 1 and channels_per_line(width) == 2 and channels % 2 else 0


def _padded(b: Builder, step: KpuConv | KpuCopy | KpuBlend, multiple: int) -> KpuLayer:
    channels, height, width = step.x.shape
    spare = -channels % multiple
    if isinstance(step, KpuBlend):
        return replace(step, x=recast(b, step.x, (channels + spare, height, width)))
    x = padded_to(b, step.x, multiple)
    if isinstance(step, KpuCopy):
        return replace(step, x=x)
    return replace(step, x=x, weights=np.pad(step.weights, ((0, 0), (0, spare), (0, 0), (0, 0))))
