// Codes plus their offsets, summed in 32 bits. Another kernel turns the sums into codes.

alias Term = i32;
alias Sum = i32;
const TERM_BYTES = 1u;

fn term_of(code: u32, offset: i32) -> i32 {
    return i32(code) + offset;
}

fn add_products(sums: vec4<i32>, a: i32, b: vec4<i32>) -> vec4<i32> {
    return sums + a * b;
}

fn finish(sums: vec4<i32>) -> vec4<i32> {
    return sums;
}
