// Operands and products in 16 bits. Sums keep 32, since a long one would drown its last terms.

alias Term = f16;

fn add_products(sums: vec4<f32>, a: f16, b: vec4<f16>) -> vec4<f32> {
    return sums + vec4<f32>(a * b);
}
