"""The twelve words that start a KPU layer."""

import dataclasses
from dataclasses import dataclass
from typing import Annotated, Any, get_args

from construct import BytesInteger, ExprAdapter

from kpuc.emitters.kmodel.fields import Bits, FieldError
from kpuc.toolchain.chip import PoolType

DESCRIPTOR_BYTES = 96

MapShape = tuple[int, int, int]


def _at(word: int, first: int, last: int, *, signed: bool = False) -> Bits:
    return Bits(64 * word + first, last - first + 1, signed)


@dataclass(frozen=True, kw_only=True)
class Descriptor:
    """Fields have the vendor's names and hold the stored values: most counts are one less."""

    int_en: Annotated[int, _at(0, 0, 0)] = 0
    ram_flag: Annotated[int, _at(0, 1, 1)] = 0
    full_add: Annotated[int, _at(0, 2, 2)] = 0
    depth_wise_layer: Annotated[int, _at(0, 3, 3)]
    image_src_addr: Annotated[int, _at(1, 0, 14)]
    image_dst_addr: Annotated[int, _at(1, 32, 46)]
    i_ch_num: Annotated[int, _at(2, 0, 9)]
    o_ch_num: Annotated[int, _at(2, 32, 41)]
    o_ch_num_coef: Annotated[int, _at(2, 48, 57)]
    i_row_wid: Annotated[int, _at(3, 0, 9)]
    i_col_high: Annotated[int, _at(3, 10, 18)]
    o_row_wid: Annotated[int, _at(3, 32, 41)]
    o_col_high: Annotated[int, _at(3, 42, 50)]
    kernel_type: Annotated[int, _at(4, 0, 2)]
    pad_type: Annotated[int, _at(4, 3, 3)] = 0
    pool_type: Annotated[int, _at(4, 4, 7)]
    first_stride: Annotated[int, _at(4, 8, 8)] = 0
    bypass_conv: Annotated[int, _at(4, 9, 9)] = 0
    load_para: Annotated[int, _at(4, 10, 10)] = 1
    dma_burst_size: Annotated[int, _at(4, 16, 23)] = 15
    pad_value: Annotated[int, _at(4, 24, 31)]
    bwsx_base_addr: Annotated[int, _at(4, 32, 63)] = 0
    load_coor: Annotated[int, _at(5, 0, 0)] = 1
    load_time: Annotated[int, _at(5, 1, 6)]
    para_size: Annotated[int, _at(5, 15, 31)]
    para_start_addr: Annotated[int, _at(5, 32, 63)] = 0
    coef_column_offset: Annotated[int, _at(6, 0, 3)] = 0
    coef_row_offset: Annotated[int, _at(6, 4, 15)] = 0
    channel_switch_addr: Annotated[int, _at(7, 0, 14)]
    row_switch_addr: Annotated[int, _at(7, 16, 19)]
    coef_size: Annotated[int, _at(7, 20, 27)] = 0
    coef_group: Annotated[int, _at(7, 28, 30)]
    load_act: Annotated[int, _at(7, 31, 31)] = 1
    active_addr: Annotated[int, _at(7, 32, 63)] = 0
    wb_channel_switch_addr: Annotated[int, _at(8, 0, 14)]
    wb_row_switch_addr: Annotated[int, _at(8, 16, 19)]
    wb_group: Annotated[int, _at(8, 20, 22)]
    shr_w: Annotated[int, _at(9, 0, 3)] = 0
    shr_x: Annotated[int, _at(9, 4, 7)] = 0
    arg_w: Annotated[int, _at(9, 8, 31, signed=True)]
    arg_x: Annotated[int, _at(9, 32, 55, signed=True)]
    arg_add: Annotated[int, _at(10, 0, 39, signed=True)]
    send_data_out: Annotated[int, _at(11, 0, 0)] = 0
    channel_byte_num: Annotated[int, _at(11, 16, 31)]
    dma_total_byte: Annotated[int, _at(11, 32, 63)]
    unnamed_bits: int = 0
    """Whatever is set outside the fields, as one 768-bit number."""

    @property
    def in_shape(self) -> MapShape:
        return self.i_ch_num + 1, self.i_col_high + 1, self.i_row_wid + 1

    @property
    def out_shape(self) -> MapShape:
        return self.o_ch_num + 1, self.o_col_high + 1, self.o_row_wid + 1

    @property
    def kernel(self) -> int:
        return 2 * self.kernel_type + 1

    @property
    def depthwise(self) -> bool:
        return bool(self.depth_wise_layer)

    @property
    def pool(self) -> PoolType:
        return PoolType(self.pool_type)

    @property
    def loads(self) -> int:
        return self.load_time + 1

    @property
    def weights_shape(self) -> tuple[int, int, int, int]:
        return self.o_ch_num + 1, 1 if self.depthwise else self.i_ch_num + 1, self.kernel, self.kernel


_FIELDS: dict[str, Bits] = {
    field.name: get_args(field.type)[1] for field in dataclasses.fields(Descriptor) if get_args(field.type)
}
_NAMED_BITS = sum(bits.mask << bits.first for bits in _FIELDS.values())


def _decode(number: int, _: Any) -> Descriptor:
    values = {name: bits.extract(number) for name, bits in _FIELDS.items()}
    if values["kernel_type"] > 1:
        raise FieldError(f"its kernel_type is {values['kernel_type']}; the KPU has 0 (1×1) and 1 (3×3)")
    if values["pool_type"] >= len(PoolType):
        raise FieldError(f"its pool_type is {values['pool_type']}; the KPU has 0 to {len(PoolType) - 1}")
    return Descriptor(**values, unnamed_bits=number & ~_NAMED_BITS)


def _encode(descriptor: Descriptor, _: Any) -> int:
    placed: list[int] = [bits.place(name, int(getattr(descriptor, name))) for name, bits in _FIELDS.items()]
    return sum(placed) | descriptor.unnamed_bits


DESCRIPTOR = ExprAdapter(BytesInteger(DESCRIPTOR_BYTES, swapped=True), _decode, _encode)
