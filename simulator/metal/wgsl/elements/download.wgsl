// Maps in KPU RAM to dense ones.

struct Layer {
    destination: Place,
    count: u32,
    element_bytes: u32,
    source: Place,
    shape: vec4<u32>,
    map: Layout,
    image_bytes: u32,
}

fn element(index: u32) -> u32 {
    let at = unravel(index, layer.shape);
    return load_byte(layer.source, at.x * layer.image_bytes + row_offset(layer.map, at.y, at.z) + at.w);
}
