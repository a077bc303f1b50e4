"""Small Programs made by hand, and the chip's integer arithmetic on a QuantizedProgram, written out."""

import numpy as np

from kpuc.data.samples import Samples
from kpuc.quantize.grid import Grid
from kpuc.quantize.quantizer import quantize
from kpuc.toolchain.chip import PoolType
from kpuc.toolchain.inputs import InputSpec
from kpuc.toolchain.ir.expression import X
from kpuc.toolchain.ir.graph import evaluate
from kpuc.toolchain.ir.moves import Pad
from kpuc.toolchain.program.cells import Region
from kpuc.toolchain.program.crossings import CodedInput, Dequantize, Download, Lookup, Quantize
from kpuc.toolchain.program.kpu_steps import KpuConv, KpuLayer, Upload, kpu_pool
from kpuc.toolchain.program.program import Program
from kpuc.toolchain.target import Target


def uploaded(channels=3, height=8, width=8):
    x = CodedInput(name="x", dims=(1, channels, height, width))
    return x, Upload(x=x, dims=x.shape[1:])


def conv(x, weights, bias=0.0, curve=X, pool=PoolType.NONE, depthwise=False, **fields):
    _, height, width = x.shape
    whole = {
        "channels": np.arange(len(weights)),
        "computed": Region(range(height), range(width)),
        "valid": Region(range(height // pool.stride), range(width // pool.stride)),
    }
    return KpuConv(
        x=x,
        weights=np.asarray(weights, np.float32),
        bias=np.broadcast_to(bias, len(weights)).astype(np.float32),
        curve=curve,
        pool=pool,
        depthwise=depthwise,
        **whole | fields,
    )


def floats(layer, runs=None):
    return Dequantize(x=Download(x=layer), runs=runs or layer.shape[0])


def program_of(x, *outputs, version=3, weights_bits=8):
    names = tuple(f"y{index}" for index in range(len(outputs)))
    target = Target(version=version, weights_bits=weights_bits)
    return Program(inputs=(x,), outputs=outputs, output_names=names, target=target)


def pixels(x, count, seed):
    """Smooth, with channels that resemble one another."""
    random = np.random.default_rng(seed)
    shared = random.normal(128, 30, (count, 1, 1, 1, 1)) + random.normal(0, 25, (count, 1, 1, *x.shape[2:]))
    return np.clip(shared + random.normal(0, 15, (count, *x.shape)), 0, 255).astype(np.uint8)


def samples_of(x, array):
    coded = isinstance(x, CodedInput)
    spec = InputSpec(name=x.name, shape=x.shape, layout="nchw" if coded else "plain", coded=coded)
    return Samples.load(array, (spec,))


def quantized(program, count=24, **keywords):
    """Calibrated on pixels, which the model sees divided by 255."""
    (x,) = program.inputs
    grid = Grid(np.full(x.shape[1], 1 / 255), np.zeros(x.shape[1]))
    return quantize(program, samples_of(x, pixels(x, count, seed=0)), {x: grid}, **keywords)


def sqnr_db(result, data=None):
    """Of the worst output, on fresh pixels unless `data` gives the model's input."""
    (x,) = result.program.inputs
    data = pixels(x, 16, seed=1) / np.float32(255) if data is None else data
    pairs = zip(evaluate(result.program, [data]), run_integers(result, data), strict=True)
    return min(
        10 * np.log10(np.sum(a.astype(float) ** 2) / max(np.sum((a - b) ** 2), 1e-30)) for a, b in pairs
    )


def run_integers(result, data):
    """Junk cells hold noise."""
    program, random = result.program, np.random.default_rng(0)
    values = {}
    for step in program.layers:
        operands = [values[x] for x in step.inputs] or [data]
        if isinstance(step, KpuLayer):
            junk = operands[0] > 255
            codes = np.where(junk, random.integers(0, 256, junk.shape), operands[0])
            value = kpu_layer(step, result.kpu[step], codes)
        elif isinstance(step, CodedInput | Quantize | Dequantize):
            grid = result.grids[step]
            runs, scale, zero = operands[0].reshape(len(data), len(grid.scale), -1), grid.scale, grid.zero
            if isinstance(step, Dequantize):
                value = (runs - zero[:, None]) * scale[:, None]
            else:
                value = np.clip(np.rint(runs / scale[:, None] + zero[:, None]), 0, 255).astype(np.int64)
        elif isinstance(step, Lookup):
            value = result.lookups[step][operands[0]].astype(np.int64)
        elif isinstance(step, Pad) and step in program.coded:
            grid = result.grids[step]
            code = np.clip(np.rint(step.value / grid.scale[0] + grid.zero[0]), 0, 255)
            value = np.pad(operands[0], ((0, 0), *step.pads), constant_values=code)
        else:
            value = data if step in program.inputs else step.compute(*operands)
        values[step] = value.reshape(len(data), *step.shape)
    return [values[x] for x in program.outputs]


def kpu_layer(step, parameters, codes):
    kernel, (height, width) = step.kernel, codes.shape[2:]
    weights = parameters.weights.astype(np.int64) - parameters.weight_zero
    padded = np.pad(codes - parameters.input_zero, [(0, 0)] * 2 + [(kernel // 2,) * 2] * 2)
    formula = "ci,schw->schw" if step.depthwise else "oc,schw->sohw"
    acc = sum(
        np.einsum(formula, weights[:, :, y, x], padded[:, :, y : y + height, x : x + width])
        for y, x in np.ndindex(kernel, kernel)
    )
    mul, shift, add = (
        a[:, None, None] for a in (parameters.norm_mul, parameters.norm_shift, parameters.norm_add)
    )
    result = activate(parameters.table, (acc * mul >> shift) + add)
    return np.floor(kpu_pool(result.astype(float), step.pool)).astype(np.int64)


def activate(table, v, *, old_rules=False):
    """By nncase 1.9's rules, or else by those of 0.1."""
    segment = np.maximum(np.searchsorted(table.x_start, v, side="right" if old_rules else "left") - 1, 0)
    t, shift = (v - table.x_start[segment]) * table.y_mul[segment], table.shift[segment]
    q, half = t >> shift, (1 << shift) >> 1
    r = t - (q << shift)
    moves = (shift > 0) & ((r > half) | ((r == half) & (old_rules | (q % 2 == 1))))
    return np.clip(q + moves * np.where(t < 0, -1, 1) + table.bias[segment], 0, 255)


def assert_within_widths(parameters):
    weights = parameters.weights.astype(np.int64) - parameters.weight_zero
    acc = np.abs(weights).reshape(len(weights), -1).sum(axis=1) * max(
        parameters.input_zero, 255 - parameters.input_zero
    )
    assert acc.max() < 2**35
    assert ((acc * parameters.norm_mul >> parameters.norm_shift) + np.abs(parameters.norm_add)).max() < 2**35
    assert 0 <= parameters.norm_mul.min() <= parameters.norm_mul.max() < 2**21
    assert 0 <= parameters.norm_shift.min() <= parameters.norm_shift.max() <= 15
    assert np.abs(parameters.norm_add).max() < 2**31
    table = parameters.table
    assert len(table.x_start) == 16
    assert table.x_start[0] == -(2**35)
    assert table.x_start[-1] < 2**35
    assert (np.diff(table.x_start) >= 0).all()
    assert np.abs(table.y_mul).max() < 2**15
    assert 0 <= table.shift.min() <= table.shift.max() <= 31
    assert 0 <= table.bias.min() <= table.bias.max() <= 255
