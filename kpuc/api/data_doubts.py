"""Signs that the calibration data or its preprocessing is useless, whatever SQNR the build shows on it."""

import zlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kpuc.data.samples import Samples
from kpuc.toolchain.camera import has_picture_shape
from kpuc.toolchain.inputs import InputSpec
from kpuc.toolchain.ir.arrays import Array
from kpuc.toolchain.ir.graph import Graph, evaluate, upstream
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Binary, ChannelAffine, Constant, Conv, Curve, MatMul

_LEAST_SAMPLES = 8
_MOST_READ, _MOST_RUN = 200, 6
_REMEDY = "Give --dataset 50 to 100 different samples, like those that the board will see."
# Neighbouring pixels of a photograph correlate by 0.8 or more, and those of a drawing by about 0.5.
_NOISE_CORRELATION = 0.15
_LEAST_NOISE_SIDE = 16
# Frames of one still scene differ by less than this share of their contrast.
_SAME_SCENE = 0.1
# Pictures reach the first layer with a span of 1 or more, and its results deviate by 10 at most. A wrong
# scale is out by 255. Faint results alone prove nothing, as some trained models have them.
_FAINT_SPAN, _LOUD = 0.05, 30.0


def data_doubts(graph: Graph, samples: Samples, *, generated: bool) -> list[str]:
    found = [] if generated else list(_dataset_doubts(samples))
    return found or [*_scale_doubts(graph, samples)]


def _dataset_doubts(samples: Samples) -> Iterator[str]:
    few = samples.spread(_MOST_READ)
    keys = {zlib.crc32(b"".join(value.array.tobytes() for value in sample.values)) for sample in few}
    largest = max(range(len(few.specs)), key=lambda index: np.prod(few.specs[index].shape), default=None)
    if largest is None:
        return
    spec = few.specs[largest]
    is_picture = _is_picture(spec)
    rows = [_planes(batch[largest], spec) for batch in few.spread(4 * _MOST_RUN).batches(1)]
    constant = np.mean([x.size > 1 and not np.ptp(x, axis=(1, 2)).any() for x in rows])
    if constant > 0.5 and (is_picture or len(keys) < len(few) or rows[0][0].size >= _LEAST_SAMPLES):
        yield f"Most calibration samples are constant: all of their values are the same. {_REMEDY}"
    elif is_picture and np.median([_correlation(x) for x in rows]) < _NOISE_CORRELATION:
        yield (
            f"The calibration samples look like random noise, but input '{spec.name}' takes pictures. "
            f"The SQNR on noise says nothing about real ones. {_REMEDY}"
        )
    elif 2 * len(keys) <= len(few) and len(keys) < _MOST_READ // 8:
        yield f"The calibration samples are repeated: of {len(few)}, only {len(keys)} differ. {_REMEDY}"
    elif len(few) < _LEAST_SAMPLES:
        yield f"{len(few)} calibration sample(s) are too few to show the model's ranges. {_REMEDY}"
    elif is_picture and np.std(rows, axis=0).mean() < _SAME_SCENE * np.std(rows, axis=(2, 3)).mean():
        yield f"The calibration pictures are nearly the same one, repeated. {_REMEDY}"


def _is_picture(spec: InputSpec) -> bool:
    return spec.layout != "plain" and has_picture_shape(spec.map_shape)


def _planes(board: Array, spec: InputSpec) -> Array:
    """Of one sample."""
    if not _is_picture(spec):
        return board.reshape(1, 1, -1)
    return np.asarray((board if spec.coded else spec.to_planar(board))[0, 0])


def _correlation(planes: Array) -> float:
    """Of neighbouring pixels, in the direction where it is strongest; 1 if it cannot be told."""
    x = planes - planes.mean(axis=(1, 2), keepdims=True, dtype=float)
    if min(x.shape[1:]) < _LEAST_NOISE_SIDE or not x.any():
        return 1.0
    products = _mean_product(x[:, 1:], x[:, :-1]), _mean_product(x[:, :, 1:], x[:, :, :-1])
    return max(map(abs, products)) / _mean_product(x, x)


def _mean_product(a: Array, b: Array) -> float:
    return float(np.einsum("chw,chw->", a, b)) / a.size


def _scale_doubts(graph: Graph, samples: Samples) -> Iterator[str]:
    """Pictures on the wrong scale show in the first layer's operand, or in its results."""
    first: Layer | None = next((layer for layer in graph.layers if isinstance(layer, Conv | MatMul)), None)
    if first is None or len(samples.specs) != 1 or not _is_picture(spec := samples.specs[0]):
        return
    if graph.inputs[0] not in upstream([first]):
        return
    operand = max(first.inputs, key=lambda x: not isinstance(x, Constant))
    while len(readers := graph.readers[first]) == 1 and _is_affine(readers[0]):
        first = readers[0]
    (board,) = samples.spread(_MOST_RUN).batch(range(min(len(samples), _MOST_RUN)))
    with np.errstate(all="ignore"):
        opening = replace(graph, outputs=(operand, first), output_names=("", ""))
        pictures, sums = evaluate(opening, [spec.from_planar(board) if spec.coded else board])
        if sums.ndim < 3 or sums[:, :, 0].size < _MOST_RUN:
            return
        deviation = np.quantile(sums.swapaxes(0, 2).reshape(sums.shape[2], -1).std(axis=1), 0.75)
    std = max(spec.preprocessing.std)
    if 0 < np.ptp(pictures, axis=(0, -2, -1)).max() < min(_FAINT_SPAN, np.ptp(board) / 16):
        remedy = "Build with --mean 0 --std 1." if samples.is_pixels[0] else "Give it values of 0 to 255."
        yield (
            "The preprocessing looks wrong: pictures barely move the first layer, as when they are divided "
            f"by 255 twice. The model seems to rescale pixels itself. {remedy}"
        )
    elif deviation > _LOUD and samples.is_pixels[0] and std < 16 and _expects_unit_scale(graph, first):
        yield (
            "The preprocessing looks wrong: pictures drive the first layer far past its usual range. "
            "The model seems to take pixels that are scaled down. Give the --mean and --std of training, "
            "such as --mean 0 --std 255."
        )


def _is_affine(layer: Layer) -> bool:
    if isinstance(layer, Binary) and layer.op in ("add", "mul"):
        return any(isinstance(x, Constant) for x in layer.inputs)
    return isinstance(layer, ChannelAffine)


def _expects_unit_scale(graph: Graph, sums: Layer) -> bool:
    """A network of plain ReLUs works at any scale, but a batch norm or a curve that levels off does not."""
    curves = (x.function for x in graph.readers[sums] if isinstance(x, Curve))
    levels_off = any(np.ptp(curve(np.array([_LOUD, 2 * _LOUD]))) < 1e-3 for curve in curves)
    return levels_off or isinstance(sums, ChannelAffine)
