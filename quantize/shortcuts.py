"""Running a float program without the steps that only move cells about in KPU RAM.

Those steps run once, on the cells' numbers. That shows where each other step's operands come from, and it
then takes them straight from there.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kpuc.quantize.convolution import among_junk
from kpuc.quantize.copies import run_copy
from kpuc.quantize.streams import run_steps
from kpuc.toolchain.ir.arrays import Array, Floats, Ints, Shape
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.program.kpu_steps import JUNK, KpuCopy, KpuCurved, View
from kpuc.toolchain.program.program import Program
from kpuc.toolchain.program.sheet_steps import KpuBlend, Recast, Squares

# Lower numbers stand for themselves: junk, and the zero that pads.
_FIRST_CELL = int(JUNK) + 1

_Runs = slice | Ints


@dataclass(frozen=True)
class _Gather:
    """An operand, as equal *runs* of cells that lie one after another in some step's result."""

    shape: Shape
    run: int
    pieces: Mapping[Layer, tuple[_Runs, _Runs]]
    """For each step, which runs of the operand it gives, and from which of its own."""
    constant_cells: Ints
    constants: Floats

    def __call__(self, results: Mapping[Layer, Array], samples: int) -> Array:
        runs = {x: results[x].reshape(len(results[x]), -1, self.run) for x in self.pieces}
        if len(self.pieces) == 1 and not len(self.constants):
            ((x, (_, origins)),) = self.pieces.items()
            cells = runs[x][:, origins] if isinstance(origins, slice) else runs[x].take(origins, axis=1)
            return cells.reshape(len(cells), *self.shape)
        operand = np.empty((samples, math.prod(self.shape) // self.run, self.run), np.float32)
        for x, (places, origins) in self.pieces.items():
            if isinstance(origins, slice):
                operand[:, places] = runs[x][:, origins]
            elif isinstance(places, slice) and len(runs[x]) == samples:
                for source, target in zip(runs[x], operand[:, places], strict=True):
                    source.take(origins, axis=0, out=target, mode="wrap")  # "raise" would buffer it.
            else:
                operand[:, places] = runs[x].take(origins, axis=1)
        for cells in operand.reshape(samples, -1) if len(self.constants) else ():
            cells[self.constant_cells] = self.constants
        return operand.reshape(samples, *self.shape)


class Shortcuts:
    """`parts_read` gives, of a step's whole operands, the parts that it needs. It must only pick cells."""

    def __init__(
        self, program: Program, parts_read: Callable[[Layer, Sequence[Array]], Sequence[Array]]
    ) -> None:
        self._program, self._parts_read = program, parts_read
        self._steps = [step for step in program.layers if not _only_moves(step)]
        self._sizes = np.array([math.prod(_kept_shape(step)) for step in self._steps])
        # A gap after each step's numbers ends any stretch there.
        self._firsts = np.cumsum([_FIRST_CELL, *self._sizes + 1])
        self._ranks = {step: rank for rank, step in enumerate(self._steps)}
        self._operands: dict[Layer, list[_Gather | Layer]] = {}
        run_steps(program, [np.empty(0)] * len(program.inputs), self._numbers)
        self._sources = {
            step: {x for each in operands for x in ([each] if isinstance(each, Layer) else each.pieces)}
            for step, operands in self._operands.items()
        }

    def run(self, inputs: Sequence[Array], compute: Callable[[Layer, Sequence[Array]], Array]) -> None:
        """Like `run_steps`, with the `parts_read` as operands. Of a KpuCurved, give only the valid cells."""
        fed: dict[Layer, Array] = dict(zip(self._program.inputs, inputs, strict=True))
        samples = max(map(len, inputs), default=1)
        live: dict[Layer, Array] = {}
        waiting = Counter(x for sources in self._sources.values() for x in sources)
        for step in self._steps:
            operands = [live[x] if isinstance(x, Layer) else x(live, samples) for x in self._operands[step]]
            live[step] = compute(step, [fed.pop(step)] if step in fed else operands)
            waiting.subtract(self._sources[step])
            for x in (step, *self._sources[step]):
                if not waiting[x]:
                    del live[x]

    def _numbers(self, step: Layer, inputs: Sequence[Array]) -> Array:
        """The number of the cell that each of the step's own is a copy of, as one sample."""
        if _only_moves(step):
            return run_copy(step, inputs[0]) if isinstance(step, KpuCopy) else step.compute(*inputs)
        if isinstance(step, KpuCurved) or any(
            _only_moves(x) or isinstance(x, KpuCurved) for x in step.inputs
        ):
            self._operands[step] = [self._gather(part[0]) for part in self._parts_read(step, inputs)]
        else:
            self._operands[step] = list(step.inputs)
        rank = self._ranks[step]
        first, stop = self._firsts[rank], self._firsts[rank] + self._sizes[rank]
        numbers = np.arange(first, stop, dtype=np.min_scalar_type(self._firsts[-1]))
        numbers = numbers.reshape(1, *_kept_shape(step))
        return among_junk(step, numbers) if isinstance(step, KpuCurved) else numbers

    def _gather(self, numbers: Array) -> _Gather:
        cells = numbers.reshape(-1)
        # Each stretch is of one constant, or of consecutive cells.
        breaks = cells[1:] != cells[:-1] + (cells[:-1] >= _FIRST_CELL)
        starts = np.flatnonzero(np.append(len(cells) > 0, breaks))
        ranks = self._firsts.searchsorted(cells[starts], "right") - 1
        real = ranks >= 0
        within = cells[starts[real]] - self._firsts[ranks[real]]
        used = np.flatnonzero(np.bincount(ranks[real]))
        run = max(1, int(np.gcd.reduce(np.concatenate([starts, within, self._sizes[used], [len(cells)]]))))
        heads = cells[::run]
        ranks = np.repeat(ranks, np.diff(starts, append=len(cells)) // run)
        pieces: dict[Layer, tuple[_Runs, _Runs]] = {}
        for rank in used.tolist():
            places = np.flatnonzero(ranks == rank)
            # Constants are written last, so a piece may run through them, which saves scattering it.
            span = slice(places[0], places[-1] + 1)
            is_unbroken = ((ranks[span] == rank) | (ranks[span] < 0)).all()
            taken: _Runs = span if is_unbroken else places
            origins = np.maximum(heads[taken] - self._firsts[rank], 0) // run
            pieces[self._steps[rank]] = taken, _as_slice(origins)
        constant = np.flatnonzero(cells < _FIRST_CELL)
        return _Gather(numbers.shape, run, pieces, constant, cells[constant].astype(np.float32))


def _only_moves(step: Layer) -> bool:
    match step:
        case KpuCopy():
            return step.pool.kind == "pick" and step.fill != "lowest"
        case KpuBlend():
            return step.pool.kind == "pick" and step.only_picks and not step.rectified
    return isinstance(step, View | Recast | Squares)


def _kept_shape(step: Layer) -> Shape:
    if isinstance(step, KpuCurved):
        return step.shape[0], len(step.valid.rows), len(step.valid.columns)
    return step.shape


def _as_slice(indices: Ints) -> _Runs:
    return slice(indices[0], indices[-1] + 1) if (np.diff(indices) == 1).all() else indices
