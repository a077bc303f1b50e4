"""What each layer of a kmodel reads and writes. Everything that follows data through a file asks here."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, assert_never
from weakref import WeakKeyDictionary

import numpy as np

from kpuc.emitters.kmodel import v3, v4
from kpuc.emitters.kmodel.descriptor import Descriptor
from kpuc.emitters.kmodel.fields import FieldError
from kpuc.emitters.kmodel.model import REBUILD, Kmodel, KmodelV4, Layer
from kpuc.emitters.kmodel.ranges import DataType, Memory, Range
from kpuc.emitters.kmodel.shapes import v4_shapes
from kpuc.toolchain.chip import LINE_BYTES, round_up, tensor_lines
from kpuc.toolchain.errors import KmodelError

_FLOAT, _CODE = DataType.FLOAT32.numpy, DataType.UINT8.numpy


@dataclass(frozen=True)
class Region:
    """A tensor in one of the memories. `start` is in bytes."""

    memory: Memory
    start: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    in_lines: bool = False
    """In the KPU's layout, with the shape C×H×W or N×C×H×W. Otherwise dense."""
    overrun_bytes: int = 0
    """How far past `stop` the layer also reads or writes, to no purpose."""

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def size_bytes(self) -> int:
        """With the slack, in the KPU's layout."""
        if self.in_lines:
            return math.prod(self.shape[:-3]) * tensor_lines(*self.shape[-3:]) * LINE_BYTES
        return self.count * self.dtype.itemsize

    @property
    def stop(self) -> int:
        return self.start + self.size_bytes

    @property
    def touched_stop(self) -> int:
        return self.stop + self.overrun_bytes

    def overlaps(self, other: "Region") -> bool:
        return self.memory == other.memory and max(self.start, other.start) < min(self.stop, other.stop)


@dataclass(frozen=True)
class Access:
    reads: tuple[Region, ...]
    writes: tuple[Region, ...]
    """The result. A KPU layer that downloads has a second entry, the copy in working memory."""


# Layers are immutable, and a concat may have thousands of parts.
_KNOWN: WeakKeyDictionary[Layer, Access] = WeakKeyDictionary()


def access(layer: Layer) -> Access:
    """Shapes are flat where the layer stores only a count. Impossible shapes raise FieldError."""
    if (known := _KNOWN.get(layer)) is None:
        known = _KNOWN[layer] = _v3_access(layer) if isinstance(layer, v3.Body) else _v4_access(layer)
    return known


def touched_reads(layer: Layer) -> tuple[Region, ...]:
    """Its reads, without an end that the layer never reaches. Crops start at an offset into a map."""
    reads, unread = access(layer).reads, _unread_elements(layer)
    return (replace(reads[0], shape=(max(reads[0].count - unread, 0),)),) if unread else reads


def _unread_elements(layer: Layer) -> int:
    if isinstance(layer, v3.KpuRemovePadding):
        return 4 * 4 - 1
    if not isinstance(layer, v3.QuantizedMaxPool2D | v3.AveragePool2D):
        return 0
    rows = min((layer.out_h - 1) * layer.stride_h - layer.pad_h + layer.kernel_h, layer.in_h)
    columns = min((layer.out_w - 1) * layer.stride_w - layer.pad_w + layer.kernel_w, layer.in_w)
    return max((layer.in_h - max(rows, 1)) * layer.in_w + layer.in_w - max(columns, 1), 0)


def input_regions(model: Kmodel) -> tuple[Region, ...]:
    """Where the firmware puts each input."""
    if isinstance(model, KmodelV4):
        return tuple(map(_v4_input, model.inputs, model.input_shapes))
    if not model.layers or not isinstance(model.layers[0], v3.FirstLayer):
        found = model.layers[0].NAME if model.layers else "no layer"
        raise KmodelError(
            f"The kmodel starts with {found}; a v3 runtime needs K210_CONV or FULLY_CONNECTED there.",
            REBUILD,
        )
    return access(model.layers[0]).reads


