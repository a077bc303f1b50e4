// The float operators of Binary, Unary and NNIL, numbered as in the kmodel.

const ADD = 0u;
const SUBTRACT = 1u;
const MULTIPLY = 2u;
const DIVIDE = 3u;
const MINIMUM = 4u;

// WGSL leaves min, max and clamp of a NaN to the driver. These are C++'s, which keep the left operand.
fn lesser(a: f32, b: f32) -> f32 { return select(a, b, !is_nan(a) & !is_nan(b) & (b < a)); }
fn greater(a: f32, b: f32) -> f32 { return select(a, b, !is_nan(a) & !is_nan(b) & (b > a)); }
fn clamped(a: f32, limits: vec2<f32>) -> f32 { return lesser(greater(a, limits.x), limits.y); }
fn negated(a: f32) -> f32 { return from_bits(bitcast<u32>(a) ^ SIGN); }

fn binary(op: u32, a: f32, b: f32) -> f32 {
    switch op {
        case ADD, SUBTRACT: { return exact_add(a, select(b, negated(b), op == SUBTRACT)); }
        case MULTIPLY: { return a * b; }
        case DIVIDE: { return exact_divide(a, b); }
        case MINIMUM: { return lesser(a, b); }
        default: { return greater(a, b); }
    }
}

// a - count * period, for a period given as a float and what that float lacks.
fn reduced(a: f32, count: f32, period: vec2<f32>) -> f32 {
    return exact_fma(-count, period.x, a) - count * period.y;
}

// The built-in loses precision as its argument grows, and flushes the subnormals that v3's SOFTMAX divides.
fn exponential(a: f32) -> f32 {
    let bounded = clamp(a, -110.0, 110.0);
    let doublings = round(bounded * 1.44269504);
    let rest = parts_of(exp(reduced(bounded, doublings, vec2(0.693147182, -1.90465421e-9))));
    return select(rounded(0u, rest.mantissa << 7u, rest.exponent - 7 + i32(doublings)), a, is_nan(a));
}

// sin(a + quarter_turns * pi / 2). WGSL promises only 11 bits of the built-in, and only within one turn.
fn sine(a: f32, quarter_turns: i32) -> f32 {
    let quarters = round(a * 0.636619772);
    let x = reduced(a, quarters, vec2(1.57079637, -4.37113883e-8));
    let s = x * x;
    let odd = x + x * s * (-1.0 / 6.0 + s * (1.0 / 120.0 + s * (-1.0 / 5040.0 + s / 362880.0)));
    let even = 1.0 + s * (-0.5 + s * (1.0 / 24.0 + s * (-1.0 / 720.0 + s / 40320.0)));
    let quadrant = i32(quarters) + quarter_turns;
    let value = select(odd, even, (quadrant & 1) == 1);
    return select(value, -value, (quadrant & 2) == 2);
}

// Built from the mantissa, because the built-in has no relative precision near 1.
fn logarithm(a: f32) -> f32 {
    if is_zero(a) { return from_bits(SIGN | INFINITY); }
    if bitcast<u32>(a) >= INFINITY { return select(a, from_bits(QUIET_NAN), sign_bit(a) != 0u); }
    let parts = parts_of(a);
    let halved = parts.mantissa > 0xb504f3u;
    let one = select(1 << 23u, 1 << 24u, halved);
    let x = f32(i32(parts.mantissa) - one) / f32(i32(parts.mantissa) + one);
    let s = x * x;
    let series = 2.0 * x * (1.0 + s * (1.0 / 3.0 + s * (1.0 / 5.0 + s * (1.0 / 7.0 + s / 9.0))));
    return f32(parts.exponent + 23 + i32(halved)) * 0.693147181 + series;
}

// One Newton step on the exact residual repairs the built-in's last bits.
fn square_root(a: f32) -> f32 {
    let guess = sqrt(a);
    let repaired = exact_add(guess, exact_fma(-guess, guess, a) / (2.0 * guess));
    return select(guess, repaired, is_finite(guess) & !is_zero(guess));
}

fn unary(op: u32, a: f32) -> f32 {
    switch op {
        case 0u: { return from_bits(magnitude_bits(a)); }
        case 1u: { return ceil(a); }
        case 2u, 8u: { return sine(a, i32(op == 2u)); }
        case 3u: { return exponential(a); }
        case 4u: { return floor(a); }
        case 5u: { return logarithm(a); }
        case 6u: { return negated(a); }
        case 7u: { return exact_divide(1.0, square_root(a)); }
        default: { return a * a; }
    }
}
