"""Writes small kmodels layer by layer, without the compiler, so that each does one unusual thing only."""

import math
import zlib
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from kpuc.emitters.kmodel import v3, v4
from kpuc.emitters.kmodel.derivation import derive_descriptor
from kpuc.emitters.kmodel.fields import Int64s
from kpuc.emitters.kmodel.kpu import Activation, BatchNorm, KpuLayer
from kpuc.emitters.kmodel.model import Kmodel, KmodelV3, KmodelV4, Layer
from kpuc.emitters.kmodel.ranges import DataType, Memory, Range
from kpuc.emitters.kmodel.regions import access
from kpuc.toolchain.chip import (
    ACCUMULATOR_LIMIT,
    ACTIVATION_SEGMENTS,
    DMA_BYTES,
    LINE_BYTES,
    MapShape,
    PoolType,
    ceil_div,
    round_up,
    tensor_lines,
)
from kpuc.toolchain.firmwares import Version
from kpuc.toolchain.patterns import USUAL_SHIFT, is_large_download

UNITS = 1024
"""Steps of the batch norm's result in one code, as in the vendor's files."""
_ZERO = 128
_NORM_SHIFT, _MOST_NORM_MUL = 15, (1 << 21) - 1
_FIRST_PARKED_START = ACCUMULATOR_LIMIT - 27
# CanMV hands over an output as a list of Python floats.
_MOST_VALUES = 2048

Segment = tuple[int, int, int, int]
"""The start, the multiplier, the shift and the bias."""


def table(*segments: Segment, floor: int = 0, parked_at: int | None = None) -> Activation:
    """The constant `floor`, then the segments, then unused ones."""
    rows = [(-ACCUMULATOR_LIMIT, 0, 0, floor), *segments]
    rows += [(parked_at or _FIRST_PARKED_START + n, 0, 0, 0) for n in range(len(rows), ACTIVATION_SEGMENTS)]
    start, mul, shift, bias = np.array(rows, np.int64).T
    return Activation(start=start, mul=mul, shift=shift, bias=bias)


# An odd multiplier meets no tie below code 255.
RISING: Segment = (0, UNITS + 1, USUAL_SHIFT, 0)
_RAMP = table(RISING)


class Tensor(NamedTuple):
    """Lines of KPU RAM, under a shape."""

    line: int
    channels: int
    rows: int
    columns: int

    @property
    def shape(self) -> MapShape:
        return self.channels, self.rows, self.columns

    @property
    def stop(self) -> int:
        return self.line + tensor_lines(*self.shape)

    def seen_as(self, channels: int, rows: int, columns: int, *, skipping: int = 0) -> "Tensor":
        return Tensor(self.line + skipping, channels, rows, columns)


def codes(start: int, count: int, memory: Memory = Memory.MAIN) -> Range:
    return Range(memory, DataType.UINT8, start, count)


def floats(start: int, count: int) -> Range:
    return Range(Memory.MAIN, DataType.FLOAT32, start, 4 * count)


