struct Layer {
    destination: Place,
    count: u32,
    element_bytes: u32,
    source: Place,
    // Added to each code first.
    offset: i32,
    // A scale and a bias for each run of `channel_size` codes.
    pairs: u32,
    channel_size: u32,
}

fn element(index: u32) -> u32 {
    let pair = layer.pairs + 2u * (index / layer.channel_size);
    let code = f32(i32(load_byte(layer.source, index)) + layer.offset);
    return bitcast<u32>(multiply_add(code, table_float(pair, 0u), table_float(pair, 1u)));
}
