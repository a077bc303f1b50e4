// v4's QuantizedBinary. Each scaling is an offset, a multiplier and a shift.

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
    a_scaling: vec3<i32>,
    b_scaling: vec3<i32>,
    scaling: vec3<i32>,
}

fn operand(place: Place, index: u32, scaling: vec3<i32>) -> i32 {
    return rescale(i32(load_byte(place, index)) + scaling.x, scaling.y, u32(scaling.z));
}

fn combine(a: i32, b: i32) -> i32 {
    switch layer.op {
        case 0u: { return a + b; }
        case 1u: { return a - b; }
        case 2u: { return a * b; }
        // RISC-V divides by zero to -1.
        case 3u: { return select((a + b / 2) / b, -1, b == 0); }
        case 4u: { return min(a, b); }
        default: { return max(a, b); }
    }
}

fn element(index: u32) -> u32 {
    let at = unravel(index, layer.shape);
    let a = operand(layer.a, broadcast(at, layer.a_shape), layer.a_scaling);
    let b = operand(layer.b, broadcast(at, layer.b_shape), layer.b_scaling);
    return rescale_to_byte(combine(a, b), layer.scaling);
}