def output_regions(model: Kmodel) -> tuple[Region, ...]:
    """Flat, as the file has no shapes for them. A v3 output has the type of the last layer to write it."""
    if isinstance(model, KmodelV4):
        return tuple(_ranged(out, (out.count,)) for out in model.outputs)
    written = [region for first in model.layers[:1] for region in access(first).reads]  # The input.
    written += [region for layer in model.layers for region in access(layer).writes]
    regions = []
    for start, size in model.outputs:
        raw = _main(start, _CODE, size)
        dtype = next((region.dtype for region in reversed(written) if region.overlaps(raw)), _CODE)
        regions.append(raw if size % dtype.itemsize else _main(start, dtype, size // dtype.itemsize))
    return tuple(regions)


def _main(start: int, dtype: np.dtype[Any], *shape: int) -> Region:
    return Region(Memory.MAIN, start, dtype, shape)


def _in_words(region: Region) -> Region:
    return replace(region, overrun_bytes=round_up(region.size_bytes, 8) - region.size_bytes)


def _lines(line: int, *shape: int) -> Region:
    return Region(Memory.KPU, line * LINE_BYTES, _CODE, shape, in_lines=True)


def _kpu_access(descriptor: Descriptor, batch: tuple[int, ...], download: Region | None) -> Access:
    out = _lines(descriptor.image_dst_addr, *batch, *descriptor.out_shape)
    source = _lines(descriptor.image_src_addr, *batch, *descriptor.in_shape)
    return Access((source,), (out, download) if download else (out,))


def _v3_access(layer: v3.Layer) -> Access:
    def one(source: Region, out: Region) -> Access:
        return Access((source,), (out,))

    coded = (v3.QuantizedMaxPool2D, v3.QuantizedResizeNearest, v3.QuantizedConcat)
    dtype = _CODE if isinstance(layer, coded) else _FLOAT
    match layer:
        case v3.KpuConv(kpu=kpu):
            download = _in_words(_main(layer.out, _CODE, *kpu.descriptor.out_shape))
            return _kpu_access(kpu.descriptor, (), download if layer.downloads else None)
        case v3.Add():
            a, b, out = (_main(start, _FLOAT, layer.count) for start in (layer.a, layer.b, layer.out))
            return Access((a, b), (out,))
        case v3.QuantizedAdd():
            a, b, out = (_in_words(_main(at, _CODE, layer.count)) for at in (layer.a, layer.b, layer.out))
            return Access((a, b), (out,))
        case v3.GlobalAveragePool2D():
            source = _main(layer.source, _FLOAT, layer.channels, layer.kernel_size)
            return one(source, _main(layer.out, _FLOAT, layer.channels))
        case v3.QuantizedMaxPool2D() | v3.AveragePool2D():
            if 0 in (layer.stride_h, layer.stride_w):
                raise FieldError("one of its strides is 0")
            source = _main(layer.source, dtype, layer.out_c, layer.in_h, layer.in_w)
            return one(source, _main(layer.out, dtype, layer.out_c, layer.out_h, layer.out_w))
        case v3.Quantize():
            return one(_main(layer.source, _FLOAT, layer.count), _main(layer.out, _CODE, layer.count))
        case v3.Dequantize():
            return one(_main(layer.source, _CODE, layer.count), _main(layer.out, _FLOAT, layer.count))
        case v3.Requantize():
            return one(_main(layer.source, _CODE, layer.count), _main(layer.out, _CODE, layer.count))
        case v3.L2Normalization() | v3.Softmax() | v3.Logistic():
            return one(_main(layer.source, _FLOAT, layer.channels), _main(layer.out, _FLOAT, layer.channels))
        case v3.Concat() | v3.QuantizedConcat():
            # The ranges count bytes, and a CONCAT may move any number of them.
            dtype = _CODE if any(size % 4 for _, size in layer.parts) else dtype
            parts = tuple(_main(start, dtype, size // dtype.itemsize) for start, size in layer.parts)
            return Access(parts, (_main(layer.out, dtype, sum(part.count for part in parts)),))
        case v3.FullyConnected():
            source = _main(layer.source, _FLOAT, layer.in_channels)
            return one(source, _main(layer.out, _FLOAT, layer.out_channels))
        case v3.TensorflowFlatten():
            source = _main(layer.source, _FLOAT, layer.c, layer.h, layer.w)
            return one(source, _main(layer.out, _FLOAT, layer.h, layer.w, layer.c))
        case v3.ResizeNearest() | v3.QuantizedResizeNearest():
            if 0 in (layer.in_h, layer.in_w):
                raise FieldError("it resizes an empty map")
            source = _main(layer.source, dtype, layer.c, layer.in_h, layer.in_w)
            return one(source, _main(layer.out, dtype, layer.c, layer.out_h, layer.out_w))
        case v3.ChannelwiseDequantize():
            shape = layer.channels, layer.channel_size
            return one(_main(layer.source, _CODE, *shape), _main(layer.out, _FLOAT, *shape))
        case v3.KpuAddPadding():
            # It writes only pixel (0, 0) of each channel.
            return one(
                _main(layer.source, _CODE, layer.channels), _lines(layer.kpu_out, layer.channels, 4, 4)
            )
        case v3.KpuRemovePadding():
            source = _main(layer.source, _CODE, layer.channels, 4, 4)
            return one(source, _main(layer.out, _CODE, layer.channels))
        case v3.KpuUpload():
            shape3 = layer.c, layer.h, layer.w
            return one(_main(layer.source, _CODE, *shape3), _lines(layer.kpu_out, *shape3))
        case _:
            assert_never(layer)


def _ranged(place: Range, shape: tuple[int, ...], datatype: DataType | None = None) -> Region:
    if min(shape) < 0:
        raise FieldError(f"it has a tensor of the negative shape {shape}")
    return Region(place.memory, place.start, (place.datatype if datatype is None else datatype).numpy, shape)


def _v4_input(place: Range, shape: tuple[int, ...]) -> Region:
    if place.memory == Memory.KPU:
        return Region(Memory.KPU, place.start, _CODE, shape, in_lines=True)
    # The runtime copies `size` bytes, whatever the shape says.
    agree = min(shape) >= 0 and math.prod(shape) == place.count
    return _ranged(place, shape if agree else (place.count,))


def _v4_access(layer: v4.Layer) -> Access:
    if isinstance(layer, v4.KpuConv2D):
        descriptor = layer.kpu.descriptor
        download = _ranged(layer.main_out, (layer.batches, *descriptor.out_shape), DataType.UINT8)
        return _kpu_access(descriptor, (layer.batches,), download if layer.downloads else None)
    *reads, out = (_ranged(*operand) for operand in v4_shapes(layer))
    return Access(tuple(reads), (replace(out, in_lines=isinstance(layer, v4.KpuUpload)),))
