// Dense maps into KPU RAM. The elements are all the bytes of the maps' lines, and slack keeps its value.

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
    let at = vec4(index / layer.image_bytes, position_of(layer.map, index % layer.image_bytes));
    if any(at >= layer.shape) { return load_byte(layer.destination, index); }
    return load_byte(layer.source, ravel(at, layer.shape));
}
