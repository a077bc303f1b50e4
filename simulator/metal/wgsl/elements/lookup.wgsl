struct Layer {
    destination: Place,
    count: u32,
    element_bytes: u32,
    source: Place,
    table: Place,
}

fn element(index: u32) -> u32 {
    return load_byte(layer.table, load_byte(layer.source, index));
}
