// Stands in for stale memory. Fills the slack of maps in KPU RAM, or everything if `shape` is empty.

struct Layer {
    destination: Place,
    count: u32,
    element_bytes: u32,
    shape: vec4<u32>,
    map: Layout,
    image_bytes: u32,
    seed: u32,
}

fn stir(a: u32) -> u32 {
    return (a ^ (a >> 16u)) * 0x9e3779b1u;
}

fn element(index: u32) -> u32 {
    let at = vec4(index / layer.image_bytes, position_of(layer.map, index % layer.image_bytes));
    if all(at < layer.shape) { return load_byte(layer.destination, index); }
    let bits = stir(stir(stir(layer.seed) + index));
    return bits ^ (bits >> 16u);
}
