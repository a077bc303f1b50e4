// The device's integer roundings, on either form of `Wide`.

fn wide(a: i32) -> Wide {
    return wide_from_words(bitcast<u32>(a), bitcast<u32>(a >> 31u));
}

fn wide_unsigned(a: u32) -> Wide {
    return wide_from_words(a, 0u);
}

fn table_wide(word: u32) -> Wide {
    return wide_from_words(tables[word], tables[word + 1u]);
}

fn is_negative(a: Wide) -> bool {
    return wide_high(a) >= 0x80000000u;
}

// Whether shifting right would drop a set bit.
fn drops_bits(a: Wide, shift: u32) -> bool {
    return wide_less(wide_shift_left(wide_shift_right(a, shift), shift), a);
}

fn saturate_to_byte(a: Wide) -> u32 {
    return select(select(255u, min(wide_low(a), 255u), wide_high(a) == 0u), 0u, is_negative(a));
}

// Floors, then steps away from zero if half or more was dropped: so negative values step the wrong way.
// With `ties_to_even`, exactly a half leaves an even result alone.
fn carry_shift(a: Wide, shift: u32, ties_to_even: bool, steps_down: bool) -> Wide {
    let floored = wide_shift_right(a, shift);
    let below = max(shift, 1u) - 1u;
    let has_half = (shift > 0u) & ((wide_low(wide_shift_right(a, below)) & 1u) == 1u);
    let stays = ties_to_even & !drops_bits(a, below) & ((wide_low(floored) & 1u) == 0u);
    return wide_add(floored, wide(select(0, select(1, -1, steps_down & is_negative(a)), has_half & !stays)));
}

// v4's multiply and shift: ties go up, and the result is cut to 32 bits.
fn rescale(a: i32, multiplier: i32, shift: u32) -> i32 {
    let half = wide_shift_left(wide(i32(shift > 0u)), max(shift, 1u) - 1u);
    let product = wide_multiply(wide(a), wide(multiplier));
    return bitcast<i32>(wide_low(wide_shift_right(wide_add(product, half), shift)));
}

// `scaling` is the output's offset, multiplier and shift.
fn rescale_to_byte(a: i32, scaling: vec3<i32>) -> u32 {
    return saturate_to_byte(wide_add(wide(rescale(a, scaling.y, u32(scaling.z))), wide(scaling.x)));
}
