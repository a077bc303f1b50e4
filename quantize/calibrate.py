"""A first, cheap look at a graph's values, for the choices that come before lowering."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from kpuc.data.samples import Samples
from kpuc.quantize.extremes import LEAST_CHANNELS, answers_are_rare, extreme_samples, loudness, output_ends
from kpuc.quantize.gradients import gradients, output_seeds
from kpuc.quantize.streams import steady_arithmetic
from kpuc.toolchain.ir.arrays import FLOAT_BYTES, Array, Floats
from kpuc.toolchain.ir.graph import Graph, values
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Binary, Constant, Conv, Curve
from kpuc.toolchain.ir.parts import output_parts
from kpuc.toolchain.statistics import ROUNDINGS_IN_ALL, ChannelRanges, Statistics, is_rounded

# A classifier's error is mostly in the few samples that it is unsure of, so a small model looks at more.
_USUAL_SAMPLES, _THOROUGH_SAMPLES, _MOST_SAMPLES = 10, 48, 64
_CHEAP_ELEMENTS = 8_000_000
_KEPT_BYTES = 320 << 20
# Noise below 35 dB is worth less and less time.
_HARMLESS_NOISE = 10**-3.5
# A product errs as if its operand, at the largest gate, were rounded to this share of its own step.
_PRODUCT_STEP = 0.6

_Values = Mapping[Layer, Array]


def calibrate(graph: Graph, samples: Samples, *, thorough: bool = False) -> Statistics:
    """Rough ranges and sensitivities from a few of the samples. The quantizer measures its own ranges."""
    elements = sum(layer.size for layer in graph.layers) + 1
    least = _THOROUGH_SAMPLES if thorough else _USUAL_SAMPLES
    samples = samples.spread(min(max(_CHEAP_ELEMENTS // elements, least), _MOST_SAMPLES))
    room = max(1, _KEPT_BYTES // (FLOAT_BYTES * elements))
    lows: dict[Layer, list[Array]] = {layer: [] for layer in graph.layers}
    highs: dict[Layer, list[Array]] = {layer: [] for layer in graph.layers}
    kept: dict[int, _Values] = {}
    outputs: list[list[Array]] = []
    feeding = graph.feeding(Conv)
    with steady_arithmetic():
        for index, batch in enumerate(samples.batches(1)):
            found = dict(values(graph, batch))
            for layer, value in found.items():
                rows = _by_channel(value)
                lows[layer].append(rows.min(1, initial=np.inf))
                highs[layer].append(rows.max(1, initial=-np.inf))
            outputs.append([found[y] for y in graph.outputs])
            if len(kept) < room:
                kept[index] = found
        hidden = (x for x in graph.layers if x in feeding and len(lows[x][0]) >= LEAST_CHANNELS)
        extreme = extreme_samples(
            (loudness(np.array(lows[x]), np.array(highs[x])) for x in hidden),
            [output_ends(np.concatenate(each)) for each in zip(*outputs, strict=True)],
            usual_quantile=0.75,
        )
        usual = [index for index in range(len(samples)) if index not in extreme]
        # Only a thorough look pays for running samples again.
        probed = usual if thorough else [i for i in usual if i in kept] or usual[:1]
        runs = (kept.pop(i) if i in kept else dict(values(graph, samples.batch([i]))) for i in probed)
        parts, outputs = [output_parts(y) for y in graph.outputs], [outputs[index] for index in usual]
        harm = _sensitivities(graph, runs, output_seeds(parts, outputs))
        rare = thorough and answers_are_rare(parts, outputs)
    statistics: dict[Layer, ChannelRanges] = {}
    for layer in graph.layers:
        low, high = (
            np.fmin.reduce(np.array(lows[layer])[usual]),
            np.fmax.reduce(np.array(highs[layer])[usual]),
        )
        widths = _likely_widths(low, high, layer.size // max(len(low), 1))
        sensitivity = harm.get(layer, np.zeros(len(low)))
        statistics[layer] = ChannelRanges(low, high, widths, sensitivity, layer in feeding, rare)
    statistics = _with_product_noise(statistics)
    noise = sum(each.rounding_noise() for layer, each in statistics.items() if is_rounded(graph, layer))
    unit = (noise + _HARMLESS_NOISE) / ROUNDINGS_IN_ALL
    return {layer: replace(each, sensitivity=each.sensitivity / unit) for layer, each in statistics.items()}


def _with_product_noise(statistics: Statistics) -> dict[Layer, ChannelRanges]:
    """A product of codes errs in proportion to its operands' steps, however small its own range is."""
    result = dict(statistics)
    for layer, own in statistics.items():
        if not (isinstance(layer, Binary) and layer.op == "mul" and len(layer.shape) == 4):
            continue
        gate, x = sorted(layer.inputs, key=lambda each: each.size)
        gates = statistics[gate]
        if x.shape == layer.shape and not isinstance(gate, Constant) and len(gates.low) in (1, len(own.low)):
            added = own.sensitivity * np.square(_PRODUCT_STEP * np.maximum(-gates.low, gates.high))
            result[x] = replace(result[x], sensitivity=result[x].sensitivity + added)
    return result


def _sensitivities(
    graph: Graph, runs: Iterable[_Values], seeds: Iterator[list[Floats]]
) -> dict[Layer, Floats]:
    """The outputs' noise-to-signal ratio for a unit of white noise in each channel (Hutchinson's way)."""
    totals: dict[Layer, Floats] = {}
    count = 0
    for found in runs:
        for layer, gradient in gradients(graph, found, next(seeds)):
            rows = _by_channel(gradient)
            # Zero has a code, so it is never rounded.
            busy = rows * (_by_channel(found[layer]) != 0) if isinstance(layer, Curve) else rows
            squares = np.vecdot(busy, rows).astype(float)
            totals[layer] = totals.get(layer, 0) + np.where(np.isfinite(squares), squares, 0)
        count += 1
    return {layer: total / count for layer, total in totals.items()}


def _likely_widths(low: Floats, high: Floats, cells: int) -> Floats:
    """The fewer cells a channel has, the less a few samples show of it, and the nearer the widest it ends."""
    widths = np.clip(np.nan_to_num(np.maximum(high, 0) - np.minimum(low, 0)), 1e-12, 1e12).astype(float)
    return np.asarray(widths + (widths.max(initial=0) - widths) / max(cells, 1) ** 0.5)


def _by_channel(value: Array) -> Array:
    """Of one sample. A tensor with no axis 1 is one channel."""
    if value.ndim < 3 or not value.size:
        return value.reshape(value.shape[2] if value.ndim > 2 else 1, -1 if value.size else 0)
    return value.swapaxes(0, 2).reshape(value.shape[2], -1)
