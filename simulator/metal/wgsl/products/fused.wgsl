// The device's multiply-add to the bit, for results that will be rounded to codes.

alias Term = f32;

fn add_products(sums: vec4<f32>, a: f32, b: vec4<f32>) -> vec4<f32> {
    return vec4(exact_fma(a, b.x, sums.x), exact_fma(a, b.y, sums.y), exact_fma(a, b.z, sums.z), exact_fma(a, b.w, sums.w));
}
