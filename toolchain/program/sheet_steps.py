"""Steps that read lines under another shape than the one that they were written in.

The KPU sees only a base line and strides. A *tall* view stacks groups of channels as rows, a *merged* one
takes a line's slots as one channel, and a *flat* one has several lines in a row. A channel of such a view is
a *sheet*. It holds many planes, which share its weights, so a layer over sheets has few.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from kpuc.toolchain.chip import LINE_BYTES, PoolType, ceil_div, channels_per_line, slot_bytes, tensor_lines
from kpuc.toolchain.ir.arrays import Array, Floats, Ints, Shape, copy_rows, packed_rows
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.program.cells import UNUSED, Region
from kpuc.toolchain.program.kpu_steps import JUNK, Geometry, KpuCurved, KpuLayer, KpuStep, Stack, kpu_pool

SQUARES = 4
"""The half parabolas that a product is made from."""


class Recast(KpuStep):
    """The lines of `x` from `first` on, under another shape. Lines past its end are junk."""

    x: KpuStep
    dims: Shape
    first: int = 0

    def derive_shape(self) -> Shape:
        return self.dims

    def compute(self, *inputs: Array) -> Array:
        count = tensor_lines(*self.dims)
        group, group_lines = channels_per_line(self.x.shape[2]), tensor_lines(1, *self.x.shape[1:])
        skipped, first = divmod(self.first, group_lines)
        groups = inputs[0][:, skipped * group : ceil_div(self.first + count, group_lines) * group]
        lines = _to_lines(groups)[:, first : first + count]
        if lines.shape[1] < count:
            lines = np.concatenate([lines, junk((len(lines), count - lines.shape[1], LINE_BYTES), lines)], 1)
        return _from_lines(lines, self.dims)


class Planes(Recast):
    """Sheets as the planes of a map again. All but the `valid` cells of the `used` channels are junk."""

    used: Array
    valid: Region

    def compute(self, *inputs: Array) -> Array:
        maps = super().compute(*inputs)
        if self.used.all() and self.valid.of(maps).shape == maps.shape:
            return maps
        y = junk(maps.shape, maps)
        self.valid.of(y)[:, self.used] = self.valid.of(maps)[:, self.used]
        return y


class KpuBlend(KpuLayer):
    """Copies, means and rectified differences of cells that share a grid, which the result then keeps.

    Unlike a KpuConv it works on the codes as they are, so each cell of a sheet may have a grid of its own.
    """

    taps: Ints
    """A row for each term: its output, its input channel, the offsets of its row and column, its weight."""
    divisors: Ints
    """One for each output. An output with no term is junk."""
    rectified: bool = False
    """The terms are a difference, which is raised to 0. Only another blend can read that."""
    ties_up: bool = True
    """How halves round. Means in a row take turns, so that no bias builds up."""

    @property
    def kernel(self) -> int:
        return 3 if self.depthwise or self.taps[:, 2:4].any() else 1

    @property
    def tied(self) -> bool:
        """Whether its terms are of different tensors. Those of a mean are of one plane."""
        return self.kernel == 1 and len(self.taps) > len(self.divisors) and bool((self.divisors == 1).all())

    @cached_property
    def only_picks(self) -> bool:
        outs = self.taps[:, 0]
        return bool((self.taps[:, 4] == self.divisors[outs]).all() and np.diff(outs).all())

    def derive_shape(self) -> Shape:
        return self._pooled_shape(len(self.divisors))

    def compute(self, *inputs: Array) -> Array:
        """Of floats or of codes."""
        x = inputs[0]
        picks = self.pool.kind == "pick"
        shape = (len(x), len(self.divisors), *(self.shape if picks else self.x.shape)[1:])
        y = junk(shape, x) if self.only_picks else np.empty(shape, np.result_type(x, np.float32))
        untouched = set() if self.only_picks else set(range(len(self.divisors)))
        for terms, seen in self.seen(x):
            if self.only_picks:
                y[:, terms[:, 0]] = seen[:, terms[:, 1]]
                continue
            for out, channel, _, _, weight in terms.tolist():
                factor, total = weight / self.divisors[out], y[:, out]
                if out in untouched:
                    untouched.remove(out)
                    np.multiply(seen[:, channel], np.float32(factor), out=total)
                elif abs(factor) == 1:
                    (np.add if factor > 0 else np.subtract)(total, seen[:, channel], out=total)
                else:
                    total += seen[:, channel] * np.float32(factor)
        y[:, list(untouched)] = 0
        if self.rectified:
            y.clip(0, np.inf, out=y)
        if y.dtype != x.dtype:
            y += np.float32(0.5 + self.tie_nudge)
            y = y.clip(0, 255, out=y).astype(x.dtype)
        return y if picks else kpu_pool(y, self.pool)

    @property
    def tie_nudge(self) -> float:
        """In codes, and less than the smallest fraction that a mean can have."""
        return 0.0 if self.only_picks else (0.25 if self.ties_up else -0.25) / int(self.divisors.max())

    def seen(self, x: Array) -> list[tuple[Ints, Array]]:
        """The terms by their offset, each set with the input as it sees it: past a pool that only picks."""
        height, width = x.shape[2:]
        margin = int(self.taps[:, 2:4].any())
        stride = self.pool.stride if self.pool.kind == "pick" else 1
        right = int(self.pool == PoolType.PICK_RIGHT_2)
        stays_inside = self.taps[:, 2:4].min() >= 0 and (self.taps[:, 2:4] + [0, right]).max() < stride
        if margin and not stays_inside:
            padded = junk((*x.shape[:2], height + 2, width + 2), x)
            copy_rows(padded[..., 1:-1, 1:-1], x)
            x = padded
        else:
            margin = 0
        found = []
        for down, across in sorted(set(map(tuple, self.taps[:, 2:4].tolist()))):
            moved = x[..., margin + down :: stride, margin + across + right :: stride]
            terms = self.taps[(self.taps[:, 2] == down) & (self.taps[:, 3] == across)]
            found.append((terms, moved[..., : height // stride, : width // stride]))
        return found

    def describe(self) -> str:
        return (
            f"depthwise={self.depthwise} pool={self.pool} terms={len(self.taps)} rectified={self.rectified}"
        )


class FlatLayer(KpuLayer):
    """Works cell by cell on operands of equal shape, which follow one another in `x`, read flat."""

    depthwise: bool = False
    operands: int
    sheets: Shape
    """How each operand is read: sheets, rows and columns."""

    @property
    def kernel(self) -> int:
        return 1

    @property
    def results(self) -> int:
        return 1

    @property
    def geometry(self) -> Geometry:
        count, rows, columns = self.sheets
        return Geometry((self.operands * count, rows, columns), self.results * count, 1, False)

    def derive_shape(self) -> Shape:
        channels, height, width = self.x.shape
        return channels // self.operands * self.results, height, width

    def by_operand(self, x: Array) -> Array:
        """Operands × samples × channels × rows × columns."""
        return x.reshape(len(x), self.operands, -1, *x.shape[2:]).swapaxes(0, 1)


class KpuLanes(FlatLayer, KpuCurved):
    """All its channels, the *lanes*, share one set of weights.

    So each operand has one zero point, and its scales are proportional to the result's, lane by lane.
    """

    def combined(self, operands: Array | Sequence[Array]) -> Floats:
        """The result before the curve."""
        raise NotImplementedError

    def compute(self, *inputs: Array) -> Array:
        y = np.full((len(inputs[0]), *self.shape), JUNK, inputs[0].dtype)
        self.valid.of(y)[...] = self.curve(self.combined(self.valid.of(self.by_operand(inputs[0]))))
        y[:, self.channels == UNUSED] = JUNK
        return y


class KpuSum(KpuLanes):
    """curve(the weighted sum of the operands)"""

    factors: tuple[float, ...]
    keeps_lanes: bool = False
    """It takes no curve that would give all lanes one scale, far too coarse for its operands."""

    def combined(self, operands: Array | Sequence[Array]) -> Floats:
        total = operands[0] * np.float32(self.factors[0])
        for x, factor in zip(operands[1:], self.factors[1:], strict=True):
            total += x if factor == 1 else x * np.float32(factor)
        return np.asarray(total)


class Squares(FlatLayer):
    """The two halves of the parabolas of its operands' sum and difference, in codes, for a KpuProduct."""

    operands: int = 2

    @property
    def results(self) -> int:
        return SQUARES

    def compute(self, *inputs: Array) -> Array:
        return np.broadcast_to(junk((), inputs[0]), (len(inputs[0]), *self.shape))


