"""Which codes must share a grid, found by following each one from where it is made to where it is read.

Every channel or run of a step that makes codes is a *slot*, and gets one grid.
"""

import math
from collections.abc import Container, Sequence

import numpy as np

from kpuc.quantize.convolution import taps
from kpuc.quantize.streams import run_steps
from kpuc.toolchain.ir.arrays import Array, Ints
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.moves import Pad
from kpuc.toolchain.ir.rectifiers import Rectifier, as_rectifier
from kpuc.toolchain.program.cells import UNUSED
from kpuc.toolchain.program.crossings import CodedInput, Dequantize, Lookup, Quantize
from kpuc.toolchain.program.kpu_steps import JUNK, LOWEST, KpuConv, KpuCopy, KpuCurved, kpu_pool
from kpuc.toolchain.program.program import Program
from kpuc.toolchain.program.sheet_steps import SQUARES, KpuBlend, KpuLanes, KpuProduct, Recast, holds_sheets

NO_SLOT = -1
# A cell's tag is its slot plus this, so that the steps' own `compute` can move tags and add junk.
_FIRST_TAG = int(JUNK) + 1
_FLOATS = np.empty(0)


class Partition:
    """Disjoint sets of slots."""

    def __init__(self, count: int) -> None:
        self._parents = list(range(count))

    def join(self, slots: Ints) -> None:
        roots = [self._root(slot) for slot in slots.tolist() if slot != NO_SLOT]
        for root in roots:
            self._parents[root] = roots[0]

    def labels(self) -> Ints:
        """For each slot, one that stands for its set."""
        labels = np.array(self._parents, np.int64)
        while ((further := labels[labels]) != labels).any():
            labels = further
        return labels

    def _root(self, slot: int) -> int:
        parents = self._parents
        while parents[slot] != slot:
            parents[slot] = parents[parents[slot]]
            slot = parents[slot]
        return slot


