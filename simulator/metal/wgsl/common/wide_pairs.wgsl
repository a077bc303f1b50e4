// Signed 64-bit integers as (low, high) pairs, for adapters without shader-int64. Shifts are below 64.

alias Wide = vec2<u32>;

fn wide_from_words(low: u32, high: u32) -> Wide { return Wide(low, high); }
fn wide_low(a: Wide) -> u32 { return a.x; }
fn wide_high(a: Wide) -> u32 { return a.y; }

fn wide_add(a: Wide, b: Wide) -> Wide {
    let low = a.x + b.x;
    return Wide(low, a.y + b.y + u32(low < a.x));
}

fn wide_subtract(a: Wide, b: Wide) -> Wide {
    return Wide(a.x - b.x, a.y - b.y - u32(a.x < b.x));
}

fn wide_multiply(a: Wide, b: Wide) -> Wide {
    let p = vec2(a.x & 0xffffu, a.x >> 16u);
    let q = vec2(b.x & 0xffffu, b.x >> 16u);
    let first = p.y * q.x + ((p.x * q.x) >> 16u);
    let second = p.x * q.y + (first & 0xffffu);
    let carried = p.y * q.y + (first >> 16u) + (second >> 16u);
    return Wide(a.x * b.x, carried + a.x * b.y + a.y * b.x);
}

// A 32-bit shift takes its count modulo 32, so the bits that cross between words move in two steps.
fn wide_shift_left(a: Wide, shift: u32) -> Wide {
    let s = shift & 31u;
    let low = a.x << s;
    return select(Wide(low, (a.y << s) | ((a.x >> 1u) >> (31u - s))), Wide(0u, low), shift >= 32u);
}

fn wide_shift_right(a: Wide, shift: u32) -> Wide {
    let s = shift & 31u;
    let high = bitcast<u32>(bitcast<i32>(a.y) >> s);
    let fill = bitcast<u32>(bitcast<i32>(a.y) >> 31u);
    return select(Wide((a.x >> s) | ((a.y << 1u) << (31u - s)), high), Wide(high, fill), shift >= 32u);
}

fn wide_less(a: Wide, b: Wide) -> bool {
    return select(bitcast<i32>(a.y) < bitcast<i32>(b.y), a.x < b.x, a.y == b.y);
}
