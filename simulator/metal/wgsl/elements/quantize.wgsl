// round((x + before) * scale + after). v3 has no `after`, v4 no `before`.

struct Layer {
    destination: Place,
    count: u32,
    element_bytes: u32,
    source: Place,
    before: f32,
    scale: f32,
    after: f32,
    // Elements before this one round halves to even, and the rest away from zero.
    first_away: u32,
}

fn element(index: u32) -> u32 {
    let scaled = multiply_add(exact_add(load_float(layer.source, index), layer.before), layer.scale, layer.after);
    // RISC-V converts a NaN to the greatest integer.
    if is_nan(scaled) { return 255u; }
    if sign_bit(scaled) != 0u { return 0u; }
    let parts = parts_of(from_bits(min(magnitude_bits(scaled), bitcast<u32>(255.0f))));
    let shift = u32(min(-parts.exponent, 31));
    let tie_goes_up = u32(index >= layer.first_away) | ((parts.mantissa >> shift) & 1u);
    return (parts.mantissa + (1u << (shift - 1u)) - 1u + tie_goes_up) >> shift;
}
