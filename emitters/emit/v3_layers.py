"""The v3 layers for each job."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import assert_never

import numpy as np

from kpuc.allocator.storage import Job
from kpuc.emitters.emit.common import Writer
from kpuc.emitters.kmodel import v3
from kpuc.emitters.kmodel.model import EIGHT_BIT_WEIGHTS, KmodelV3
from kpuc.toolchain.chip import KPU_LINES
from kpuc.toolchain.ir.arrays import FLOAT_BYTES, Shape
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Binary, Curve, Pool, Reduce, Softmax
from kpuc.toolchain.ir.moves import Nearest, Slice, Transpose
from kpuc.toolchain.ir.windows import Window
from kpuc.toolchain.program.cpu_steps import (
    Border,
    CodedMaxPool,
    Corners,
    Dense,
    L2Normalize,
    Logits,
    Runs,
    fill_length,
    first_element,
)
from kpuc.toolchain.program.crossings import Dequantize, Lookup, Quantize
from kpuc.toolchain.program.kpu_steps import KpuLayer, Upload
from kpuc.toolchain.program.steps import V3Step


@dataclass(frozen=True)
class V3Writer(Writer):
    def model(self, layers: Iterable[v3.Layer]) -> KmodelV3:
        program = self.quantized.program
        sizes = [self.unit(x) * x.size for x in program.outputs]
        return KmodelV3(
            layers=tuple(layers),
            outputs=tuple(zip(self.memory.output_addresses, sizes, strict=True)),
            main_memory_bytes=self.memory.main_bytes,
            flags=EIGHT_BIT_WEIGHTS if program.target.weights_bits == 8 else 0,
            lowest_kpu_line=KPU_LINES - self.memory.kpu_lines,
        )

    def layers(self, job: Job) -> list[v3.Layer]:
        step, at, out = job.step, self.memory.addresses, self.out_address(job)
        if job.copied:
            return [self._copy(step, out, [(at[x], x.size * self.unit(x)) for x in job.copied])]
        assert isinstance(step, V3Step), "the program was verified"
        source = at[step.inputs[0]]
        match step:
            case KpuLayer():
                flags = 0 if job.extra is None else v3.MAIN_MEM_OUT
                return [v3.KpuConv(flags=flags, out=self.extra_address(job), kpu=self.kpu_layer(step))]
            case Upload(corner=True):
                return [v3.KpuAddPadding(source=source, kpu_out=out, channels=step.shape[0])]
            case Upload():
                return [
                    v3.KpuUpload(
                        source=source, kpu_out=out, c=step.shape[0], h=step.shape[1], w=step.shape[2]
                    )
                ]
            case Quantize():
                return [
                    v3.Quantize(
                        source=source + FLOAT_BYTES * first,
                        out=out + first,
                        count=count,
                        scale=scale,
                        bias=-zero * scale,
                    )
                    for first, count, scale, zero in self.stretches(step)
                ]
            case Dequantize():
                return [self._dequantize(step, source, out)]
            case Lookup():
                table = np.asarray(self.quantized.lookups[step], np.uint8)
                return [v3.Requantize(source=source, out=out, count=step.size, table=table)]
            case Runs():
                unit = self.unit(step)
                runs = [
                    (at[step.parts[part]] + unit * first, unit * n) for part, first, n in step.runs.tolist()
                ]
                return [self._copy(step, out, runs)]
            case Border():
                return self._border(step, source, out, self.extra_address(job))
            case Corners():
                return [v3.KpuRemovePadding(source=source + first_element(step), out=out, channels=step.size)]
            case Slice():
                window = Window(strides=(step.ranges[1].step, step.ranges[2].step))
                fields = _pool_fields(step.x.shape, step.shape, window)
                return [v3.QuantizedMaxPool2D(source=source + first_element(step), out=out, **fields)]
            case CodedMaxPool() | Pool():
                pool = v3.AveragePool2D if isinstance(step, Pool) else v3.QuantizedMaxPool2D
                return [pool(source=source, out=out, **_pool_fields(step.x.shape, step.shape, step.window))]
            case Nearest():
                resize = v3.QuantizedResizeNearest if self.is_coded(step) else v3.ResizeNearest
                (*planes, in_h, in_w), (out_h, out_w) = step.x.shape, step.dims
                return [
                    resize(
                        source=source,
                        out=out,
                        c=math.prod(planes),
                        in_h=in_h,
                        in_w=in_w,
                        out_h=out_h,
                        out_w=out_w,
                    )
                ]
            case Transpose():
                _, rows, columns = step.x.shape
                return [
                    v3.TensorflowFlatten(source=x, out=y, c=rows, h=1, w=columns)
                    for x, y in _rows(step, source, out)
                ]
            case Dense():
                weights, bias = step.weights.astype(np.float32), step.bias.astype(np.float32)
                outputs, inputs = weights.shape
                return [
                    v3.FullyConnected(
                        source=x, out=y, in_channels=inputs, out_channels=outputs, weights=weights, bias=bias
                    )
                    for x, y in _rows(step, source, out)
                ]
            case Softmax():
                return [
                    v3.Softmax(source=x, out=y, channels=step.shape[1]) for x, y in _rows(step, source, out)
                ]
            case Reduce():
                return [
                    v3.GlobalAveragePool2D(
                        source=source, out=out, channels=step.size, kernel_size=step.x.shape[1]
                    )
                ]
            case Binary():
                return [v3.Add(a=source, b=at[step.b], out=out, count=step.size)]
            case Curve():
                return [v3.Logistic(source=source, out=out, channels=step.size)]
            case L2Normalize():
                return [v3.L2Normalization(source=source, out=out, channels=step.size)]
            case _:
                assert_never(step)

    def _copy(self, step: Layer, out: int, ranges: Iterable[tuple[int, int]]) -> v3.Layer:
        # They do the same, but MaixPy types every output by the file's last layer.
        return (v3.QuantizedConcat if self.is_coded(step) else v3.Concat)(out=out, parts=tuple(ranges))

    def _dequantize(self, step: Dequantize, source: int, out: int) -> v3.Layer:
        stretches = list(self.stretches(step))
        length = math.gcd(*(each.length for each in stretches))
        pairs = np.array([(each.scale, -each.zero * each.scale) for each in stretches])
        if isinstance(step, Logits):
            lowest = (pairs[:, 1] + np.minimum(pairs[:, 0], 0) * 255).min()
            pairs[:, 1] -= min(lowest, 0)
        if len(stretches) == 1:
            scale, bias = pairs[0].tolist()
            return v3.Dequantize(source=source, out=out, count=step.size, scale=scale, bias=bias)
        table = np.repeat(pairs, [each.length // length for each in stretches], axis=0).astype(np.float32)
        return v3.ChannelwiseDequantize(
            source=source, out=out, channels=len(table), channel_size=length, scale_bias=table
        )

    def _border(self, step: Border, source: int, out: int, fill: int) -> list[v3.Layer]:
        """The pad values are a constant function of some of the operand's bytes."""
        unit, count = self.unit(step), fill_length(step)
        if self.is_coded(step):
            table = np.frombuffer(self.pad_element(step) * 256, np.uint8)
            values: v3.Layer = v3.Requantize(source=source, out=fill, count=count, table=table)
        else:
            values = v3.Dequantize(source=source, out=fill, count=count, scale=0.0, bias=step.value)

        def filler(slices: int) -> list[tuple[int, int]]:
            total = slices * step.shape[2]
            return [(fill, unit * min(count, total - done)) for done in range(0, total, count)]

        (before, after), blocks = step.pads[1], step.shape[0]
        block_bytes = unit * step.x.size // blocks
        ranges = filler(before)
        for block in range(blocks):
            ranges += [
                (source + block * block_bytes, block_bytes),
                *filler(after + before * (block + 1 < blocks)),
            ]
        return [values, self._copy(step, out, ranges)]


def _rows(step: Layer, source: int, out: int) -> Iterator[tuple[int, int]]:
    """The addresses of the floats in and out, for each index of axis 0."""
    rows = step.shape[0]
    for row in range(rows):
        yield (
            source + FLOAT_BYTES * step.inputs[0].size // rows * row,
            out + FLOAT_BYTES * step.size // rows * row,
        )


def _pool_fields(source: Shape, out: Shape, window: Window) -> dict[str, int]:
    fields = dict.fromkeys(("in_c", "out_c"), math.prod(out[:-2]))
    pads = [before for before, _ in window.pads]
    pairs = {"in": source[-2:], "out": out[-2:], "kernel": window.size, "stride": window.strides, "pad": pads}
    for name, (rows, columns) in pairs.items():
        fields |= {f"{name}_h": rows, f"{name}_w": columns}
    return fields
