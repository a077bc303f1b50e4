// The KPU's pooling, from one map in its layout to another. Slack keeps its value.

struct Layer {
    destination: Place,
    count: u32,
    element_bytes: u32,
    source: Place,
    source_layout: Layout,
    source_size: vec2<u32>,
    destination_layout: Layout,
    destination_shape: vec3<u32>,
    stride: u32,
    // The side of the window: 1, 2 or 4.
    window: u32,
    first_column: u32,
    takes_mean: u32,
    // Otherwise a mean is rounded down.
    rounds: u32,
    ties_to_even: u32,
}

fn element(index: u32) -> u32 {
    let at = position_of(layer.destination_layout, index);
    if any(at >= layer.destination_shape) { return load_byte(layer.destination, index); }
    let side_bits = layer.window >> 1u;
    let corner = at.yz * layer.stride + vec2(0u, layer.first_column);
    var sum = 0u;
    var most = 0u;
    for (var tap = 0u; tap < layer.window * layer.window; tap++) {
        let pixel = min(corner + vec2(tap >> side_bits, tap & (layer.window - 1u)), layer.source_size - 1u);
        let value = load_byte(layer.source, row_offset(layer.source_layout, at.x, pixel.x) + pixel.y);
        sum += value;
        most = max(most, value);
    }
    let bits = 2u * side_bits;
    let half = (1u << bits) >> 1u;
    let nudge = select(half, half - 1u + ((sum >> bits) & 1u), layer.ties_to_even != 0u);
    return select(most, (sum + layer.rounds * nudge) >> bits, layer.takes_mean != 0u);
}
