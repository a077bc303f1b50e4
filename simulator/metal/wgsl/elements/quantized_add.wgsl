// v3's QUANTIZED_ADD. Each scaling is an offset, a multiplier and a shift.

struct Layer {
    destination: Place,
    count: u32,
    element_bytes: u32,
    a: Place,
    b: Place,
    a_scaling: vec3<i32>,
    b_scaling: vec3<i32>,
    scaling: vec3<i32>,
}

fn operand(place: Place, index: u32, scaling: vec3<i32>) -> Wide {
    return wide_multiply(wide_add(wide_unsigned(load_byte(place, index)), wide(scaling.x)), wide(scaling.y));
}

fn element(index: u32) -> u32 {
    let a = operand(layer.a, index, layer.a_scaling);
    let b = operand(layer.b, index, layer.b_scaling);
    let shifts = vec2(u32(layer.a_scaling.z), u32(layer.b_scaling.z));
    let sum = select(
        wide_add(wide_shift_right(a, shifts.x), wide_shift_right(b, shifts.y)),
        wide_shift_right(wide_add(a, b), shifts.x),
        shifts.x == shifts.y,
    );
    let scaled = carry_shift(wide_multiply(sum, wide(layer.scaling.y)), u32(layer.scaling.z), false, true);
    return saturate_to_byte(wide_add(scaled, wide(layer.scaling.x)));
}