class KpuProduct(KpuLanes):
    """curve(x * gate), by quarter squares. Its operands are their Squares, x, and a gate with one grid."""

    operands: int = SQUARES + 2

    @property
    def squares(self) -> Squares:
        """Its first operand, which may have been copied into place."""
        step: Layer = self.x
        while not isinstance(step, Squares):
            step = step.inputs[0]
        return step

    def combined(self, operands: Array | Sequence[Array]) -> Floats:
        return np.asarray(operands[-2] * operands[-1])


def holds_sheets(step: Layer) -> bool:
    """Whether its channels are sheets, and not the planes of a map."""
    if isinstance(step, Stack):
        return isinstance(step.parts[0], KpuBlend)
    return isinstance(step, KpuBlend | Recast) and not isinstance(step, Planes)


def junk(shape: Shape, like: Array) -> Array:
    return np.full(shape, 0 if like.dtype == np.uint8 else JUNK, like.dtype)


def _to_lines(maps: Array) -> Array:
    samples, channels, height, width = maps.shape
    group, slot = channels_per_line(width), slot_bytes(width)
    if channels % group or width < slot:
        cells, maps = maps, junk((samples, channels + -channels % group, height, slot), maps)
        copy_rows(maps[:, :channels, :, :width], cells)
    slots = maps.reshape(samples, maps.shape[1] // group, group, height, slot).swapaxes(2, 3)
    return packed_rows(slots).reshape(samples, slots[0].size // LINE_BYTES, LINE_BYTES)


def _from_lines(lines: Array, dims: Shape) -> Array:
    channels, height, width = dims
    group, slot = channels_per_line(width), slot_bytes(width)
    slots = lines.reshape(len(lines), -1, height, group, slot)[..., :width].swapaxes(2, 3)
    return packed_rows(slots).reshape(len(lines), -1, height, width)[:, :channels]
