struct Layer {
    destination: Place,
    count: u32,
    element_bytes: u32,
    a: Place,
    b: Place,
    a_shape: vec4<u32>,
    b_shape: vec4<u32>,
    shape: vec4<u32>,
    op: u32,
    limits: vec2<f32>,
}

fn element(index: u32) -> u32 {
    let at = unravel(index, layer.shape);
    let a = load_float(layer.a, broadcast(at, layer.a_shape));
    let b = load_float(layer.b, broadcast(at, layer.b_shape));
    return bitcast<u32>(clamped(binary(layer.op, a, b), layer.limits));
}
