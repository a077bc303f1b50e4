// Correctly rounded float arithmetic, done in integers.
//
// WGSL lets a driver fuse or split a multiply-add, divide to within 2.5 ULP and flush subnormals, and
// Metal compiles with fast math. One last bit is enough to flip a code in the next Quantize.

const SIGN = 0x80000000u;
const INFINITY = 0x7f800000u;
const QUIET_NAN = 0x7fc00000u;
const LEAST_NORMAL = 0x00800000u;

// mantissa * 2^exponent. Unless the value is zero, bit 23 leads the mantissa.
struct Parts { mantissa: u32, exponent: i32 }

fn magnitude_bits(a: f32) -> u32 { return bitcast<u32>(a) & ~SIGN; }
fn sign_bit(a: f32) -> u32 { return bitcast<u32>(a) & SIGN; }
fn is_finite(a: f32) -> bool { return magnitude_bits(a) < INFINITY; }
fn is_nan(a: f32) -> bool { return magnitude_bits(a) > INFINITY; }
fn is_zero(a: f32) -> bool { return magnitude_bits(a) == 0u; }

// WGSL refuses a constant that is not finite; an argument is not a constant.
fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }

fn parts_of(a: f32) -> Parts {
    let biased = magnitude_bits(a) >> 23u;
    let mantissa = (bitcast<u32>(a) & (LEAST_NORMAL - 1u)) | select(0u, LEAST_NORMAL, biased > 0u);
    let shift = countLeadingZeros(mantissa) - 8u;
    return Parts(mantissa << shift, i32(max(biased, 1u)) - 150 - i32(shift));
}

// The float nearest to mantissa * 2^exponent, ties to even. Bit 30 leads the mantissa.
fn rounded(sign: u32, mantissa: u32, exponent: i32) -> f32 {
    let biased = min(exponent + 157, 255);
    let dropped = u32(7 + max(0, 1 - biased));
    let shift = min(dropped, 31u);
    let kept = (mantissa + (1u << (shift - 1u)) - 1u + ((mantissa >> shift) & 1u)) >> shift;
    let bits = (u32(max(biased, 1) - 1) << 23u) + select(kept, 0u, dropped > 31u);
    return from_bits(sign | min(bits, INFINITY));
}

// Shifts a magnitude right, noting any dropped bit in the lowest one, then gives it its sign.
fn aligned(magnitude: Wide, distance: i32, sign: u32) -> Wide {
    let shift = u32(min(distance, 63));
    let kept = wide_shift_right(magnitude, shift);
    let noted = wide_from_words(wide_low(kept) | u32(drops_bits(magnitude, shift)), wide_high(kept));
    return select(noted, wide_subtract(wide(0), noted), sign != 0u);
}

fn exact_fma(a: f32, b: f32, c: f32) -> f32 {
    if !is_finite(a) | !is_finite(b) { return a * b + c; }
    let product_sign = sign_bit(a) ^ sign_bit(b);
    if !is_finite(c) | is_zero(a) | is_zero(b) {
        return select(c, from_bits(product_sign & sign_bit(c)), is_zero(c));
    }
    let p = parts_of(a);
    let q = parts_of(b);
    let r = parts_of(c);
    // Both terms fill 61 or 62 bits, so whichever loses bits is too small to cancel the other.
    let product = wide_multiply(wide_unsigned(p.mantissa << 7u), wide_unsigned(q.mantissa << 7u));
    let product_exponent = p.exponent + q.exponent - 14;
    let addend_exponent = select(r.exponent - 38, product_exponent, is_zero(c));
    let exponent = max(product_exponent, addend_exponent);
    let sum = wide_add(
        aligned(product, exponent - product_exponent, product_sign),
        aligned(wide_from_words(0u, r.mantissa << 6u), exponent - addend_exponent, sign_bit(c)),
    );
    let magnitude = select(sum, wide_subtract(wide(0), sum), is_negative(sum));
    let high = wide_high(magnitude);
    let zeros = select(countLeadingZeros(high), 32u + countLeadingZeros(wide_low(magnitude)), high == 0u);
    if zeros == 64u { return 0.0; }
    let top = wide_shift_left(magnitude, zeros - 1u);
    return rounded(wide_high(sum) & SIGN, wide_high(top) | u32(wide_low(top) != 0u), exponent + 33 - i32(zeros));
}

// A product that no compiler can fuse into the sum that uses it.
fn exact_multiply(a: f32, b: f32) -> f32 {
    return exact_fma(a, b, from_bits(SIGN));
}

// The board fuses its multiply-adds. The vendor's PC build does not.
override FUSED: bool;

fn multiply_add(a: f32, b: f32, c: f32) -> f32 {
    if FUSED { return exact_fma(a, b, c); }
    return exact_add(exact_multiply(a, b), c);
}

// A small float as a count of the least subnormal.
fn in_least_steps(a: f32) -> f32 {
    let bits = magnitude_bits(a);
    return from_bits(sign_bit(a) | select(bits + (149u << 23u), bitcast<u32>(f32(bits)), bits < LEAST_NORMAL));
}

// Hardware rounds a lone sum correctly, so only values near the subnormals need help.
fn exact_add(a: f32, b: f32) -> f32 {
    if max(magnitude_bits(a), magnitude_bits(b)) >= (64u << 23u) { return a + b; }
    let sum = in_least_steps(a) + in_least_steps(b);
    let is_normal = abs(sum) >= f32(LEAST_NORMAL);
    return from_bits(sign_bit(sum) | select(u32(abs(sum)), magnitude_bits(sum) - (149u << 23u), is_normal));
}

fn exact_divide(a: f32, b: f32) -> f32 {
    let sign = sign_bit(a) ^ sign_bit(b);
    let grows = !is_finite(a) | is_zero(b);
    let vanishes = is_zero(a) | !is_finite(b);
    if is_nan(a) | is_nan(b) | (grows & vanishes) { return from_bits(QUIET_NAN); }
    if grows | vanishes { return from_bits(sign | select(0u, INFINITY, grows)); }
    let p = parts_of(a);
    let q = parts_of(b);
    let doubled = u32(p.mantissa < q.mantissa);
    // The quotient, and the remainder.
    let first = vec2(1u, (p.mantissa << doubled) - q.mantissa);
    let last = next_byte(next_byte(next_byte(first, q.mantissa), q.mantissa), q.mantissa);
    return rounded(sign, (last.x << 6u) | u32(last.y != 0u), p.exponent - q.exponent - i32(doubled) - 30);
}

// One step of a long division in base 256.
fn next_byte(division: vec2<u32>, divisor: u32) -> vec2<u32> {
    let dividend = division.y << 8u;
    let digit = dividend / divisor;
    return vec2((division.x << 8u) | digit, dividend - digit * divisor);
}
