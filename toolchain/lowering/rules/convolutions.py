"""Any convolution as the KPU's 1×1 and 3×3 layers of stride 1."""

import math
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from kpuc.toolchain.chip import KPU_LINES, PoolType, tensor_lines
from kpuc.toolchain.ir.arrays import Floats, Ints, Pair
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Conv
from kpuc.toolchain.ir.windows import Window
from kpuc.toolchain.lowering.machinery.builder import Builder, Unavailable
from kpuc.toolchain.lowering.machinery.copies import in_one_tensor, slid
from kpuc.toolchain.lowering.machinery.frames import Axis
from kpuc.toolchain.lowering.machinery.linear import Linear, dense, depthwise, scaled
from kpuc.toolchain.lowering.machinery.maps import Map
from kpuc.toolchain.lowering.machinery.reframing import compact, joined, pick_pool, ready_to_pick, reframed
from kpuc.toolchain.lowering.machinery.taps import TapPlan, best_plan
from kpuc.toolchain.lowering.rules.arithmetic import added
from kpuc.toolchain.lowering.rules.shifted_results import by_shifted_results, chunk_channels
from kpuc.toolchain.program.kpu_steps import Fill

_MOST_COPIES = 100
MOST_COPY_LINES = KPU_LINES * 7 // 8
# With more filters than this for each channel, a depthwise layer for each filter cannot pay.
_MOST_MULTIPLIER = 4
# What a flat sum of a kernel's parts adds to the noise, as measured on 5×5 layers of trained networks.
_TIED_PARTS_ROUNDINGS = 1.0