class Sketch:
    """Results follow one another in KPU RAM, and downloads in working memory, from address 0."""

    def __init__(self, seed: str, shape: MapShape, version: Version = 3, weight_bytes: int = 1) -> None:
        self.input = Tensor(0, *shape)
        self.layers: list[Layer] = []
        self.version, self._weight_bytes = version, weight_bytes
        # PCG64's raw stream is fixed for all NumPy versions, unlike the distributions made from it.
        self._noise = np.random.PCG64(zlib.crc32(seed.encode()))
        self._free_line, self._downloaded = self.input.stop, 0

    def conv(
        self,
        x: Tensor,
        channels: int,
        *,
        kernel: int = 3,
        depthwise: bool = False,
        pool: PoolType = PoolType.NONE,
        activation: Activation = _RAMP,
        finer_bits: int = 0,
        per_load: int | None = None,
        weights: Int64s | None = None,
        at: int | None = None,
        download: bool = False,
    ) -> Tensor:
        """The weights are random, and scaled so that the result spreads over the codes as `x` does."""
        zero, stride = 1 << 8 * self._weight_bytes - 1, pool.stride
        y = Tensor(self._free_line if at is None else at, channels, x.rows // stride, x.columns // stride)
        descriptor = derive_descriptor(
            in_shape=x.shape,
            out_channels=channels,
            kernel=kernel,
            depthwise=depthwise,
            pool=pool,
            source_line=x.line,
            out_line=y.line,
            input_zero=_ZERO,
            weight_zero=zero,
            weight_bytes=self._weight_bytes,
            send_data_out=download and self.version == 4,
        )
        shape = descriptor.weights_shape
        if per_load:
            size, loads = per_load * math.prod(shape[1:]) * self._weight_bytes, ceil_div(channels, per_load)
            descriptor = replace(descriptor, o_ch_num_coef=per_load - 1, para_size=size, load_time=loads - 1)
        if weights is None:
            weights = (self._noise.random_raw(shape) % (2 * zero)).astype(np.int64) - zero
        lengths = np.sqrt(np.square(weights).reshape(channels, -1).sum(axis=1)).clip(min=1)
        norm = BatchNorm(
            mul=np.minimum((UNITS << _NORM_SHIFT) // lengths, _MOST_NORM_MUL).astype(np.int64),
            add=np.full(channels, _ZERO * UNITS << finer_bits, np.int64),
            shift=np.full(channels, _NORM_SHIFT - finer_bits, np.int64),
        )
        stored = (weights + zero).astype(f"u{self._weight_bytes}")
        kpu = KpuLayer(descriptor=descriptor, weights=stored, batch_norm=norm, activation=activation)
        self._append(kpu, math.prod(y.shape) * download)
        self._free_line = max(self._free_line, y.stop)
        return y

    def stem(self, channels: int = 8) -> Tensor:
        return self.conv(self.input, channels)

    def show(self, x: Tensor) -> None:
        """Brings what depends on every cell of `x` to working memory, as public files do."""
        while is_large_download(x.rows, x.columns):
            x = self.conv(x, 8, pool=PoolType.MAX_2)
        self.conv(x, round_up(ceil_div(DMA_BYTES.least, x.rows * x.columns), 8), download=True)

    def finished(self, count: int | None = None) -> Kmodel:
        """Its output is whole numbers as floats: the first `count` downloaded codes, or all of them."""
        count, out = count or self._downloaded, round_up(self._main_bytes(), 8)
        if self.version == 4:
            result = floats(out, count)
            self.layers.append(v4.Dequantize(source=codes(0, count), out=result, zero_point=0, scale=1.0))
            return KmodelV4(
                layers=cast("tuple[v4.Layer, ...]", tuple(self.layers)),
                inputs=(codes(0, self.input.stop * LINE_BYTES, Memory.KPU),),
                input_shapes=((1, *self.input.shape),),
                outputs=(result,),
                main_memory_bytes=self._main_bytes(),
            )
        self.layers.append(v3.Dequantize(source=0, out=out, count=count, scale=1.0, bias=0.0))
        if count > _MOST_VALUES:
            # The mean of a power of two of codes is exact in floats.
            stretch = 1 << (ceil_div(count, _MOST_VALUES) - 1).bit_length()
            source, out, count = out, out + 4 * count, count // stretch
            means = v3.GlobalAveragePool2D(source=source, out=out, kernel_size=stretch, channels=count)
            self.layers.append(means)
        return KmodelV3(
            layers=cast("tuple[v3.Layer, ...]", tuple(self.layers)),
            outputs=((out, 4 * count),),
            flags=int(self._weight_bytes == 1),
            main_memory_bytes=self._main_bytes(),
        )

    def _append(self, kpu: KpuLayer, download_bytes: int) -> None:
        assert self._downloaded % 8 == 0 or not download_bytes
        if not download_bytes:
            self.layers.append(v3.KpuConv(kpu=kpu) if self.version == 3 else v4.KpuConv2D(kpu=kpu))
        elif self.version == 3:
            self.layers.append(v3.KpuConv(flags=v3.MAIN_MEM_OUT, out=self._downloaded, kpu=kpu))
        else:
            self.layers.append(v4.KpuConv2D(main_out=codes(self._downloaded, download_bytes), kpu=kpu))
        self._downloaded += download_bytes

    def _main_bytes(self) -> int:
        written = (region for layer in self.layers for region in access(layer).writes)
        return max(region.touched_stop for region in written if region.memory == Memory.MAIN)
