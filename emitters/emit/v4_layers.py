"""The v4 nodes for each job."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, assert_never

import numpy as np

from kpuc.allocator.storage import WORD_BYTES, Job
from kpuc.emitters.emit.common import Writer
from kpuc.emitters.kmodel import nnil, v4
from kpuc.emitters.kmodel.model import KmodelV4
from kpuc.emitters.kmodel.ranges import NO_RANGE, DataType, Memory, Range
from kpuc.toolchain.chip import LINE_BYTES, tensor_lines
from kpuc.toolchain.cpu.forms import around, rank_4
from kpuc.toolchain.ir.arrays import Floats
from kpuc.toolchain.ir.expression import Expr, X
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Bilinear, Binary, Constant, Conv, Curve, MatMul, Pool, Reduce, Softmax
from kpuc.toolchain.ir.moves import Concat, Nearest, Pad, Reshape, Slice, Transpose
from kpuc.toolchain.ir.windows import Window
from kpuc.toolchain.program.cpu_steps import Border, Clamp, Dense, Runs, Trim, first_element, is_alias
from kpuc.toolchain.program.crossings import Conversion, Dequantize, Lookup, Quantize
from kpuc.toolchain.program.kpu_steps import KpuLayer, Upload
from kpuc.toolchain.program.steps import V4Arithmetic, V4Move


@dataclass(frozen=True)
class V4Writer(Writer):
    _pool: bytearray = field(default_factory=bytearray)
    _pool_starts: dict[bytes, int] = field(default_factory=dict)

    def model(self, layers: Iterable[v4.Layer]) -> KmodelV4:
        program = self.quantized.program
        return KmodelV4(
            layers=tuple(layers),
            inputs=tuple(
                self._lines(x) if x in self.memory.uploaded_inputs else self._range(x) for x in program.inputs
            ),
            input_shapes=tuple(rank_4(x.shape) for x in program.inputs),
            outputs=tuple(map(self._main, program.outputs, self.memory.output_addresses)),
            constants=bytes(self._pool),
            main_memory_bytes=self.memory.main_bytes,
        )

    def layers(self, job: Job) -> list[v4.Layer]:
        step = job.step
        if isinstance(step, KpuLayer):
            download = NO_RANGE if job.extra is None else self._main(step, self.extra_address(job))
            return [
                v4.KpuConv2D(main_out=download, kpu=self.kpu_layer(step, send_data_out=job.extra is not None))
            ]
        if isinstance(step, Upload):
            return [
                v4.KpuUpload(source=self._range(step.x), out=self._lines(step), in_shape=rank_4(step.shape))
            ]
        out = self._main(step, self.out_address(job))
        if job.copied:
            sources = [self._range(x) for x in job.copied]
            return [_concat(replace(out, size=sum(source.size for source in sources)), sources)]
        assert isinstance(step, Quantize | Dequantize | MatMul | V4Move | V4Arithmetic), "it was verified"
        if isinstance(step, Dequantize) and step.has_short_runs:
            return self._scaled_codes(step, self._main(step, self.extra_address(job)), out)
        if isinstance(step, Quantize | Dequantize):
            return self._conversions(step, out)
        if isinstance(step, MatMul):
            return self._products(step, out)
        return [self._move(step, out) if isinstance(step, V4Move) else self._arithmetic(step, out)]

    def _move(self, step: V4Move, out: Range) -> v4.Layer:
        source, shape = self._range(step.inputs[0]), step.inputs[0].shape
        if isinstance(step, Reshape) or is_alias(step):  # Of a constant.
            return _concat(
                out, [_part(source, first_element(step) if isinstance(step, Slice) else 0, step.size)]
            )
        match step:
            case Concat():
                return _concat(out, [self._range(x) for x in step.parts], around(step.shape, step.axis)[0])
            case Runs():
                parts = [self._range(x) for x in step.parts]
                return _concat(
                    out, [_part(parts[part], first, count) for part, first, count in step.runs.tolist()]
                )
            case Border():
                before, after = (self.pad_element(step) * (pad * shape[0] * shape[2]) for pad in step.pads[1])
                sources = self._constant(before, out.datatype), source, self._constant(after, out.datatype)
                return _concat(out, [each for each in sources if each.size], shape[0])
            case Pad():
                value = self.pad_element(step).ljust(4, b"\0")
                return v4.Pad(
                    source=source,
                    out=out,
                    in_shape=shape,
                    pads=step.pads,
                    value_type=out.datatype,
                    value=value,
                )
            case Trim():
                pads = tuple((-kept.start, kept.stop - n) for kept, n in zip(step.ranges, shape, strict=True))
                return v4.Pad(source=source, out=out, in_shape=shape, pads=pads, value_type=out.datatype)
            case Slice():
                ends = [
                    (kept.start, kept[-1] + (1 if kept.step > 0 else -1), kept.step) for kept in step.ranges
                ]
                begin, end, strides = zip(*ends, strict=True)
                return v4.StridedSlice(
                    source=source, out=out, in_shape=shape, begin=begin, end=end, strides=strides
                )
            case Transpose():
                return v4.Transpose(source=source, out=out, in_shape=shape, perm=step.order)
            case Nearest():
                (rows, columns), mode = step.dims, v4.ResizeMode.NEAREST
                return v4.ResizeImage(
                    source=source, out=out, in_shape=shape, out_h=rows, out_w=columns, mode=mode
                )
            case _:
                assert_never(step)

    def _arithmetic(self, step: V4Arithmetic, out: Range) -> v4.Layer:
        source, shape, act = self._range(step.inputs[0]), step.inputs[0].shape, self._act(step)
        maps: dict[str, Any] = {"source": source, "out": out, "in_shape": shape}
        match step:
            case Lookup():
                table = self._constant(
                    self.quantized.lookups[step].astype(np.uint8).tobytes(), DataType.UINT8
                )
                return v4.TableLookup1D(source=source, table=table, out=out)
            case Dense():
                (rows, depth), bias = shape, step.bias.astype(np.float32)
                weights = self._floats(step.weights.T)
                return v4.MatMul(
                    a=source,
                    b=weights,
                    out=out,
                    a_rows=rows,
                    a_cols=depth,
                    b_cols=len(bias),
                    bias=bias,
                    act=act,
                )
            case Conv():
                return v4.Conv2D(
                    **maps,
                    **_window_fields(step.window),
                    groups=step.groups,
                    out_channels=step.shape[1],
                    weights=step.weights.astype(np.float32),
                    bias=step.bias.astype(np.float32),
                    act=act,
                )
            case Pool():
                return v4.ReduceWindow2D(
                    **maps, **_window_fields(step.window), **self._fold(step.kind), act=act
                )
            case Reduce():
                return v4.Reduce(**maps, **self._fold(step.kind), out_shape=step.shape)
            case Bilinear():
                (rows, columns), mode = step.dims, v4.ResizeMode.BILINEAR
                return v4.ResizeImage(
                    **maps, out_h=rows, out_w=columns, mode=mode, align_corners=int(step.align_corners)
                )
            case Softmax():
                return v4.Softmax(source=source, out=out, outer_size=shape[0], inner_size=shape[1])
            case Binary():
                return self._binary(v4.BinaryOp[step.op.upper()], step.a, step.b, out, act)
            case Clamp():
                # Equal shapes take the node's fast path.
                return self._binary(v4.BinaryOp.MAX, step.x, step.x, out, act)
            case Curve() if step.function.operands == (X,):
                return v4.Unary(source=source, out=out, op=v4.UnaryOp[step.function.op.upper()])
            case Curve():
                code = nnil.assemble([*_instructions(step.function), nnil.Control.RETURN])
                return v4.NnilUnaryMethod(source=source, out=out, code=code)
            case _:
                assert_never(step)

    def _binary(self, op: v4.BinaryOp, a: Layer, b: Layer, out: Range, act: tuple[float, float]) -> v4.Binary:
        a_shape, b_shape = rank_4(a.shape), rank_4(b.shape)
        return v4.Binary(
            a=self._range(a),
            b=self._range(b),
            out=out,
            op=op,
            a_shape=a_shape,
            b_shape=b_shape,
            out_shape=np.broadcast_shapes(a_shape, b_shape),
            act=act,
        )

    def _conversions(self, step: Conversion, out: Range) -> list[v4.Layer]:
        node, source = v4.Quantize if isinstance(step, Quantize) else v4.Dequantize, self._range(step.x)
        return [
            node(
                source=_part(source, first, count),
                out=_part(out, first, count),
                zero_point=round(zero),
                scale=1 / scale,
            )
            for first, count, scale, zero in self.stretches(step)
        ]

    def _scaled_codes(self, step: Dequantize, numbers: Range, out: Range) -> list[v4.Layer]:
        grid = self.quantized.grids[step]
        scale, zero = (np.broadcast_to(values, step.runs) for values in (grid.scale, grid.zero))
        scaling = v4.Conv2D(
            source=numbers,
            out=out,
            in_shape=(1, step.runs, 1, step.size // step.runs),
            **_window_fields(Window()),
            groups=step.runs,
            out_channels=step.runs,
            weights=scale.astype(np.float32).reshape(-1, 1, 1, 1),
            bias=(-zero * scale).astype(np.float32),
            act=self._extremes,
        )
        return [v4.Dequantize(source=self._range(step.x), out=numbers, zero_point=0, scale=1.0), scaling]

    def _products(self, step: MatMul, out: Range) -> list[v4.Layer]:
        (batch, rows, depth), columns = step.a.shape, step.shape[2]
        a, b = self._range(step.a), self._range(step.b)
        return [
            v4.MatMul(
                a=_part(a, index * rows * depth, rows * depth),
                b=_part(b, index * depth * columns, depth * columns),
                out=_part(out, index * rows * columns, rows * columns),
                a_rows=rows,
                a_cols=depth,
                b_cols=columns,
                bias=np.zeros(columns, np.float32),
                act=self._act(step),
            )
            for index in range(batch)
        ]

    @property
    def _extremes(self) -> tuple[float, float]:
        """The vendor's bounds for "none" would clamp the infinities that a float model may have."""
        target = self.quantized.program.target
        return v4.NO_CLAMP if target.quantized or target.conservative else (-math.inf, math.inf)

    def _act(self, step: Layer) -> tuple[float, float]:
        clamp = step if isinstance(step, Clamp) else self.quantized.program.clamps.get(step)
        bounds = clamp.function.clamp_bounds() if clamp else None
        low, high = np.clip(bounds or self._extremes, *self._extremes).tolist()
        return low, high

    def _fold(self, kind: str) -> dict[str, Any]:
        lowest, highest = self._extremes
        return {"op": v4.ReduceOp[kind.upper()], "init": {"max": lowest, "min": highest}.get(kind, 0.0)}

    def _range(self, step: Layer) -> Range:
        return (
            self._floats(step.value)
            if isinstance(step, Constant)
            else self._main(step, self.memory.addresses[step])
        )

    def _main(self, step: Layer, address: int) -> Range:
        kind = DataType.UINT8 if self.is_coded(step) else DataType.FLOAT32
        return Range(Memory.MAIN, kind, address, step.size * self.unit(step))

    def _lines(self, step: Layer) -> Range:
        start, lines = self.memory.addresses[step], tensor_lines(*step.shape[-3:])
        return Range(Memory.KPU, DataType.UINT8, start * LINE_BYTES, lines * LINE_BYTES)

    def _floats(self, values: Floats) -> Range:
        return self._constant(values.astype("<f4", copy=False).tobytes(), DataType.FLOAT32)

    def _constant(self, data: bytes, kind: DataType) -> Range:
        """Equal constants are stored once, such as the weights of an unrolled recurrence."""
        if data not in self._pool_starts:
            self._pool_starts[data] = len(self._pool)
            self._pool.extend(data + bytes(-len(data) % WORD_BYTES))
        return Range(Memory.CONSTANTS, kind, self._pool_starts[data], len(data))


