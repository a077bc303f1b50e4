"""A descriptor against the chip's rules.

They are stated here a second time on purpose. Nothing comes from the compiler's derivation, nor from the
helpers in `toolchain/chip.py` that it uses, so a mistake in those shows as a fault.
"""

import math

from kpuc.emitters.kmodel.descriptor import Descriptor

# Every shipped file has these values, and the chip's behaviour with others is unknown.
_FIXED = {
    "ram_flag": 0,
    "full_add": 0,
    "pad_type": 0,
    "first_stride": 0,
    "bypass_conv": 0,
    "load_para": 1,
    "dma_burst_size": 15,
    "load_coor": 1,
    "coef_column_offset": 0,
    "coef_row_offset": 0,
    "coef_size": 0,
    "load_act": 1,
}
_STRIDE_OF_POOL_TYPE = {0: 1, 8: 1, 9: 1, 1: 2, 2: 2, 5: 2, 6: 2, 3: 4, 4: 4, 7: 4}
_BUFFER_BYTES = 73_728
_MOST_WEIGHTS_IN_A_LOAD = 30_720


def descriptor_faults(descriptor: Descriptor, weight_bytes: int) -> list[str]:
    """One phrase for each field that disagrees with the layer's shapes. The chip obeys such fields."""
    required = _map_fields(descriptor) | _load_fields(descriptor, weight_bytes)
    return [
        f"{name} is {found} where {source} {value}"
        for source, fields in (("the shapes give", required), ("shipped files have", _FIXED))
        for name, value in fields.items()
        if (found := getattr(descriptor, name)) != value
    ]


def most_channels_in_a_load(descriptor: Descriptor, weight_bytes: int) -> int:
    """How many output channels' weights the on-chip buffer safely takes. A load may have any fewer."""
    weights = _weights_per_channel(descriptor)
    occupied_bytes = weights * weight_bytes
    if descriptor.kernel == 1:
        occupied_bytes = 9 * math.ceil(occupied_bytes / 8)
    # An erratum of 8-bit mode: a load must end below the middle of the buffer.
    room_bytes = _BUFFER_BYTES // 2 - 1 if weight_bytes == 1 else _BUFFER_BYTES
    return min(room_bytes // occupied_bytes, _MOST_WEIGHTS_IN_A_LOAD // weights)


def _map_fields(descriptor: Descriptor) -> dict[str, int]:
    in_channels, rows, columns = descriptor.in_shape
    stride = _STRIDE_OF_POOL_TYPE[descriptor.pool_type]
    out_channels = in_channels if descriptor.depthwise else descriptor.out_shape[0]
    out_rows, out_columns = rows // stride, columns // stride
    group, row_lines = _line_layout(columns)
    out_group, out_row_lines = _line_layout(out_columns)
    return {
        "o_ch_num": out_channels - 1,
        "o_row_wid": out_columns - 1,
        "o_col_high": out_rows - 1,
        "channel_switch_addr": row_lines * rows,
        "row_switch_addr": row_lines,
        "coef_group": group,
        "wb_channel_switch_addr": out_row_lines * out_rows,
        "wb_row_switch_addr": out_row_lines,
        "wb_group": out_group,
        "channel_byte_num": (out_rows * out_columns - 1) & 0xFFFF,
        "dma_total_byte": out_channels * out_rows * out_columns - 1,
    }


def _line_layout(columns: int) -> tuple[int, int]:
    """The channels that share a line, and the lines that a row takes."""
    if columns > 32:
        return 1, math.ceil(columns / 64)
    return (2 if columns > 16 else 4), 1


def _load_fields(descriptor: Descriptor, weight_bytes: int) -> dict[str, int]:
    """Compilers differ in how many channels they load at once. The three fields must agree on it."""
    out_channels = descriptor.out_shape[0]
    channels = min(descriptor.o_ch_num_coef + 1, out_channels)
    return {
        "o_ch_num_coef": channels - 1,
        "load_time": math.ceil(out_channels / channels) - 1,
        "para_size": channels * _weights_per_channel(descriptor) * weight_bytes,
    }


def _weights_per_channel(descriptor: Descriptor) -> int:
    return math.prod(descriptor.weights_shape[1:])
