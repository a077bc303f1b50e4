// Each row of the result joins one run from every source.

struct Layer {
    destination: Place,
    count: u32,
    element_bytes: u32,
    row_length: u32,
    part_count: u32,
    // For each part: where it starts in the row, its length, and its Place.
    parts: u32,
}

fn element(index: u32) -> u32 {
    let row = index / layer.row_length;
    let column = index - row * layer.row_length;
    var part = 0u;
    for (var step = 1u << firstLeadingBit(layer.part_count); step > 0u; step >>= 1u) {
        let further = min(part + step, layer.part_count - 1u);
        part = select(part, further, tables[layer.parts + 4u * further] <= column);
    }
    let entry = layer.parts + 4u * part;
    let source = Place(tables[entry + 2u], tables[entry + 3u]);
    return load(source, row * tables[entry + 1u] + column - tables[entry], layer.element_bytes);
}
