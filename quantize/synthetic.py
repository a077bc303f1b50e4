"""Calibration samples for a model that comes without any."""

import math

import numpy as np
from numpy.random import Generator

from kpuc.data.samples import Samples
from kpuc.quantize.batch_norms import trained_spread
from kpuc.toolchain.inputs import InputSpec
from kpuc.toolchain.ir.arrays import Array, Floats
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layers import Input, KnownRange

_SAMPLES = 48
_DEVIATIONS_IN_SPAN = 6
_MOST_LEAVES = 200
_DRAWINGS = 0.12
"""The share of pictures that are mostly black and white, as print and handwriting are."""


def synthetic_samples(specs: tuple[InputSpec, ...], graph: Graph | None = None) -> Samples:
    """Natural-looking pixels for each map, and normal values for any other input.

    Those are standard normal, unless `graph`, as imported, quantizes the input or has a batch norm read it.
    """
    random = np.random.default_rng(0)
    arrays = [np.stack([_sample(spec, random) for _ in range(_SAMPLES)]) for spec in specs]
    for index, spec in enumerate(specs):
        if not graph or spec.layout != "plain":
            continue
        x = graph.inputs[index]
        if span := _span(graph, x):
            low, high = span
            values = ((low + high) / 2 + arrays[index] * (high - low) / _DEVIATIONS_IN_SPAN).clip(low, high)
            arrays[index] = np.rint(values) if x.whole else values
        elif spread := trained_spread(graph, x):
            mean, deviation = spread
            arrays[index] = mean + deviation * arrays[index].reshape(-1, *x.shape)
    return Samples.load(arrays, specs)


def _span(graph: Graph, x: Input) -> tuple[float, float] | None:
    ranges = (each for each in graph.readers[x] if isinstance(each, KnownRange))
    return x.span or next(((float(each.low.min()), float(each.high.max())) for each in ranges), None)


def _sample(spec: InputSpec, random: Generator) -> Array:
    if spec.layout == "plain":
        return random.standard_normal(spec.shape, np.float32)
    _, channels, height, width = spec.map_shape
    return picture(channels, height, width, random)


def picture(channels: int, height: int, width: int, random: Generator) -> Array:
    """Planar uint8 "dead leaves": textured shapes of all sizes that hide one another, as things do."""
    side = math.sqrt(height * width)
    textures = [_texture(height, width, random) for _ in range(4)]
    tint, saturation = random.normal(0, 18, channels), random.uniform(5, 35)
    brightness, contrast = random.uniform(80, 160), random.uniform(30, 75)
    if random.random() < _DRAWINGS:
        brightness, contrast = random.choice([-150, 400]), 600
    leaves, roughness = int(_MOST_LEAVES ** random.uniform(0.4, 1)), random.uniform(5, 45)
    canvas = np.empty((channels, height, width), np.float32)
    canvas[...] = (brightness + tint)[:, None, None] + roughness * textures[0]
    # Large leaves go first, or they would hide all of the small ones.
    for radius in np.sort(side * np.minimum(0.03 / random.uniform(0.01, 1, leaves) ** 0.7, 0.5))[::-1]:
        rows, columns, cover = _leaf(height, width, radius, random)
        colour = brightness + random.normal(0, contrast) + tint + random.normal(0, saturation, channels)
        pattern = textures[random.integers(len(textures))][rows, columns] * random.uniform(-1, 1) * roughness
        patch = canvas[:, rows, columns]
        patch += cover * (colour[:, None, None] + pattern - patch)
    return np.asarray(np.clip(np.rint(canvas), 0, 255), np.uint8)


def _leaf(height: int, width: int, radius: float, random: Generator) -> tuple[slice, slice, Floats]:
    """The rows and columns around an ellipse or a rectangle, and how much of each cell it covers."""
    y, x, reach = int(random.integers(height)), int(random.integers(width)), math.ceil(1.5 * radius)
    rows = slice(max(y - reach, 0), min(y + reach + 1, height))
    columns = slice(max(x - reach, 0), min(x + reach + 1, width))
    down, across = np.arange(height)[rows, None] - y, np.arange(width)[columns] - x
    angle = random.uniform(0, math.pi) * (random.random() < 0.7)
    along = np.abs(down * math.cos(angle) + across * math.sin(angle))
    aside = np.abs(across * math.cos(angle) - down * math.sin(angle)) * random.uniform(1, 4)
    distance = np.hypot(along, aside) if random.random() < 0.6 else np.maximum(along, aside)
    return rows, columns, np.clip((radius - distance) / random.uniform(1, 4), 0, 1)


def _texture(height: int, width: int, random: Generator) -> Floats:
    """Noise of unit deviation whose spectrum falls with frequency, stretched along some direction."""
    down, across = np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)
    angle = random.uniform(0, math.pi)
    along = down * math.cos(angle) + across * math.sin(angle)
    frequency = np.sqrt(down**2 + across**2 + (along * random.exponential(2)) ** 2) + 1 / max(height, width)
    spectrum = np.fft.rfft2(random.standard_normal((height, width))) / frequency ** random.uniform(0.5, 1.6)
    noise = np.fft.irfft2(spectrum, (height, width))
    return np.asarray((noise - noise.mean()) / noise.std(), np.float32)
