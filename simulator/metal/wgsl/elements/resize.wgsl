struct Layer {
    destination: Place,
    count: u32,
    element_bytes: u32,
    source: Place,
    source_shape: vec4<u32>,
    shape: vec4<u32>,
    // Source rows and columns for each one of the result.
    scales: vec2<f32>,
}

override BILINEAR: bool;

fn pixel(at: vec4<u32>, offset: vec2<u32>) -> u32 {
    let inside = min(at + vec4(0u, 0u, offset), layer.source_shape - 1u);
    return load(layer.source, ravel(inside, layer.source_shape), layer.element_bytes);
}

fn element(index: u32) -> u32 {
    let at = unravel(index, layer.shape);
    if !BILINEAR { return pixel(vec4(at.xy, vec2<u32>(vec2<f32>(at.zw) * layer.scales)), vec2(0u)); }

    let position = vec2(exact_multiply(f32(at.z), layer.scales.x), exact_multiply(f32(at.w), layer.scales.y));
    let corner = vec4(at.xy, vec2<u32>(position));
    let far = position - floor(position);
    var sum = 0.0;
    for (var tap = 0u; tap < 4u; tap++) {
        let offset = vec2(tap & 1u, tap >> 1u);
        let shares = select(1.0 - far, far, offset == vec2(1u));
        let bits = pixel(corner, offset);
        sum = multiply_add(select(f32(bits), bitcast<f32>(bits), layer.element_bytes == 4u), shares.x * shares.y, sum);
    }
    return select(u32(sum), bitcast<u32>(sum), layer.element_bytes == 4u);
}