def convolved(b: Builder, x: Map, weights: Floats, bias: Floats, window: Window) -> Map:
    """The result may have its stride still pending, for the next layer to apply."""
    outputs, terms = weights.shape[:2]
    groups = len(x.planes) // terms
    reads = np.arange(len(x.planes)).reshape(groups, terms)
    reads = reads if groups == 1 else np.repeat(reads, outputs // groups, axis=0)
    per_channel = terms == 1 and groups > 1 and outputs <= _MOST_MULTIPLIER * groups
    if per_channel:
        x = x.with_channels(reads[:, 0])
    if window.size == (1, 1) and not window.is_padded:
        x = x.strided(window.strides)
        return (
            scaled(b, x, weights.ravel(), bias)
            if per_channel
            else _pointwise(b, x, Linear(weights, bias, reads))
        )
    x = compact(b, x)
    if max(window.span(0), window.span(1)) > 3:
        x = in_one_tensor(b, x)
    if per_channel:
        return _depthwise_window(b, x, weights, bias, window)
    ways = [lambda: _dense_window(b, x, weights, bias, reads, window, halve=False)]
    counts = window.counts(*x.shape[1:])
    if max(counts) > 1 and all(s % 2 == 0 or n == 1 for s, n in zip(window.strides, counts, strict=True)):
        ways.append(lambda: _dense_window(b, x, weights, bias, reads, window, halve=True))
    if groups == 1 and max(window.span(0), window.span(1)) > 3:
        # Its roundings cost accuracy, so it is only for where the copies do not fit.
        try:
            return _cheapest_once_compact(b, ways)
        except Unavailable:
            return by_shifted_results(b, x, weights, bias, window)
    return _cheapest_once_compact(b, ways)


def lines_read_at_once(layer: Layer) -> int:
    """A dense convolution needs all of its input together, and all the shifted copies of it."""
    if (
        not isinstance(layer, Conv)
        or layer.groups > 1
        or layer.shape[0] != 1
        or layer.size == len(layer.bias)
    ):
        return 0
    channels, outputs = layer.x.shape[1], layer.shape[1]
    if outputs <= channels and chunk_channels(layer.x.shape[1:], outputs, layer.window):
        return 0
    plans = (
        best_plan(Axis.holding(length), layer.window, index, halve=False, patterns=frozenset())
        for index, length in enumerate(layer.x.shape[2:])
    )
    return math.prod(len(plan.copies) for plan in plans) * tensor_lines(*layer.x.shape[1:])


def _pointwise(b: Builder, x: Map, linear: Linear) -> Map:
    if x.is_compact:
        return dense(b, x, linear)

    def picking() -> Map:
        ready, pool, row_offset = ready_to_pick(b, x)
        return dense(b, ready, linear, pool, row_offset)

    ways = [lambda: dense(b, compact(b, x), linear)]
    # A large map is better shrunk piece by piece than held whole.
    if tensor_lines(len(x.planes), *x.extents) <= 2 * b.piece_lines:
        ways += [picking, lambda: dense(b, x, linear)]
    return _cheapest_once_compact(b, ways)


def _cheapest_once_compact(b: Builder, ways: Sequence[Callable[[], Map]]) -> Map:
    """What is left of the stride is priced but not applied, so that the layer can still take its curve."""
    return b.cheapest(ways, lambda result: compact(b, result).tensors)


def _dense_window(
    b: Builder, x: Map, weights: Floats, bias: Floats, reads: Ints, window: Window, *, halve: bool
) -> Map:
    copies, kernels = _copies(b, x, weights, window, halve=halve)
    lines = tensor_lines(len(x.planes), *copies[0].extents)
    if len(copies) > 1 and len(copies) * lines > MOST_COPY_LINES:
        raise Unavailable(f"the shifted copies for its {window} kernel do not fit in KPU RAM")
    all_copies = joined(b, copies)
    all_reads = np.hstack([reads + index * len(x.planes) for index in range(len(copies))])
    all_kernels = np.concatenate(kernels, axis=1)
    if not np.delete(all_kernels.reshape(-1, 9), 4, axis=1).any():
        all_kernels = all_kernels[:, :, 1:2, 1:2]
    linear = Linear(all_kernels, bias, all_reads)
    return dense(b, all_copies, linear, pick_pool(all_copies.columns) if halve else PoolType.NONE)


def _depthwise_window(b: Builder, x: Map, weights: Floats, bias: Floats, window: Window) -> Map:
    copies, kernels = _copies(b, x, weights, window, halve=False)
    # The outer parts often see only padding, and without a bias they then give exactly zero.
    fullest = max(kernels, key=np.count_nonzero)
    parts = [
        depthwise(b, copy, kernel[:, 0], bias * (kernel is fullest))
        for copy, kernel in zip(copies, kernels, strict=True)
    ]
    # Adding a few at a time frees them, and their copies, as it goes.
    most = max(2, b.piece_lines // tensor_lines(1, *copies[0].extents) // 2)
    while len(parts) > 1:
        parts = [added(b, parts[:most], [1.0] * len(parts[:most]), _TIED_PARTS_ROUNDINGS), *parts[most:]]
    return parts[0]


def _copies(
    b: Builder, x: Map, weights: Floats, window: Window, *, halve: bool
) -> tuple[list[Map], list[Floats]]:
    """Shifted copies of the map, framed where the results will lie, and the 3×3 kernels to apply to each."""
    rows, columns = (
        best_plan(axis, window, index, halve=halve, patterns=b.target.patterns)
        for index, axis in enumerate((x.rows, x.columns))
    )
    if len(rows.copies) * len(columns.copies) > _MOST_COPIES:
        raise Unavailable(f"its {window} kernel needs over {_MOST_COPIES} shifted copies of the input")
    shifted = {(0, 0): reframed(b, x, rows.source, columns.source)}
    copies, kernels = [], []
    fill: Fill = "zero" if window.is_padded else "junk"
    for shift in sorted(
        product(rows.copies, columns.copies), key=lambda shift: (abs(shift[0]), abs(shift[1]))
    ):
        _shifted(b, shifted, shift, fill)
    for shift in product(sorted(rows.copies), sorted(columns.copies)):
        copies.append(shifted[shift].framed(rows.result, columns.result))
        kernels.append(_kernel(weights, rows, columns, shift))
    return copies, kernels


def _shifted(b: Builder, known: dict[Pair, Map], shift: Pair, fill: Fill) -> Map:
    path = []
    while shift not in known:
        # Diagonal steps come last, so that the straight stretch is shared.
        step = (int(np.sign(shift[0])), int(np.sign(shift[1])))
        if step[0] and (shift[0] - step[0], shift[1]) in known:  # A straight slide is cheaper.
            step = step[0], 0
        path.append((shift, step))
        shift = (shift[0] - step[0], shift[1] - step[1])
    x = known[shift]
    for shift, step in reversed(path):
        x = known[shift] = slid(b, x, step, fill)
    return x


def _kernel(weights: Floats, rows: TapPlan, columns: TapPlan, shift: Pair) -> Floats:
    kernel = np.zeros((*weights.shape[:2], 3, 3), np.float32)
    for (row, y), (column, x) in product(rows.copies[shift[0]].items(), columns.copies[shift[1]].items()):
        kernel[:, :, y + 1, x + 1] = weights[:, :, row, column]
    return kernel
