"""The tests that are timed: one for each rate of the latency model, in which that rate takes most time.

Each is measured against a baseline, which holds what starting a run costs. None has any pattern.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from kpuc.emitters.kmodel import v3, v4
from kpuc.emitters.kmodel.model import Layer
from kpuc.probing.sketch import Sketch, codes, floats
from kpuc.toolchain.chip import PoolType
from kpuc.toolchain.firmwares import Firmware, Version
from kpuc.toolchain.patterns import is_large_download

# CPU layers work on _COUNT codes, or on as many floats that are made from them.
_COUNT, _CODES, _FLOATS, _OUT = 4096, 0, 4096, 20480
_FLOAT_BYTES = 4 * _COUNT
_KPU_LINE = 16384
_REPEATS = 8
# These have large tables, or do next to nothing.
_OTHER_REPEATS = {"dequantize_run": 4, "copy_range": 6, "dense_product": 3, "node_v4": 200}


@dataclass(frozen=True)
class Timing:
    rate: str | None
    """A field of Rates. A baseline has none."""
    baseline: str
    draw: Callable[[Sketch], object]
    picture: tuple[int, int] = (8, 16)
    version: Version = 3


def timings(firmware: Firmware) -> Iterator[Timing]:
    """Of the rates that a file can be charged on this firmware. Those of both formats are timed in v3."""
    yield Timing(None, "start_v3", _least)
    yield Timing("kpu_cycle", "start_v3", _long_layers, (30, 40))
    yield Timing("kpu_layer_v3", "start_v3", _short_layers)
    yield Timing("dma_input", "start_v3", _large_input, (240, 320))
    download = "dma_download" if firmware.downloads_by_dma else "cpu_download"
    yield Timing(download, "start_v3", _download, (15, 20))
    yield from _cpu_timings(3, _v3_layers())
    if 4 in firmware.versions:
        yield Timing(None, "start_v4", _least, version=4)
        yield Timing("kpu_layer_v4", "start_v4", _short_layers, version=4)
        if firmware.downloads_by_dma:
            yield Timing("cpu_download", "start_v4", _download, (15, 20), version=4)
        yield from _cpu_timings(4, _v4_layers())


def _least(s: Sketch) -> None:
    s.show(s.input)


def _large_input(s: Sketch) -> None:
    x = s.input
    while is_large_download(x.rows, x.columns):
        x = s.conv(x, 1, pool=PoolType.MAX_2)
    s.conv(x, 1, download=True)


def _long_layers(s: Sketch) -> None:
    x = s.stem(64)
    for _ in range(8):
        x = s.conv(x, 64, kernel=1)
    s.show(x)


def _short_layers(s: Sketch) -> None:
    x = s.stem(4)
    for _ in range(50):
        x = s.conv(x, 4, kernel=1)
    s.show(x)


def _download(s: Sketch) -> None:
    s.conv(s.input, 256, download=True)


def _cpu_timings(version: Version, layers: dict[str, Layer]) -> Iterator[Timing]:
    baseline = f"operands_v{version}"
    yield Timing(None, baseline, partial(_after_operands, []), version=version)
    for rate, layer in layers.items():
        repeated = [layer] * _OTHER_REPEATS.get(rate, _REPEATS)
        yield Timing(rate, baseline, partial(_after_operands, repeated), version=version)


def _after_operands(layers: list[Layer], s: Sketch) -> None:
    """The floats lie between -4 and 4, where `exp` takes its usual path."""
    s.conv(s.input, 32, download=True)
    if s.version == 3:
        s.layers.append(v3.Dequantize(source=_CODES, out=_FLOATS, count=_COUNT, scale=1 / 32, bias=-4.0))
    else:
        source, out = codes(_CODES, _COUNT), floats(_FLOATS, _COUNT)
        s.layers.append(v4.Dequantize(source=source, out=out, zero_point=128, scale=32.0))
    s.layers += layers


def _halved_sum() -> dict[str, Any]:
    operands = {"a_offset": 0, "a_mul": 1, "a_shift": 0, "b_offset": 0, "b_mul": 1, "b_shift": 0}
    return operands | {"out_offset": 0, "out_mul": 1, "out_shift": 1}


def _pool(kernel: int) -> v3.QuantizedMaxPool2D:
    side = 17 - kernel
    return v3.QuantizedMaxPool2D(
        source=_CODES,
        out=_OUT,
        **{"in_w": 16, "in_h": 16, "in_c": 16, "out_w": side, "out_h": side, "out_c": 16},
        **{"kernel_w": kernel, "kernel_h": kernel, "stride_w": 1, "stride_h": 1, "pad_w": 0, "pad_h": 0},
    )


def _v3_layers() -> dict[str, Layer]:
    of_codes: dict[str, Any] = {"source": _CODES, "out": _OUT}
    of_floats: dict[str, Any] = {"source": _FLOATS, "out": _OUT}
    grids, weights = np.ones((1024, 2), np.float32), np.full((32, 128), 0.25, np.float32)
    return {
        "byte_upload": v3.KpuUpload(source=_CODES, kpu_out=_KPU_LINE, w=20, h=15, c=12),
        "word_upload": v3.KpuUpload(source=_FLOATS, kpu_out=_KPU_LINE, w=32, h=32, c=16),
        "add_padding": v3.KpuAddPadding(source=_CODES, kpu_out=_KPU_LINE, channels=1024),
        "remove_padding": v3.KpuRemovePadding(**of_floats, channels=1024),
        "dequantize_v3": v3.Dequantize(**of_codes, count=_COUNT, scale=0.5, bias=1.0),
        "dequantize_run": v3.ChannelwiseDequantize(
            **of_codes, channels=1024, channel_size=1, scale_bias=grids
        ),
        "quantize_v3": v3.Quantize(**of_floats, count=_COUNT, scale=1 / 32, bias=-4.0),
        "lookup_v3": v3.Requantize(**of_codes, count=_COUNT, table=np.arange(256, dtype=np.uint8)),
        "binary": v3.Add(a=_FLOATS, b=_FLOATS, out=_OUT, count=_COUNT),
        "quantized_add_v3": v3.QuantizedAdd(a=_CODES, b=_CODES, out=_OUT, count=_COUNT, **_halved_sum()),
        "copy": v3.Concat(out=_OUT, parts=((_FLOATS, _FLOAT_BYTES),)),
        "copy_range": v3.Concat(out=_OUT, parts=tuple((_FLOATS + 8 * n, 4) for n in range(512))),
        "flatten": v3.TensorflowFlatten(**of_floats, w=16, h=16, c=16),
        "nearest": v3.ResizeNearest(**of_floats, in_w=8, in_h=8, c=16, out_w=16, out_h=16),
        "crop": _pool(1),
        "pool": _pool(3),
        "global_mean": v3.GlobalAveragePool2D(**of_floats, kernel_size=64, channels=64),
        "softmax": v3.Softmax(**of_floats, channels=1000),
        "pointwise": v3.Logistic(**of_floats, channels=1000),
        "l2_normalize": v3.L2Normalization(**of_floats, channels=_COUNT),
        "dense_product": v3.FullyConnected(
            **of_floats, in_channels=128, out_channels=32, weights=weights, bias=np.zeros(32, np.float32)
        ),
    }


def _v4_layers() -> dict[str, Layer]:
    shape, column = (1, 16, 16, 16), (1, 16, 1, 1)
    x, y = floats(_FLOATS, _COUNT), floats(_OUT, _COUNT)
    q, r = codes(_CODES, _COUNT), codes(_OUT, _COUNT)
    add: dict[str, Any] = {"op": v4.BinaryOp.ADD, "a_shape": shape, "out_shape": shape}
    return {
        "node_v4": v4.MemoryCopy(source=floats(_FLOATS, 1), out=floats(_OUT, 1)),
        "dequantize_v4": v4.Dequantize(source=q, out=y, zero_point=128, scale=32.0),
        "quantize_v4": v4.Quantize(source=x, out=r, zero_point=128, scale=32.0),
        "lookup_v4": v4.TableLookup1D(source=q, table=codes(_CODES, 256), out=r),
        "broadcast": v4.Binary(a=x, b=floats(_FLOATS, 16), out=y, b_shape=column, **add),
        "quantized_binary": v4.QuantizedBinary(a=q, b=q, out=r, b_shape=shape, **add, **_halved_sum()),
        "quantized_broadcast": v4.QuantizedBinary(
            a=q, b=codes(_CODES, 16), out=r, b_shape=column, **add, **_halved_sum()
        ),
        "pad": v4.Pad(
            source=q, out=codes(_OUT, 16 * 18 * 18), in_shape=shape, pads=((0, 0), (0, 0), (1, 1), (1, 1))
        ),
        "transpose": v4.Transpose(source=x, out=y, in_shape=shape, perm=(0, 2, 3, 1)),
        "strided_slice": v4.StridedSlice(
            source=x,
            out=floats(_OUT, _COUNT // 2),
            in_shape=shape,
            begin=(0, 0, 0, 0),
            end=shape,
            strides=(1, 1, 1, 2),
        ),
        "bilinear": v4.ResizeImage(
            source=floats(_FLOATS, _COUNT // 4),
            out=y,
            in_shape=(1, 16, 8, 8),
            out_h=16,
            out_w=16,
            mode=v4.ResizeMode.BILINEAR,
        ),
        "reduce": v4.Reduce(
            source=x, out=floats(_OUT, 16), op=v4.ReduceOp.MEAN, in_shape=shape, out_shape=column, init=0.0
        ),
        "column_product": v4.MatMul(
            a=x,
            b=floats(_FLOATS, 64),
            out=floats(_OUT, 64),
            a_rows=64,
            a_cols=64,
            b_cols=1,
            bias=np.zeros(1, np.float32),
        ),
        "conv_product": v4.Conv2D(
            source=floats(_FLOATS, 4 * 10 * 10),
            out=floats(_OUT, 4 * 8 * 8),
            in_shape=(1, 4, 10, 10),
            out_channels=4,
            kh=3,
            kw=3,
            weights=np.full((4, 4, 3, 3), 0.25, np.float32),
            bias=np.zeros(4, np.float32),
        ),
    }
