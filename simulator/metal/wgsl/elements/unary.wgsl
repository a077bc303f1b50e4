struct Layer {
    destination: Place,
    count: u32,
    element_bytes: u32,
    source: Place,
    op: u32,
}

fn element(index: u32) -> u32 {
    return bitcast<u32>(unary(layer.op, load_float(layer.source, index)));
}
