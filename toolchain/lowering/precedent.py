"""The patterns in a program that no shipped vendor file uses."""

from collections.abc import Iterator

from kpuc.toolchain.chip import PoolType
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.program.kpu_steps import Halves, KpuLayer, Stack, View
from kpuc.toolchain.program.program import Program

NEIGHBOURS = "reads neighbouring tensors as one input"
CHANNEL_RANGE = "reads some of a tensor's channels"
ROW_RANGE = "reads a tensor from a later row, or only some of its rows"
OTHER_WIDTH = "reads a tensor at another width with the same line layout"
HALF_LINES = "reads a wide map as one 32 wide, with twice the channels"
SHARED_TENSOR = "writes one tensor from several layers"
MEAN_POOL = "pools by the mean"
ODD_HEIGHT = "strides over an odd height"
WIDE_WEIGHTS = "uses 16-bit weights"
PATTERNS = (
    NEIGHBOURS,
    CHANNEL_RANGE,
    ROW_RANGE,
    OTHER_WIDTH,
    HALF_LINES,
    SHARED_TENSOR,
    MEAN_POOL,
    ODD_HEIGHT,
    WIDE_WEIGHTS,
)


def unprecedented(program: Program) -> tuple[str, ...]:
    found = {pattern for step in program.layers for pattern in _patterns(step, program)}
    return tuple(pattern for pattern in PATTERNS if pattern in found)


def _patterns(step: Layer, program: Program) -> Iterator[str]:
    if isinstance(step, KpuLayer):
        if step.pool == PoolType.MEAN_2:
            yield MEAN_POOL
        if step.pool in (PoolType.PICK_LEFT_2, PoolType.PICK_RIGHT_2) and step.x.shape[1] % 2:
            yield ODD_HEIGHT
        if program.target.weights_bits == 16:
            yield WIDE_WEIGHTS
    elif isinstance(step, Halves):
        yield HALF_LINES
    elif isinstance(step, Stack):
        yield SHARED_TENSOR
    elif isinstance(step, View):
        if len(step.parts) > 1:
            yield NEIGHBOURS
        for part, block in zip(step.parts, step.blocks, strict=True):
            found = len(block.channels), len(block.rows), step.shape[2]
            kinds = CHANNEL_RANGE, ROW_RANGE, OTHER_WIDTH
            yield from (kind for kind, n, whole in zip(kinds, found, part.shape, strict=True) if n != whole)
