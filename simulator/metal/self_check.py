"""Runs a small model on the GPU and on the reference kernels, to catch a driver that computes wrongly."""

import math

import numpy as np

from kpuc.emitters.kmodel import v4
from kpuc.emitters.kmodel.derivation import derive_descriptor
from kpuc.emitters.kmodel.kpu import Activation, BatchNorm, KpuLayer
from kpuc.emitters.kmodel.model import KmodelV4
from kpuc.emitters.kmodel.ranges import DataType, Memory, Range
from kpuc.emitters.kmodel.regions import access
from kpuc.simulator.backend import Job, Probe
from kpuc.simulator.interpreter import Interpreter
from kpuc.simulator.metal.adapter import USE_THE_CPU, Gpu
from kpuc.simulator.metal.runner import GpuRunner
from kpuc.toolchain.chip import ACTIVATION_SEGMENTS, tensor_lines
from kpuc.toolchain.errors import HostError

_SHAPE = (5, 9, 9)
_COUNT = math.prod(_SHAPE)
_SAMPLES = 2
_SINGLE_TOLERANCE, _HALF_TOLERANCE = 1e-5, 1e-2


def require_sound(gpu: Gpu, *, half: bool) -> None:
    rng = np.random.default_rng(0)
    model = _model(rng)
    probes = tuple(Probe(index + 1, access(layer).writes[-1]) for index, layer in enumerate(model.layers))
    job = Job(model=model, inputs=access(model.layers[0]).reads, probes=probes, half=half)
    inputs = [rng.integers(0, 256, (_SAMPLES, *job.inputs[0].shape), np.uint8)]
    found, expected = GpuRunner(gpu, job).run(inputs), Interpreter(job, fast=False).run(inputs)
    last_tolerance = _HALF_TOLERANCE if half and gpu.has_half else _SINGLE_TOLERANCE
    for layer, values, reference in zip(model.layers, found, expected, strict=True):
        # Only the last product may round in the adapter's own way.
        tolerance = last_tolerance if isinstance(layer, v4.MatMul) else 0
        if not np.allclose(values, reference, rtol=0, atol=tolerance * np.abs(reference).max()):
            raise HostError(
                f"The GPU adapter {gpu.name} failed the self-check: its {layer.NAME} is wrong.",
                f"Update the graphics driver. {USE_THE_CPU}",
            )


def _model(rng: np.random.Generator) -> KmodelV4:
    """Wide integers, shared words, workgroup memory, and the float roundings that codes depend on."""
    slot_bytes = 4 * _COUNT
    codes, requantized = (Range(Memory.MAIN, DataType.UINT8, slot * slot_bytes, _COUNT) for slot in (0, 1))
    x, squares, sums, quotients, product = (
        Range(Memory.MAIN, DataType.FLOAT32, slot * slot_bytes, slot_bytes) for slot in range(2, 7)
    )

    def binary(op: v4.BinaryOp, a: Range, b: Range, out: Range) -> v4.Binary:
        shape = (1, *_SHAPE)
        return v4.Binary(op=op, a=a, b=b, out=out, a_shape=shape, b_shape=shape, out_shape=shape)

    side = _SHAPE[-1]
    layers = (
        v4.KpuConv2D(kpu=_kpu_layer(rng, 0, depthwise=False)),
        v4.KpuConv2D(kpu=_kpu_layer(rng, 1, depthwise=True), main_out=codes),
        v4.Dequantize(source=codes, out=x, zero_point=-3, scale=37.25),
        binary(v4.BinaryOp.MUL, x, x, squares),
        binary(v4.BinaryOp.ADD, x, squares, sums),
        binary(v4.BinaryOp.DIV, x, sums, quotients),
        v4.Quantize(source=quotients, out=requantized, zero_point=-20, scale=400),
        v4.MatMul(
            a=x,
            b=sums,
            out=product,
            a_rows=_COUNT // side,
            a_cols=side,
            b_cols=side,
            bias=np.ones(side, "f4"),
        ),
    )
    return KmodelV4(layers=layers, inputs=(), input_shapes=(), outputs=(), main_memory_bytes=7 * slot_bytes)


def _kpu_layer(rng: np.random.Generator, position: int, *, depthwise: bool) -> KpuLayer:
    channels, lines = _SHAPE[0], tensor_lines(*_SHAPE)
    descriptor = derive_descriptor(
        in_shape=_SHAPE,
        out_channels=channels,
        kernel=3,
        depthwise=depthwise,
        source_line=position * lines,
        out_line=(position + 1) * lines,
        input_zero=120,
        weight_zero=131,
    )
    segments = np.arange(ACTIVATION_SEGMENTS, dtype=np.int64)
    return KpuLayer(
        descriptor=descriptor,
        weights=rng.integers(0, 256, descriptor.weights_shape, np.uint8),
        batch_norm=BatchNorm(
            mul=rng.integers(1 << 20, 1 << 21, channels),
            add=rng.integers(-(1 << 28), 1 << 28, channels),
            shift=np.full(channels, 5),
        ),
        activation=Activation(
            start=segments - 8 << 28,
            mul=rng.integers(-(1 << 15), 1 << 15, ACTIVATION_SEGMENTS),
            shift=segments % 3 + 37,
            bias=16 * segments,
        ),
    )