def _part(whole: Range, first: int, count: int) -> Range:
    unit = whole.datatype.numpy.itemsize
    return Range(whole.memory, whole.datatype, whole.start + first * unit, count * unit)


def _concat(out: Range, sources: Sequence[Range], outer: int = 1) -> v4.Concat:
    """Also for plain copies, of which MemoryCopy would drop the last bytes."""
    dims = tuple(source.count // outer for source in sources)
    return v4.Concat(
        out=out, inner_size=out.datatype.numpy.itemsize, outer_size=outer, sources=tuple(sources), dims=dims
    )


def _window_fields(window: Window) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for prefix, pair in (
        ("k", window.size),
        ("stride_", window.strides),
        ("dilation_", window.dilations),
        ("pad_", window.pads),
    ):
        fields |= {f"{prefix}h": pair[0], f"{prefix}w": pair[1]}
    return fields


def _instructions(function: Expr) -> Iterator[nnil.Instruction]:
    for operand in function.operands:
        yield from _instructions(operand)
    if function.operands:
        yield (v4.UnaryOp if len(function.operands) == 1 else v4.BinaryOp)[function.op.upper()]
    elif function.op == "x":
        yield nnil.Control.INPUT
    else:
        yield float(function(np.zeros(1, np.float32))[0])  # One that is too large becomes infinite.
