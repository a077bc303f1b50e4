"""The steps whose results lie in KPU RAM, as 8-bit codes.

Their shapes are the physical C×H×W. Part of a map may be junk: its float value is JUNK, so that a result
that depends on it is plainly wrong.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from kpuc.toolchain.chip import MapShape, PoolType
from kpuc.toolchain.ir import windows
from kpuc.toolchain.ir.arrays import Array, Floats, Ints, Pair, Shape, as_slice, copy_rows
from kpuc.toolchain.ir.expression import Expr, X
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.windows import Window
from kpuc.toolchain.program.cells import UNUSED, Region

JUNK = 777.0
LOWEST = -1e30
"""The float value of code 0 where it pads a maximum."""

Fill = Literal["junk", "zero", "lowest"]
FILL_VALUES: dict[Fill, float] = {"junk": JUNK, "zero": 0.0, "lowest": LOWEST}
KERNEL_WINDOWS = {1: Window(), 3: Window(size=(3, 3), pads=((1, 1), (1, 1)))}


class Geometry(NamedTuple):
    """A layer as its descriptor gives it."""

    in_shape: MapShape
    out_channels: int
    kernel: int
    depthwise: bool

    @property
    def weights_shape(self) -> Shape:
        return self.out_channels, 1 if self.depthwise else self.in_shape[0], self.kernel, self.kernel


class KpuStep(Layer):
    """A tensor in KPU RAM."""


class KpuLayer(KpuStep):
    """One run of the KPU."""

    x: KpuStep
    depthwise: bool
    pool: PoolType = PoolType.NONE
    roundings: float = field(default=0.0, compare=False)
    """The noise that it is expected to add beyond a slower way's, counted in roundings to 8 bits."""

    @property
    def kernel(self) -> int:
        raise NotImplementedError

    @property
    def geometry(self) -> Geometry:
        channels, height, width = self.x.shape
        return Geometry((channels, height, width), self.shape[0], self.kernel, self.depthwise)

    def _pooled_shape(self, channels: int) -> Shape:
        return channels, *(length // self.pool.stride for length in self.x.shape[1:])


class KpuCurved(KpuLayer):
    """A layer that makes new codes, through an activation table that can take on any curve."""

    curve: Expr = X
    known_range: tuple[float, float] | None = None
    """The range of the result's grid, where the model itself gives one."""
    channels: Ints
    """For each output channel, which channel of `tensor` it is, or UNUSED if nothing reads it."""
    valid: Region
    """The cells that matter after pooling."""


class KpuConv(KpuCurved):
    """pool(curve(convolution)). Input channels and taps with zero weights may hold junk."""

    weights: Floats
    """Co×Ci×k×k, or C×1×k×k where depthwise. k is 1 or 3."""
    bias: Floats
    computed: Region
    """The cells that matter before pooling."""

    @property
    def kernel(self) -> int:
        return int(self.weights.shape[-1])

    def derive_shape(self) -> Shape:
        return self._pooled_shape(len(self.weights))

    def compute(self, *inputs: Array) -> Array:
        sums = windows.convolve(inputs[0], self.weights, self.bias, KERNEL_WINDOWS[self.kernel])
        pooled = kpu_pool(self.curve(sums), self.pool)
        y = np.full_like(pooled, JUNK)
        self.valid.of(y)[...] = self.valid.of(pooled)
        y[:, self.channels == UNUSED] = JUNK
        return y


class KpuCopy(KpuLayer):
    """pool(x moved by a cell). Codes pass through unchanged, so the result keeps its source's grids."""

    picks: Ints
    """The input channel for each output channel, or UNUSED. In a depthwise copy each picks itself."""
    offset: Pair = (0, 0)
    """Before pooling, cell (y, x) takes cell (y + offset[0], x + offset[1]). Each is -1, 0 or 1."""
    fill: Fill = "junk"
    """What comes in from beyond the edge."""
    wide: bool = False
    """It has a 3×3 kernel even where it moves nothing."""
    sheets: MapShape | None = None
    """A depthwise copy may read its lines in this shape, with fewer channels and the same edges."""

    @property
    def geometry(self) -> Geometry:
        return Geometry(self.sheets, self.sheets[0], self.kernel, True) if self.sheets else super().geometry

    @property
    def kernel(self) -> int:
        # No shipped file has a depthwise 1×1.
        return 3 if self.depthwise or self.wide or any(self.offset) else 1

    def derive_shape(self) -> Shape:
        return self._pooled_shape(len(self.picks))

    def compute(self, *inputs: Array) -> Array:
        y = inputs[0][:, self.picks]
        if any(self.offset):
            y = list(KERNEL_WINDOWS[3].taps(y, FILL_VALUES[self.fill]))[
                3 * self.offset[0] + self.offset[1] + 4
            ]
        y = kpu_pool(y, self.pool)
        y[:, self.picks == UNUSED] = JUNK
        return y


class Upload(KpuStep):
    """Copies dense codes from main memory. With `corner`, a vector goes to cell (0, 0) of 4×4 maps (v3)."""

    x: Layer
    dims: Shape
    corner: bool = False

    def derive_shape(self) -> Shape:
        return self.dims

    def compute(self, *inputs: Array) -> Array:
        samples = len(inputs[0])
        if not self.corner:
            return inputs[0].reshape(samples, *self.dims)
        y = np.full((samples, *self.dims), JUNK, inputs[0].dtype)
        y[:, :, 0, 0] = inputs[0].reshape(samples, -1)
        return y


@dataclass(frozen=True)
class Block:
    """Some channels and rows of a part, and where in a view they start. Channels start on a group."""

    channels: range
    rows: range
    to_channel: int = 0
    to_row: int = 0


class View(KpuStep):
    """The lines that a layer reads as one input. It costs nothing: it only says where its parts must lie.

    Every part has the view's line layout, and a block of several groups has its height too. What no block
    covers is junk, but must still lie inside KPU RAM and outside the reader's output.
    """

    parts: tuple[KpuStep, ...]
    blocks: tuple[Block, ...]
    dims: Shape

    def derive_shape(self) -> Shape:
        return self.dims

    def compute(self, *inputs: Array) -> Array:
        y = np.full((len(inputs[0]), *self.dims), JUNK, inputs[0].dtype)
        for part, block in zip(inputs, self.blocks, strict=True):
            cells = part[:, as_slice(block.channels), as_slice(block.rows), : self.dims[2]]
            _, channels, rows, columns = cells.shape
            copy_rows(y[:, block.to_channel :, block.to_row :][:, :channels, :rows, :columns], cells)
        return y

    def describe(self) -> str:
        return " ".join(
            f"[{b.channels.start}:{b.channels.stop},{b.rows.start}:{b.rows.stop}]@{b.to_channel},{b.to_row}"
            for b in self.blocks
        )


class Stack(View):
    """A tensor that several layers write, each a whole block of its own. It may be a part of other views."""


def kpu_pool(maps: Array, pool: PoolType) -> Array:
    height, width = (length // pool.stride * pool.stride for length in maps.shape[-2:])
    match pool:
        case PoolType.NONE:
            return maps
        case PoolType.PICK_LEFT_2 | PoolType.PICK_RIGHT_2 | PoolType.PICK_LEFT_4:
            first = int(pool == PoolType.PICK_RIGHT_2)
            return maps[..., : height : pool.stride, first : width : pool.stride]
        case PoolType.MAX_2_STRIDE_1 | PoolType.MEAN_2_STRIDE_1:
            return windows.pool(maps, pool.kind, Window(size=(2, 2), pads=((0, 1), (0, 1))))
        case _:
            return windows.pool(maps, pool.kind, Window(size=(pool.stride,) * 2, strides=(pool.stride,) * 2))
