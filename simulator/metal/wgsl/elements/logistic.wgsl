struct Layer {
    destination: Place,
    count: u32,
    element_bytes: u32,
    source: Place,
}

fn element(index: u32) -> u32 {
    return bitcast<u32>(exact_divide(1.0, 1.0 + exponential(-load_float(layer.source, index))));
}
