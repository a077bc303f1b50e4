"""How the compiler fills in a descriptor. What checks one must not use this, or a mistake would pass both."""

from kpuc.emitters.kmodel.descriptor import Descriptor, MapShape
from kpuc.toolchain.chip import (
    DOWNLOAD_PIXELS,
    PoolType,
    ceil_div,
    channels_per_line,
    channels_per_load,
    lines_per_row,
    load_channels,
)


def derive_descriptor(
    *,
    in_shape: MapShape,
    out_channels: int,
    kernel: int,
    depthwise: bool = False,
    pool: PoolType = PoolType.NONE,
    source_line: int,
    out_line: int,
    input_zero: int = 0,
    weight_zero: int = 0,
    weight_bytes: int = 1,
    send_data_out: bool = False,
) -> Descriptor:
    """The descriptor of a layer. `send_data_out` is for a v4 node that downloads its result."""
    channels, height, width = in_shape
    out_height, out_width = height // pool.stride, width // pool.stride
    per_load = out_channels
    if not depthwise:
        sizes = {"in_channels": channels, "kernel": kernel, "weight_bytes": weight_bytes}
        per_load = load_channels(out_channels=out_channels, **sizes) or channels_per_load(**sizes)
    return Descriptor(
        depth_wise_layer=int(depthwise),
        image_src_addr=source_line,
        image_dst_addr=out_line,
        i_ch_num=channels - 1,
        o_ch_num=out_channels - 1,
        o_ch_num_coef=per_load - 1,
        i_row_wid=width - 1,
        i_col_high=height - 1,
        o_row_wid=out_width - 1,
        o_col_high=out_height - 1,
        kernel_type=kernel // 2,
        pool_type=int(pool),
        pad_value=input_zero,
        load_time=ceil_div(out_channels, per_load) - 1,
        para_size=per_load * kernel * kernel * (1 if depthwise else channels) * weight_bytes,
        channel_switch_addr=lines_per_row(width) * height,
        row_switch_addr=lines_per_row(width),
        coef_group=channels_per_line(width),
        wb_channel_switch_addr=lines_per_row(out_width) * out_height,
        wb_row_switch_addr=lines_per_row(out_width),
        wb_group=channels_per_line(out_width),
        arg_w=-input_zero,
        arg_x=-weight_zero,
        arg_add=kernel * kernel * input_zero * weight_zero,
        send_data_out=int(send_data_out),
        channel_byte_num=(out_height * out_width - 1) % DOWNLOAD_PIXELS.most,
        dma_total_byte=out_channels * out_height * out_width - 1,
    )