class Sharing:
    """Arrays are indexed by slot, unless they are keyed by step."""

    def __init__(self, program: Program, uneven: Container[Layer]) -> None:
        """Only the `uneven` inputs may have a grid for each plane."""
        self.made: dict[Layer, slice] = {}
        """The slots of each step that makes codes."""
        self.count = 0
        for step in program.layers:
            if slots := _slot_count(step):
                self.made[step] = slice(self.count, self.count + slots)
                self.count += slots
        self.read: dict[Layer, Ints] = {}
        """The slot, or NO_SLOT, behind each input channel and tap of a KpuConv, each output channel of a
        KpuCopy, each run of a Dequantize, and the input of a Lookup or a Pad."""
        self.padded: dict[Layer, Ints] = {}
        """For each step that pads with zero, the slots in which its pad code must mean that."""
        self.real_cells: dict[Layer, Array] = {}
        """For a Dequantize or a Lookup, which cells of the input are not junk."""
        self.pad_values: list[tuple[int, float]] = []
        """Values other than zero that a slot's grid must reach."""
        self.rectifiers: dict[Layer, Rectifier] = {}
        """The steps whose channels may differ in scale."""
        self.lanes: dict[Layer, Ints] = {}
        """For a KpuLanes, the slots of each operand that has grids, lane by lane; the last row is its own."""
        self.free_products: set[Layer] = set()
        """Those whose results may take whatever scales their operands' give them."""
        self.free_gates: set[Layer] = set()
        """Those of them whose gate no other layer depends on for its scales."""
        self.capped = np.zeros(self.count, bool)
        """The slots in lanes whose ranges may not pass `ceiling`, as ReLU6's may not pass 6."""
        self.ceiling = math.inf
        self.zero_is_code = np.zeros(self.count, bool)
        self.zero_is_whole = np.zeros(self.count, bool)
        self._program = program
        self._grids, self._zeros = Partition(self.count), Partition(self.count)
        run_steps(program, [_FLOATS] * len(program.inputs), self._tags)
        self.read_together = self._grids.labels()
        """Sets of slots for which `read` names only one."""
        self._join_channels(uneven)
        self.grid_sets = self._grids.labels()
        self.zero_sets = self._zeros.labels()

    def slots(self, step: Layer) -> Ints:
        return np.arange(self.made[step].start, self.made[step].stop)

    def _tags(self, step: Layer, inputs: Sequence[Array]) -> Array:
        match step:
            case KpuConv():
                return self._conv_tags(step, inputs[0][0])
            case KpuCopy():
                return self._copy_tags(step, inputs[0])
            case KpuLanes():
                return self._lane_tags(step, inputs[0])
            case KpuBlend():
                return self._blend_tags(step, inputs[0])
            case Recast() if not holds_sheets(step.x):
                # Once its planes lie in sheets, nothing can tell where each ends.
                slots = self._one_slot_each(inputs[0].reshape(step.x.shape[0], -1))
                tags = np.where(inputs[0] >= _FIRST_TAG, slots[:, None, None] + _FIRST_TAG, 0)
                return step.compute(tags.astype(np.int32))
            case Dequantize() | Lookup():
                runs = step.runs if isinstance(step, Dequantize) else 1
                slots = self.read[step] = self._one_slot_each(inputs[0].reshape(runs, -1))
                self.real_cells[step] = inputs[0][0] >= _FIRST_TAG
                if isinstance(step, Dequantize) and self._program.target.version == 4:
                    self.zero_is_whole[slots[slots != NO_SLOT]] = True
            case Pad() if step in self._program.coded:
                return self._pad_tags(step, inputs[0])
        if step in self.made:
            self.zero_is_whole[self.made[step]] = True
            tags = np.repeat(self.slots(step) + _FIRST_TAG, step.size // _slot_count(step)).astype(np.int32)
            tags = tags.reshape(1, *step.shape)
            return np.where(self.real_cells[step], tags, 0) if isinstance(step, Lookup) else tags
        return step.compute(*inputs) if step in self._program.coded else _FLOATS

    def _conv_tags(self, step: KpuConv, tags: Array) -> Array:
        weighted = (step.weights != 0) & (step.channels != UNUSED)[:, None, None, None]
        weighted = np.reshape(weighted if step.depthwise else weighted.any(axis=0), (len(tags), -1))
        read = self.read[step] = np.full(weighted.shape, NO_SLOT)
        for index, tap in enumerate(taps(step, tags, 0)):
            seen = tap[weighted[:, index]]
            read[weighted[:, index], index] = self._one_slot_each(seen.reshape(len(seen), tap[0].size))
        outside = [tap.any() for tap in taps(step, np.zeros(tags.shape[1:], bool), True)]
        self._pad_with_zero(step, read[:, outside])
        return self._own_tags(step)

    def _lane_tags(self, step: KpuLanes, tags: Array) -> Array:
        operands = step.valid.of(step.by_operand(tags))[SQUARES * isinstance(step, KpuProduct) :, 0]
        rows = [*(self._one_slot_each(x.reshape(len(x), -1)) for x in operands), self.slots(step)]
        self.lanes[step] = np.where(step.channels != UNUSED, rows, NO_SLOT)
        for slots in self.lanes[step][:, step.channels != UNUSED]:
            self._zeros.join(slots)
            self.zero_is_code[slots] = self.zero_is_whole[slots] = True
        return self._own_tags(step)

    def _blend_tags(self, step: KpuBlend, tags: Array) -> Array:
        """A cell is junk unless all its terms have one grid. A difference makes them have."""
        (count, *sides), pools = step.shape, step.pool.kind != "pick"
        shape = (count, *(step.x.shape[1:] if pools else sides))
        lows, highs = np.full(shape, np.iinfo(np.int32).max, np.int32), np.zeros(shape, np.int32)
        for terms, seen in step.seen(tags):
            # Terms with one output go in separate rounds.
            while len(terms):
                outs, firsts = np.unique(terms[:, 0], return_index=True)
                found = seen[0, terms[firsts, 1]]
                lows[outs], highs[outs] = np.minimum(lows[outs], found), np.maximum(highs[outs], found)
                terms = np.delete(terms, firsts, axis=0)
        if pools:
            lows, highs = (
                sign * kpu_pool((sign * x[None]).astype(np.float64), step.pool)[0].astype(np.int32)
                for sign, x in ((-1, lows), (1, highs))
            )
        if step.tied:
            differ = (lows != highs) & (lows >= _FIRST_TAG) & (highs >= _FIRST_TAG)
            for pair in np.unique(lows[differ].astype(np.int64) << 32 | highs[differ]).tolist():
                self._join_grids(np.array([pair >> 32, pair & 0xFFFFFFFF]) - _FIRST_TAG)
            highs = np.where(differ, lows, highs)
        return np.where(lows == highs, highs, 0)[None]

    def _own_tags(self, step: KpuCurved) -> Array:
        result = np.zeros((1, *step.shape), np.int32)
        used = step.channels != UNUSED
        step.valid.of(result)[...] = np.where(used, self.slots(step) + _FIRST_TAG, 0)[:, None, None]
        return result

    def _copy_tags(self, step: KpuCopy, tags: Array) -> Array:
        used = step.picks != UNUSED
        read = self.read[step] = np.full(len(used), NO_SLOT)
        read[used] = self._one_slot_each(tags.reshape(tags.shape[1], -1)[step.picks[used]])
        if step.fill == "zero" and any(step.offset):
            self._pad_with_zero(step, read)
        # Junk spreads through a pool, as NaN does.
        real = step.compute(np.where(tags >= _FIRST_TAG, np.float32(0), np.float32("nan"))) <= 0
        return np.where(real & (read != NO_SLOT)[:, None, None], read[:, None, None] + _FIRST_TAG, 0).astype(
            np.int32
        )

    def _pad_tags(self, step: Pad, tags: Array) -> Array:
        slots = np.unique(tags[tags >= _FIRST_TAG]) - _FIRST_TAG
        self.read[step] = slots[:1] if len(slots) else np.array([NO_SLOT])
        if step.value == 0:
            self._pad_with_zero(step, slots)
        elif LOWEST < step.value < -LOWEST and len(slots):
            self._join_grids(slots)
            self.zero_is_whole[slots] = True
            self.pad_values.append((int(slots[0]), step.value))
        # New cells take their map's tag, and new maps any tag.
        widths = ((0, 0), *step.pads)
        padded = np.pad(tags, widths, constant_values=-1)
        of_map = padded.max(axis=(-2, -1), keepdims=True)
        return np.where(padded < 0, np.where(of_map < 0, tags.max(), of_map), padded)

    def _one_slot_each(self, rows: Array) -> Ints:
        """Ties the grids within each row of tags."""
        highest = rows.max(axis=1, initial=0)
        mixed = ((rows != highest[:, None]) & (rows >= _FIRST_TAG)).any(axis=1)
        for row in rows[mixed]:
            self._join_grids(np.unique(row[row >= _FIRST_TAG]) - _FIRST_TAG)
        return np.where(highest >= _FIRST_TAG, highest - _FIRST_TAG, NO_SLOT)

    def _pad_with_zero(self, step: Layer, slots: Ints) -> None:
        if len(slots := np.unique(slots[slots != NO_SLOT])):
            self._zeros.join(slots)
            self.zero_is_code[slots] = self.zero_is_whole[slots] = True
            self.padded[step] = slots

    def _join_grids(self, slots: Ints) -> None:
        self._grids.join(slots)
        self._zeros.join(slots)

    def _tied(self) -> Array:
        sets = self._grids.labels()
        return np.asarray(np.bincount(sets, minlength=self.count)[sets] > 1)

    def _join_channels(self, uneven: Container[Layer]) -> None:
        """One table serves all channels of a layer, so the curve decides how far their grids may differ."""
        tied = self._tied()
        # Later layers first, since what constrains a product's result constrains its operands too.
        for step, lanes in reversed(self.lanes.items()):
            rectifier = (
                None if not isinstance(step, KpuProduct) or step.known_range else as_rectifier(step.curve)
            )
            if rectifier and not math.isfinite(rectifier.ceiling) and not tied[self.made[step]].any():
                self.free_products.add(step)
                continue
            tied[lanes[lanes != NO_SLOT]] = True
            if isinstance(step, KpuProduct):
                self._join_grids(lanes[-2])
        sharing_grids = self._tied()
        for step, slots in self.made.items():
            if step in uneven:
                self.rectifiers[step] = Rectifier(1, 1)
            elif isinstance(step, CodedInput):
                self._join_grids(self.slots(step))
            if not isinstance(step, KpuCurved):
                continue
            rectifier = None if step.known_range else as_rectifier(step.curve)
            if rectifier and math.isfinite(rectifier.ceiling) and tied[slots].any():
                # A ceiling is code 255 at most. Scales that are only proportional can be kept below it.
                if sharing_grids[slots].any() or (self.capped.any() and rectifier.ceiling != self.ceiling):
                    rectifier = None
                else:
                    self.capped[slots], self.ceiling = True, rectifier.ceiling
            if rectifier is None:
                self._join_grids(self.slots(step))
                self.zero_is_whole[slots] = True
                continue
            self.rectifiers[step] = rectifier
            if not rectifier.is_linear:
                self._zeros.join(self.slots(step))
                self.zero_is_code[slots] = self.zero_is_whole[slots] = True
        self._find_free_gates(tied | self._tied())

    def _find_free_gates(self, tied: Array) -> None:
        free = np.zeros(self.count, bool)
        for step, rectifier in self.rectifiers.items():
            free[self.made[step]] = isinstance(step, KpuConv) and not math.isfinite(rectifier.ceiling)
        lanes = [slots[slots != NO_SLOT] for slots in self.lanes.values()]
        free &= ~tied & (np.bincount(np.concatenate([[], *lanes]).astype(int), minlength=self.count) == 1)
        for step in self.free_products:
            gate = self.lanes[step][-2]
            if free[gate[gate != NO_SLOT]].all():
                self.free_gates.add(step)


def _slot_count(step: Layer) -> int:
    match step:
        case CodedInput():
            return step.shape[1]
        case KpuCurved():
            return step.shape[0]
        case Quantize():
            return step.runs
    return int(isinstance(step, Lookup))
