"""Small kmodels for tests, made without the compiler."""

import numpy as np

from kpuc.emitters.kmodel import v3, v4
from kpuc.emitters.kmodel.derivation import derive_descriptor
from kpuc.emitters.kmodel.file import write_kmodel
from kpuc.emitters.kmodel.kpu import Activation, BatchNorm, KpuLayer
from kpuc.emitters.kmodel.model import KmodelV3, KmodelV4
from kpuc.emitters.kmodel.ranges import DataType, Memory, Range
from kpuc.emitters.kmodel.regions import access
from kpuc.toolchain.chip import LINE_BYTES, PoolType, round_up, tensor_lines

LOWEST_START = -(2**35)


def activation(*segments):
    """A table from (start, mul, shift, bias) rows, after a first segment that is the constant 0."""
    rows = [(LOWEST_START, 0, 0, 0), *segments]
    rows += [(2**35 - 1, 0, 0, 0)] * (16 - len(rows))
    start, mul, shift, bias = np.array(rows, np.int64).T
    return Activation(start=start, mul=mul, shift=shift, bias=bias)


CLAMP = activation((0, 1, 0, 0))


def batch_norm(channels, mul=1, add=0, shift=0):
    mul, add, shift = (np.broadcast_to(value, channels).astype(np.int64) for value in (mul, add, shift))
    return BatchNorm(mul=mul, add=add, shift=shift)


def kpu_layer(weights, in_shape, *, norm=None, table=CLAMP, source_line=0, out_line=None, **options):
    """`weights` are codes, Co×Ci×k×k. `options` go to derive_descriptor. The output follows the input."""
    weights = np.asarray(weights)
    descriptor = derive_descriptor(
        in_shape=in_shape,
        out_channels=len(weights),
        kernel=weights.shape[-1],
        source_line=source_line,
        out_line=source_line + tensor_lines(*in_shape) if out_line is None else out_line,
        **options,
    )
    return KpuLayer(
        descriptor=descriptor,
        weights=weights.astype(f"u{options.get('weight_bytes', 1)}"),
        batch_norm=norm or batch_norm(len(weights)),
        activation=table,
    )


def identity_layer(in_shape, **options):
    return kpu_layer(np.eye(in_shape[0])[:, :, None, None], in_shape, **options)


def random_kpu_layer(rng, in_shape, out_channels, *, kernel=3, depthwise=False, weight_bytes=1, **options):
    """A layer with a leaky activation, whose results spread over the codes."""
    top = 256**weight_bytes
    shape = (out_channels, 1 if depthwise else in_shape[0], kernel, kernel)
    spread = 74 * 0.29 * top * np.sqrt(np.prod(shape[1:]))
    mul = np.maximum(1, rng.uniform(0.5, 1.5, out_channels) * 2**31 / spread)
    return kpu_layer(
        rng.integers(0, top, shape),
        in_shape,
        norm=batch_norm(out_channels, mul, rng.integers(-20_000, 20_000, out_channels), 15),
        table=activation((-64 * 4096, 257, 20, 0), (0, 1025, 20, 64)),
        depthwise=depthwise,
        weight_bytes=weight_bytes,
        **{"input_zero": int(rng.integers(100, 156)), "weight_zero": top // 2} | options,
    )


def codes(start, count, memory=Memory.MAIN):
    return Range(memory, DataType.UINT8, start, count)


def floats(start, count, memory=Memory.MAIN):
    return Range(memory, DataType.FLOAT32, start, 4 * count)


def kpu_range(line, shape, batches=1):
    return codes(line * LINE_BYTES, batches * tensor_lines(*shape) * LINE_BYTES, Memory.KPU)


def _main_memory_bytes(layers, at_least=0):
    regions = [region for layer in layers for region in (*access(layer).reads, *access(layer).writes)]
    return max([at_least, *(region.touched_stop for region in regions if region.memory == Memory.MAIN)])


def v3_model(layers, outputs=None, **fields):
    """Working memory is sized to fit. The default output is what the last layer writes."""
    last = access(layers[-1]).writes[-1]
    fields.setdefault("main_memory_bytes", _main_memory_bytes(layers))
    return KmodelV3(layers=tuple(layers), outputs=tuple(outputs or [(last.start, last.size_bytes)]), **fields)


def v4_model(layers, inputs, outputs=None, **fields):
    """`inputs` are (range, shape) pairs. Otherwise like v3_model."""
    last = access(layers[-1]).writes[-1]
    datatype = DataType.UINT8 if last.dtype == np.uint8 else DataType.FLOAT32
    stops = [place.start + place.size for place, _ in inputs if place.memory == Memory.MAIN]
    fields.setdefault("main_memory_bytes", _main_memory_bytes(layers, max(stops, default=0)))
    return KmodelV4(
        layers=tuple(layers),
        inputs=tuple(place for place, _ in inputs),
        input_shapes=tuple((1,) * (4 - len(shape)) + tuple(shape) for _, shape in inputs),
        outputs=tuple(outputs or [Range(last.memory, datatype, last.start, last.size_bytes)]),
        **fields,
    )


def kpu_chain(kpu_layers, version=3, *, dequantize=False):
    """A model that runs KPU layers in turn, from the first one's input, and downloads the last result."""
    first, last = kpu_layers[0].descriptor, kpu_layers[-1].descriptor
    count = int(np.prod(last.out_shape))
    after = round_up(count, 8)
    if version == 3:
        layers = [v3.KpuConv(kpu=kpu) for kpu in kpu_layers[:-1]]
        layers.append(v3.KpuConv(flags=v3.MAIN_MEM_OUT, kpu=kpu_layers[-1]))
        if dequantize:
            layers.append(v3.Dequantize(source=0, out=after, count=count, scale=0.125, bias=-8.0))
        return v3_model(layers, flags=int(kpu_layers[0].weights.itemsize == 1))
    layers = [v4.KpuConv2D(kpu=kpu) for kpu in kpu_layers[:-1]]
    layers.append(v4.KpuConv2D(main_out=codes(0, count), kpu=kpu_layers[-1]))
    if dequantize:
        layers.append(v4.Dequantize(source=codes(0, count), out=floats(after, count), zero_point=64, scale=8))
    return v4_model(layers, [(kpu_range(first.image_src_addr, first.in_shape), first.in_shape)])


def small_model(version=3, seed=0):
    """3×16×16 codes in, 10×8×8 floats out: dense 3×3 with a max pool, depthwise 3×3, 1×1, dequantize."""
    rng = np.random.default_rng(seed)
    return kpu_chain(
        [
            random_kpu_layer(rng, (3, 16, 16), 8, pool=PoolType.MAX_2, out_line=100),
            random_kpu_layer(rng, (8, 8, 8), 8, depthwise=True, source_line=100, out_line=200),
            random_kpu_layer(rng, (8, 8, 8), 10, kernel=1, source_line=200, out_line=300),
        ],
        version,
        dequantize=True,
    )


def small_kmodel(version=3, seed=0):
    return write_kmodel(small_model(version, seed))
