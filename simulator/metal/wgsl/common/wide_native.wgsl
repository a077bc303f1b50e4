// Signed 64-bit integers, for adapters with shader-int64. Shifts are below 64.

alias Wide = i64;

fn wide_from_words(low: u32, high: u32) -> Wide { return bitcast<i64>((u64(high) << 32u) | u64(low)); }
fn wide_low(a: Wide) -> u32 { return u32(bitcast<u64>(a) & 0xfffffffflu); }
fn wide_high(a: Wide) -> u32 { return u32(bitcast<u64>(a) >> 32u); }
fn wide_add(a: Wide, b: Wide) -> Wide { return a + b; }
fn wide_subtract(a: Wide, b: Wide) -> Wide { return a - b; }
fn wide_multiply(a: Wide, b: Wide) -> Wide { return a * b; }
fn wide_shift_left(a: Wide, shift: u32) -> Wide { return a << shift; }
fn wide_shift_right(a: Wide, shift: u32) -> Wide { return a >> shift; }
fn wide_less(a: Wide, b: Wide) -> bool { return a < b; }
